#include "libgguf/textfile.h"

#include "libgguf/container.h"
#include "libgguf/error.h"
#include "libgguf/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* It may be a pipe. Of a GGUF this reads only the start. */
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

typedef enum encoding {
    UTF_8,
    UTF_16_LE,
    UTF_16_BE
} encoding;

/* By its byte order mark, or else by the zero in an ASCII first character. */
static encoding encoding_of(const gk_buffer *bytes)
{
    const uint8_t *start = bytes->bytes;
    if (bytes->size < 2 || (start[0] == 0 && start[1] == 0))
        return UTF_8;
    if (start[1] == 0 || (start[0] == 0xff && start[1] == 0xfe))
        return UTF_16_LE;
    return start[0] == 0 || (start[0] == 0xfe && start[1] == 0xff) ? UTF_16_BE : UTF_8;
}

static uint32_t unit_at(const uint8_t *next, encoding how)
{
    return how == UTF_16_LE ? (uint32_t)next[1] << 8 | next[0] : (uint32_t)next[0] << 8 | next[1];
}

/* Takes a character and returns it. A byte that is not UTF-8 is read as Latin-1, which is enough for a comment. */
static uint32_t take_character(const gk_buffer *bytes, encoding how, size_t *at)
{
    const uint8_t *next = bytes->bytes + *at;
    uint32_t code;
    if (how != UTF_8 && bytes->size - *at >= 2) {
        code = unit_at(next, how);
        const uint32_t low = bytes->size - *at >= 4 ? unit_at(next + 2, how) : 0;
        const bool is_pair = (code & 0xfc00) == 0xd800 && (low & 0xfc00) == 0xdc00;
        *at += is_pair ? 4 : 2;
        return is_pair ? 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff)) : code;
    }
    const size_t length = gk_utf8_decode((const char *)next, bytes->size - *at, &code);
    *at += length ? length : 1;
    return length ? code : next[0];
}

/* Returns -1 for a character to drop. */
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

static void put_utf8(gk_buffer *text, uint32_t code)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    const int n_more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (int i = n_more; i >= 0; i--) {
        const uint8_t byte = (uint8_t)(i == n_more ? leads[i] | code >> 6 * i : 0x80 | (code >> 6 * i & 0x3f));
        gk_put_bytes(text, &byte, 1);
    }
}

static gk_status replace(gk_buffer *text, gk_buffer with, gk_error *err)
{
    free(text->bytes);
    *text = with;
    return gk_buffer_check(text, err);
}

gk_status gk_text_tidy(gk_buffer *text, gk_error *err)
{
    const encoding how = encoding_of(text);
    if (how != UTF_8) {
        gk_buffer narrow = {0};
        for (size_t at = 0; at < text->size;)
            put_utf8(&narrow, take_character(text, how, &at));
        GK_TRY(replace(text, narrow, err));
    }
    if (text->size == text->capacity) { /* no room for the terminator */
        gk_put_bytes(text, "", 1);
        GK_TRY(gk_buffer_check(text, err));
        text->size--;
    }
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
    return GK_OK;
}

static gk_status decode(const char *path, const gk_text_kind *kind, gk_buffer *text, gk_error *err)
{
    GK_TRY(gk_text_tidy(text, err));
    if (memchr(text->bytes, 0, text->size) || (kind->verbatim && !gk_is_utf8((const char *)text->bytes, text->size)))
        return gk_fail(err, GK_ERR_FORMAT, "%s: %s: this is not text in UTF-8 or UTF-16", kind->name, path);
    if (kind->verbatim)
        return GK_OK;
    gk_buffer lines = {0};
    for (size_t at = 0; at < text->size;) {
        const int32_t code = plain(take_character(text, UTF_8, &at), kind->typed);
        if (code > 0)
            put_utf8(&lines, (uint32_t)code);
    }
    gk_put_bytes(&lines, "\n", 2);
    return replace(text, lines, err);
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
