#include "quant/measure/inputs.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/names.h"

#include <stdlib.h>
#include <string.h>

size_t gk_inputs_index(const gk_inputs *inputs, const char *weight)
{
    const gk_tensor *tensor = gk_model_find_tensor(inputs->model, weight);
    return tensor && inputs->positions[tensor->index] ? inputs->positions[tensor->index] - 1 : GK_NOT_FOUND;
}

bool gk_starts_prediction(const gk_tensor *weight)
{
    return strstr(weight->name, ".nextn.eh_proj.weight") != NULL;
}

static bool wants_any_weight(void *hook_context, const char *weight)
{
    const gk_inputs *inputs = hook_context;
    const gk_tensor *tensor = gk_model_find_tensor(inputs->model, weight);
    return tensor && tensor->shape[3] == 1;
}

static gk_status note(void *hook_context, const gk_product *product, gk_error *err)
{
    (void)err;
    gk_inputs *inputs = hook_context;
    const gk_tensor *tensor = gk_model_find_tensor(inputs->model, product->weight);
    if (product->length != tensor->shape[0]) /* it is read in another shape than it is stored in */
        return GK_OK;
    size_t *position = &inputs->positions[tensor->index];
    if (!*position) {
        inputs->items[inputs->count] =
            (gk_input){tensor, 0, product->input, product->routing, product->part, .owner = inputs->count};
        *position = ++inputs->count;
    }
    inputs->items[*position - 1].n_products++;
    inputs->items[*position - 1].last_part = product->part;
    return GK_OK;
}

/* A weight that several products use has the sum of their inputs, so it shares that input with no other weight. */
static bool is_shared(const gk_input *a, const gk_input *b)
{
    return a->source == b->source && a->routing == b->routing && a->n_products == 1 && b->n_products == 1 &&
           a->weight->shape[2] == b->weight->shape[2];
}

static void find_stages(gk_inputs *inputs)
{
    gk_stage *stage = inputs->stages;
    for (size_t i = 0; i < inputs->count; i++) {
        gk_input *input = &inputs->items[i];
        if (i > 0 && input->first_part >= stage->end_part) {
            stage++;
            *stage = (gk_stage){.first_input = i, .first_part = stage[-1].end_part};
        }
        stage->end_input = i + 1;
        stage->end_part = gk_max(stage->end_part, input->last_part + 1);
        input->stage = (size_t)(stage - inputs->stages);
        for (size_t earlier = stage->first_input; earlier < i && input->owner == i; earlier++)
            input->owner = is_shared(&inputs->items[earlier], input) ? earlier : i;
    }
    inputs->n_stages = (size_t)(stage - inputs->stages) + 1;
}

gk_status gk_inputs_find(gk_inputs *inputs, gk_session *session, gk_error *err)
{
    inputs->model = session->model;
    const size_t n_tensors = gk_model_tensor_count(inputs->model);
    inputs->items = calloc(n_tensors + 1, sizeof *inputs->items);
    inputs->positions = calloc(n_tensors + 1, sizeof *inputs->positions);
    inputs->stages = calloc(n_tensors + 1, sizeof *inputs->stages);
    if (!inputs->items || !inputs->positions || !inputs->stages)
        return gk_fail_memory(err);

    session->wants = wants_any_weight;
    session->take = note;
    session->hook_context = inputs;
    GK_TRY(gk_session_survey(session, err));
    if (inputs->count == 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: running it shows no product with a weight",
                       gk_model_shard_path(inputs->model, 0));
    find_stages(inputs);
    return GK_OK;
}

void gk_inputs_free(gk_inputs *inputs)
{
    free(inputs->items);
    free(inputs->positions);
    free(inputs->stages);
}
