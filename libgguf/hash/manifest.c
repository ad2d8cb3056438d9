#include "libgguf/hash/manifest.h"

#include "libgguf/base/error.h"
#include "libgguf/base/text.h"
#include "libgguf/documents/textfile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t"

/* ---- Writing ---- */

static void put_escaped(gk_buffer *text, const char *name, size_t length)
{
    for (size_t at = 0; at < length;) {
        char piece[256];
        at += gk_escape(piece, sizeof piece, name + at, length - at);
        gk_put_bytes(text, piece, strlen(piece));
    }
}

void gk_manifest_put_line(gk_buffer *text, const gk_digest *digest)
{
    char start[128];
    const bool is_metadata = digest->scope == GK_DIGEST_METADATA;
    snprintf(start, sizeof start, "%s%-*s  %s  ", is_metadata ? GK_METADATA_PREFIX : "", is_metadata ? 0 : 8,
             digest->algorithm, digest->found);
    gk_put_bytes(text, start, strlen(start));
    put_escaped(text, digest->path, strlen(digest->path));
    if (digest->tensor) {
        gk_put_bytes(text, ":", 1);
        put_escaped(text, digest->tensor, strlen(digest->tensor));
    }
    gk_put_bytes(text, "\n", 1);
}

/* ---- Reading ---- */

static size_t without_last_blanks(const char *text, size_t length, const char *blanks)
{
    while (length > 0 && strchr(blanks, text[length - 1]))
        length--;
    return length;
}

/* gk_text_read() drops U+FEFF and Ctrl-Z, so this does too. Ctrl-Z survives in a name that was written escaped. */
char *gk_manifest_spell(const char *name, bool raw)
{
    gk_buffer text = {0};
    const size_t length = without_last_blanks(name, strlen(name), raw ? BLANKS : " ");
    for (size_t at = 0, n; at < length; at += n ? n : 1) {
        uint32_t code = 0;
        n = gk_utf8_decode(name + at, length - at, &code);
        if (code != 0xfeff && !(raw && code == 0x1a))
            put_escaped(&text, name + at, n ? n : 1);
    }
    gk_put_bytes(&text, "", 1);
    char *spelling = text.status == GK_OK ? strdup((const char *)text.bytes) : NULL; /* without the spare room */
    free(text.bytes);
    return spelling;
}

/* Ends the word at *rest, puts it in lower case, and moves on to the next. */
static char *take_word(char **rest)
{
    char *word = *rest + strspn(*rest, BLANKS);
    char *end = word + strcspn(word, BLANKS);
    *rest = end + strspn(end, BLANKS);
    *end = '\0';
    for (char *letter = word; letter < end; letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    return word;
}

static gk_status parse_line(gk_manifest *manifest, char *rest, size_t number, gk_error *err)
{
    const char *kind = take_word(&rest);
    if (!*kind || *kind == '#')
        return GK_OK;
    gk_manifest_line line = {.scope = GK_DIGEST_MODEL};
    if (strncmp(kind, GK_METADATA_PREFIX, strlen(GK_METADATA_PREFIX)) == 0) {
        line.scope = GK_DIGEST_METADATA;
        kind += strlen(GK_METADATA_PREFIX);
    }
    while (line.algorithm < GK_N_ALGORITHMS && strcmp(kind, gk_algorithms[line.algorithm].name) != 0)
        line.algorithm++;
    if (line.algorithm == GK_N_ALGORITHMS) {
        manifest->first_unknown = manifest->n_unknown++ ? manifest->first_unknown : number;
        return GK_OK;
    }

    line.digest = take_word(&rest);
    const size_t length = gk_algorithms[line.algorithm].n_characters;
    if (strlen(line.digest) != length || strspn(line.digest, "0123456789abcdef-") != length)
        return gk_fail(err, GK_ERR_FORMAT, "'%.80s' is no %s digest, which has %zu characters in hex", line.digest,
                       kind, length);
    if (!*rest)
        return gk_fail(err, GK_ERR_FORMAT, "there is no path after the digest");
    if (!(line.path = gk_manifest_spell(rest, true)))
        return gk_fail_memory(err);
    manifest->lines[manifest->n_lines++] = line;
    return GK_OK;
}

gk_status gk_manifest_read(gk_manifest *manifest, const char *path, gk_error *err)
{
    GK_TRY(gk_text_read(path, &(gk_text_kind){.name = "manifest", .most_mib = 120}, &manifest->text, NULL, err));
    const size_t shortest_line = strlen("xxh64 0123456789abcdef m");
    if (!(manifest->lines = calloc(strlen(manifest->text) / shortest_line + 1, sizeof *manifest->lines)))
        return gk_fail_memory(err);

    size_t number = 1;
    for (char *line = manifest->text, *end; (end = strchr(line, '\n')); line = end + 1, number++) {
        *end = '\0';
        const gk_status status = parse_line(manifest, line, number, err);
        if (status != GK_OK)
            return gk_fail_in(err, status, "manifest: %s: line %zu", path, number);
    }
    if (manifest->n_lines == 0)
        return gk_fail(err, GK_ERR_FORMAT,
                       "manifest: %s: it verifies nothing, since no line has the form 'ALGORITHM  DIGEST  PATH' that "
                       "'ggufkit hash' and llama-gguf-hash write",
                       path);
    return GK_OK;
}

void gk_manifest_keep(gk_manifest *manifest, bool (*is_kept)(const gk_manifest_line *, const void *),
                      const void *context)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < manifest->n_lines; i++) {
        if (is_kept(&manifest->lines[i], context))
            manifest->lines[n_kept++] = manifest->lines[i];
        else
            free(manifest->lines[i].path);
    }
    manifest->n_lines = n_kept;
}

void gk_manifest_free(gk_manifest *manifest)
{
    for (size_t i = 0; i < manifest->n_lines; i++)
        free(manifest->lines[i].path);
    free(manifest->lines);
    free(manifest->text);
}
