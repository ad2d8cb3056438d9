/* Collects keys and tensors, lays them out as one file, and sees that all of it is written. */
#include "libgguf/container/writer.h"

#include "libgguf/base/bounds.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/grow.h"
#include "libgguf/base/names.h"
#include "libgguf/container/container.h"
#include "libgguf/container/keys.h"
#include "libgguf/container/shards.h"
#include "libgguf/container/sink.h"
#include "libgguf/container/value.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    WRITTEN_VERSION = 3,
};

typedef enum stage {
    DECLARING,
    LAID_OUT,
    WRITING,
    FINISHED,
} stage;

struct gk_writer {
    stage stage;
    uint32_t version; /* 0 is WRITTEN_VERSION */

    /* The writer owns every name and value here. A removed key keeps its place, with NULL for its bytes. */
    gk_key *keys;
    size_t n_keys;
    gk_tensor *tensors;
    size_t n_tensors;
    gk_names key_index;
    gk_names tensor_index;

    gk_buffer header; /* with zeros for the magic */
    uint64_t file_size;

    gk_sink *sink;
    _Atomic uint64_t *written; /* bytes, of each tensor */
};

static gk_status require_stage(const gk_writer *writer, stage wanted, gk_error *err)
{
    static const char *const states[] = {
        [DECLARING] = "is not open yet",
        [LAID_OUT] = "is laid out, and not open yet",
        [WRITING] = "is open already",
        [FINISHED] = "has finished",
    };
    if (writer->stage != wanted)
        return gk_fail(err, GK_ERR_ARGUMENT, "a call out of turn: the writer %s", states[writer->stage]);
    return GK_OK;
}

gk_status gk_writer_new(gk_writer **out, gk_error *err)
{
    *out = calloc(1, sizeof **out);
    return *out ? GK_OK : gk_fail_memory(err);
}

void gk_writer_free(gk_writer *writer)
{
    if (!writer)
        return;
    gk_sink_close(writer->sink);
    for (size_t i = 0; i < writer->n_keys; i++) {
        free((void *)writer->keys[i].name);
        free((void *)writer->keys[i].value.bytes);
    }
    for (size_t i = 0; i < writer->n_tensors; i++)
        free((void *)writer->tensors[i].name);
    gk_names_free(&writer->key_index);
    gk_names_free(&writer->tensor_index);
    free(writer->keys);
    free(writer->tensors);
    free(writer->header.bytes);
    free((void *)writer->written);
    free(writer);
}

/* ---- Declaring ---- */

/* Returns a terminated copy of the name, entered in `names`, or NULL for a lack of memory. */
static char *enter_name(gk_names *names, const char *name, size_t length, size_t index)
{
    char *copy = calloc(length + 1, 1);
    if (copy && gk_names_put(names, memcpy(copy, name, length), length, index, NULL) == GK_OK)
        return copy;
    free(copy);
    return NULL;
}

static gk_status check_name(size_t length, gk_error *err)
{
    if (length > GK_MAX_NAME_BYTES)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "its name is past the limit of %d bytes", GK_MAX_NAME_BYTES);
    return GK_OK;
}

/* Takes over the value's bytes, if it succeeds. */
static gk_status store_key(gk_writer *writer, const gk_key *key, gk_error *err)
{
    uint32_t alignment;
    GK_TRY(require_stage(writer, DECLARING, err));
    if (gk_key_is(key, GK_KEY_ALIGNMENT))
        GK_TRY(gk_alignment_of(&key->value, &alignment, err));

    size_t index = gk_names_find(&writer->key_index, key->name, key->name_length);
    if (index != GK_NOT_FOUND) {
        free((void *)writer->keys[index].value.bytes);
        writer->keys[index].value = key->value;
        return GK_OK;
    }
    GK_TRY(check_name(key->name_length, err));
    if (writer->n_keys == GK_MAX_KEYS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "past the limit of %d keys", GK_MAX_KEYS);
    gk_key *keys = gk_grow(writer->keys, writer->n_keys, sizeof *keys);
    if (!keys)
        return gk_fail_memory(err);
    writer->keys = keys;
    char *name = enter_name(&writer->key_index, key->name, key->name_length, writer->n_keys);
    if (!name)
        return gk_fail_memory(err);
    keys[writer->n_keys++] = (gk_key){name, key->name_length, key->value};
    return GK_OK;
}

/* Stores `encoded` as the key's value if `status`, which came from encoding it, is GK_OK, and otherwise frees it. */
static gk_status store_encoded(gk_writer *writer, gk_key key, gk_buffer encoded, gk_status status, gk_error *err)
{
    key.value.bytes = encoded.bytes;
    key.value.n_bytes = encoded.size;
    if (status == GK_OK)
        status = store_key(writer, &key, err);
    if (status == GK_OK)
        return GK_OK;
    free(encoded.bytes);
    return gk_fail_in(err, status, "key '%.200s'", key.name);
}

gk_status gk_writer_set(gk_writer *writer, const char *key, gk_value_type type, const void *value, gk_error *err)
{
    gk_buffer encoded = {0};
    gk_status status = gk_put_value(&encoded, type, value, err);
    return store_encoded(writer, (gk_key){key, strlen(key), {.type = type}}, encoded, status, err);
}

gk_status gk_writer_set_u32(gk_writer *writer, const char *key, uint32_t value, gk_error *err)
{
    return gk_writer_set(writer, key, GK_VALUE_U32, &value, err);
}

gk_status gk_writer_set_string(gk_writer *writer, const char *key, const char *value, gk_error *err)
{
    return gk_writer_set(writer, key, GK_VALUE_STRING, &(gk_string){value, strlen(value)}, err);
}

gk_status gk_writer_copy_key(gk_writer *writer, const gk_key *key, gk_error *err)
{
    gk_buffer encoded = {0};
    gk_put_bytes(&encoded, key->value.bytes, key->value.n_bytes);
    return store_encoded(writer, *key, encoded, gk_buffer_check(&encoded, err), err);
}

gk_status gk_writer_copy_keys(gk_writer *writer, const gk_model *model, gk_error *err)
{
    for (size_t i = 0; i < gk_model_key_count(model); i++)
        if (!gk_key_is_split(gk_model_key(model, i)))
            GK_TRY(gk_writer_copy_key(writer, gk_model_key(model, i), err));
    return GK_OK;
}

gk_status gk_writer_remove(gk_writer *writer, const char *key, gk_error *err)
{
    GK_TRY(require_stage(writer, DECLARING, err));
    size_t index = gk_names_find(&writer->key_index, key, strlen(key));
    if (index == GK_NOT_FOUND)
        return GK_OK;
    gk_key *removed = &writer->keys[index];
    free((void *)removed->value.bytes);
    removed->value.bytes = NULL;
    return gk_names_put(&writer->key_index, removed->name, removed->name_length, GK_NOT_FOUND, err);
}

static gk_status store_tensor(gk_writer *writer, gk_tensor tensor, const uint64_t *shape, gk_error *err)
{
    GK_TRY(require_stage(writer, DECLARING, err));
    if (gk_names_find(&writer->tensor_index, tensor.name, strlen(tensor.name)) != GK_NOT_FOUND)
        return gk_fail(err, GK_ERR_ARGUMENT, "duplicate: the name has been added already");
    if (tensor.n_dims > GK_MAX_STORED_DIMS)
        return gk_fail(err, GK_ERR_ARGUMENT, "a tensor has at most %d dimensions", GK_MAX_STORED_DIMS);
    GK_TRY(check_name(strlen(tensor.name), err));
    if (writer->n_tensors == GK_MAX_TENSORS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "past the limit of %d tensors", GK_MAX_TENSORS);
    gk_tensor_set_shape(&tensor, tensor.n_dims, shape);
    GK_TRY(gk_tensor_measure(&tensor, err));
    GK_TRY(gk_tensor_check_range(&tensor, 0, 0, err)); /* an unknown type has no size */

    gk_tensor *tensors = gk_grow(writer->tensors, writer->n_tensors, sizeof *tensors);
    if (!tensors)
        return gk_fail_memory(err);
    writer->tensors = tensors;
    tensor.name = enter_name(&writer->tensor_index, tensor.name, strlen(tensor.name), tensor.index);
    if (!tensor.name)
        return gk_fail_memory(err);
    tensors[writer->n_tensors++] = tensor;
    return GK_OK;
}

gk_status gk_writer_add_tensor(gk_writer *writer, const char *name, gk_type type, uint32_t n_dims,
                               const uint64_t *shape, gk_error *err)
{
    gk_tensor tensor = {.name = name, .type = type, .n_dims = n_dims, .index = writer->n_tensors};
    return gk_fail_in(err, store_tensor(writer, tensor, shape, err), "tensor '%.200s'", name);
}

const gk_tensor *gk_writer_tensor(const gk_writer *writer, size_t index)
{
    return index < writer->n_tensors ? &writer->tensors[index] : NULL;
}

gk_status gk_writer_check_loadable(const gk_writer *writer, gk_error *err)
{
    for (size_t i = 0; i < writer->n_keys; i++)
        if (writer->keys[i].value.bytes)
            GK_TRY(gk_key_check_loadable(&writer->keys[i], err));
    for (size_t i = 0; i < writer->n_tensors; i++)
        GK_TRY(gk_tensor_check_loadable(&writer->tensors[i], err));
    return GK_OK;
}

/* ---- Laying out ---- */

void gk_writer_set_version(gk_writer *writer, uint32_t version)
{
    writer->version = version;
}

uint64_t gk_tensor_entry_bytes(const char *name, uint32_t n_dims)
{
    return sizeof(uint64_t) + strlen(name) + sizeof n_dims + n_dims * sizeof(uint64_t) + sizeof(uint32_t) +
           sizeof(uint64_t);
}

/* The tensors' offsets must still count from the start of the data. */
static void encode_header(const gk_writer *writer, gk_buffer *out)
{
    size_t n_keys = 0;
    for (size_t i = 0; i < writer->n_keys; i++)
        n_keys += writer->keys[i].value.bytes != NULL;
    gk_put_u32(out, 0); /* in place of the magic */
    gk_put_u32(out, writer->version ? writer->version : WRITTEN_VERSION);
    gk_put_u64(out, writer->n_tensors);
    gk_put_u64(out, n_keys);

    for (size_t i = 0; i < writer->n_keys; i++) {
        const gk_key *key = &writer->keys[i];
        if (!key->value.bytes)
            continue;
        gk_put_string(out, key->name, key->name_length);
        gk_put_u32(out, key->value.type);
        gk_put_bytes(out, key->value.bytes, key->value.n_bytes);
    }
    for (size_t i = 0; i < writer->n_tensors; i++) {
        const gk_tensor *tensor = &writer->tensors[i];
        gk_put_string(out, tensor->name, strlen(tensor->name));
        const gk_shape shape = gk_tensor_shape(tensor);
        gk_put_u32(out, shape.n_dims);
        gk_put_bytes(out, shape.lengths, shape.n_dims * sizeof *shape.lengths);
        gk_put_u32(out, tensor->type);
        gk_put_u64(out, tensor->offset);
    }
}

static gk_status lay_out(gk_writer *writer, gk_error *err)
{
    uint32_t alignment;
    size_t key = gk_names_find(&writer->key_index, GK_KEY_ALIGNMENT, strlen(GK_KEY_ALIGNMENT));
    GK_TRY(gk_alignment_of(key == GK_NOT_FOUND ? NULL : &writer->keys[key].value, &alignment, err));

    /* The last tensor is padded too: some of ggml's readers want that. Half of the range leaves the header room. */
    uint64_t data_size = 0;
    for (size_t i = 0; i < writer->n_tensors; i++) {
        writer->tensors[i].offset = data_size;
        if (!gk_round_up(data_size + writer->tensors[i].n_bytes, alignment, &data_size) || data_size > INT64_MAX / 2)
            return gk_fail(err, GK_ERR_UNSUPPORTED, "the tensors are too large for any file");
    }

    free(writer->header.bytes);
    writer->header = (gk_buffer){0};
    encode_header(writer, &writer->header);
    GK_TRY(gk_buffer_check(&writer->header, err));

    uint64_t data_start;
    gk_round_up(writer->header.size, alignment, &data_start);
    for (size_t i = 0; i < writer->n_tensors; i++)
        writer->tensors[i].offset += data_start;
    writer->file_size = data_start + data_size;
    writer->stage = LAID_OUT;
    return GK_OK;
}

gk_status gk_writer_layout(gk_writer *writer, uint64_t *file_size, gk_error *err)
{
    if (writer->stage == DECLARING)
        GK_TRY(lay_out(writer, err));
    if (file_size)
        *file_size = writer->file_size;
    return GK_OK;
}

gk_string gk_writer_header(const gk_writer *writer)
{
    return (gk_string){(const char *)writer->header.bytes, writer->header.size};
}

/* ---- Writing ---- */

gk_status gk_writer_open(gk_writer *writer, const char *path, const gk_output_options *options, gk_error *err)
{
    GK_TRY(gk_writer_layout(writer, NULL, err));
    GK_TRY(require_stage(writer, LAID_OUT, err));
    if (!writer->written && !(writer->written = calloc(writer->n_tensors + 1, sizeof *writer->written)))
        return gk_fail_memory(err);

    gk_sink *sink;
    GK_TRY(gk_sink_open(path, writer->file_size, options, &sink, err));
    gk_status status = gk_sink_write(sink, 0, writer->header.bytes, writer->header.size, err);
    if (status != GK_OK) {
        gk_sink_close(sink);
        return status;
    }
    writer->sink = sink;
    writer->stage = WRITING;
    return GK_OK;
}

gk_status gk_writer_write(gk_writer *writer, size_t index, uint64_t offset, const void *data, size_t n_bytes,
                          gk_error *err)
{
    GK_TRY(require_stage(writer, WRITING, err));
    const char *path = writer->sink->path;
    const gk_tensor *tensor = gk_writer_tensor(writer, index);
    if (!tensor)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: no tensor has the index %zu", path, index);
    GK_TRY(gk_fail_in(err, gk_tensor_check_range(tensor, offset, n_bytes, err), "%s: tensor '%.200s'", path,
                      tensor->name));

    GK_TRY(gk_sink_write(writer->sink, tensor->offset + offset, data, n_bytes, err));
    atomic_fetch_add(&writer->written[index], n_bytes);
    return GK_OK;
}

gk_status gk_writer_finish(gk_writer *writer, gk_error *err)
{
    GK_TRY(require_stage(writer, WRITING, err));
    for (size_t i = 0; i < writer->n_tensors; i++) {
        const gk_tensor *tensor = &writer->tensors[i];
        uint64_t written = atomic_load(&writer->written[i]);
        if (written != tensor->n_bytes)
            return gk_fail(err, GK_ERR_ARGUMENT,
                           "%s: tensor '%.200s': it has %" PRIu64 " bytes, but %" PRIu64 " were written",
                           writer->sink->path, tensor->name, tensor->n_bytes, written);
    }
    /* There is no second try: after a failed sync, the next may report success for data that was lost. */
    gk_status status = gk_sink_publish(writer->sink, GK_MAGIC, GK_MAGIC_BYTES, err);
    gk_sink_close(writer->sink);
    writer->sink = NULL;
    writer->stage = FINISHED;
    return status;
}

const gk_value *gk_writer_find_value(const gk_writer *writer, const char *key)
{
    const size_t index = gk_names_find(&writer->key_index, key, strlen(key));
    return index == GK_NOT_FOUND ? NULL : &writer->keys[index].value;
}

const gk_key *gk_writer_key(const gk_writer *writer, size_t index)
{
    return index < writer->n_keys ? &writer->keys[index] : NULL;
}
