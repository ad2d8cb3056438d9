/* Picks the products with weights out of a graph as it is computed, and hands their inputs to the hooks. */
#ifndef GK_BACKENDS_LLAMA_PRODUCTS_H
#define GK_BACKENDS_LLAMA_PRODUCTS_H

#include "quant/measure/runner.h"

#include <ggml.h>

/* Set the first, and zero the rest. */
typedef struct gk_products {
    gk_runner_hooks hooks;
    gk_interest interest;        /* in the node that is being computed */
    struct ggml_tensor *skipped; /* or NULL */
    bool has_ended;              /* the hooks want no more of this batch */
    bool lacks_memory;
    const float **rows;
    uint32_t *matrices, *tokens;
    size_t capacity;
} gk_products;

/* The scheduler's callback. It asks of each node whether to stop there, and calls again once that is computed. */
bool gk_products_visit(struct ggml_tensor *node, bool asks, void *context);

void gk_products_free(gk_products *products);

#endif
