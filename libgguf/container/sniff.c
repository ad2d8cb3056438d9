#include "libgguf/container/sniff.h"

#include "libgguf/base/checked.h"

#include <string.h>
#include <strings.h>

typedef struct signature {
    const char *bytes;
    size_t length, offset;
    const char *what;
} signature;

#define BYTES_AT(offset, literal) literal, sizeof(literal) - 1, offset
#define BYTES(literal) BYTES_AT(0, literal)

static const char old_ggml[] = "it is in the old GGML format; convert the original checkpoint again";
static const char pytorch[] = "it is a ZIP archive or a PyTorch checkpoint; convert it to GGUF first";

static const signature signatures[] = {
    /* The length of a JSON object, which is never near 4 GiB, and then that object. */
    {BYTES_AT(4, "\0\0\0\0{"), "it is a safetensors checkpoint; convert it to GGUF first"},
    {BYTES("version https://git-lfs"), "it is a Git LFS pointer; fetch the model with 'git lfs pull'"},
    {BYTES("lmgg"), old_ggml}, /* "ggml", "ggmf", "ggjt" and "ggla", as little-endian numbers */
    {BYTES("fmgg"), old_ggml},
    {BYTES("tjgg"), old_ggml},
    {BYTES("algg"), old_ggml},
    {BYTES("PK\3\4"), pytorch},
    {BYTES("\x80\2\x8a\n"), pytorch}, /* the pickle that torch.save() wrote before it used ZIP */
    {BYTES("\x1f\x8b\x08"), "it is compressed with gzip; unpack it first"},
    {BYTES("\x28\xb5\x2f\xfd"), "it is compressed with Zstandard; unpack it first"},
    {BYTES("\xfd"
           "7zXZ\0"),
     "it is compressed with xz; unpack it first"},
    {BYTES("BZh"), "it is compressed with bzip2; unpack it first"},
    {BYTES("\0\0\0\0"), "it starts with zeros, as an unfinished download or conversion does"},
    {BYTES_AT(257, "ustar"), "it is a tar archive; unpack it first"},
};

/* A run that keeps its work puts a tag, whose first byte is not ASCII, where the magic will be. */
static bool is_partial(const uint8_t *bytes, size_t n_bytes)
{
    return n_bytes >= 8 && bytes[0] >= 0x80 && memcmp(bytes + 4, "\3\0\0\0", 4) == 0;
}

/* The first character after a byte order mark and blanks, or 0. */
static uint8_t first_character(const uint8_t *bytes, size_t n_bytes)
{
    size_t at = n_bytes >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    while (at < n_bytes && bytes[at] && strchr(" \t\r\n", bytes[at]))
        at++;
    return at < n_bytes ? bytes[at] : 0;
}

static const char *find_signature(const signature *table, size_t count, const uint8_t *bytes, size_t n_bytes)
{
    for (size_t i = 0; i < count; i++)
        if (gk_range_fits(table[i].offset, table[i].length, n_bytes) &&
            memcmp(bytes + table[i].offset, table[i].bytes, table[i].length) == 0)
            return table[i].what;
    return NULL;
}

static const char *format_of(const uint8_t *bytes, size_t n_bytes)
{
    if (is_partial(bytes, n_bytes))
        return "it is the work of an unfinished run; repeat that command with `resume`";
    return find_signature(signatures, GK_COUNT_OF(signatures), bytes, n_bytes);
}

const char *gk_sniff_not_text(const uint8_t *bytes, size_t n_bytes)
{
    static const signature holders_of_text[] = {
        {BYTES("PK\3\4"), "it is a ZIP archive or an office document; save the text in it as plain UTF-8"},
        {BYTES("PAR1"), "it is a Parquet table; save the text in it as plain UTF-8"},
        {BYTES("%PDF-"), "it is a PDF document; save the text in it as plain UTF-8"},
    };
    const char *what = find_signature(holders_of_text, GK_COUNT_OF(holders_of_text), bytes, n_bytes);
    return what ? what : format_of(bytes, n_bytes);
}

const char *gk_sniff(const uint8_t *bytes, size_t n_bytes)
{
    const char *what = format_of(bytes, n_bytes);
    if (what)
        return what;
    if (memchr(bytes, 0, (size_t)gk_min(n_bytes, 256)))
        return NULL; /* not text */
    switch (first_character(bytes, n_bytes)) {
    case '<':
        return "it is an HTML or XML page, perhaps saved in place of a download";
    case '{':
        return "it is JSON text, perhaps a server's error saved in place of a download";
    default:
        return NULL;
    }
}

const char *gk_sniff_stand_in(const char *text)
{
    static const char *const starts[] = {"version https://git-lfs", "<!doctype html", "<html", "<?xml"};
    text += strspn(text, " \t\r\n");
    for (size_t i = 0; i < GK_COUNT_OF(starts); i++)
        if (strncasecmp(text, starts[i], strlen(starts[i])) == 0)
            return gk_sniff((const uint8_t *)text, strlen(text));
    return NULL;
}
