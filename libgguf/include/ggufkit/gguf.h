/* Reading and writing GGUF files, versions 2 and 3.
 *
 * No function here prints, exits or keeps global state. One that returns a gk_status describes a failure
 * in `err`, and then sets any handle that it was to create to NULL. */
#ifndef GGUFKIT_GGUF_H
#define GGUFKIT_GGUF_H

#include <ggufkit/base.h>
#include <ggufkit/types.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Metadata ---- */

/* The numbers are the file format's. */
typedef enum gk_value_type {
    GK_VALUE_U8 = 0,
    GK_VALUE_I8 = 1,
    GK_VALUE_U16 = 2,
    GK_VALUE_I16 = 3,
    GK_VALUE_U32 = 4,
    GK_VALUE_I32 = 5,
    GK_VALUE_F32 = 6,
    GK_VALUE_BOOL = 7,
    GK_VALUE_STRING = 8,
    GK_VALUE_ARRAY = 9,
    GK_VALUE_U64 = 10,
    GK_VALUE_I64 = 11,
    GK_VALUE_F64 = 12,
} gk_value_type;

/* Any bytes: not always UTF-8, perhaps with NULs, and with no terminator. */
typedef struct gk_string {
    const char *data;
    size_t length;
} gk_string;

/* A view of a value as the file encodes it, valid while its model is open. */
typedef struct gk_value {
    gk_value_type type;
    const void *bytes;
    size_t n_bytes;
} gk_value;

/* The items of an array that gk_array_next() has yet to give. */
typedef struct gk_array {
    gk_value_type type; /* of the items */
    size_t count;
    const void *bytes;
    size_t n_bytes;
} gk_array;

/* Only the library makes these, so later releases may add fields at the end. */
typedef struct gk_key {
    const char *name; /* has a terminator, but may hold a NUL before it */
    size_t name_length;
    gk_value value;
} gk_key;

/* "u32", "string" and so on, or NULL for a number that is no type. */
GK_API const char *gk_value_type_name(gk_value_type type);

/* Each returns false, and leaves *out alone, if `value` is NULL or of another kind. The first two take an
 * integer of any width and sign whose value fits, and the third takes f32 and f64. */
GK_API bool gk_value_uint(const gk_value *value, uint64_t *out);
GK_API bool gk_value_int(const gk_value *value, int64_t *out);
GK_API bool gk_value_float(const gk_value *value, double *out);
GK_API bool gk_value_bool(const gk_value *value, bool *out);
GK_API bool gk_value_string(const gk_value *value, gk_string *out);
GK_API bool gk_value_array(const gk_value *value, gk_array *out);

/* Returns an integer, or the first item of an array of them, which is how a key gives a value for each layer. Returns
 * `fallback` for any other value, and for NULL. */
GK_API uint64_t gk_value_uint_or(const gk_value *value, uint64_t fallback);

/* Takes the next item off `array`, or returns false if none is left. */
GK_API bool gk_array_next(gk_array *array, gk_value *item);

/* ---- Tensors ---- */

#define GK_MAX_DIMS 4        /* the most that ggml, and so llama.cpp, loads */
#define GK_MAX_STORED_DIMS 8 /* the most that a file may store; video models have 5 */

/* A tensor's dimensions as its file stores them. */
typedef struct gk_shape {
    uint32_t n_dims;                      /* trailing 1s included */
    uint64_t lengths[GK_MAX_STORED_DIMS]; /* row length first, and 1 from n_dims on */
} gk_shape;

/* Only the library makes these, so later releases may add fields at the end.
 *
 * If the file stores more than GK_MAX_DIMS dimensions, the last item of `shape` is the product of the
 * fourth and all later ones. The weights lie in the same order either way. To show or copy a shape, use
 * gk_tensor_shape(). */
typedef struct gk_tensor {
    const char *name;
    gk_type type;
    uint32_t n_dims;             /* 0 to GK_MAX_DIMS, trailing 1s included */
    uint64_t shape[GK_MAX_DIMS]; /* row length first, and 1 from n_dims on */
    uint64_t n_weights;
    uint64_t n_bytes;    /* for an unknown type, the room up to the next tensor or the end of the file */
    uint64_t offset;     /* from the start of its file */
    size_t shard;        /* which file that is, from 0 */
    size_t index;        /* its place in the whole model, from 0 */
    gk_shape long_shape; /* all zeros unless the file stores more than GK_MAX_DIMS dimensions */
} gk_tensor;

GK_API gk_shape gk_tensor_shape(const gk_tensor *tensor);

/* ---- Reading ---- */

/* One file, or a set of shards. It never changes, so any number of threads may use it at once. Every
 * pointer that it gives out lives until gk_model_close(). If one of its files is written meanwhile, reads of that file
 * fail with GK_ERR_IO. */
typedef struct gk_model gk_model;

/* Reads and checks the header, but no tensor's data. The name of any shard opens the whole model.
 * A tensor of an unknown type is no error until its data is asked for. */
GK_API gk_status gk_model_open(const char *path, gk_model **out, gk_error *err);

/* Accepts NULL. */
GK_API void gk_model_close(gk_model *model);

/* The version, the alignment and the keys are those of the first shard. */
GK_API uint32_t gk_model_version(const gk_model *model);
GK_API uint32_t gk_model_alignment(const gk_model *model);

/* An unsharded model has one shard. Past the last, the path is NULL and the size is 0. */
GK_API size_t gk_model_shard_count(const gk_model *model);
GK_API const char *gk_model_shard_path(const gk_model *model, size_t shard);
GK_API uint64_t gk_model_shard_size(const gk_model *model, size_t shard);

/* Each shard has its own alignment, and its own offset at which the data starts. The shard must exist. */
GK_API uint32_t gk_model_shard_alignment(const gk_model *model, size_t shard);
GK_API uint64_t gk_model_shard_data_offset(const gk_model *model, size_t shard);

/* Whether opening `name` would open this model again. A path must lead to one of the model's shards. A URL must equal a
 * shard's path, and counts only if the model has several shards. */
GK_API bool gk_model_has_shard(const gk_model *model, const char *name);

/* Keys and tensors are in file order. An index past the last, or a name that is not there, gives NULL. */
GK_API size_t gk_model_key_count(const gk_model *model);
GK_API const gk_key *gk_model_key(const gk_model *model, size_t index);
GK_API const gk_value *gk_model_find_value(const gk_model *model, const char *key);

/* Finds a key of the model's architecture: "block_count" finds "llama.block_count" in a Llama. NULL if it is absent. */
GK_API const gk_value *gk_model_arch_value(const gk_model *model, const char *suffix);

/* Makes *value, which belongs to the model's `key`, fit to publish: a path is cut to its last part, and a URL loses its
 * credentials and query. The tokenizer's and the architecture's keys stay as they are. The new value may point into
 * *storage, which the caller releases with free(). On failure *value is unchanged and *storage is NULL. */
GK_API gk_status gk_value_scrub(const gk_model *model, const char *key, gk_value *value, void **storage, gk_error *err);

GK_API size_t gk_model_tensor_count(const gk_model *model);
GK_API const gk_tensor *gk_model_tensor(const gk_model *model, size_t index);
GK_API const gk_tensor *gk_model_find_tensor(const gk_model *model, const char *name);

/* Reads `n_bytes` of one of this model's tensors, from `offset` bytes into it. For a tensor of an unknown
 * type it fails with GK_ERR_UNSUPPORTED, even if asked for no bytes. */
GK_API gk_status gk_model_read(const gk_model *model, const gk_tensor *tensor, uint64_t offset, void *buffer,
                               size_t n_bytes, gk_error *err);

/* ---- Writing ---- */

/* Writes one version 3 file, in three stages:
 *
 *   1. Declare keys and tensors. The writer copies all that it is given.
 *   2. gk_writer_layout() fixes every offset, with no use of the disk.
 *   3. gk_writer_open(), gk_writer_write() until every tensor is whole, and gk_writer_finish().
 *
 * Nothing appears under the output's name, and an earlier file there is untouched, until
 * gk_writer_finish(). Only gk_writer_write() and gk_writer_tensor() may run on several threads at once. */
typedef struct gk_writer gk_writer;

/* An array to write. `items` points to `count` of what gk_writer_set() takes for `type`. */
typedef struct gk_list {
    gk_value_type type;
    size_t count;
    const void *items;
} gk_list;

/* Zero it, set `size`, and then set what is wanted. */
typedef struct gk_output_options {
    size_t size; /* sizeof(gk_output_options) */
    bool force;  /* replace a file that has the output's name, and keep its permission bits */

    /* Files that the output must not be, by any path or link, even with `force`. */
    const gk_model *source;    /* all of its shards; may be NULL */
    const char *const *inputs; /* other paths, ended by NULL; may be NULL */
} gk_output_options;

/* Fails now if writing `path` would later be refused: because it exists, is an input, is no regular file, or has no
 * folder. It creates nothing, so call it before long work. `options` may be NULL. */
GK_API gk_status gk_output_check(const char *path, const gk_output_options *options, gk_error *err);

/* Saves any bytes as a file that appears whole or not at all. It fails as gk_output_check() does, and also if the files
 * of the options' `source` have changed since it was opened. */
GK_API gk_status gk_output_save(const char *path, const void *data, size_t n_bytes, const gk_output_options *options,
                                gk_error *err);

GK_API gk_status gk_writer_new(gk_writer **out, gk_error *err);

/* Discards an unfinished output. Accepts NULL. */
GK_API void gk_writer_free(gk_writer *writer);

/* Each of these adds a key at the end, or changes it where it stands if it is there already.
 * `general.alignment`, a u32, sets the file's alignment.
 *
 * For gk_writer_set(), `value` points to the C type that `type` names (uint8_t, float, bool and so on),
 * to a gk_string, or to a gk_list. */
GK_API gk_status gk_writer_set(gk_writer *writer, const char *key, gk_value_type type, const void *value,
                               gk_error *err);
GK_API gk_status gk_writer_set_u32(gk_writer *writer, const char *key, uint32_t value, gk_error *err);
GK_API gk_status gk_writer_set_string(gk_writer *writer, const char *key, const char *value, gk_error *err);
GK_API gk_status gk_writer_copy_key(gk_writer *writer, const gk_key *key, gk_error *err);

/* Copies a model's keys byte for byte and in order, but for the three `split.*` keys that describe its
 * files and would be wrong in another. */
GK_API gk_status gk_writer_copy_keys(gk_writer *writer, const gk_model *model, gk_error *err);

/* Drops a key, if it is there. */
GK_API gk_status gk_writer_remove(gk_writer *writer, const char *key, gk_error *err);

/* Adds a tensor, whose index is the number of those before it. `shape` has the row length first, and
 * up to GK_MAX_STORED_DIMS lengths. */
GK_API gk_status gk_writer_add_tensor(gk_writer *writer, const char *name, gk_type type, uint32_t n_dims,
                                      const uint64_t *shape, gk_error *err);

/* Fails with GK_ERR_UNSUPPORTED if what has been declared is sound GGUF that ggml, and so llama.cpp,
 * cannot load: a nested array, an empty key, a tensor name over 63 bytes, more than GK_MAX_DIMS
 * dimensions, or an alignment that is no power of two. The writer itself allows all of these. */
GK_API gk_status gk_writer_check_loadable(const gk_writer *writer, gk_error *err);

/* Ends the declarations, and sets *file_size (unless NULL) to the exact size of the output. It may be
 * called again, and gk_writer_open() calls it. */
GK_API gk_status gk_writer_layout(gk_writer *writer, uint64_t *file_size, gk_error *err);

/* A declared tensor, or NULL past the last. Its offset is set, and the pointer stays valid, from
 * gk_writer_layout() on. */
GK_API const gk_tensor *gk_writer_tensor(const gk_writer *writer, size_t index);

/* Creates a temporary file beside `path`, and reserves its space. `options` may be NULL. Fails with
 * GK_ERR_EXISTS if `path` exists and `force` is not set. A process that may run under a file size limit
 * should ignore SIGXFSZ. */
GK_API gk_status gk_writer_open(gk_writer *writer, const char *path, const gk_output_options *options, gk_error *err);

/* Writes part of a tensor, from `offset` bytes into it. Write each byte once, in any order. */
GK_API gk_status gk_writer_write(gk_writer *writer, size_t index, uint64_t offset, const void *data, size_t n_bytes,
                                 gk_error *err);

/* Syncs the file and gives it its name, in one atomic step. Fails if a tensor is not whole, and with
 * GK_ERR_EXISTS if, without `force`, the name has been taken meanwhile. */
GK_API gk_status gk_writer_finish(gk_writer *writer, gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
