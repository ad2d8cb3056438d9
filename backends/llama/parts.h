/* Runs some parts of a graph, and none of the rest. libllama has no call for that. But its scheduler shows each node to
 * a callback before computing it, and a backend skips a node that lacks GGML_TENSOR_FLAG_COMPUTE. So the callback
 * clears that flag outside the wanted parts, saves each value that a later part reads, and puts the value back at the
 * node that made it, which is when the allocator has room for it. */
#ifndef GK_BACKENDS_LLAMA_PARTS_H
#define GK_BACKENDS_LLAMA_PARTS_H

#include "backends/llama/gpu.h"
#include "backends/llama/products.h"

typedef struct gk_node {
    uint32_t part;                     /* that computes it */
    uint32_t last_read;                /* the last part that reads what it writes */
    size_t n_bytes;                    /* of the tensor that it writes, or writes a view of */
    const struct ggml_tensor *written; /* that tensor, during a survey; NULL if the node computes nothing */
} gk_node;

/* The graph of one batch of a chunk. */
typedef struct gk_graph {
    gk_node *nodes;
    size_t n_nodes, capacity;
    bool is_first;         /* of its chunk; the caller sets this */
    size_t last_product;   /* nothing from this node on is ever computed, since no hook wants what follows */
    uint32_t first_output; /* the first part that works only on the tokens that are outputs */
    uint32_t last_part;
    const struct ggml_tensor *state; /* what a prediction layer is given, during a survey; or NULL */
} gk_graph;

typedef enum gk_parts_task {
    GK_PARTS_SURVEY,  /* computes nothing, fills in the graph, and shows the hooks its products */
    GK_PARTS_COMPARE, /* computes nothing, and finds `first_output` from a batch with a single output */
    GK_PARTS_RUN,
} gk_parts_task;

/* Set what is wanted of the first four fields, and zero the rest. */
typedef struct gk_stepper {
    gk_products products;
    bool gives_state;   /* the last part also computes the graph's `state` */
    uint32_t only_part; /* of another graph, that all of this one counts as; or 0 */
    gk_llama_gpu *gpu;  /* for the products; or NULL */
    gk_parts_task task;
    gk_graph *graph;
    gk_parts *parts;
    size_t n_seen, n_read;
    uint32_t part;
    const char *failure;

    struct ggml_tensor **skipped;
    size_t n_skipped, skipped_capacity;
    char *after;
    size_t after_capacity;
} gk_stepper;

/* These go before and after libllama runs a batch. `parts` is only for GK_PARTS_RUN. The second returns NULL, or the
 * cause of a failure. */
void gk_stepper_begin(gk_stepper *stepper, gk_parts_task task, gk_graph *graph, gk_parts *parts);
const char *gk_stepper_end(gk_stepper *stepper);

/* The callback for ggml's scheduler. With `asks` it says whether to stop at a node. It is then called again, without
 * `asks`, once that node is computed. */
bool gk_stepper_visit(struct ggml_tensor *node, bool asks, void *stepper);

void gk_stepper_free(gk_stepper *stepper);

#endif
