/* Finds in a model's graph which weights it multiplies by, in which layers, and which of them share an input. */
#ifndef GK_QUANT_MEASURE_INPUTS_H
#define GK_QUANT_MEASURE_INPUTS_H

#include "quant/measure/session.h"

/* A weight, and the input that it has. */
typedef struct gk_input {
    const gk_tensor *weight;
    size_t n_products;            /* in one batch */
    const void *source, *routing; /* as in gk_product */
    size_t first_part, last_part; /* of the graph, that multiply by it */
    size_t stage;
    size_t owner; /* the first with the same input, which may be this one */
} gk_input;

/* The fewest parts of the graph that hold all the products of their weights. */
typedef struct gk_stage {
    size_t first_input, end_input;
    size_t first_part, end_part;
} gk_stage;

/* All zeros is an empty list. */
typedef struct gk_inputs {
    const gk_model *model;
    gk_input *items; /* in the order that the model reaches them */
    size_t count;
    size_t *positions; /* for each tensor of the model, one more than its index in `items`, or 0 */
    gk_stage *stages;
    size_t n_stages;
} gk_inputs;

gk_status gk_inputs_find(gk_inputs *inputs, gk_session *session, gk_error *err);
void gk_inputs_free(gk_inputs *inputs);

/* An index in `items`, or GK_NOT_FOUND. */
size_t gk_inputs_index(const gk_inputs *inputs, const char *weight);

/* Whether a weight is the first of a layer for multi-token prediction. */
bool gk_starts_prediction(const gk_tensor *weight);

#endif
