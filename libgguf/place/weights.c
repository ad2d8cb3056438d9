/* Lists the weights in the order that llama.cpp loads them. The architecture's table gives that order, and tensors that
 * it lacks are placed by their names. */
#include "libgguf/arch/arch.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/grow.h"
#include "libgguf/container/model.h"
#include "libgguf/place/placement.h"

#include <stdlib.h>

static const gk_use tied_output = {GK_CLASS_OUTPUT, GK_NO_LAYER, GK_OP_MUL_MAT, false};

/* What -ncmoe moves. */
static const char *const moved_experts[] = {
    "^ffn_up_exps",   "^ffn_down_exps",   "^ffn_gate_exps",   "^ffn_gate_up_exps",
    "^ffn_up_chexps", "^ffn_down_chexps", "^ffn_gate_chexps", NULL};

typedef struct listing {
    gk_placement *p;
    bool *is_listed; /* of each tensor */
    gk_error *err;
} listing;

gk_status gk_add_load(gk_placement *p, gk_load load, gk_error *err)
{
    gk_load *loads = gk_grow(p->loads, p->n_loads, sizeof *loads);
    if (!loads)
        return gk_fail_memory(err);
    p->loads = loads;
    load.forced = GK_ON_NONE;
    p->loads[p->n_loads++] = load;
    return GK_OK;
}

gk_status gk_retype(const gk_model **model, const gk_type *types, gk_model **owned, gk_error *err)
{
    if (!types)
        return GK_OK;
    const size_t n_tensors = gk_model_tensor_count(*model);
    gk_model *copy = *owned = malloc(sizeof *copy + n_tensors * sizeof(gk_tensor));
    if (!copy)
        return gk_fail_memory(err);
    *copy = **model;
    copy->tensors = (gk_tensor *)(copy + 1);
    for (size_t i = 0; i < n_tensors; i++) {
        gk_tensor *tensor = &copy->tensors[i];
        *tensor = (*model)->tensors[i];
        if (tensor->type == types[i])
            continue;
        tensor->type = types[i];
        if (!gk_type_size(tensor->type, tensor->shape[0], &tensor->n_bytes) ||
            !gk_type_size(tensor->type, tensor->n_weights, &tensor->n_bytes))
            return gk_fail_in_tensor(err, gk_fail(err, GK_ERR_ARGUMENT, "it cannot have the type that is given for it"),
                                     *model, tensor);
    }
    *model = copy;
    return GK_OK;
}

static gk_use use_of(const gk_tensor *tensor)
{
    return gk_use_of(tensor->name, tensor->n_weights > tensor->shape[0] ? 2 : 1);
}

static gk_status add_weight(const listing *list, const gk_tensor *tensor, gk_use use)
{
    gk_placement *p = list->p;
    if (use.layer >= p->n_layers) {
        p->caveats[GK_CAVEAT_EXTRA] = true;
        use = (gk_use){GK_CLASS_OUTPUT, GK_NO_LAYER, use.op, false};
    }
    if (use.layer >= 0 && gk_placed_layer(p, (uint32_t)use.layer)->kind == GK_LAYER_SKIPPED)
        use.op = GK_OP_NONE;
    const bool is_expert = gk_name_has_any(gk_name_in_layer(tensor->name), moved_experts);
    const gk_load load = {
        .tensor = tensor,
        .use = use,
        .expert_layer = is_expert ? use.layer : GK_NO_LAYER,
        .is_copy = list->is_listed[tensor->index],
    };
    list->is_listed[tensor->index] = true;
    p->caveats[GK_CAVEAT_UNKNOWN_TYPE] |= !gk_type_name(tensor->type);
    return gk_add_load(p, load, list->err);
}

static gk_status add_wanted(void *context, const gk_wanted *wanted)
{
    if (!wanted->tensor)
        return GK_OK;
    gk_use use = wanted->row->as_output ? tied_output : use_of(wanted->tensor);
    if (wanted->layer >= 0)
        use = (gk_use){GK_CLASS_REPEATING, wanted->layer, use.op, false};
    else if (use.tensor_class == GK_CLASS_REPEATING) /* the architecture uses the name for something else */
        use = (gk_use){GK_CLASS_OUTPUT, GK_NO_LAYER, use.op, false};
    return add_weight(context, wanted->tensor, use);
}

static gk_status add_by_name(const listing *list, const gk_tensor *tensor)
{
    gk_use use = use_of(tensor);
    if (use.layer != GK_EVERY_LAYER)
        return add_weight(list, tensor, use);
    for (use.layer = 0; use.layer < (int64_t)gk_max(list->p->n_layers, 1); use.layer++)
        GK_TRY(add_weight(list, tensor, use));
    return GK_OK;
}

static gk_status add_all(listing *list)
{
    gk_placement *p = list->p;
    const bool is_walked = p->hparams.arch->layer && p->hparams.n_layers == p->n_stored_layers;
    if (is_walked)
        GK_TRY(gk_arch_walk(&(gk_outline){.model = p->model}, &p->hparams, add_wanted, list));
    p->caveats[GK_CAVEAT_ARCHITECTURE] = !p->hparams.arch->layer;

    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(p->model, i)); i++) {
        if (list->is_listed[i])
            continue;
        p->caveats[GK_CAVEAT_EXTRA] |= is_walked;
        GK_TRY(add_by_name(list, tensor));
    }

    /* An encoder, which has no cache, has no output either. */
    const gk_tensor *embedding = gk_model_find_tensor(p->model, "token_embd.weight");
    const bool is_encoder = (p->hparams.arch->traits & GK_ARCH_NO_KV) && !p->hparams.has_state;
    if (!is_walked && !is_encoder && embedding && !gk_model_find_tensor(p->model, "output.weight"))
        return add_weight(list, embedding, tied_output);
    return GK_OK;
}

gk_status gk_add_weights(gk_placement *p, gk_error *err)
{
    p->loads = gk_grow(NULL, 0, sizeof *p->loads); /* so that `loads` is an array even if it stays empty */
    listing list = {p, calloc(gk_model_tensor_count(p->model) + 1, sizeof *list.is_listed), err};
    const gk_status status = p->loads && list.is_listed ? add_all(&list) : gk_fail_memory(err);
    free(list.is_listed);
    return status;
}
