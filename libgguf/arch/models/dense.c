/* The architectures without experts that belong to no larger lineage. */
#include "libgguf/arch/models/parts.h"

static bool rotates_where_it_slides(const gk_scope *at)
{
    for (uint32_t i = 0; i < D(LAYERS); i++) {
        const bool is_sliding = at->hparams->layers[i].kind == GK_LAYER_SLIDING;
        if ((gk_scope_item(at, ROPE_PATTERN, i, is_sliding) != 0) != is_sliding)
            return false;
    }
    return true;
}

// clang-format off
DIM(EVEN_KV, D(KV_HEADS) * over(D(WIDTH), D(HEADS)), "head_count_kv * embedding_length / head_count")
KEY_DIM(TAPS, "mudd.tap_count")
KEY_DIM(TAP_FFN, "mudd.feed_forward_length")
DIM(TAPS_2, 2 * D(TAPS), "2 * mudd.tap_count")
PREDICATE(is_large, D(LAYERS) >= 64)
PREDICATE(has_64_layers, D(LAYERS) == 64)
PREDICATE(has_taps, D(TAPS) > 0)
PREDICATE(is_tapped, has_taps(at) && gk_scope_item(at, "mudd.tap_indices", D(TAPS) * (uint64_t)at->layer, -1) >= 0)
PREDICATE(has_first_gate, gk_outline_find_tensor(at->outline, "blk.0.attn_gate.weight"))
PREDICATE(has_first_lambda, gk_outline_find_tensor(at->outline, "blk.0.attn_vres_lambda.weight"))

/* The cycles of hrm_text run two stacks of layers again and again, and block_count counts each run. */
#define STACK_LENGTH (uint64_t)KEY("hrm.layers_per_stack")
PREDICATE(is_in_a_stack, (uint64_t)at->layer < 2 * STACK_LENGTH)
PREDICATE(counts_cycles, KEY("hrm.l_cycles") > 0 &&
          times(STACK_LENGTH * KEY("hrm.h_cycles"), (uint64_t)KEY("hrm.l_cycles") + 1) == D(LAYERS))

#define COHERE_LAYER NORM("attn_norm"), SQUARE_ATTENTION, DENSE_FFN
#define HUNYUAN \
    .adjust = adjust_hunyuan, .keys = KEYS(RMS_KEYS, TAKES(ROPE_SECTIONS, SECTIONS)), ANY_ENDS, \
    .layer = ROWS(NORMED_LAYER, DENSE_FFN)
// clang-format on

/* Some checkpoints count their dense block as one expert. */
static void adjust_hunyuan(const gk_outline *outline, gk_hparams *hparams)
{
    (void)outline;
    if (hparams->n_experts > 1)
        return;
    hparams->n_experts = hparams->n_experts_used = 0;
    for (uint32_t i = 0; i < hparams->n_layers; i++) {
        hparams->layers[i].has_experts = false;
        hparams->layers[i].n_experts_used = 0;
    }
}

// clang-format off
const gk_arch gk_lineage_dense[] = {
    {"bitnet", .traits = WHOLE, .keys = KEYS(RMS_KEYS), .model = ROWS(ENDS),
     .layer = ROWS(NORM("attn_norm"), NORM("attn_sub_norm"), WEIGHT("attn_q", {WIDTH, WIDTH}),
                   WEIGHT("attn_k", {WIDTH, V}), WEIGHT("attn_v", {WIDTH, V}), WEIGHT("attn_output", {WIDTH, WIDTH}),
                   NORM("ffn_norm"), WEIGHT("ffn_sub_norm", {FFN}), DENSE_FFN)},
    {"command-r", .keys = KEYS(LAYER_NORM_KEYS, TAKES("logit_scale", F32)), TIED_ENDS,
     .layer = ROWS(COHERE_LAYER, IF(is_large, EACH_HEADS_NORMS))},
    {"cohere2", .sliding.period = 4,
     .keys = KEYS(LAYER_NORM_KEYS, NEEDS("logit_scale", F32), NEEDS(WINDOW, U32), PATTERN_KEYS), TIED_ENDS,
     .layer = ROWS(COHERE_LAYER)},
    {"domynedge", .traits = BY_LAYER,
     .keys = KEYS(RMS_KEYS, LISTED_WINDOW_KEYS, NEEDS("rope.dimension_count_swa", U32), NEEDS(ROPE_PATTERN, LIST)),
     ANY_ENDS, .layer = ROWS(PLAIN_LAYER, POST_NORMS, WEIGHT("attn_k_norm", {HEAD}), DENSE_FFN)},
    {"exaone", .traits = ROTATED, .keys = KEYS(RMS_KEYS), ANY_ENDS,
     .layer = ROWS(PLAIN_LAYER, ROPE_FREQUENCIES, DENSE_FFN)},
    {"exaone4", .traits = ROTATED | GK_ARCH_SKIPS_MTP | GK_ARCH_NEEDS_MTP,
     .sliding = {.period = 4, .window = 4096, .n_layers = 64},
     .keys = KEYS(RMS_KEYS, TAKES(WINDOW, U32), TAKES_IF(has_64_layers, PATTERN, PERIOD),
                  TAKES_IF(has_64_layers, SLIDING_BASE, F32)),
     ANY_ENDS,
     .layer = ROWS(SQUARE_ATTENTION, UNLESS(is_mtp, ROPE_FREQUENCIES), HEAD_NORMS, DENSE_FFN, POST_NORMS,
                   IF(is_mtp, MTP_INPUTS, OPTIONALLY(NORM("nextn.shared_head_norm"))))},
    {"hrm_text", .traits = GK_ARCH_MIRRORED | GK_ARCH_REUSES_LAYERS,
     .keys = KEYS(RMS_KEYS, TAKES("embedding_scale", F32), NEEDS("hrm.layers_per_stack", U32), NEEDS("hrm.h_cycles", U32),
                  NEEDS("hrm.l_cycles", U32), TAKES("hrm.prefix_lm", BOOL),
                  MUST("block_count", counts_cycles, "be hrm.layers_per_stack * hrm.h_cycles * (hrm.l_cycles + 1)")),
     .model = ROWS(EMBEDDING, ANY_OUTPUT, TENSOR("hrm.z_l_init", {WIDTH}, IN_LAYER_0)),
     .layer = ROWS(IF(is_in_a_stack, ATTENTION, GATE(Q), DENSE_FFN))},
    {"hunyuan-dense", .traits = ROTATED, HUNYUAN},
    {"hunyuan_vl", .traits = ROTATED | GK_ARCH_MROPE, HUNYUAN},
    {"limite", .traits = WHOLE, .sliding.period = 4,
     .quant.kept = NAMES("attn_gate.weight", "attn_ve_gate.weight", "mudd_"),
     .keys = KEYS(RMS_KEYS, NEEDS("attention.scale", F32), TAKES("attention.xsa_epsilon", F32), NEEDS(WINDOW, U32),
                  TAKES(PATTERN, PERIOD), TAKES("mudd.tap_count", U32), NEEDS_IF(has_taps, "mudd.feed_forward_length", U32),
                  NEEDS_IF(has_taps, "mudd.tap_indices", LIST), TAKES("final_logit_sigmoid_capping", ANY_REALS)),
     .model = ROWS(EMBEDDING, WEIGHT("value_embd", {V, VOCAB}), ANY_OUTPUT),
     .layer = ROWS(ATTENTION,
                   OPTIONALLY(GATE(HEADS), WEIGHT("attn_ve_gate", {WIDTH, KV_HEADS}), WEIGHT("attn_xsa_alpha", {HEADS})),
                   WEIGHT("attn_resid_scale", {ONE}), WEIGHT("ffn_resid_scale", {ONE}), DENSE_FFN,
                   IF(is_tapped, WEIGHT("mudd_down", {WIDTH, TAP_FFN}), LINEAR("mudd_up", TAP_FFN, TAPS_2)))},
    {"maincoder", .traits = ROTATED, .keys = KEYS(RMS_KEYS), ANY_ENDS, .layer = ROWS(NORMED_LAYER, DENSE_FFN)},
    {"muse-glimmer", .sliding.period = 4,
     .keys = KEYS(RMS_KEYS, NEEDS(WINDOW, U32), PATTERN_KEYS, TAKES(FINAL_CAP, F32), NEEDS("logit_scale", F32)),
     UNTIED_ENDS, .layer = ROWS(NORMED_LAYER, GATE(Q), POST_NORMS, DENSE_FFN)},
    {"olmo", .traits = ROTATED, .quant.layers_of_70b = 80, .keys = KEYS(LAYER_NORM_KEYS, TAKES("attention.clamp_kqv", F32)),
     .model = ROWS(EMBEDDING, ANY_OUTPUT), .layer = ROWS(SQUARE_ATTENTION, DENSE_FFN)},
    {"olmo2", .traits = ROTATED | WHOLE, .sliding.period = 4, .keys = KEYS(RMS_KEYS, ANY_WINDOW_KEYS), UNTIED_ENDS,
     .layer = ROWS(SQUARE_ATTENTION, NORM("attn_q_norm"), WEIGHT("attn_k_norm", {EVEN_KV}), POST_NORMS, DENSE_FFN)},
    {"openelm", .traits = BY_LAYER, .keys = KEYS(RMS_KEYS), TIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), UNBIASED_ATTENTION(QKV, Q), HEAD_NORMS, NORM("ffn_norm"), DENSE_FFN)},
    {"plamo", .traits = ROTATED, .keys = KEYS(RMS_KEYS), UNTIED_ENDS, .layer = ROWS(COHERE_LAYER)},
    {"plamo3", .traits = BY_LAYER | GK_ARCH_UNEQUAL_HEADS, .sliding.period = 8, .keys = KEYS(RMS_KEYS, ANY_WINDOW_KEYS),
     ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"), UNBIASED_ATTENTION(QKV, OUT), HEAD_NORMS, TENSOR("post_attention_norm", {WIDTH}),
                   NORM("ffn_norm"), TENSOR("post_ffw_norm", {WIDTH}), FUSED_FFN)},
    {"ricursive", .sliding.period = 5,
     .keys = KEYS(RMS_KEYS, TAKES("embedding_scale", F32), TAKES("swiglu_clamp", REALS), NEEDS(WINDOW, U32), PATTERN_KEYS,
                  TAKES(ROPE_PATTERN, PER_MAIN_LAYER), MUST(ROPE_PATTERN, rotates_where_it_slides, "name the layers that slide")),
     ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"), SPLIT_ATTENTION(Q), HEAD_NORMS, IF(has_first_gate, GATE(Q)),
                   IF(has_first_lambda, WEIGHT("attn_vres_lambda", {ONE})), NORM("ffn_norm"), POST_NORMS, DENSE_FFN)},
    {"seed_oss", .traits = ROTATED, .keys = KEYS(RMS_KEYS), ANY_ENDS,
     .layer = ROWS(ATTENTION, NORM("attn_norm"), NORM("post_attention_norm"), DENSE_FFN)},
    {"spark2_5", .traits = BY_LAYER, .keys = KEYS(RMS_KEYS, LISTED_WINDOW_KEYS, TAKES(SLIDING_BASE, F32)), ANY_ENDS,
     .layer = ROWS(PLAIN_LAYER, GATE(HEADS), DENSE_FFN)},
    {"talkie", .traits = ROTATED, .keys = KEYS(RMS_KEYS, NEEDS("logit_scale", F32)), .model = ROWS(EMBEDDING, OWN_OUTPUT),
     .layer = ROWS(ATTENTION, WEIGHT("attn_q_norm", {ONE, HEADS}), DENSE_FFN, WEIGHT("layer_output_scale", {ONE}))},
    {0},
};
