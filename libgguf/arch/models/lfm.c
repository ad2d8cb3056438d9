/* Liquid's models, and ZAYA, whose state is that of short convolutions. */
#include "libgguf/arch/models/parts.h"

/* Given a window, every layer of LFM2 that has attention slides. */
static void adjust_lfm2(const gk_outline *outline, gk_hparams *hparams)
{
    hparams->window = gk_hparam_or(outline, WINDOW, 0);
    for (gk_layer_hparams *layer = hparams->layers; layer < hparams->layers + hparams->n_layers; layer++) {
        if (layer->kind != GK_LAYER_RECURRENT) {
            layer->kind = hparams->window ? GK_LAYER_SLIDING : GK_LAYER_ATTENTION;
            layer->cache = hparams->window ? GK_CACHE_WINDOW : GK_CACHE_CONTEXT;
        }
    }
}

// clang-format off
KEY_DIM(SHORT_KERNEL, "shortconv.l_cache")
KEY_DIM(ROUTER_WIDTH, "router_hidden_size")
DIM(QK_HEADS, D(HEADS) + D(KV_HEADS), "head_count + head_count_kv")
DIM(QK, plus(D(Q), D(K)), "the lengths of Q and K together")
DIM(CHOICES, D(EXPERTS) + 1, "expert_count + 1")
PREDICATE(has_post_norms, gk_scope_tensor(at, "post_attention_norm.weight") || gk_scope_tensor(at, "post_ffw_norm.weight"))
PREDICATE(has_zaya_sizes, D(KERNEL) == 2 && D(KV_HEADS) == 2 && at->sizes->n_experts_used == 1)

#define LFM_KEYS RMS_KEYS, NEEDS("shortconv.l_cache", U32)
#define SHORT_CONVOLUTION \
    WEIGHT("shortconv.conv", {SHORT_KERNEL, WIDTH}), WEIGHT("shortconv.in_proj", {WIDTH, WIDTH_3}), \
    WEIGHT("shortconv.out_proj", {WIDTH, WIDTH})
#define LFM2_MIXER \
    NORM("ffn_norm"), NORM("attn_norm"), IF(is_recurrent, SHORT_CONVOLUTION), UNLESS(is_recurrent, HEAD_NORMS, SQUARE_ATTENTION)
#define LFM2_ENDS EMBEDDING, NORM("token_embd_norm"), SENTENCE_HEAD /* that norm is the last, despite its name */

const gk_arch gk_lineage_lfm[] = {
    {"lfm2", .memory = &gk_memory_short_conv, .traits = HYBRID, .adjust = adjust_lfm2,
     .keys = KEYS(LFM_KEYS, TAKES("decision.block_count", U32), NEEDS_IF(makes_decisions, EPSILON, F32), TAKES(WINDOW, U32)),
     .model = ROWS(LFM2_ENDS, UNLESS(makes_decisions, ANY_OUTPUT),
                   IF(makes_decisions, WEIGHT("token_types", {WIDTH, THREE}), BIASED_NORM("cls.norm"),
                      LINEAR("cls", WIDTH, WIDTH), LINEAR("cls.output", WIDTH, ONE))),
     .layer = ROWS(DECISION_LAYER, UNLESS(is_decision_layer, LFM2_MIXER, DENSE_FFN))},
    {"lfm2moe", .memory = &gk_memory_short_conv, .traits = HYBRID | MOE, .adjust = gk_adjust_leading_layers,
     .keys = KEYS(LFM_KEYS, TAKES(LEADING, U32), NEEDS(EXPERT_LENGTH, PER_LAYER), NEEDS(GATING, U32)),
     .model = ROWS(LFM2_ENDS, ANY_OUTPUT), .layer = ROWS(LFM2_MIXER, DENSE_OR(EXPERT_FFNS, ROUTING_BIAS))},
    {"lfm3", .memory = &gk_memory_short_conv, .traits = HYBRID, .keys = KEYS(LFM_KEYS, LISTED_WINDOW_KEYS, NEEDS(SLIDING_BASE, F32)), ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"), NORM("ffn_norm"), IF(has_post_norms, POST_NORMS), DENSE_FFN,
                   IF(is_recurrent, SHORT_CONVOLUTION),
                   UNLESS(is_recurrent, HEAD_NORMS, ATTENTION, GATE(HEADS), FULL_LAYERS_FREQUENCIES))},
    {"zaya1", .memory = &gk_memory_zaya, .traits = GK_ARCH_STATE | MOE | WHOLE, .quant.kept = NAMES("ffn_router_", "cca_conv_grp"),
     .keys = KEYS(MOE_KEYS, NEEDS("ssm.conv_kernel", U32), NEEDS("router_hidden_size", U32),
                  MUST("ssm.conv_kernel", has_zaya_sizes, "be 2, with 2 KV heads and 1 expert in use")),
     .model = ROWS(ENDS, WEIGHT("res_scale_in", {WIDTH}, IN_LAYER_0), BIAS("res_scale_in", {WIDTH}, IN_LAYER_0), ANY_OUTPUT),
     .layer = ROWS(PLAIN_LAYER, LINEAR("ssm_conv1d", KERNEL, QK), WEIGHT("cca_conv_grp", {HEAD, HEAD, QK_HEADS, KERNEL}),
                   BIAS("cca_conv_grp", {QK}), WEIGHT("cca_temp", {KV_HEADS}), NORM("attn_res_scale_hs"),
                   BIASED_NORM("attn_resid_scale"), LINEAR("ffn_gate_inp", WIDTH, ROUTER_WIDTH),
                   OPTIONAL_IF(is_first, WEIGHT("ffn_router_eda", {ROUTER_WIDTH})), WEIGHT("ffn_router_norm", {ROUTER_WIDTH}),
                   LINEAR("ffn_router_fc1", ROUTER_WIDTH, ROUTER_WIDTH), LINEAR("ffn_router_fc2", ROUTER_WIDTH, ROUTER_WIDTH),
                   WEIGHT("ffn_router_out", {ROUTER_WIDTH, CHOICES}), BIAS("exp_probs_b", {CHOICES}),
                   WEIGHT("ffn_gate_up_exps", {WIDTH, EXPERT_FFN_2, EXPERTS}), WEIGHT("ffn_down_exps", {EXPERT_FFN, WIDTH, EXPERTS}),
                   NORM("ffn_res_scale_hs"), BIASED_NORM("ffn_resid_scale"))},
    {0},
};
