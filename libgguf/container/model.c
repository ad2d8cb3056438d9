/* The accessors of an open model, and reading its tensors. */
#include "libgguf/container/model.h"

#include "libgguf/base/error.h"
#include "libgguf/base/paths.h"
#include "libgguf/container/container.h"
#include "libgguf/container/header.h"
#include "libgguf/container/keys.h"

#include <stdlib.h>
#include <string.h>

void gk_model_file_close(gk_model_file *file)
{
    gk_header_free(&file->header);
    gk_source_close(&file->source);
}

gk_condition gk_model_condition(const gk_model *model)
{
    return model->condition;
}

void gk_model_close(gk_model *model)
{
    if (!model)
        return;
    gk_model *base = model->backing.n_sources ? model->backing.sources[0] : NULL;
    for (size_t i = 0; !base && i < model->n_shards; i++) {
        if (model->backing.close)
            gk_header_free(&model->shards[i].header);
        else
            gk_model_file_close(&model->shards[i]);
    }
    if (model->backing.close)
        model->backing.close(model->backing.context);
    gk_names_free(&model->tensor_index);
    free(model->tensors);
    if (!base)
        free(model->shards);
    free(model);
    gk_model_close(base);
}

const gk_model *gk_model_unmerged(const gk_model *model)
{
    return model->backing.n_sources ? model->backing.sources[0] : model;
}

const gk_tensor *gk_tensor_unmerged(const gk_model *model, const gk_tensor *tensor)
{
    return model->backing.origin ? model->backing.origin(model->backing.context, tensor) : tensor;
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

uint32_t gk_model_shard_alignment(const gk_model *model, size_t shard)
{
    return model->shards[shard].header.alignment;
}

uint64_t gk_model_shard_data_offset(const gk_model *model, size_t shard)
{
    return gk_header_data_offset(&model->shards[shard].header);
}

bool gk_next_shard(const gk_model *model, gk_span *shard)
{
    shard->first = shard->end;
    const gk_tensor *first = gk_model_tensor(model, shard->first);
    const gk_tensor *next = first;
    while (next && next->shard == first->shard)
        next = gk_model_tensor(model, ++shard->end);
    return first != NULL;
}

bool gk_model_has_file(const gk_model *model, const struct stat *file)
{
    for (size_t i = 0; i < model->backing.n_sources; i++)
        if (gk_model_has_file(model->backing.sources[i], file))
            return true;
    for (size_t i = 0; i < model->n_shards; i++)
        if (gk_source_is(&model->shards[i].source, file))
            return true;
    return model->backing.has_file && model->backing.has_file(model->backing.context, file);
}

/* A link with another name does not count, since a file's name decides which other shards it has. */
bool gk_model_has_shard(const gk_model *model, const char *name)
{
    const bool is_url = gk_name_is_url(name);
    struct stat file;
    for (size_t i = 0; i < model->n_shards; i++) {
        const char *path = gk_model_shard_path(model, i);
        if (path && (is_url ? strcmp(path, name) : strcmp(gk_path_base(path), gk_path_base(name))) == 0)
            return is_url ? model->n_shards > 1 : stat(name, &file) == 0 && gk_model_has_file(model, &file);
    }
    return false;
}

gk_status gk_model_check_files(const gk_model *model, gk_error *err)
{
    for (size_t i = 0; i < model->backing.n_sources; i++)
        GK_TRY(gk_model_check_files(model->backing.sources[i], err));
    const size_t n_files = model->n_shards + model->backing.n_documents;
    for (size_t i = 0; i < n_files; i++) {
        const gk_source *source =
            i < model->n_shards ? &model->shards[i].source : &model->backing.documents[i - model->n_shards];
        GK_TRY(gk_fail_in(err, gk_source_check_file(source, n_files > 1, err), "%s", source->path));
    }
    return GK_OK;
}

gk_status gk_model_check_unchanged(const gk_model *model, gk_error *err)
{
    for (size_t i = 1; i < model->backing.n_sources; i++)
        GK_TRY(gk_model_check_unchanged(model->backing.sources[i], err));
    for (size_t i = 0; i < model->n_shards; i++) {
        GK_TRY(
            gk_fail_in(err, gk_source_check_remote(&model->shards[i].source, err), "%s", model->shards[i].source.path));
    }
    return gk_model_check_files(model, err);
}

static const gk_header *keys_of(const gk_model *model)
{
    return model->backing.keys ? model->backing.keys : &model->shards[0].header;
}

size_t gk_model_key_count(const gk_model *model)
{
    return keys_of(model)->n_keys;
}

const gk_key *gk_model_key(const gk_model *model, size_t index)
{
    return index < gk_model_key_count(model) ? &keys_of(model)->keys[index] : NULL;
}

const gk_value *gk_model_find_value(const gk_model *model, const char *key)
{
    return gk_header_find(keys_of(model), key);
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

static bool describe_tensor(const void *context, size_t index, gk_file_tensor *out)
{
    const gk_model *model = context;
    const gk_tensor *tensor = gk_model_tensor(model, index);
    if (!tensor || !gk_type_name(tensor->type))
        return false;
    const bool is_integer = tensor->type >= GK_TYPE_I8 && tensor->type <= GK_TYPE_I64;
    /* An importance matrix has zeros wherever the text never reached an input. */
    const bool has_weights =
        !is_integer && tensor->n_weights > 0 &&
        (gk_is_weight(tensor->name) || (tensor->n_weights > tensor->shape[0] && !strstr(tensor->name, "bias") &&
                                        !gk_value_is(gk_model_find_value(model, "general.type"), "imatrix")));
    /* The rows of a convolution are a few weights long, so each output channel stands for one. */
    const bool is_convolution = tensor->shape[3] > 1 && tensor->shape[0] < 32;
    const uint64_t n_rows = tensor->n_weights ? tensor->n_weights / tensor->shape[0] : 0;
    *out = (gk_file_tensor){.file = &model->shards[tensor->shard].source,
                            .name = tensor->name,
                            .offset = tensor->offset,
                            .n_bytes = tensor->n_bytes,
                            .n_rows = is_convolution ? tensor->shape[3] : n_rows,
                            .matrix_rows = tensor->shape[is_convolution ? 3 : 1],
                            .has_weights = has_weights};
    return true;
}

gk_status gk_model_read_checked(const gk_model *model, const gk_tensor *tensor, uint64_t offset, void *buffer,
                                size_t n_bytes, gk_zeros *zeros, gk_error *err)
{
    if (!tensor || tensor != gk_model_tensor(model, tensor->index))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: the tensor is not this model's", gk_model_shard_path(model, 0));
    const gk_source *source = &model->shards[tensor->shard].source;
    gk_status status = gk_tensor_check_range(tensor, offset, n_bytes, err);
    if (status == GK_OK && model->backing.read)
        return model->backing.read(model->backing.context, tensor, offset, buffer, n_bytes, zeros, err);
    if (status == GK_OK)
        status = gk_source_read(source, tensor->offset + offset, buffer, n_bytes, err);
    if (status == GK_OK && zeros)
        status = gk_find_zeros(&(gk_tensor_read){describe_tensor, model, tensor->index, offset, buffer, n_bytes}, zeros,
                               err);
    return gk_fail_in(err, status, "%s: tensor '%.200s'", source->path, tensor->name);
}

gk_status gk_model_read(const gk_model *model, const gk_tensor *tensor, uint64_t offset, void *buffer, size_t n_bytes,
                        gk_error *err)
{
    return gk_model_read_checked(model, tensor, offset, buffer, n_bytes, NULL, err);
}

gk_status gk_model_poll_cancellation(const gk_model *model, gk_error *err)
{
    const gk_source *source = &model->shards[0].source;
    const bool stops = source->transport.is_cancelled && source->transport.is_cancelled(source->transport.context);
    return stops ? gk_fail(err, GK_ERR_CANCELLED, "%s: stopped on request", source->path) : GK_OK;
}
