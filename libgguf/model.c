/* Joins the headers of one file, or of a set of shards, into a model. */
#include "libgguf/model.h"

#include "libgguf/bounds.h"
#include "libgguf/container.h"
#include "libgguf/error.h"
#include "libgguf/keys.h"
#include "libgguf/shards.h"
#include "libgguf/validate.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_OPEN_SHARDS = 16, /* later ones are opened for each read, so that no model meets the descriptor limit */
};

typedef struct model_file {
    gk_source source;
    gk_header header; /* of all but the first, only the names are kept */
    gk_split split;
} model_file;

struct gk_model {
    model_file *shards;
    size_t n_shards;
    gk_tensor *tensors;
    size_t n_tensors;
    gk_names tensor_index;
};

static gk_status refuse(void *err, const gk_problem *problem)
{
    return gk_fail(err, GK_ERR_FORMAT, "%s '%.200s': %s", problem->key ? "key" : "tensor",
                   problem->key ? problem->key->name : problem->tensor->name, problem->cause);
}

static gk_status open_file(model_file *file, const char *path, gk_error *err)
{
    GK_TRY(gk_source_open(&file->source, path, err));
    GK_TRY(gk_header_read(&file->header, &file->source, err));
    GK_TRY(gk_header_validate(&file->header, refuse, err, err));
    GK_TRY(gk_split_read(&file->header, &file->split, err));
    return file->split.count > 1 ? gk_split_check_name(&file->split, path, err) : GK_OK;
}

static void close_file(model_file *file)
{
    gk_header_free(&file->header);
    gk_source_close(&file->source);
}

static gk_status add_tensors(gk_model *model, size_t shard, gk_error *err)
{
    const gk_header *header = &model->shards[shard].header;
    size_t total = model->n_tensors + header->n_tensors;
    if (total > GK_MAX_TENSORS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%zu tensors is past the limit of %d", total, GK_MAX_TENSORS);
    gk_tensor *tensors = realloc(model->tensors, (total + 1) * sizeof *tensors);
    if (!tensors)
        return gk_fail_memory(err);
    model->tensors = tensors;

    for (size_t i = 0; i < header->n_tensors; i++) {
        gk_tensor tensor = header->tensors[i];
        const gk_tensor *earlier = gk_model_find_tensor(model, tensor.name);
        if (earlier)
            return gk_fail(err, GK_ERR_FORMAT, "tensor '%.200s': duplicate: shard %zu has it too", tensor.name,
                           earlier->shard + 1);
        tensor.shard = shard;
        tensor.index = model->n_tensors;
        tensors[model->n_tensors++] = tensor;
        GK_TRY(gk_names_put(&model->tensor_index, tensor.name, strlen(tensor.name), tensor.index, err));
    }
    return GK_OK;
}

/* Opens a shard, unless it is the one that the caller named, and adds its tensors. */
static gk_status add_shard(gk_model *model, size_t shard, const char *path, gk_error *err)
{
    model_file *file = &model->shards[shard];
    if (!file->source.path) {
        if (access(path, F_OK) != 0 && errno == ENOENT)
            return gk_fail(err, GK_ERR_FORMAT, "the file is missing");
        GK_TRY(open_file(file, path, err));
    }
    gk_split expected = {.number = shard, .count = model->n_shards, .n_tensors = model->shards[0].split.n_tensors};
    GK_TRY(gk_split_check_same(&file->split, &expected, err));
    GK_TRY(add_tensors(model, shard, err));

    if (shard >= MAX_OPEN_SHARDS)
        gk_source_park(&file->source);
    if (shard > 0) {
        gk_header names_only = {.names = file->header.names};
        file->header.names = NULL;
        gk_header_free(&file->header);
        file->header = names_only;
    }
    return GK_OK;
}

/* `path` is that of any shard, and is rewritten for each. */
static gk_status add_shards(gk_model *model, char *path, gk_error *err)
{
    for (size_t shard = 0; shard < model->n_shards; shard++) {
        if (model->n_shards > 1)
            gk_split_rename(&(gk_split){.number = shard, .count = model->n_shards}, path);
        gk_status status = add_shard(model, shard, path, err);
        if (status != GK_OK)
            return gk_fail_in(err, status, "%s: shard %zu of %zu", path, shard + 1, model->n_shards);
    }
    const model_file *first = &model->shards[0];
    if (model->n_tensors != first->split.n_tensors)
        return gk_fail(err, GK_ERR_FORMAT, "%s: key '%s' is %" PRIu64 ", but the shards hold %zu tensors",
                       first->source.path, GK_KEY_SPLIT_TENSORS, first->split.n_tensors, model->n_tensors);
    return GK_OK;
}

/* Makes room for every shard, and takes over the one that is open. */
static gk_status start_model(gk_model **out, model_file *named, gk_error *err)
{
    gk_model *model = *out = calloc(1, sizeof *model);
    if (!model || !(model->shards = calloc((size_t)named->split.count, sizeof *model->shards)))
        return gk_fail_memory(err);
    model->n_shards = (size_t)named->split.count;
    model->shards[named->split.number] = *named;
    *named = (model_file){0};
    return GK_OK;
}

gk_status gk_model_open(const char *path, gk_model **out, gk_error *err)
{
    gk_model *model = NULL;
    model_file named = {0};
    char *shard_path = strdup(path);
    gk_status status = shard_path ? open_file(&named, path, err) : gk_fail_memory(err);
    if (status == GK_OK)
        status = start_model(&model, &named, err);
    status = status == GK_OK ? add_shards(model, shard_path, err) : gk_fail_in(err, status, "%s", path);

    free(shard_path);
    close_file(&named);
    if (status != GK_OK)
        gk_model_close(model);
    *out = status == GK_OK ? model : NULL;
    return status;
}

void gk_model_close(gk_model *model)
{
    if (!model)
        return;
    for (size_t i = 0; i < model->n_shards; i++)
        close_file(&model->shards[i]);
    gk_names_free(&model->tensor_index);
    free(model->tensors);
    free(model->shards);
    free(model);
}

uint32_t gk_model_version(const gk_model *model)
{
    return model->shards[0].header.version;
}

uint32_t gk_model_alignment(const gk_model *model)
{
    return model->shards[0].header.alignment;
}

size_t gk_model_shard_count(const gk_model *model)
{
    return model->n_shards;
}

const char *gk_model_shard_path(const gk_model *model, size_t shard)
{
    return shard < model->n_shards ? model->shards[shard].source.path : NULL;
}

uint64_t gk_model_shard_size(const gk_model *model, size_t shard)
{
    return shard < model->n_shards ? model->shards[shard].source.size : 0;
}

bool gk_model_has_file(const gk_model *model, const struct stat *file)
{
    for (size_t i = 0; i < model->n_shards; i++)
        if (gk_source_is(&model->shards[i].source, file))
            return true;
    return false;
}

size_t gk_model_key_count(const gk_model *model)
{
    return model->shards[0].header.n_keys;
}

const gk_key *gk_model_key(const gk_model *model, size_t index)
{
    return index < gk_model_key_count(model) ? &model->shards[0].header.keys[index] : NULL;
}

const gk_value *gk_model_find_value(const gk_model *model, const char *key)
{
    return gk_header_find(&model->shards[0].header, key);
}

size_t gk_model_tensor_count(const gk_model *model)
{
    return model->n_tensors;
}

const gk_tensor *gk_model_tensor(const gk_model *model, size_t index)
{
    return index < model->n_tensors ? &model->tensors[index] : NULL;
}

const gk_tensor *gk_model_find_tensor(const gk_model *model, const char *name)
{
    return gk_model_tensor(model, gk_names_find(&model->tensor_index, name, strlen(name)));
}

gk_status gk_model_read(const gk_model *model, const gk_tensor *tensor, uint64_t offset, void *buffer, size_t n_bytes,
                        gk_error *err)
{
    if (!tensor || tensor != gk_model_tensor(model, tensor->index))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: the tensor is not this model's", gk_model_shard_path(model, 0));
    const gk_source *source = &model->shards[tensor->shard].source;
    gk_status status = gk_tensor_check_range(tensor, offset, n_bytes, err);
    if (status == GK_OK)
        status = gk_source_read(source, tensor->offset + offset, buffer, n_bytes, err);
    return status == GK_OK ? GK_OK : gk_fail_in(err, status, "%s: tensor '%.200s'", source->path, tensor->name);
}
