/* A view as ggml holds it, and what ggml's predicates say of it. */
#ifndef GK_LIBGGUF_LAYOUT_GGML_H
#define GK_LIBGGUF_LAYOUT_GGML_H

#include "libgguf/layout/view.h"

#include <ggufkit/gguf.h>

typedef enum gk_ggml_predicate {
    GK_GGML_CONTIGUOUS,
    GK_GGML_CONTIGUOUS_1,
    GK_GGML_CONTIGUOUS_2,
    GK_GGML_CONTIGUOUS_ROWS,
    GK_GGML_CONTIGUOUSLY_ALLOCATED,
    GK_GGML_TRANSPOSED,
    GK_GGML_PERMUTED,
    GK_GGML_PREDICATE_COUNT,
} gk_ggml_predicate;

typedef struct gk_ggml_view {
    uint64_t ne[GK_MAX_DIMS]; /* row length first */
    uint64_t nb[GK_MAX_DIMS]; /* in bytes */
    uint64_t offset;          /* in bytes */
    uint64_t n_bytes;         /* ggml_nbytes() */
    bool is[GK_GGML_PREDICATE_COUNT];
} gk_ggml_view;

/* What follows "ggml_is_" in its name. */
const char *gk_ggml_predicate_name(gk_ggml_predicate predicate);

/* False if the view has more dimensions than ggml allows. ggml takes it that blocks run along ne[0], and so does this:
 * where they do not, the answers are still ggml's, but mean little. */
bool gk_view_for_ggml(const gk_view *view, gk_ggml_view *out);

/* A stored tensor's nb. False if its type is unknown, or it is past the limit of a view. */
bool gk_tensor_strides(const gk_tensor *tensor, uint64_t nb[GK_MAX_STORED_DIMS]);

#endif
