/* A checkpoint's safetensors files, and the tensors in them. */
#ifndef GK_LIBGGUF_IMPORT_STORE_H
#define GK_LIBGGUF_IMPORT_STORE_H

#include "libgguf/base/names.h"
#include "libgguf/container/zeros.h"
#include "libgguf/documents/folder.h"
#include "libgguf/import/checkpoint/config.h"

#define GK_NO_TYPE UINT32_MAX
#define GK_SKIP_HINT " (`skipped_tensors` REGEX leaves it out)"

/* The buffers that receive weights may start at any byte. */
typedef float gk_unaligned_float __attribute__((aligned(1), may_alias));

typedef struct gk_store gk_store;

/* A codec that claims a quantized tensor gives it the name and the shape of the matrix that it holds. */
typedef struct gk_stored {
    char *name;
    char dtype[16];      /* as the file spells it */
    gk_type type;        /* F32, F16, BF16 or F8_E4M3; GK_NO_TYPE for any other */
    uint8_t value_bytes; /* of the dtype, or 0 if that is unknown */
    size_t n_dims;
    uint64_t shape[GK_MAX_DIMS]; /* row length first, and 1 from n_dims on; the last holds any further ones too */
    size_t file;
    uint64_t offset; /* from the start of the file */
    uint64_t n_bytes;
    uint64_t n_transposed_rows; /* if not 0, the file has a matrix of this many rows, and reads give its transpose */

    const struct gk_codec *codec; /* NULL if none can read it */
    struct gk_packing *packing;   /* how it is quantized, or NULL; packing.h has the fields */
    bool is_scales;               /* it is a part of another tensor, and no weight of its own */
    bool has_weights;             /* a long run of zeros in it is suspicious */

    uint32_t n_choices; /* if not 0, it holds whole numbers below this, which become I32 */

    bool is_skipped; /* the user has left it out */
    bool is_rotated; /* by a Hadamard matrix */
} gk_stored;

/* All zeros is an empty store. */
struct gk_store {
    gk_source *files;
    size_t n_files;
    gk_stored *tensors; /* by file, and then by offset */
    size_t n_tensors, capacity;
    gk_names index;

    /* Whoever reads weights sets these, in a copy of the store. */
    gk_zeros *zeros; /* if not NULL, reads add to it as gk_find_zeros() does */
    void (*widen)(gk_type type, const void *stored, float *values, size_t n);
    gk_status (*read_transposed)(const gk_store *store, const gk_stored *tensor, uint64_t first, size_t n, void *values,
                                 gk_error *err);
    void *reader; /* for that function */
};

/* Opens model.safetensors, or the shards that the index lists, and reads their tables. Close it even if this fails. */
gk_status gk_store_open(gk_store *store, gk_folder *folder, gk_error *err);
void gk_store_close(gk_store *store);

/* The same for one file of another name. `pickle` is its name where torch.save() wrote it. */
gk_status gk_store_open_one(gk_store *store, const gk_folder *folder, const char *name, const char *pickle,
                            gk_error *err);

/* Adds the model.safetensors of the folder `path`, which is inside the checkpoint's. Its tensors' names get
 * `prefix`. It may be called twice. */
gk_status gk_store_add_folder(gk_store *store, const gk_folder *folder, const char *path, const char *prefix,
                              gk_error *err);

/* Whether a relative path, which one of the checkpoint's files gave, stays inside the checkpoint's folder. */
bool gk_path_stays_inside(gk_string name);

/* Returns NULL if there is none. */
gk_stored *gk_store_find(const gk_store *store, const char *name);

/* Reads `n` values from number `first`, as they are stored. Any number of threads may call this at once. */
gk_status gk_store_read(const gk_store *store, const gk_stored *tensor, uint64_t first, size_t n, void *values,
                        gk_error *err);

/* Puts a tensor's file and name before the cause that `err` holds, and returns `status`. Does nothing for GK_OK. */
gk_status gk_store_blame(const gk_store *store, const gk_stored *tensor, gk_status status, gk_error *err);

/* indices.c: lets a tensor of whole numbers be read, each of which must be below `n_choices`. */
gk_status gk_store_take_indices(const gk_store *store, gk_stored *tensor, uint32_t n_choices, gk_error *err);

/* safetensors.c: adds the tensors of the last file. A message leaves the path to the caller. */
gk_status gk_safetensors_read(gk_store *store, gk_error *err);

/* What to do with a checkpoint that is quantized already. */
#define GK_ORIGINAL_ADVICE "that cannot be read, so start from the original model"

/* What to do with a checkpoint that torch.save() wrote. */
#define GK_PICKLE_ADVICE                                                                                               \
    "pickle files can run code when read, so convert does not read them; load the model with transformers and call "   \
    "save_pretrained(), which writes safetensors"

/* ---- A codec reads one way of storing weights. It groups a weight with its scales, and decodes any range of its
 * values. Each codec has a file here, and a row in codecs.c. ---- */

#define GK_QUANTIZATION "quantization_config"

/* Gives `n` blocks of `type` from number `first`. That is F32 or the tensor's own type; or, if it has a packing,
 * BF16 or the exact type. `out` needs no alignment. Any number of threads may call this at once. */
typedef gk_status gk_codec_read(const gk_store *store, const gk_stored *tensor, uint64_t first, size_t n, gk_type type,
                                char *out, gk_error *err);

typedef struct gk_quantization gk_quantization;

typedef struct gk_codec {
    /* Sets tensor->codec if the tensor is stored in this way, and sets `is_scales` in its other tensors. */
    gk_status (*claim)(gk_store *store, const gk_quantization *how, gk_stored *tensor, gk_error *err);
    gk_codec_read *read;
} gk_codec;

extern const gk_codec gk_codec_floats, gk_codec_fp8, gk_codec_fp4, gk_codec_integers;

/* Refuses a checkpoint that is quantized in a way that no codec reads. An error leaves config.json to the caller. */
gk_status gk_codecs_check_config(const gk_config *config, gk_error *err);

/* Gives each tensor the first codec that claims it, if any does. */
gk_status gk_codecs_assign(gk_store *store, const gk_config *config, gk_error *err);

#endif
