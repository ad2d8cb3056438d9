#include "backends/llama/parts.h"

#include <ggml-backend.h>

#include <stdlib.h>
#include <string.h>

#define NO_MEMORY "out of memory"
#define UNSTEADY "its graph changes from one chunk to the next, so it cannot be run a layer at a time"

/* Returns an array with room for `count` items, which replaces `items`. If memory runs out it returns NULL. */
static void *with_room(gk_stepper *s, void *items, size_t *capacity, size_t count, size_t item_bytes)
{
    if (count <= *capacity)
        return items;
    void *larger = realloc(items, 2 * count * item_bytes);
    if (larger)
        *capacity = 2 * count;
    else
        s->failure = NO_MEMORY;
    return larger;
}

static struct ggml_tensor *root_of(struct ggml_tensor *tensor)
{
    return tensor->view_src ? tensor->view_src : tensor;
}

static bool computes(const struct ggml_tensor *node)
{
    return (node->flags & GGML_TENSOR_FLAG_COMPUTE) && node->op != GGML_OP_NONE && node->op != GGML_OP_VIEW &&
           node->op != GGML_OP_RESHAPE && node->op != GGML_OP_PERMUTE && node->op != GGML_OP_TRANSPOSE;
}

/* A cut could be at any node. The least is carried over a layer's output. */
static bool ends_part(const struct ggml_tensor *node)
{
    const char *name = node->name;
    return (strncmp(name, "l_out-", 6) == 0 || strncmp(name, "l_last-", 7) == 0) && !strchr(name, ' ');
}

static void skip(gk_stepper *s, struct ggml_tensor *node)
{
    if (!(node->flags & GGML_TENSOR_FLAG_COMPUTE))
        return;
    struct ggml_tensor **skipped =
        with_room(s, s->skipped, &s->skipped_capacity, s->n_skipped + 1, sizeof(struct ggml_tensor *));
    if (!skipped)
        return;
    s->skipped = skipped;
    s->skipped[s->n_skipped++] = node;
    node->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
}

/* ---- Surveying ---- */

/* Writers are matched by their roots, so that a write to a cache counts too. */
static void note_read(const gk_stepper *s, const struct ggml_tensor *root)
{
    for (gk_node *writer = s->graph->nodes; writer < s->graph->nodes + s->graph->n_nodes; writer++)
        writer->last_read = writer->written == root ? s->part : writer->last_read;
}

static void survey(gk_stepper *s, struct ggml_tensor *node)
{
    gk_graph *graph = s->graph;
    gk_node *nodes = with_room(s, graph->nodes, &graph->capacity, graph->n_nodes + 1, sizeof *nodes);
    if (!nodes)
        return;
    graph->nodes = nodes;
    for (size_t i = 0; i < GGML_MAX_SRC && computes(node); i++) {
        const struct ggml_tensor *read = node->src[i] ? root_of(node->src[i]) : NULL;
        const bool is_weight =
            read && read->buffer && ggml_backend_buffer_get_usage(read->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
        if (read && !is_weight)
            note_read(s, read);
    }
    if (s->gives_state && strncmp(node->name, "h_nextn", 7) == 0 && !strchr(node->name, ' ')) {
        graph->state = root_of(node);
        graph->last_product = graph->n_nodes + 1;
    }
    if (gk_products_wants(&s->products, node)) {
        graph->last_product = graph->n_nodes;
        if (graph->is_first)
            gk_products_announce(&s->products, node, s->part);
    }
    nodes[graph->n_nodes++] = (gk_node){
        .part = s->part, .n_bytes = ggml_nbytes(root_of(node)), .written = computes(node) ? root_of(node) : NULL};
    s->part += !s->only_part && ends_part(node);
}

static void compare(gk_stepper *s, struct ggml_tensor *node)
{
    gk_graph *graph = s->graph;
    const gk_node *known = s->n_seen <= graph->n_nodes ? &graph->nodes[s->n_seen - 1] : NULL;
    if (known && known->n_bytes != ggml_nbytes(root_of(node)) && known->part < graph->first_output)
        graph->first_output = known->part;
}

/* ---- Running ---- */

static bool is_carried_over(const gk_node *known, size_t cut)
{
    return known->part < cut && known->last_read >= cut;
}

static void carry(gk_stepper *s, const gk_node *known, struct ggml_tensor *root)
{
    gk_parts *parts = s->parts;
    const bool was_carried = is_carried_over(known, parts->first);
    if (ggml_nbytes(root) != known->n_bytes || (was_carried && parts->before_bytes - s->n_read < known->n_bytes)) {
        s->failure = UNSTEADY;
        return;
    }
    if (was_carried) {
        ggml_backend_tensor_set(root, (const char *)parts->before + s->n_read, 0, known->n_bytes);
        s->n_read += known->n_bytes;
    }
    if (!is_carried_over(known, parts->end) || known->n_bytes == 0)
        return;
    char *after = with_room(s, s->after, &s->after_capacity, parts->after_bytes + known->n_bytes, 1);
    if (!after)
        return;
    parts->after = s->after = after;
    ggml_backend_tensor_get(root, after + parts->after_bytes, 0, known->n_bytes);
    parts->after_bytes += known->n_bytes;
}

static bool run(gk_stepper *s, struct ggml_tensor *node, bool asks)
{
    const size_t index = s->n_seen - 1;
    const gk_node *known = &s->graph->nodes[index];
    const bool is_inside = known->part >= s->parts->first && known->part < s->parts->end;
    const bool is_carried = is_carried_over(known, s->parts->first) || is_carried_over(known, s->parts->end);
    if (asks) {
        s->products.is_wanted = is_inside && gk_products_wants(&s->products, node);
        const bool is_needed = is_inside && index < s->graph->last_product;

        /* With a GPU, the scheduler stops at every node, so a node's sources are ready when it is shown. */
        const bool stops = s->gpu && is_needed && computes(node);
        if (!is_needed || (stops && gk_llama_gpu_multiply(s->gpu, node)))
            skip(s, node);
        return stops || s->products.is_wanted || is_carried;
    }
    if (s->products.is_wanted && !gk_products_report(&s->products, node))
        s->failure = NO_MEMORY;
    if (is_carried)
        carry(s, known, root_of(node));
    return true;
}

/* ---- The whole ---- */

void gk_stepper_begin(gk_stepper *s, gk_parts_task task, gk_graph *graph, gk_parts *parts)
{
    s->task = task;
    s->graph = graph;
    s->parts = parts;
    s->n_seen = s->n_read = 0;
    s->part = s->only_part;
    s->failure = NULL;
    if (task == GK_PARTS_SURVEY)
        graph->first_output = s->only_part ? 0 : UINT32_MAX;
    if (parts)
        parts->after_bytes = 0;
}

bool gk_stepper_visit(struct ggml_tensor *node, bool asks, void *stepper)
{
    gk_stepper *s = stepper;
    s->n_seen += asks;
    if (s->task == GK_PARTS_RUN && s->n_seen > s->graph->n_nodes)
        s->failure = UNSTEADY;
    if (s->task == GK_PARTS_RUN && !s->failure)
        return run(s, node, asks);
    if (asks && !s->failure)
        (s->task == GK_PARTS_SURVEY ? survey : compare)(s, node);
    skip(s, node);
    return !asks;
}

const char *gk_stepper_end(gk_stepper *s)
{
    for (; s->n_skipped > 0; s->n_skipped--) /* the graph may be used again */
        s->skipped[s->n_skipped - 1]->flags |= GGML_TENSOR_FLAG_COMPUTE;
    if (s->task == GK_PARTS_SURVEY)
        s->graph->last_part = s->part;
    if (s->task == GK_PARTS_SURVEY && s->graph->state)
        note_read(s, s->graph->state);
    if (s->task == GK_PARTS_COMPARE && s->n_seen != s->graph->n_nodes)
        s->graph->first_output = 0;
    if (s->task == GK_PARTS_RUN && !s->failure &&
        (s->n_seen != s->graph->n_nodes || s->n_read != s->parts->before_bytes))
        return UNSTEADY;
    return s->failure;
}

void gk_stepper_free(gk_stepper *s)
{
    gk_products_free(&s->products);
    free((void *)s->skipped);
    free(s->after);
}
