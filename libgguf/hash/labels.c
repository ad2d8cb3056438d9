/* Works out what the PATH[:TENSOR] of each line stands for. Both parts may hold colons, and the path may be stale. */
#include "libgguf/base/error.h"
#include "libgguf/base/names.h"
#include "libgguf/container/shards.h"
#include "libgguf/hash/manifest.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_COLONS = 64, /* tried in one label; trying them all would take quadratic time */
};

/* ---- Paths ---- */

#define NUMBER "[0-9][0-9][0-9][0-9][0-9]"

typedef struct path_parts {
    gk_string prefix; /* without ".gguf" or a shard's ending */
    size_t shard;     /* n_shards for the whole */
    size_t n_shards;
} path_parts;

static path_parts parts_of(const char *path)
{
    const size_t length = strlen(path);
    const bool is_shard = fnmatch("*-" NUMBER "-of-" NUMBER ".gguf", path, 0) == 0;
    if (is_shard || fnmatch("*-[*]-of-" NUMBER ".gguf", path, 0) == 0) {
        const size_t prefix = length - strlen(is_shard ? "-00001-of-00003.gguf" : "-*-of-00003.gguf");
        const size_t count = strtoul(path + length - strlen("00003.gguf"), NULL, 10);
        const size_t shard = is_shard ? strtoul(path + prefix + 1, NULL, 10) - 1 : count;
        if (count > 1 && (shard < count || !is_shard))
            return (path_parts){{path, prefix}, shard, count};
    }
    return (path_parts){{path, length - (fnmatch("*.gguf", path, 0) == 0 ? strlen(".gguf") : 0)}, 1, 1};
}

char *gk_path_of_part(const char *name, size_t shard, size_t n_shards)
{
    char *path = gk_split_path(&(gk_split){.number = shard % n_shards, .count = n_shards}, name);
    if (path && shard == n_shards) {
        char *number = path + strlen(path) - strlen("00001-of-00003.gguf");
        *number = '*';
        memmove(number + 1, number + strlen("00001"), sizeof "-of-00003.gguf");
    }
    return path;
}

static bool is_separator(char letter)
{
    return letter == '/' || letter == '\\';
}

/* Removes and returns the last part of a path, skipping ".". The result is empty when no part is left. */
static gk_string take_last_part(gk_string *path)
{
    while (path->length > 0) {
        size_t start = path->length;
        while (start > 0 && !is_separator(path->data[start - 1]))
            start--;
        const gk_string part = {path->data + start, path->length - start};
        path->length = start ? start - 1 : 0;
        if (part.length > 1 || (part.length == 1 && part.data[0] != '.'))
            return part;
    }
    return *path;
}

#define SAME_MODEL SIZE_MAX

/* Scores how alike two paths are. The score is 0 if the files' names differ. Each folder that agrees counts most, then
 * that no folder disagrees, and then that the counts of shards agree. */
static size_t similarity(path_parts a, path_parts b)
{
    const bool same_count = a.n_shards == b.n_shards;
    for (size_t n_parts = 0;; n_parts++) {
        const gk_string x = take_last_part(&a.prefix);
        const gk_string y = take_last_part(&b.prefix);
        if (x.length == 0 && y.length == 0)
            return SAME_MODEL - !same_count;
        if (x.length != y.length || memcmp(x.data, y.data, x.length) != 0)
            return n_parts ? 4 * n_parts + (x.length && y.length ? 0 : 2) + same_count : 0;
    }
}

/* ---- Tensors' names ---- */

typedef struct spelling {
    char *text;
    size_t next;       /* another with the same text, or GK_NOT_FOUND */
    uint32_t has_line; /* a bit for each algorithm in which the tensor has a line; kept in its first spelling */
} spelling;

/* Tensor N has the spellings 2N, as we write it, and 2N + 1, as llama-gguf-hash does. */
typedef struct spellings {
    spelling *all;
    size_t count;
    gk_names index;
} spellings;

static gk_status spell_tensors(spellings *names, const gk_model *model, gk_error *err)
{
    const size_t count = 2 * gk_model_tensor_count(model);
    if (!(names->all = calloc(count + 1, sizeof *names->all)))
        return gk_fail_memory(err);
    names->count = count;
    for (size_t i = count; i-- > 0;) { /* backwards, so that each chain is in the model's order */
        char *text = names->all[i].text = gk_manifest_spell(gk_model_tensor(model, i / 2)->name, i % 2);
        if (!text)
            return gk_fail_memory(err);
        names->all[i].next = gk_names_find(&names->index, text, strlen(text));
        GK_TRY(gk_names_put(&names->index, text, strlen(text), i, err));
    }
    return GK_OK;
}

/* Finds the tensor that a line is about. Tensors with the same spelling take their lines in order, and a surplus line
 * goes to the first of them. */
static size_t tensor_of_line(spellings *names, const gk_manifest_line *line)
{
    const size_t first = gk_names_find(&names->index, line->tensor, strlen(line->tensor));
    const uint32_t bit = 1U << line->algorithm;
    for (size_t i = first; i != GK_NOT_FOUND; i = names->all[i].next) {
        if (!(names->all[i - i % 2].has_line & bit)) {
            names->all[i - i % 2].has_line |= bit;
            return i / 2;
        }
    }
    return first == GK_NOT_FOUND ? GK_NOT_FOUND : first / 2;
}

/* ---- Labels ---- */

/* Finds the first colon that has one of `names` before it or, with `after`, after it. Returns NULL if none has. */
static char *find_colon(char *label, const gk_names *names, bool after)
{
    char *colon = strchr(label, ':');
    for (size_t tried = 0; colon && tried <= MAX_COLONS; tried++, colon = strchr(colon + 1, ':')) {
        const gk_string side =
            after ? (gk_string){colon + 1, strlen(colon + 1)} : (gk_string){label, (size_t)(colon - label)};
        if (gk_names_find(names, side.data, side.length) != GK_NOT_FOUND)
            return colon;
    }
    return NULL;
}

/* Splits each label into its path and its tensor. A text counts as a path if it is the whole label of some line. A
 * manifest that was cut short may lack that line, so the text before a known tensor's name counts too. */
static gk_status split_labels(gk_manifest *manifest, const spellings *names, gk_names *paths, gk_error *err)
{
    gk_manifest_line *const end = manifest->lines + manifest->n_lines;
    for (gk_manifest_line *line = manifest->lines; line < end; line++)
        GK_TRY(gk_names_put(paths, line->path, strlen(line->path), 0, err));
    for (gk_manifest_line *line = manifest->lines; line < end; line++) {
        const char *colon = line->scope == GK_DIGEST_METADATA ? NULL : find_colon(line->path, &names->index, true);
        if (colon)
            GK_TRY(gk_names_put(paths, line->path, (size_t)(colon - line->path), 0, err));
    }
    for (gk_manifest_line *line = manifest->lines; line < end; line++) {
        const char *colon = line->scope == GK_DIGEST_METADATA ? NULL : find_colon(line->path, paths, false);
        line->tensor = colon ? colon + 1 : NULL;
    }
    for (gk_manifest_line *line = manifest->lines; line < end; line++) /* last, since `paths` points into the labels */
        if (line->tensor)
            line->path[line->tensor - 1 - line->path] = '\0';
    return GK_OK;
}

static gk_status choose_model(const gk_manifest *manifest, const char *name, path_parts wanted, const char **chosen,
                              gk_error *err)
{
    const char *tied = NULL;
    size_t best = 0;
    *chosen = manifest->lines[0].path;
    for (size_t i = 0; i < manifest->n_lines; i++) {
        const char *path = manifest->lines[i].path;
        const size_t score = similarity(parts_of(path), wanted);
        if (score > best) {
            best = score;
            *chosen = path;
            tied = NULL;
        } else if (score == best && similarity(parts_of(path), parts_of(*chosen)) != SAME_MODEL) {
            tied = path;
        }
    }
    if (tied)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "it covers several models, such as '%.200s' and '%.200s', and the name '%.200s' does not pick "
                       "one; say which with `name`",
                       *chosen, tied, name);
    return GK_OK;
}

static bool is_of_model(const gk_manifest_line *line, const void *model)
{
    return similarity(parts_of(line->path), *(const path_parts *)model) == SAME_MODEL;
}

static gk_status keep_model(gk_manifest *manifest, const char *name, path_parts wanted, gk_error *err)
{
    const char *chosen;
    GK_TRY(choose_model(manifest, name, wanted, &chosen, err));
    const path_parts model = parts_of(chosen); /* it points into a line that is kept */
    gk_manifest_keep(manifest, is_of_model, &model);
    manifest->n_shards = model.n_shards;
    return GK_OK;
}

static void resolve_line(gk_manifest_line *line, spellings *names)
{
    const path_parts parts = parts_of(line->path);
    if (line->tensor) {
        line->scope = GK_DIGEST_TENSOR;
        line->index = tensor_of_line(names, line);
    } else if (line->scope == GK_DIGEST_MODEL && parts.shard < parts.n_shards) {
        line->scope = GK_DIGEST_SHARD;
        line->index = parts.shard;
    }
}

gk_status gk_labels_resolve(gk_manifest *manifest, const gk_model *model, const char *name, gk_error *err)
{
    spellings names = {0};
    gk_names paths = {0};
    char *spelt = gk_manifest_spell(name, false);
    gk_status status = spelt ? spell_tensors(&names, model, err) : gk_fail_memory(err);
    if (status == GK_OK)
        status = split_labels(manifest, &names, &paths, err);
    if (status == GK_OK)
        status = keep_model(manifest, name, parts_of(spelt), err);
    for (size_t i = 0; status == GK_OK && i < manifest->n_lines; i++)
        resolve_line(&manifest->lines[i], &names);

    for (size_t i = 0; i < names.count; i++)
        free(names.all[i].text);
    free(names.all);
    gk_names_free(&names.index);
    gk_names_free(&paths);
    free(spelt);
    return status;
}
