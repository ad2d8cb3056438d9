#include "libgguf/container/shards.h"

#include "libgguf/base/error.h"
#include "libgguf/base/text.h"
#include "libgguf/container/keys.h"
#include "libgguf/io/files.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct ending {
    char text[sizeof "-00001-of-00003.gguf"];
} ending;

static ending ending_of(const gk_split *split)
{
    ending end;
    snprintf(end.text, sizeof end.text, "-%05u-of-%05u.gguf", (uint16_t)(split->number + 1), (uint16_t)split->count);
    return end;
}

static gk_status read_number(const gk_header *header, const char *key, uint64_t most, uint64_t *out, gk_error *err)
{
    const gk_value *value = gk_header_find(header, key);
    if (!value)
        return gk_fail(err, GK_ERR_FORMAT, "key '%s' is missing from this shard", key);
    if (!gk_value_uint(value, out) || *out > most)
        return gk_fail(err, GK_ERR_FORMAT, "key '%s': it must be a whole number from 0 to %" PRIu64, key, most);
    return GK_OK;
}

gk_status gk_split_read(const gk_header *header, gk_split *split, gk_error *err)
{
    uint64_t count = 1;
    *split = (gk_split){.count = 1, .n_tensors = header->n_tensors};
    if (gk_header_find(header, GK_KEY_SPLIT_COUNT))
        GK_TRY(read_number(header, GK_KEY_SPLIT_COUNT, UINT16_MAX, &count, err));
    if (count <= 1) /* llama-gguf-split leaves 0 in a model that it has merged */
        return GK_OK;
    split->count = count;
    GK_TRY(read_number(header, GK_KEY_SPLIT_NO, count - 1, &split->number, err));
    return read_number(header, GK_KEY_SPLIT_TENSORS, INT32_MAX, &split->n_tensors, err);
}

gk_status gk_split_check_name(const gk_split *split, const char *path, gk_error *err)
{
    ending end = ending_of(split);
    size_t length = gk_name_stem_length(path);
    if (length >= strlen(end.text) && memcmp(path + length - strlen(end.text), end.text, strlen(end.text)) == 0)
        return GK_OK;
    return gk_fail(err, GK_ERR_FORMAT,
                   "its split keys make it shard %" PRIu64 " of %" PRIu64 ", so its name must end in '%s'",
                   split->number + 1, split->count, end.text);
}

void gk_split_rename(const gk_split *split, char *path)
{
    ending end = ending_of(split);
    memcpy(path + gk_name_stem_length(path) + 1 - sizeof end.text, end.text, sizeof end.text - 1);
}

size_t gk_split_prefix_length(const char *name)
{
    if (fnmatch(GK_SHARD_PATTERN, name, 0) == 0)
        return strlen(name) - (sizeof(ending) - 1);
    return strlen(name) - (gk_ends_with(name, ".gguf") ? strlen(".gguf") : 0);
}

char *gk_split_path(const gk_split *split, const char *name)
{
    return gk_aprintf("%.*s%s", (int)gk_split_prefix_length(name), name, ending_of(split).text);
}

static gk_status visit_entry(const char *name, char *entry, const char *suffix, gk_shard_visitor *visit, void *context,
                             gk_error *err)
{
    if (!gk_ends_with(entry, suffix))
        return GK_OK;
    entry[strlen(entry) - strlen(suffix)] = '\0';
    gk_split split;
    if (!gk_split_of_path(entry, &split))
        return GK_OK;
    char *path = gk_split_path(&split, name);
    if (!path)
        return gk_fail_memory(err);
    const gk_status status = strcmp(gk_path_base(path), entry) == 0 ? visit(context, path, &split, err) : GK_OK;
    free(path);
    return status;
}

gk_status gk_visit_shards(const char *name, const char *suffix, gk_shard_visitor *visit, void *context, gk_error *err)
{
    char *folder = gk_path_folder(name);
    if (!folder)
        return gk_fail_memory(err);
    DIR *listing = opendir(folder);
    int code = listing || !gk_is_no_answer(errno) ? 0 : errno;
    free(folder);
    gk_status status = GK_OK;
    for (const struct dirent *found; status == GK_OK && (found = gk_next_entry(listing, &code));) {
        char entry[sizeof found->d_name];
        snprintf(entry, sizeof entry, "%s", found->d_name);
        status = visit_entry(name, entry, suffix, visit, context, err);
    }
    if (listing)
        closedir(listing);
    return code ? gk_fail_system(err, code, "%s: cannot list its folder", name) : status;
}

gk_status gk_split_check_same(const gk_split *found, const gk_split *expected, gk_error *err)
{
    if (found->number != expected->number || found->count != expected->count)
        return gk_fail(err, GK_ERR_FORMAT, "its split keys make it shard %" PRIu64 " of %" PRIu64, found->number + 1,
                       found->count);
    if (found->n_tensors != expected->n_tensors)
        return gk_fail(err, GK_ERR_FORMAT,
                       "it is of another model: key '%s' is %" PRIu64 ", and the first shard's is %" PRIu64,
                       GK_KEY_SPLIT_TENSORS, found->n_tensors, expected->n_tensors);
    return GK_OK;
}

bool gk_key_is_split(const gk_key *key)
{
    return gk_key_is(key, GK_KEY_SPLIT_NO) || gk_key_is(key, GK_KEY_SPLIT_COUNT) ||
           gk_key_is(key, GK_KEY_SPLIT_TENSORS);
}
