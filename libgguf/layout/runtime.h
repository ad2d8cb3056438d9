/* The views that llama.cpp's graph takes of a weight, or of the weight's output. */
#ifndef GK_LIBGGUF_LAYOUT_RUNTIME_H
#define GK_LIBGGUF_LAYOUT_RUNTIME_H

#include "libgguf/arch/hparams.h"
#include "libgguf/layout/view.h"

#define GK_MAX_GRAPH_VIEWS 4 /* of one tensor */

/* A gk_graph_view at one size of batch. */
typedef struct gk_runtime_view {
    const char *name;
    bool of_weight, mirrored;
    char steps[128];
    gk_view base, view;
} gk_runtime_view;

typedef struct gk_runtime_views {
    size_t count;
    gk_runtime_view at[GK_MAX_GRAPH_VIEWS];
} gk_runtime_views;

/* Lists a tensor's views, of which most tensors have none. It fails if the tensor should have some but its shape and
 * the hyperparameters do not fit together. The count is then 0, and the message gives only the cause. */
gk_status gk_runtime_views_of(const gk_model *model, const gk_hparams *hparams, const gk_tensor *tensor,
                              uint64_t n_tokens, gk_runtime_views *out, gk_error *err);

/* Whether the tensor is an ffn_up that holds the gate in its first half. */
bool gk_holds_gate(const gk_model *model, const gk_tensor *tensor);

#endif
