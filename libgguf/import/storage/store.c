/* Finds a checkpoint's files of weights, and checks them against their index. */
#include "libgguf/import/storage/packing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SINGLE "model.safetensors"
#define INDEX "model.safetensors.index.json"

enum {
    MAX_FILES = 4096,
    MAX_OPEN_FILES = 16, /* later ones are opened for each read, so that no checkpoint meets the descriptor limit */
};

/* Files that a folder may hold in place of readable weights, and what to do about each. */
static const struct {
    const char *name;
    const char *advice;
} lookalikes[] = {
    {"pytorch_model.bin", GK_PICKLE_ADVICE},
    {"pytorch_model.bin.index.json", GK_PICKLE_ADVICE},
    {"consolidated.00.pth", GK_PICKLE_ADVICE},
    {"consolidated.safetensors", "this is Mistral's own format; fetch the " SINGLE " files of the same model"},
    {"quantize_config.json", "if an old AutoGPTQ gave the weights another name, rename them to " SINGLE},
    {"weights.npz", "this is MLX's own format; start from the original model"},
};

/* Leaves `file` closed if there is no such file, or if opening fails. */
static gk_status open_if_there(const gk_folder *folder, const char *name, gk_source *file, gk_error *err)
{
    *file = (gk_source){0};
    char *path = gk_folder_path(folder, name);
    if (!path)
        return gk_fail_memory(err);
    gk_error cause;
    const gk_status status = gk_source_open(file, path, folder->transport, &cause);
    free(path);
    if (status == GK_OK || file->is_missing)
        return GK_OK;
    return GK_FOLDER_FAIL(folder, name, err, status, "%s", cause.message);
}

static gk_status index_tensors(gk_store *store, size_t first, const char *prefix, gk_error *err)
{
    for (size_t i = first; i < store->n_tensors; i++) {
        gk_stored *tensor = &store->tensors[i];
        if (*prefix) {
            char *name = gk_aprintf("%s%s", prefix, tensor->name);
            if (!name)
                return gk_fail_memory(err);
            free(tensor->name);
            tensor->name = name;
        }
        const gk_stored *earlier = gk_store_find(store, tensor->name);
        if (earlier)
            return gk_fail(err, GK_ERR_FORMAT,
                           "tensor '%.200s': %s has it too, so one is a copy or of another checkpoint", tensor->name,
                           store->files[earlier->file].path);
        GK_TRY(gk_names_put(&store->index, tensor->name, strlen(tensor->name), i, err));
    }
    return GK_OK;
}

/* Adds a file and its tensors, if it exists, and says so in *found. `store->files` must have room for it. */
static gk_status add_file(gk_store *store, const gk_folder *folder, const char *name, const char *prefix, bool *found,
                          gk_error *err)
{
    gk_source *file = &store->files[store->n_files];
    GK_TRY(open_if_there(folder, name, file, err));
    *found = file->path != NULL;
    if (!*found)
        return GK_OK;
    const size_t first = store->n_tensors;
    store->n_files++;
    gk_status status = gk_safetensors_read(store, err);
    if (status == GK_OK)
        status = index_tensors(store, first, prefix, err);
    if (store->n_files > MAX_OPEN_FILES)
        gk_source_park(file);
    return gk_folder_blame(folder, name, status, err);
}

/* This checks the name alone, since the files in Hugging Face's cache are links that lead out of their folder. The
 * characters refused are those that would mean more in a URL, or on Windows. */
bool gk_path_stays_inside(gk_string name)
{
    if (name.length == 0 || name.data[0] == '/' || strcspn(name.data, "\\:?#%") != name.length)
        return false;
    for (const char *dots = name.data; (dots = strstr(dots, "..")); dots++) {
        if ((dots == name.data || dots[-1] == '/') && (dots[2] == '/' || !dots[2]))
            return false;
    }
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Sets `names` to the files of the map, in order. */
static gk_status list_files(json_t *map, const char **names, size_t *count, gk_error *err)
{
    if (json_object_size(map) == 0)
        return gk_fail(err, GK_ERR_FORMAT, "it has no weight_map, or an empty one");
    const char *tensor;
    json_t *file;
    json_object_foreach(map, tensor, file)
    {
        const gk_string name = gk_json_text(file);
        if (!name.data)
            return gk_fail(err, GK_ERR_FORMAT, "tensor '%.200s': its file is not a string", tensor);
        if (!gk_path_stays_inside(name))
            return gk_fail(err, GK_ERR_FORMAT, "tensor '%.200s': '%.200s' points outside the checkpoint's folder",
                           tensor, name.data);
        if (bsearch(&name.data, names, *count, sizeof *names, compare_names))
            continue;
        if (*count == MAX_FILES)
            return gk_fail(err, GK_ERR_UNSUPPORTED, "it is past the limit of %d files", MAX_FILES);
        names[(*count)++] = name.data;
        qsort(names, *count, sizeof *names, compare_names);
    }
    return GK_OK;
}

static gk_status add_listed(gk_store *store, const gk_folder *folder, json_t *map, const char **names, gk_error *err)
{
    size_t count = 0;
    GK_TRY(gk_folder_blame(folder, INDEX, list_files(map, names, &count, err), err));
    for (size_t i = 0; i < count; i++) {
        bool found;
        GK_TRY(add_file(store, folder, names[i], "", &found, err));
        if (!found)
            return GK_FOLDER_FAIL(folder, names[i], err, GK_ERR_FORMAT, "shard %zu of %zu: the file is missing", i + 1,
                                  count);
    }

    const char *name;
    json_t *file;
    json_object_foreach(map, name, file)
    {
        if (gk_store_find(store, name))
            continue;
        return GK_FOLDER_FAIL(
            folder, json_string_value(file), err, GK_ERR_FORMAT,
            "it lacks tensor '%.200s', which " INDEX " puts there: the two are of different checkpoints", name);
    }
    return GK_OK;
}

static gk_status fail_no_weights(const gk_folder *folder, gk_error *err)
{
    for (size_t i = 0; i < GK_COUNT_OF(lookalikes); i++) {
        if (gk_folder_has(folder, lookalikes[i].name))
            return GK_FOLDER_FAIL(folder, lookalikes[i].name, err, GK_ERR_UNSUPPORTED, "%s", lookalikes[i].advice);
    }
    return GK_FOLDER_FAIL(folder, "", err, GK_ERR_FORMAT,
                          SINGLE " is missing, and so is " INDEX ", which would list its shards");
}

gk_status gk_store_open(gk_store *store, gk_folder *folder, gk_error *err)
{
    if (!(store->files = calloc(MAX_FILES + 2, sizeof *store->files)))
        return gk_fail_memory(err);
    bool found = false;
    gk_error cause = {0};
    const gk_status single = add_file(store, folder, SINGLE, "", &found, &cause); /* transformers prefers it too */
    if (single != GK_OK && !store->files[0].may_be_missing)
        return gk_fail(err, single, "%s", cause.message);
    if (found)
        return GK_OK;

    json_t *index;
    GK_TRY(gk_folder_json(folder, INDEX, GK_OPTIONAL, &index, err));
    if (!index && single != GK_OK)
        return gk_fail(err, single, "%s; " INDEX " cannot be had either", cause.message);
    if (!index && strstr(folder->unsought, INDEX))
        return GK_FOLDER_FAIL(folder, INDEX, err, GK_ERR_IO, "%s", folder->obstacle.message);
    if (!index)
        return fail_no_weights(folder, err);
    const char **names = calloc(MAX_FILES, sizeof *names);
    const gk_status status =
        names ? add_listed(store, folder, json_object_get(index, "weight_map"), names, err) : gk_fail_memory(err);
    free(names);
    json_decref(index);
    return status;
}

gk_status gk_store_open_one(gk_store *store, const gk_folder *folder, const char *name, const char *pickle,
                            gk_error *err)
{
    if (!(store->files = calloc(1, sizeof *store->files)))
        return gk_fail_memory(err);
    bool found;
    GK_TRY(add_file(store, folder, name, "", &found, err));
    if (!found && gk_folder_has(folder, pickle))
        return GK_FOLDER_FAIL(folder, pickle, err, GK_ERR_UNSUPPORTED, GK_PICKLE_ADVICE);
    return found ? GK_OK : GK_FOLDER_FAIL(folder, name, err, GK_ERR_FORMAT, "the file is missing");
}

gk_status gk_store_add_folder(gk_store *store, const gk_folder *folder, const char *path, const char *prefix,
                              gk_error *err)
{
    char name[256];
    snprintf(name, sizeof name, "%s/" SINGLE, path);
    bool found;
    GK_TRY(add_file(store, folder, name, prefix, &found, err));
    if (found)
        return GK_OK;
    return GK_FOLDER_FAIL(folder, name, err, GK_ERR_FORMAT,
                          "the file is missing; if the module's weights are in a pickle file, load the model with "
                          "sentence-transformers and call save(), which writes safetensors");
}

void gk_store_close(gk_store *store)
{
    for (size_t i = 0; i < store->n_files; i++)
        gk_source_close(&store->files[i]);
    for (size_t i = 0; i < store->n_tensors; i++) {
        free(store->tensors[i].name);
        if (store->tensors[i].packing)
            free(store->tensors[i].packing->stored_name);
        free(store->tensors[i].packing);
    }
    gk_names_free(&store->index);
    free(store->tensors);
    free(store->files);
    *store = (gk_store){0};
}

gk_stored *gk_store_find(const gk_store *store, const char *name)
{
    const size_t index = gk_names_find(&store->index, name, strlen(name));
    return index == GK_NOT_FOUND ? NULL : &store->tensors[index];
}

static const char *name_in_file(const gk_stored *tensor)
{
    return tensor->packing && tensor->packing->stored_name ? tensor->packing->stored_name : tensor->name;
}

static bool describe_tensor(const void *context, size_t index, gk_file_tensor *out)
{
    const gk_store *store = context;
    if (index >= store->n_tensors)
        return false;
    const gk_stored *tensor = &store->tensors[index];
    const uint64_t matrix_rows = tensor->n_transposed_rows ? tensor->n_transposed_rows : tensor->shape[1];
    *out = (gk_file_tensor){.file = &store->files[tensor->file],
                            .name = name_in_file(tensor),
                            .offset = tensor->offset,
                            .n_bytes = tensor->n_bytes,
                            .n_rows = matrix_rows * tensor->shape[2] * tensor->shape[3],
                            .matrix_rows = matrix_rows,
                            .has_weights = tensor->has_weights};
    return true;
}

gk_status gk_store_read(const gk_store *store, const gk_stored *tensor, uint64_t first, size_t n, void *values,
                        gk_error *err)
{
    if (tensor->n_transposed_rows && store->read_transposed)
        return store->read_transposed(store, tensor, first, n, values, err);
    const size_t size = tensor->value_bytes;
    const gk_tensor_read read = {describe_tensor, store,  (size_t)(tensor - store->tensors),
                                 first * size,    values, n * size};
    gk_status status = gk_source_read(&store->files[tensor->file], tensor->offset + read.offset, values, n * size, err);
    if (status == GK_OK && store->zeros)
        status = gk_find_zeros(&read, store->zeros, err);
    return gk_store_blame(store, tensor, status, err);
}

gk_status gk_store_blame(const gk_store *store, const gk_stored *tensor, gk_status status, gk_error *err)
{
    if (status != GK_OK)
        gk_fail_in(err, status, "%s: tensor '%.200s'", store->files[tensor->file].path, name_in_file(tensor));
    return status;
}
