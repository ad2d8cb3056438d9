/* What the codecs of quantized weights share: the checkpoint's settings, and the tensors that go with a matrix. */
#ifndef GK_LIBGGUF_IMPORT_STORAGE_PACKING_H
#define GK_LIBGGUF_IMPORT_STORAGE_PACKING_H

#include "libgguf/import/storage/store.h"

#define GK_WHOLE UINT64_MAX

typedef enum gk_integer_layout {
    GK_NO_INTEGERS,
    GK_INTEGERS_PACKED, /* compressed-tensors: each row is a stream of bits, lowest first */
    GK_INTEGERS_BYTES,  /* compressed-tensors: signed bytes, as are the zero points */
    GK_INTEGERS_GPTQ,   /* as packed, but every tensor is transposed */
    GK_INTEGERS_AWQ,    /* transposed too, but a word has one column of eight rows, in an order of its own */
} gk_integer_layout;

/* What GK_QUANTIZATION says. The tensors show the rest. */
struct gk_quantization {
    bool is_given;
    uint64_t blocks[8][2]; /* the columns and rows that a scale may cover */
    size_t n_blocks;
    bool has_any_block; /* any block that tiles a matrix will do as well */

    gk_integer_layout integers;
    unsigned bits;          /* 0 if the matrices differ */
    bool is_symmetric;      /* every zero point lies in the middle of the codes */
    bool needs_zero_points; /* no matrix is symmetric */
    bool is_reordered;      /* a group's columns need not be neighbours */
    unsigned zero_offset;   /* to add to each stored zero point */
};

/* A weight is its code's value, less any zero point, times its scale, times any factor. */
typedef struct gk_packing {
    char *stored_name;       /* the tensor's name in the file, if the codec gave it another */
    const gk_stored *scales; /* one for each block of each matrix, or NULL */
    uint64_t block[2];       /* a block's columns and rows; a block at an edge may be partial */

    /* A matrix, or each of a stack, may have these numbers. llama.cpp takes them as tensors of their own. */
    const gk_stored *factor;
    const gk_stored *input_factor;

    gk_type exact; /* holds the weights without the factor, or is GK_NO_TYPE */

    gk_integer_layout layout;
    uint8_t bits, zero_offset;
    bool is_symmetric;
    const gk_stored *zero_points; /* one for each scale, or NULL */
    const gk_stored *groups;      /* for each column, which of its row's scales it has; or NULL */
} gk_packing;

/* ---- Claiming ---- */

static inline bool gk_dtype_is(const gk_stored *tensor, const char *const *dtypes)
{
    return gk_key_is_among(tensor->dtype, dtypes);
}

/* Returns the tensor whose name is the weights' with the first possible suffix in place of `cut`, or NULL. */
gk_stored *gk_packing_find(const gk_store *store, const gk_stored *weights, const char *cut,
                           const char *const *suffixes);

/* Gives the weights a packing and a codec. Unless `cut` is NULL, that end of their name becomes ".weight". */
gk_status gk_packing_start(gk_store *store, gk_stored *weights, const gk_codec *codec, const char *cut, gk_error *err);

/* Takes scales, and finds which of the settings' blocks they are for. The weights must have their final shape. */
gk_status gk_packing_take_scales(gk_stored *weights, gk_stored *scales, const gk_quantization *how, gk_error *err);

/* Sets *slot to a tensor with one number, or one for each matrix, or else to its reciprocals. `factor` may be NULL. */
gk_status gk_packing_take_factor(const gk_stored *weights, gk_stored *factor, bool is_divisor, const gk_stored **slot,
                                 gk_error *err);

/* integer_layouts.c */
gk_status gk_integers_claim(gk_store *store, const gk_quantization *how, gk_stored *weights, gk_error *err);

/* ---- Reading ---- */

static inline uint64_t gk_count_stored(const gk_stored *tensor)
{
    return tensor->n_bytes / tensor->value_bytes;
}

/* The number of blocks along dimension 0 or 1 of a matrix. */
static inline uint64_t gk_count_blocks(const gk_stored *weights, size_t dim)
{
    return (weights->shape[dim] - 1) / weights->packing->block[dim] + 1;
}

/* Which row of the scales is for a row of the weights. Both count through all the matrices of a stack. */
static inline uint64_t gk_scale_row(const gk_stored *weights, uint64_t row)
{
    const uint64_t n_rows = weights->shape[1];
    return row / n_rows * gk_count_blocks(weights, 1) + row % n_rows / weights->packing->block[1];
}

/* The value of an E8M0 byte, which is a power of two or NaN. */
float gk_from_e8m0(uint8_t byte);

/* Sets *scales, from malloc(), to all the scales of `n_rows` rows. Free it even if this fails. */
gk_status gk_read_scales(const gk_store *store, const gk_stored *weights, uint64_t row, size_t n_rows, float **scales,
                         gk_error *err);

/* Multiplies `n` weights, from number `first`, by their matrices' factors, if they have any. */
gk_status gk_apply_factors(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, char *values,
                           gk_error *err);

/* Gives what the weights' codec gives as F32, rounded to the nearest BF16. */
gk_status gk_read_as_bf16(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, char *out,
                          gk_error *err);

/* integers.c: the settings promise the exact type, and this reads the scales and the like to see whether they keep that
 * promise. Remote files are taken on trust, and reading the weights then fails if it is broken. */
gk_status gk_integers_confirm(const gk_store *store, const gk_stored *weights, bool *is_exact, gk_error *err);

#endif
