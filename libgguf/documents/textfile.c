#include "libgguf/documents/textfile.h"

#include "libgguf/base/error.h"
#include "libgguf/base/text.h"
#include "libgguf/container/container.h"
#include "libgguf/container/sniff.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads a file, which may be a pipe. If it is a GGUF, only its start is read. */
static gk_status read_bytes(const char *path, const gk_text_kind *kind, gk_buffer *bytes, bool *is_model, gk_error *err)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return gk_fail_system(err, errno, "%s: %s: cannot open", kind->name, path);
    const size_t most = (size_t)kind->most_mib << 20;
    char piece[4096];
    for (size_t n; !*is_model && bytes->size <= most && (n = fread(piece, 1, sizeof piece, file)) > 0;) {
        *is_model = bytes->size == 0 && n >= GK_MAGIC_BYTES && memcmp(piece, GK_MAGIC, GK_MAGIC_BYTES) == 0;
        gk_put_bytes(bytes, piece, n);
    }
    const int code = ferror(file) ? errno : 0;
    fclose(file);
    if (code)
        return gk_fail_system(err, code, "%s: %s: cannot read", kind->name, path);
    if (bytes->size > most)
        return gk_fail(err, GK_ERR_FORMAT, "%s: %s: the file is past the limit of %d MiB for text", kind->name, path,
                       kind->most_mib);
    return gk_buffer_check(bytes, err);
}

/* ---- From bytes to text ---- */

typedef struct encoding {
    const char *name; /* as iconv knows it */
    const char *mark;
    size_t unit_bytes;
} encoding;

/* The encoding that the byte order mark names, or UTF-8 if there is no such mark. */
static const encoding *encoding_of(const gk_buffer *bytes)
{
    static const encoding utf8 = {"UTF-8", "", 1};
    static const encoding marked[] = {{"UTF-32LE", "\xff\xfe\0\0", 4},
                                      {"UTF-32BE", "\0\0\xfe\xff", 4},
                                      {"UTF-16LE", "\xff\xfe", 2},
                                      {"UTF-16BE", "\xfe\xff", 2}};
    for (const encoding *e = marked; e < marked + sizeof marked / sizeof *marked; e++)
        if (bytes->size >= e->unit_bytes && memcmp(bytes->bytes, e->mark, e->unit_bytes) == 0)
            return e;
    return &utf8;
}

/* The offset of the first character that is zero, or else the size. */
static size_t find_zero(const gk_buffer *bytes, size_t unit_bytes)
{
    if (unit_bytes == 1)
        return strnlen((const char *)bytes->bytes, bytes->size);
    for (size_t at = 0; at + unit_bytes <= bytes->size; at += unit_bytes)
        if (memcmp(bytes->bytes + at, "\0\0\0\0", unit_bytes) == 0)
            return at;
    return bytes->size;
}

/* Replaces the first *n_bytes with their UTF-8, and drops the rest. It lowers *n_bytes to those that were valid. */
static gk_status convert(gk_buffer *text, const encoding *from, size_t *n_bytes, gk_error *err)
{
    const size_t most = *n_bytes / 2 * 3;
    char *converted = malloc(most + 1);
    if (!converted)
        return gk_fail_memory(err);
    iconv_t converter = iconv_open("UTF-8", from->name);
    if ((intptr_t)converter == -1) {
        const int code = errno;
        free(converted);
        return gk_fail_system(err, code, "the system's iconv cannot read %s, so save the file as UTF-8", from->name);
    }
    char *in = (char *)text->bytes, *out = converted;
    size_t in_left = *n_bytes, out_left = most;
    iconv(converter, &in, &in_left, &out, &out_left);
    iconv_close(converter);
    *n_bytes -= in_left;
    free(text->bytes);
    *text = (gk_buffer){.bytes = (uint8_t *)converted, .size = most - out_left, .capacity = most + 1};
    return GK_OK;
}

/* Takes away byte order marks at the start and DOS's end-of-file character at the end, and makes each line end "\n". */
static void tidy(gk_buffer *text)
{
    uint8_t *bytes = text->bytes;
    const size_t end = text->size - (text->size > 0 && bytes[text->size - 1] == 0x1a);
    size_t from = 0;
    while (end - from >= 3 && memcmp(bytes + from, "\xef\xbb\xbf", 3) == 0)
        from += 3;
    text->size = 0;
    for (bool after_return = false; from < end; from++) {
        const uint8_t c = bytes[from];
        if (c != '\n' || !after_return)
            bytes[text->size++] = c == '\r' ? '\n' : c;
        after_return = c == '\r';
    }
    bytes[text->size] = 0;
}

/* `before` is the text up to the fault, which is at `offset` in the file. */
static gk_status refuse(const gk_buffer *before, size_t offset, const encoding *from, bool is_zero, gk_error *err)
{
    size_t line = 1;
    for (size_t i = 0; i < before->size; i++)
        line += before->bytes[i] == '\n';
    if (is_zero)
        gk_fail(err, GK_ERR_FORMAT,
                "a zero byte is not text; if the file is UTF-16 with no byte order mark, save it as UTF-8, and if it "
                "is an unfinished download, fetch it again");
    else if (from->unit_bytes > 1)
        gk_fail(err, GK_ERR_FORMAT,
                "this is not text in %s, which its byte order mark names; save the file again, as UTF-8", from->name);
    else
        gk_fail(
            err, GK_ERR_FORMAT,
            "this is not text in UTF-8; save the file as UTF-8, or convert it with 'iconv -f ITS-ENCODING -t UTF-8'");
    return gk_fail_in(err, GK_ERR_FORMAT, "line %zu, byte %zu of the file", line, offset + 1);
}

gk_status gk_text_decode(gk_buffer *text, gk_error *err)
{
    if (text->size == text->capacity) { /* no room for the terminator */
        gk_put_bytes(text, "", 1);
        GK_TRY(gk_buffer_check(text, err));
        text->size--;
    }
    const encoding *from = encoding_of(text);
    const char *other_format = from->unit_bytes == 1 ? gk_sniff_not_text(text->bytes, text->size) : NULL;
    const size_t n_bytes = text->size;
    const size_t zero = find_zero(text, from->unit_bytes);
    size_t n_valid = zero;
    if (from->unit_bytes == 1)
        text->size = n_valid = gk_utf8_span((const char *)text->bytes, zero);
    else
        GK_TRY(convert(text, from, &n_valid, err));
    tidy(text);
    if (n_valid == n_bytes)
        return GK_OK;
    return other_format ? gk_fail(err, GK_ERR_FORMAT, "this is not text: %s", other_format)
                        : refuse(text, n_valid, from, n_valid == zero, err);
}

/* ---- Files of lines ---- */

/* Returns the plain form of a character, which is itself or an ASCII character, or -1 if it is to be dropped. */
static int32_t plain(uint32_t code, bool typed)
{
    if (code == 0xfeff || code == 0x1a || (typed && code == 0x200b)) /* BOM, DOS's end of file, zero-width space */
        return -1;
    if (!typed)
        return (int32_t)code;
    if (code == 0xa0 || code == 0x202f || code == 0x3000 || (code >= 0x2000 && code <= 0x200a))
        return ' ';
    return code >= 0x2018 && code <= 0x201f ? '"' : (int32_t)code;
}

static gk_status make_lines(gk_buffer *text, bool typed, gk_error *err)
{
    const size_t end = text->size;
    text->size = 0;
    for (size_t at = 0, n; at < end; at += n) {
        uint32_t code = 0;
        n = gk_utf8_decode((const char *)text->bytes + at, end - at, &code);
        const int32_t kept = plain(code, typed);
        if (kept >= 0x80) {
            memmove(text->bytes + text->size, text->bytes + at, n);
            text->size += n;
        } else if (kept >= 0) {
            text->bytes[text->size++] = (uint8_t)kept;
        }
    }
    gk_put_bytes(text, "\n", 2);
    return gk_buffer_check(text, err);
}

static gk_status decode(const char *path, const gk_text_kind *kind, gk_buffer *text, gk_error *err)
{
    const gk_status status = gk_text_decode(text, err);
    if (status != GK_OK)
        return gk_fail_in(err, status, "%s: %s", kind->name, path);
    return kind->verbatim ? GK_OK : make_lines(text, kind->typed, err);
}

gk_status gk_text_read(const char *path, const gk_text_kind *kind, char **text, bool *is_model, gk_error *err)
{
    gk_buffer bytes = {0};
    bool has_magic = false;
    gk_status status = read_bytes(path, kind, &bytes, &has_magic, err);
    if (status == GK_OK && !has_magic)
        status = decode(path, kind, &bytes, err);
    else if (status == GK_OK && !is_model)
        status = gk_fail(err, GK_ERR_FORMAT, "%s: %s: this is a GGUF file, not text", kind->name, path);
    *text = status == GK_OK && !has_magic ? (char *)bytes.bytes : NULL;
    if (!*text)
        free(bytes.bytes);
    if (is_model)
        *is_model = has_magic;
    return status;
}
