/* Reading llama-imatrix's files, in the GGUF form and the older one. Only the index is held in memory. */
#ifndef GK_QUANT_IMPORTANCE_IMATRIX_H
#define GK_QUANT_IMPORTANCE_IMATRIX_H

#include "libgguf/io/source.h"

#include <ggufkit/gguf.h>

/* The two tensors of an entry in the GGUF form are named for its weight. */
#define GK_IMATRIX_SUMS_SUFFIX ".in_sum2"
#define GK_IMATRIX_COUNTS_SUFFIX ".counts"
#define GK_IMATRIX_PLAIN_SUMS_SUFFIX ".in_sum" /* optional, and only for llama-imatrix's statistics */

/* llama-quantize records no more than this of a file's or a dataset's name. */
#define GK_IMATRIX_LABEL_BYTES 127

/* The mean square of each input of one tensor. Experts lie end to end. */
typedef struct gk_imatrix_entry {
    char *name; /* the tensor's */
    uint64_t n_values;
    uint64_t sums_offset;   /* of the values, which are stored as sums */
    uint64_t n_counts;      /* GGUF form: each count divides an equal share of the sums; otherwise 0 */
    uint64_t counts_offset; /* GGUF form */
    float divisor;          /* older form: one for all the sums */
    float *values;          /* of an estimate, which is in no file; otherwise NULL */
    bool is_ones;           /* every value is 1, and none is in a file */
} gk_imatrix_entry;

/* An open matrix never changes, so threads may share it. */
typedef struct gk_imatrix {
    gk_source file;
    gk_imatrix_entry *entries; /* sorted by name */
    size_t n_entries;
    uint32_t n_chunks;                          /* 0 if not recorded */
    char file_name[GK_IMATRIX_LABEL_BYTES + 1]; /* without its folder */
    char dataset[GK_IMATRIX_LABEL_BYTES + 1];   /* the first, or "" */
} gk_imatrix;

/* Reads the index, and checks that every value is finite and not negative. With a `model`, it refuses a file that
 * has a sample of other weights. */
gk_status gk_imatrix_open(const char *path, const gk_transport *transport, const gk_model *model, gk_imatrix **out,
                          gk_error *err);

/* Makes a matrix of ones with the entries and labels that calibrating on that text would give, so that a plan can be
 * made before the model is run. Close *out even if this fails. */
typedef bool gk_has_entry(const void *context, const gk_tensor *tensor);
gk_status gk_imatrix_of_ones(const gk_model *model, gk_has_entry *has_entry, const void *context, const char *text_path,
                             gk_imatrix **out, gk_error *err);

/* Accepts NULL. */
void gk_imatrix_close(gk_imatrix *imatrix);

/* NULL if the tensor has no entry. */
const gk_imatrix_entry *gk_imatrix_find(const gk_imatrix *imatrix, const char *tensor_name);

/* Reads `n` of an entry's values, from number `first`. Those of an expert that no token reached are zero.
 * For an estimate `imatrix` may be NULL. */
gk_status gk_imatrix_read(const gk_imatrix *imatrix, const gk_imatrix_entry *entry, uint64_t first, size_t n,
                          float *values, gk_error *err);

#endif
