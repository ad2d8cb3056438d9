/* Reads the table of a safetensors file: a u64, that many bytes of JSON, and then the tensors, end to end. */
#include "libgguf/base/bounds.h"
#include "libgguf/container/container.h"
#include "libgguf/container/sniff.h"
#include "libgguf/import/storage/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_READ = 64 << 10, /* holds most tables, which saves a remote file a request */
    LENGTH_BYTES = 8,
};

static const char metadata[] = "__metadata__"; /* the one member that is no tensor */

static const struct {
    const char *name;
    uint8_t n_bytes;
    gk_type type;
} dtypes[] = {
    {"F32", 4, GK_TYPE_F32}, {"F16", 2, GK_TYPE_F16}, {"BF16", 2, GK_TYPE_BF16},  {"F8_E4M3", 1, GK_TYPE_F8_E4M3},
    {"U8", 1, GK_NO_TYPE},   {"I8", 1, GK_NO_TYPE},   {"F8_E8M0", 1, GK_NO_TYPE}, {"F4", 1, GK_NO_TYPE},
    {"I32", 4, GK_NO_TYPE},  {"I64", 8, GK_NO_TYPE},
};

static bool read_count(const json_t *value, uint64_t *count)
{
    *count = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static gk_status read_shape(const json_t *shape, gk_stored *tensor, uint64_t *n_values, gk_error *err)
{
    tensor->n_dims = json_array_size(shape);
    for (size_t i = 0; i < GK_MAX_DIMS; i++)
        tensor->shape[i] = 1;
    bool is_sound = json_is_array(shape);
    *n_values = 1;
    for (size_t i = 0; is_sound && i < tensor->n_dims; i++) {
        uint64_t length;
        is_sound =
            read_count(json_array_get(shape, tensor->n_dims - 1 - i), &length) && gk_mul(*n_values, length, n_values);
        tensor->shape[gk_min(i, GK_MAX_DIMS - 1)] *= length;
    }
    return is_sound ? GK_OK : gk_fail(err, GK_ERR_FORMAT, "damaged: its shape is no list of lengths, or is too large");
}

static gk_status read_entry(const json_t *entry, gk_stored *tensor, gk_error *err)
{
    const json_t *dtype = json_object_get(entry, "dtype");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    uint64_t start;
    uint64_t end;
    if (!json_is_string(dtype) || json_array_size(offsets) != 2 || !read_count(json_array_get(offsets, 0), &start) ||
        !read_count(json_array_get(offsets, 1), &end) || end < start)
        return gk_fail(err, GK_ERR_FORMAT, "damaged: it lacks a dtype or a pair of rising data_offsets");
    tensor->offset = start;
    tensor->n_bytes = end - start;
    snprintf(tensor->dtype, sizeof tensor->dtype, "%s", json_string_value(dtype));
    for (size_t i = 0; i < GK_COUNT_OF(dtypes); i++) {
        if (gk_json_is(dtype, dtypes[i].name)) {
            tensor->type = dtypes[i].type;
            tensor->value_bytes = dtypes[i].n_bytes;
        }
    }
    tensor->has_weights =
        tensor->type != GK_NO_TYPE && !strstr(tensor->name, "bias") && !strstr(tensor->name, "token_type");

    uint64_t n_values;
    uint64_t n_bytes;
    GK_TRY(read_shape(json_object_get(entry, "shape"), tensor, &n_values, err));
    if (gk_json_is(dtype, "F4") && tensor->shape[0] % 2 == 0) { /* its shape counts the halves of bytes */
        tensor->shape[0] /= 2;
        n_values /= 2;
    }
    if (tensor->value_bytes && (!gk_mul(n_values, tensor->value_bytes, &n_bytes) || n_bytes != tensor->n_bytes))
        return gk_fail(err, GK_ERR_FORMAT, "damaged: it has %" PRIu64 " bytes for %" PRIu64 " values of %s",
                       tensor->n_bytes, n_values, tensor->dtype);
    return GK_OK;
}

static gk_status add_tensor(gk_store *store, gk_string name, const json_t *entry, gk_error *err)
{
    if (memchr(name.data, 0, name.length))
        return gk_fail(err, GK_ERR_FORMAT, "damaged: its name holds a NUL byte");
    if (store->n_tensors >= store->capacity) {
        store->capacity = 2 * store->n_tensors + 64;
        gk_stored *longer = realloc(store->tensors, store->capacity * sizeof *longer);
        if (!longer)
            return gk_fail_memory(err);
        store->tensors = longer;
    }
    gk_stored *tensor = &store->tensors[store->n_tensors++];
    *tensor = (gk_stored){.name = strndup(name.data, name.length), .type = GK_NO_TYPE, .file = store->n_files - 1};
    return tensor->name ? read_entry(entry, tensor, err) : gk_fail_memory(err);
}

static gk_status on_member(void *store, gk_pieces *pieces, gk_string name, gk_error *err)
{
    GK_TRY(gk_pieces_take(pieces, err));
    const gk_status status =
        gk_same_text(name, gk_text_of(metadata)) ? GK_OK : add_tensor(store, name, pieces->value, err);
    return status == GK_OK ? GK_OK : gk_fail_in(err, status, "tensor '%.*s'", (int)gk_min(name.length, 200), name.data);
}

/* Counts the tensors before parsing them, so that too many are refused at once. */
static gk_status add_tensors(gk_store *store, gk_string table, gk_error *err)
{
    const bool has_metadata = memmem(table.data, table.length, metadata, strlen(metadata)) != NULL;
    if (store->n_tensors + gk_json_count_items(table) > (size_t)GK_MAX_TENSORS + has_metadata)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "the checkpoint is past the limit of %d tensors", GK_MAX_TENSORS);
    return gk_document_each(table, on_member, store, err);
}

static int compare_offsets(const void *a, const void *b)
{
    const gk_stored *x = a;
    const gk_stored *y = b;
    if (x->offset != y->offset)
        return x->offset < y->offset ? -1 : 1;
    return (x->n_bytes > y->n_bytes) - (x->n_bytes < y->n_bytes);
}

/* The format allows no gap, no overlap and nothing after the last tensor. */
static gk_status check_layout(const gk_stored *tensors, size_t count, uint64_t end, uint64_t file_size, gk_error *err)
{
    for (const gk_stored *tensor = tensors; tensor < tensors + count; tensor++) {
        if (tensor->offset != end)
            return gk_fail(err, GK_ERR_FORMAT, "tensor '%.200s': damaged: it %s the one before it", tensor->name,
                           tensor->offset < end ? "overlaps" : "leaves a gap after");
        end += tensor->n_bytes;
        if (end > file_size)
            return gk_fail(err, GK_ERR_FORMAT,
                           "tensor '%.200s': truncated: the file ends after %" PRIu64 " of its %" PRIu64 " bytes",
                           tensor->name, file_size, tensors[count - 1].offset + tensors[count - 1].n_bytes);
    }
    if (end < file_size)
        return gk_fail(err, GK_ERR_FORMAT,
                       "damaged: %" PRIu64
                       " bytes follow its last tensor, as after a download that was resumed wrongly",
                       file_size - end);
    return GK_OK;
}

static gk_status fail_other_format(const uint8_t *start, size_t n_bytes, gk_error *err)
{
    const char *what = gk_sniff(start, n_bytes);
    if (n_bytes >= GK_MAGIC_BYTES && memcmp(start, GK_MAGIC, GK_MAGIC_BYTES) == 0)
        what = "it is GGUF already, which 'ggufkit quantize' takes";
    else if (n_bytes >= 2 && (memcmp(start, "PK", 2) == 0 || memcmp(start, "\x80\2", 2) == 0))
        what = "it is a PyTorch checkpoint, and " GK_PICKLE_ADVICE;
    if (!what && n_bytes <= LENGTH_BYTES)
        return gk_fail(err, GK_ERR_FORMAT,
                       n_bytes ? "truncated: the file ends inside its header" : "the file is empty");
    return gk_fail(err, GK_ERR_FORMAT, "not a safetensors file: %s",
                   what ? what : "it starts with no table of tensors");
}

/* Sets *bytes, from malloc(), to the start of the file, and *length to that of the JSON in it. */
static gk_status read_table(const gk_source *file, uint8_t **bytes, uint64_t *length, gk_error *err)
{
    const size_t have = gk_min(file->size, FIRST_READ);
    if (!(*bytes = malloc(FIRST_READ)))
        return gk_fail_memory(err);
    GK_TRY(gk_source_read(file, 0, *bytes, have, err));
    if (have <= LENGTH_BYTES || memcmp(*bytes + 4, "\0\0\0\0{", 5) != 0)
        return fail_other_format(*bytes, have, err);
    memcpy(length, *bytes, LENGTH_BYTES);
    if (*length > file->size - LENGTH_BYTES)
        return gk_fail(err, GK_ERR_FORMAT, "truncated: the file ends after %" PRIu64 " bytes, inside its header",
                       file->size);
    if (*length > (uint64_t)GK_DOCUMENT_TREE_MIB << 20)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "its header is past the limit of %d MiB", GK_DOCUMENT_TREE_MIB);
    const size_t size = LENGTH_BYTES + *length;
    if (size <= have)
        return GK_OK;
    uint8_t *longer = realloc(*bytes, size);
    if (!longer)
        return gk_fail_memory(err);
    *bytes = longer;
    return gk_source_read(file, have, longer + have, size - have, err);
}

gk_status gk_safetensors_read(gk_store *store, gk_error *err)
{
    const gk_source *file = &store->files[store->n_files - 1];
    const size_t first = store->n_tensors;
    uint8_t *bytes = NULL;
    uint64_t length = 0;
    gk_status status = read_table(file, &bytes, &length, err);
    if (status == GK_OK)
        status = add_tensors(store, (gk_string){(const char *)bytes + LENGTH_BYTES, length}, err);
    free(bytes);
    GK_TRY(status);
    if (store->n_tensors == first)
        return gk_fail(err, GK_ERR_FORMAT, "it holds no tensor");
    for (size_t i = first; i < store->n_tensors; i++)
        store->tensors[i].offset += LENGTH_BYTES + length; /* the table counts from its own end */
    qsort(store->tensors + first, store->n_tensors - first, sizeof *store->tensors, compare_offsets);
    return check_layout(store->tensors + first, store->n_tensors - first, LENGTH_BYTES + length, file->size, err);
}
