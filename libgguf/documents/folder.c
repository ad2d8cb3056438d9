#include "libgguf/documents/folder.h"

#include "libgguf/container/sniff.h"
#include "libgguf/documents/textfile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_MIB = 96 /* Gemma 3's tokenizer.json, among the largest, has 32 */
};

void gk_folder_close(gk_folder *folder)
{
    for (size_t i = 0; i < folder->n_read; i++)
        gk_source_close(&folder->read[i]);
    free(folder->read);
    free(folder->content.bytes);
}

char *gk_folder_path(const gk_folder *folder, const char *name)
{
    const char *start = folder->path;
    const size_t length = gk_name_path_length(start); /* a URL's query stays at the end */
    const size_t size = strlen(start) + strlen(name) + 2;
    char *path = malloc(size);
    if (path)
        snprintf(path, size, "%.*s%s%s%s", (int)length, start, length == 0 || start[length - 1] == '/' ? "" : "/", name,
                 start + length);
    return path;
}

bool gk_folder_has(const gk_folder *folder, const char *name)
{
    char *path = gk_folder_path(folder, name);
    gk_source file = {0};
    const bool found = path && gk_source_open(&file, path, folder->transport, NULL) == GK_OK;
    gk_source_close(&file);
    free(path);
    return found;
}

gk_status gk_folder_blame(const gk_folder *folder, const char *name, gk_status status, gk_error *err)
{
    if (status == GK_OK)
        return GK_OK;
    char *path = *name ? gk_folder_path(folder, name) : strdup(folder->path);
    char *shown = path ? gk_name_shown(path) : NULL;
    gk_fail_in(err, status, "%s", shown ? shown : name);
    free(shown);
    free(path);
    return status;
}

gk_status gk_folder_warn(const gk_folder *folder, const char *name, const char *format, ...)
{
    gk_error warning;
    va_list args;
    va_start(args, format);
    gk_vfail(&warning, GK_ERR_UNSUPPORTED, format, args);
    va_end(args);
    gk_folder_blame(folder, name, GK_ERR_UNSUPPORTED, &warning);
    if (folder->warn)
        folder->warn(folder->context, warning.message);
    return GK_OK;
}

/* Takes the source over, and leaves *source closed. */
static gk_status remember(gk_folder *folder, gk_source *source, gk_error *err)
{
    gk_source *longer = realloc(folder->read, (folder->n_read + 1) * sizeof *longer);
    if (!longer)
        return gk_fail_memory(err);
    gk_source_park(source);
    folder->read = longer;
    longer[folder->n_read++] = *source;
    *source = (gk_source){0};
    return GK_OK;
}

static void note_unsought(gk_folder *folder, const char *name, const gk_error *cause)
{
    const size_t length = strlen(folder->unsought);
    if (length == 0)
        folder->obstacle = *cause;
    if (!strstr(folder->unsought, name))
        snprintf(folder->unsought + length, sizeof folder->unsought - length, "%s%s", length ? ", " : "", name);
}

static gk_status read_whole(const gk_source *source, int most_mib, gk_buffer *out, gk_error *err)
{
    if (source->size > (uint64_t)most_mib << 20)
        return gk_fail(err, GK_ERR_FORMAT, "the file is past the limit of %d MiB", most_mib);
    const size_t size = (size_t)source->size;
    *out = (gk_buffer){.bytes = malloc(size + 1), .size = size, .capacity = size + 1};
    if (!out->bytes)
        return gk_fail_memory(err);
    out->bytes[size] = 0;
    return gk_source_read(source, 0, out->bytes, size, err);
}

static gk_status decode(gk_buffer *text, gk_error *err)
{
    GK_TRY(gk_text_decode(text, err));
    const char *stand_in = gk_sniff_stand_in((const char *)text->bytes);
    return stand_in ? gk_fail(err, GK_ERR_FORMAT, "%s", stand_in) : GK_OK;
}

static gk_status read_file(gk_folder *folder, const char *name, gk_need need, int most_mib, bool is_text,
                           gk_string *out, gk_error *err)
{
    *out = (gk_string){0};
    free(folder->content.bytes);
    folder->content = (gk_buffer){0};
    char *path = gk_folder_path(folder, name);
    if (!path)
        return gk_fail_memory(err);
    gk_source source;
    gk_error cause = {0};
    gk_status status = gk_source_open(&source, path, folder->transport, &cause);
    struct stat link; /* one that leads nowhere, as in a damaged cache, is a file that has been lost */
    const bool is_absent = (source.is_missing || source.may_be_missing) && lstat(path, &link) != 0;
    free(path);
    if (need == GK_OPTIONAL && is_absent) {
        if (!source.is_missing)
            note_unsought(folder, name, &cause);
        return GK_OK;
    }
    if (status != GK_OK && err)
        *err = cause;
    if (status == GK_OK)
        status = read_whole(&source, most_mib, &folder->content, err);
    if (status == GK_OK && source.local_path)
        status = remember(folder, &source, err);
    if (status == GK_OK && is_text)
        status = decode(&folder->content, err);
    gk_source_close(&source);
    *out = (gk_string){(const char *)folder->content.bytes, folder->content.size};
    return gk_folder_blame(folder, name, status, err);
}

gk_status gk_folder_bytes(gk_folder *folder, const char *name, gk_need need, gk_string *out, gk_error *err)
{
    return read_file(folder, name, need, MOST_MIB, false, out, err);
}

gk_status gk_folder_text(gk_folder *folder, const char *name, gk_need need, gk_string *out, gk_error *err)
{
    return read_file(folder, name, need, MOST_MIB, true, out, err);
}

gk_status gk_folder_json(gk_folder *folder, const char *name, gk_need need, json_t **out, gk_error *err)
{
    *out = NULL;
    gk_string text;
    GK_TRY(read_file(folder, name, need, GK_DOCUMENT_TREE_MIB, true, &text, err));
    return text.data ? gk_folder_blame(folder, name, gk_document_parse(text, out, err), err) : GK_OK;
}
