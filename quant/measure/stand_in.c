#include "quant/measure/stand_in.h"

#include "libgguf/arch/roles.h"
#include "libgguf/container/keys.h"
#include "quant/plan/mixes.h"

#include <stdlib.h>
#include <string.h>

/* Whether a real calibration would have an entry for it. */
static bool is_multiplied(const gk_model *model, const gk_tensor *tensor)
{
    if (strcmp(tensor->name, "token_embd.weight") == 0)
        return gk_is_tied(model);
    return gk_is_weight(tensor->name) && tensor->n_weights > tensor->shape[0] &&
           gk_use_of(tensor->name, tensor->n_dims).op != GK_OP_GET_ROWS;
}

static gk_status put_ones(gk_recorder *record, size_t input, gk_error *err)
{
    const gk_tensor *weight = record->inputs->items[input].weight;
    gk_input_sums tally = {.length = weight->shape[0], .count = 1};
    gk_status status = gk_input_sums_start(&tally, err);
    for (size_t i = 0; status == GK_OK && i < tally.length; i++)
        tally.squares[i] = 1;
    for (uint64_t matrix = 0; status == GK_OK && matrix < weight->shape[2]; matrix++)
        status = gk_record_put(record, input, matrix, &tally, err);
    gk_input_sums_free(&tally);
    return status;
}

gk_status gk_write_even_importance(const gk_model *model, const char *text_path, const gk_record_target *target,
                                   gk_error *err)
{
    gk_inputs inputs = {.items = calloc(gk_model_tensor_count(model) + 1, sizeof *inputs.items)};
    if (!inputs.items)
        return gk_fail_memory(err);
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(model, i)); i++) {
        inputs.items[inputs.count] = (gk_input){.weight = tensor, .owner = inputs.count};
        inputs.count += is_multiplied(model, tensor);
    }
    gk_recorder record = {.target = target, .inputs = &inputs};
    gk_status status = gk_record_open(&record, &(gk_session){.text_path = text_path, .n_chunks = 1}, err);
    for (size_t i = 0; status == GK_OK && i < inputs.count; i++)
        status = put_ones(&record, i, err);
    if (status == GK_OK)
        status = gk_record_finish(&record, err);
    gk_record_close(&record);
    gk_inputs_free(&inputs);
    return status;
}
