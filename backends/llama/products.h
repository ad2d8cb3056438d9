/* Passes the matrix products with weights in a graph, and their inputs, to the hooks. */
#ifndef GK_BACKENDS_LLAMA_PRODUCTS_H
#define GK_BACKENDS_LLAMA_PRODUCTS_H

#include "quant/measure/runner.h"

#include <ggml.h>

/* Set `hooks`, and zero the rest. */
typedef struct gk_products {
    gk_runner_hooks hooks;
    bool only_layers; /* products with weights outside the layers are not shown */
    bool is_wanted;   /* the node that is being computed */
    const float **rows;
    uint32_t *matrices, *tokens;
    size_t capacity;
} gk_products;

/* Whether the node is a product that the hooks want. */
bool gk_products_wants(const gk_products *products, const struct ggml_tensor *node);

/* The first shows the hooks such a node without its rows. The second gives them its rows, and returns false if memory
 * runs out. */
void gk_products_announce(const gk_products *products, const struct ggml_tensor *node, size_t part);
bool gk_products_report(gk_products *products, const struct ggml_tensor *node);

void gk_products_free(gk_products *products);

#endif
