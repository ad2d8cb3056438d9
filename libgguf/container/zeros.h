/* Tells the zeros that an unfinished download or copy leaves among a file's weights from those that a model has.
 *
 * Models have zero biases, whole rows or columns of zeros as padding, pruned blocks, and now and then a matrix of
 * zeros. A download knows nothing of rows. So a run of at least 4 KiB of zeros is a hole if it starts or ends inside a
 * row, where the rows beside it have weights; if it blanks much of two matrices; or if it blanks many rows of one, and
 * both its ends lie on boundaries of the file's pages. */
#ifndef GK_LIBGGUF_CONTAINER_ZEROS_H
#define GK_LIBGGUF_CONTAINER_ZEROS_H

#include "libgguf/io/source.h"

#include <inttypes.h>

/* The cause in a message about a hole. It takes `hole.n_bytes` and `hole.offset`. */
#define GK_HOLE_FORMAT                                                                                                 \
    "the file has a hole of zeros, of at least %" PRIu64 " bytes from byte %" PRIu64                                   \
    ": its download or copy probably did not finish"

#define GK_ZERO_ROWS_MESSAGE                                                                                           \
    "many of its rows are all zeros: unless the model was made so, check that its download finished"

/* What has been found. All zeros is nothing. */
typedef struct gk_zeros {
    struct {
        const char *path; /* NULL if there is none */
        const char *tensor;
        uint64_t offset, n_bytes; /* in the file */
    } hole;                       /* the first */
    bool has_zero_rows;           /* more whole rows of a matrix than padding or a few unused neurons explain */
} gk_zeros;

/* A tensor as it is stored, in a file of any format. */
typedef struct gk_file_tensor {
    const gk_source *file;
    const char *name;
    uint64_t offset, n_bytes;
    uint64_t n_rows, matrix_rows; /* in all, and in each matrix of a stack */
    bool has_weights;             /* as a bias or a table of integers has not */
} gk_file_tensor;

/* Bytes that have just been read from a tensor. */
typedef struct gk_tensor_read {
    /* Gives the tensors in the order of their data, and returns false past the last. */
    bool (*describe)(const void *context, size_t index, gk_file_tensor *out);
    const void *context;
    size_t index;
    uint64_t offset; /* within the tensor */
    const void *bytes;
    size_t n_bytes;
} gk_tensor_read;

/* Classifies each run of zeros that starts in those bytes, and reads on in the file to find its end. So the reads of a
 * tensor may be cut anywhere, and come in any order, from any thread or process. Where there are no zeros it looks at
 * one word in 2 KiB, and reads nothing. Messages do not name the file, so the caller must. */
gk_status gk_find_zeros(const gk_tensor_read *read, gk_zeros *zeros, gk_error *err);

#endif
