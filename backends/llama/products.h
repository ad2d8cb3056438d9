/* Finds the matrix products with weights in a graph as it is computed, and passes their inputs to the hooks. */
#ifndef GK_BACKENDS_LLAMA_PRODUCTS_H
#define GK_BACKENDS_LLAMA_PRODUCTS_H

#include "quant/measure/runner.h"

#include <ggml.h>

/* Set `hooks`, and zero the rest. */
typedef struct gk_products {
    gk_runner_hooks hooks;
    gk_interest interest;        /* the hooks' interest in the node that is being computed */
    struct ggml_tensor *skipped; /* a node that is marked as not to be computed, or NULL */
    bool has_ended;              /* the hooks want no more of this batch */
    bool lacks_memory;
    const float **rows;
    uint32_t *matrices, *tokens;
    size_t capacity;
} gk_products;

/* The callback for ggml's scheduler. With `asks` it says whether to stop at a node. It is then called again, without
 * `asks`, once that node is computed. */
bool gk_products_visit(struct ggml_tensor *node, bool asks, void *context);

void gk_products_free(gk_products *products);

#endif
