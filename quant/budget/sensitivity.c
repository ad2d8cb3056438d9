/* How much a matrix's error matters, by its role and depth. */

#include "quant/budget/budget.h"

#include <string.h>

/* Half the variance of the logits' errors under the model's own distribution, which holds at any size of model.
 * Measured: 0.22 on SmolLM2, 0.23 on GPT-2 and 0.36 on Pythia. */
#define PER_LOGIT 0.25

/* From SmolLM2-135M's Fisher information. */
#define PER_LOOKUP 0.6

/* The sensitivity of an output matrix whose inputs are of unknown size. SmolLM2's is 10, and a larger model's should be
 * less. */
#define BLIND_OUTPUT 5

/* `all` is for the matrices of one role in all layers together: each layer of a deeper model matters less. The other
 * fields multiply a layer's share. A stack of experts counts as one matrix, as the few that a token meets stand in for
 * one. The figures are rounded means of SmolLM2-1.7B and Granite 3.1 1B-A400M. Each matrix's outputs got noise in turn
 * on 256 tokens, which kept their experts, and its sensitivity is the KL divergence over the noise's relative squared
 * size. Those of Q and K are a third higher, since they matter more in a longer context. */
typedef struct role_share {
    double all, first_layer, first_third, middle, last_quarter, last_layer;
} role_share;

/* clang-format off */
static const role_share shares[GK_ROLE_COUNT] = {
    [GK_ROLE_ATTN_Q]      = {0.35, 0.5,  0.8,  1.1,  1.15, 0.9},
    [GK_ROLE_ATTN_K]      = {0.4,  0.5,  0.85, 1.05, 1.15, 1.1},
    [GK_ROLE_ATTN_V]      = {1.1,  1.1,  2.2,  0.4,  0.45, 1},
    [GK_ROLE_ATTN_OUTPUT] = {0.8,  1.5,  1.2,  0.95, 0.6,  2},
    [GK_ROLE_FFN_GATE]    = {1.25, 0.6,  0.9,  0.6,  1.75, 2.5},
    [GK_ROLE_FFN_UP]      = {1.5,  0.85, 0.85, 0.65, 1.55, 3.2},
    [GK_ROLE_FFN_DOWN]    = {1.8,  1.1,  0.75, 0.65, 1.6,  3.2},
    [GK_ROLE_OTHER]       = {1.8,  1,    1,    1,    1,    1},
};
/* clang-format on */

static int64_t layer_of(const gk_step *step)
{
    return gk_use_of(step->name, step->source->n_dims).layer;
}

int64_t gk_count_layers(const gk_plan *plan)
{
    int64_t count = 1;
    for (size_t i = 0; i < plan->n_steps; i++)
        count = layer_of(&plan->steps[i]) >= count ? layer_of(&plan->steps[i]) + 1 : count;
    return count;
}

static double share_of(gk_role role, int64_t layer, int64_t n_layers)
{
    const role_share *share = &shares[role];
    double factor = share->middle;
    if (layer == 0)
        factor = share->first_layer;
    else if (layer == n_layers - 1)
        factor = share->last_layer;
    else if (4 * layer >= 3 * n_layers)
        factor = share->last_quarter;
    else if (3 * layer < n_layers)
        factor = share->first_third;
    return share->all * factor / (double)n_layers;
}

/* A fused matrix has the shares of all its parts. */
static double in_layer(const gk_step *step, int64_t n_layers)
{
    const int64_t layer = layer_of(step);
    double sum = share_of(gk_role_of(step->name), layer, n_layers);
    const bool holds_all_three = strstr(step->name, "attn_qkv.") || strstr(step->name, "attn_qkv_gate.");
    if (holds_all_three)
        sum += share_of(GK_ROLE_ATTN_Q, layer, n_layers);
    if (holds_all_three || strstr(step->name, "attn_kv_b."))
        sum += share_of(GK_ROLE_ATTN_K, layer, n_layers);
    if (strstr(step->name, "ffn_gate_up"))
        sum += share_of(GK_ROLE_FFN_UP, layer, n_layers);
    return sum;
}

/* Some architectures multiply their logits by this key and some divide, but all of them to make the logits smaller. */
static double logit_gain(const gk_model *model)
{
    double scale;
    if (!gk_value_float(gk_model_arch_value(model, "logit_scale"), &scale) || !(scale > 1e-3 && scale < 1e3))
        return 1;
    return scale < 1 ? scale : 1 / scale;
}

gk_sensitivity gk_sensitivity_of(const gk_plan *plan, const gk_step *step, int64_t n_layers)
{
    const gk_role role = gk_role_of(step->name);
    if (role != GK_ROLE_TOKEN_EMBEDDING && role != GK_ROLE_OUTPUT)
        return (gk_sensitivity){.relative = in_layer(step, n_layers)};

    gk_sensitivity sensitivity = {.lookup = role == GK_ROLE_TOKEN_EMBEDDING ? PER_LOOKUP : 0};
    if (step->source != gk_logits_matrix(plan->model))
        return sensitivity;
    if (step->importance)
        sensitivity.logits = PER_LOGIT * logit_gain(plan->model) * logit_gain(plan->model);
    else
        sensitivity.relative = BLIND_OUTPUT;
    return sensitivity;
}
