/* The mixtures of experts with ordinary attention that belong to no larger lineage. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(EXPERT_OR_FFN, either(D(EXPERT_FFN), D(FFN)), "expert_feed_forward_length")
DIM(EXPERT_OR_FFN_2, 2 * D(EXPERT_OR_FFN), "2 * expert_feed_forward_length")
DIM(COHERE_SHARED, either(D(SHARED_FFN), D(EXPERT_OR_FFN) * KEY(SHARED_COUNT)), "expert_shared_feed_forward_length")
DIM(BAILING_SHARED, D(SHARED_OR_EXPERT_FFN) * KEY(SHARED_COUNT), "expert_shared_count * a shared expert's length")
DIM(CHUNK_FFN, either(KEY("expert_chunk_feed_forward_length"), D(HEAD)), "expert_chunk_feed_forward_length")
DIM(CHUNKS, over(D(EXPERTS), KEY("experts_per_group")), "expert_count / experts_per_group")
DIM(HEADS_OR_Q, count_rows(at, "attn_gate.weight") == D(Q) ? D(Q) : D(HEADS), "head_count")
KEY_DIM(VALUE_EXPERTS, "attention.value_expert_count")
/* Step's layers with full attention rotate half as much as rope.dimension_count says. */
DIM(STEP_ROPE, gk_max(gk_hparam_or(at->outline, "rope.dimension_count", (uint32_t)D(HEAD)) / 2,
                      gk_hparam_or(at->outline, "rope.dimension_count_swa", (uint32_t)D(ROPE))) / 2, "half the rotated length")

PREDICATE(has_rms_epsilon, gk_outline_arch_value(at->outline, RMS_EPSILON))
PREDICATE(lacks_rms_epsilon, !has_rms_epsilon(at))
PREDICATE(has_old_post_norm, gk_scope_tensor(at, "layer_output_norm.weight"))
PREDICATE(has_dense_block, gk_scope_tensor(at, "ffn_up.weight"))
PREDICATE(has_shared_block, gk_scope_tensor(at, "ffn_up_shexp.weight"))
PREDICATE(is_mixture, D(EXPERTS) > 0)
PREDICATE(has_value_experts, has_experts(at) && D(VALUE_EXPERTS) > 0)
PREDICATE(has_main_experts, has_experts(at) && !is_mtp(at))
PREDICATE(has_indexer, LAYER_ITEM(INDEXER_TYPES, at->layer >= KEY(LEADING)))
PREDICATE(lists_each_layer, count_items(at, PATTERN) == at->hparams->n_layers)
PREDICATE(has_keys_for_each_head, D(KV_HEADS) == D(HEADS))
PREDICATE(has_one_shared_expert, KEY(SHARED_COUNT) == 1)
PREDICATE(uses_some_value_experts, KEY("attention.value_expert_used_count") <= KEY("attention.value_expert_count") &&
          !KEY("attention.value_expert_used_count") == !KEY("attention.value_expert_count"))

/* A layer has experts if it has a router. llama.cpp loads the tensors of both kinds of block. */
#define BY_ROUTER(...) OPTIONAL_IF(has_router, DENSE_FFN), OPTIONAL_UNLESS(has_router, __VA_ARGS__)
#define WHOLE_PATTERN_KEYS LISTED_WINDOW_KEYS, MUST(PATTERN, lists_each_layer, "have an item for each layer")
#define LEADING_DENSE .adjust = gk_adjust_leading_layers
// clang-format on

static void adjust_minimax(const gk_outline *outline, gk_hparams *hparams)
{
    gk_mark_recurrent_layers(outline, hparams, 8);
}

// clang-format off
const gk_arch gk_lineage_experts[] = {
    {"afmoe", .traits = MOE, .sliding.period = 4, LEADING_DENSE,
     .keys = KEYS(SHARED_MOE_KEYS, TAKES(GATING, U32), NEEDS(WINDOW, U32), PATTERN_KEYS), ANY_ENDS,
     .layer = ROWS(NORMED_LAYER, GATE(Q), POST_NORMS,
                   DENSE_OR(EXPERT_FFNS, ROUTING_BIAS, IF(has_shared_count, SHARED_EXPERT(COUNTED_FFN))))},
    {"arctic", .traits = ROTATED | MOE, .keys = KEYS(RMS_KEYS), ANY_ENDS,
     .layer = ROWS(SQUARE_LAYER, GATED_FFN("", WIDTH), NORM("ffn_norm_exps"), ROUTED_FFN(FFN))},
    {"bailingmoe", .traits = MOE, .keys = KEYS(SHARED_MOE_KEYS), UNTIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), ATTENTION_OF(ROPE_Q, ROPE_KV, ROPE_KV, ROPE_QKV), NORM("ffn_norm"), COUNTED_FFNS)},
    {"bailingmoe2", .traits = MOE | IDLE_MTP | GK_ARCH_NEEDS_MTP, LEADING_DENSE,
     .keys = KEYS(SHARED_MOE_KEYS, TAKES(SHARED_LENGTH, U32), NEEDS(GATING, U32)), UNTIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), UNBIASED_ATTENTION(WIDTH_KV, Q), HEAD_NORMS, NORM("ffn_norm"),
                   DENSE_OR(EXPERT_FFNS, ANY_ROUTING_BIAS, SHARED_EXPERT(BAILING_SHARED)), MTP,
                   IF(is_mtp, NORM("layer_output_norm")))},
    {"beam", .traits = MOE | BY_LAYER, LEADING_DENSE,
     .keys = KEYS(MOE_KEYS, NEEDS(LEADING, U32), TAKES(GATING, U32), NEEDS(ROUTING_SCALE, F32), NEEDS(ROUTING_NORM, BOOL),
                  TAKES(FINAL_CAP, F32), WHOLE_PATTERN_KEYS, TAKES(SLIDING_BASE, F32),
                  TAKES("attention.temperature_scale", F32), TAKES("attention.temperature_length", U32)),
     ANY_ENDS,
     .layer = ROWS(NORMED_LAYER, GATE(Q), BIAS("attn_gate", {HEADS}), POST_NORMS, DENSE_OR(EXPERT_FFNS, ROUTING_BIAS))},
    {"cohere2moe", .traits = ROTATED | MOE | IDLE_MTP, .sliding = {.period = 4, .full_first = true}, LEADING_DENSE,
     .keys = KEYS(TAKES(RMS_EPSILON, F32), NEEDS_IF(lacks_rms_epsilon, EPSILON, F32), TAKES_IF(has_rms_epsilon, EPSILON, F32),
                  NEEDS(WINDOW, U32), PATTERN_KEYS, NEEDS("logit_scale", F32), NEEDS(LEADING, U32),
                  NEEDS(EXPERT_LENGTH, PER_LAYER), TAKES(SHARED_LENGTH, U32), TAKES(SHARED_COUNT, U32), ROUTING_KEYS,
                  TAKES(GATING, U32)),
     ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"), ATTENTION,
                   DENSE_OR(ROUTER, FUSABLE_EXPERTS(EXPERT_OR_FFN, EXPERT_OR_FFN_2),
                            IF(has_shared_count, SHARED_EXPERT(COHERE_SHARED))), MTP)},
    {"dbrx", .traits = ROTATED | MOE, .keys = KEYS(LAYER_NORM_KEYS, NEEDS("attention.clamp_kqv", F32)), UNTIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), UNBIASED_ATTENTION(WIDTH_KV, WIDTH), NORM("attn_output_norm"), ROUTED_FFN(FFN))},
    {"dots1", .traits = ROTATED | MOE, LEADING_DENSE, UNTIED_ENDS,
     .keys = KEYS(SHARED_MOE_KEYS, NEEDS(GATING, U32), MUST("attention.head_count_kv", has_keys_for_each_head, "be head_count")),
     .layer = ROWS(NORM("attn_norm"), ATTENTION_OF(Q, Q, Q, Q_3), HEAD_NORMS, NORM("ffn_norm"),
                   DENSE_OR(COUNTED_FFNS, ANY_ROUTING_BIAS))},
    {"exaone-moe", .traits = ROTATED | MOE | GK_ARCH_SKIPS_MTP | GK_ARCH_NEEDS_MTP,
     .sliding = {.period = 4, .window = 128}, LEADING_DENSE,
     .keys = KEYS(MOE_KEYS, NEEDS(WINDOW, U32), PATTERN_KEYS, TAKES(SHARED_COUNT, U32), TAKES(SHARED_LENGTH, U32),
                  NEEDS(GATING, U32), ROUTING_KEYS, TAKES(LEADING, U32)),
     UNTIED_ENDS,
     .layer = ROWS(NORMED_LAYER, ROPE_FREQUENCIES, UNLESS(has_main_experts, DENSE_FFN),
                   IF(has_main_experts, EXPERT_FFNS, ANY_ROUTING_BIAS, SHARED_EXPERT(SHARED_OR_EXPERT_FFN)), MTP)},
    {"flint", .traits = ROTATED | MOE | WHOLE, LEADING_DENSE,
     .keys = KEYS(MOE_KEYS, NEEDS(LEADING, U32), NEEDS(SHARED_COUNT, U32), TAKES(ROUTING_SCALE, F32),
                  NEEDS(ROUTING_NORM, BOOL), NEEDS(GATING, U32), NEEDS(SHARED_LENGTH, U32), LISTED_WINDOW_KEYS,
                  NEEDS(ROPE_PATTERN, LIST)),
     UNTIED_ENDS, .layer = ROWS(NORMED_LAYER, SINKS, DENSE_OR(EXPERT_FFNS, ANY_ROUTING_BIAS, SHARED_EXPERT(SHARED_FFN)))},
    {"grok", .memory = &gk_memory_no_flash, .traits = ROTATED | MOE | WHOLE,
     .keys = KEYS(ANY_MOE_KEYS, TAKES("logit_scale", F32), TAKES("embedding_scale", F32),
                  TAKES("attention.output_scale", F32), TAKES("attn_logit_softcapping", F32),
                  TAKES("router_logit_softcapping", F32), TAKES(FINAL_CAP, F32), TAKES("attention.temperature_length", U32),
                  TAKES("rope.scaling.yarn_ext_factor", F32), TAKES("rope.scaling.yarn_attn_factor", F32), BETA_KEYS),
     ANY_ENDS,
     .layer = ROWS(SQUARE_LAYER, NORM("attn_output_norm"), OPTIONAL_UNLESS(has_dense_block, DENSE_FFN),
                   ROUTED_FFN(EXPERT_OR_FFN), IF(has_old_post_norm, NORM("layer_output_norm")),
                   UNLESS(has_old_post_norm, NORM("post_ffw_norm")))},
    {"grovemoe", .traits = ROTATED | MOE,
     .keys = KEYS(MOE_KEYS, TAKES("expert_chunk_feed_forward_length", U32), NEEDS("expert_group_scale", F32),
                  NEEDS("experts_per_group", U32)),
     ANY_ENDS,
     .layer = ROWS(NORMED_LAYER, ROUTED_FFN(DIVIDED_FFN), WEIGHT("ffn_gate_chexps", {WIDTH, CHUNK_FFN, CHUNKS}),
                   WEIGHT("ffn_down_chexps", {CHUNK_FFN, WIDTH, CHUNKS}), WEIGHT("ffn_up_chexps", {WIDTH, CHUNK_FFN, CHUNKS}))},
    {"hunyuan-moe", .traits = ROTATED | MOE, .keys = KEYS(MOE_KEYS, TAKES(SHARED_LENGTH, U32)), ANY_ENDS,
     .layer = ROWS(NORMED_LAYER, ROUTED_FFN(FFN), SHARED_EXPERT(SHARED_OR_FFN))},
    {"hy_v3", .traits = ROTATED | IDLE_MTP,
     .keys = KEYS(MOE_KEYS, TAKES(SHARED_LENGTH, U32), TAKES(GATING, U32), ROUTING_KEYS), ANY_ENDS,
     .layer = ROWS(NORMED_LAYER,
                   BY_ROUTER(ROUTER, TENSOR("exp_probs_b", {EXPERTS}, OPTIONAL), FUSABLE_EXPERTS(DIVIDED_FFN, DIVIDED_FFN_2),
                             SHARED_EXPERT(SHARED_OR_EXPERT_FFN)), MTP)},
    {"k2-horizon", .traits = BY_LAYER | GK_ARCH_UNEQUAL_HEADS, LEADING_DENSE,
     .keys = KEYS(RMS_KEYS, BETA_KEYS, TAKES("attention.group_norm_groups", U32),
                  NEEDS_IF(is_mixture, EXPERT_LENGTH, PER_LAYER), TAKES_IF(is_mixture, LEADING, U32),
                  TAKES_IF(is_mixture, "moe_every_n_layers", U32), TAKES_IF(is_mixture, SHARED_COUNT, U32),
                  TAKES_IF(is_mixture, SHARED_LENGTH, U32), TAKES_IF(is_mixture, ROUTING_SCALE, F32),
                  TAKES_IF(is_mixture, ROUTING_NORM, BOOL), TAKES_IF(is_mixture, GATING, U32),
                  TAKES("attention.value_expert_count", U32), TAKES("attention.value_expert_used_count", U32),
                  MUST("attention.value_expert_used_count", uses_some_value_experts, "be from 1 to value_expert_count")),
     ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"), WEIGHT("attn_q", {WIDTH, Q}), WEIGHT("attn_k", {WIDTH, K}),
                   WEIGHT("attn_q_norm", {HEAD, HEADS}, OPTIONAL, ANY_SHAPE),
                   WEIGHT("attn_k_norm", {HEAD, KV_HEADS}, OPTIONAL, ANY_SHAPE),
                   IF(has_value_experts, WEIGHT("attn_v_gate", {WIDTH, VALUE_EXPERTS}),
                      BIAS("attn_v_gate", {VALUE_EXPERTS}, OPTIONAL), WEIGHT("attn_v_exps", {WIDTH, V, VALUE_EXPERTS})),
                   UNLESS(has_value_experts, WEIGHT("attn_v", {WIDTH, V})), WEIGHT("attn_output", {OUT, WIDTH}),
                   OPTIONALLY(GATE(OUT)), NORM("ffn_norm"),
                   DENSE_OR(EXPERT_FFNS, ANY_ROUTING_BIAS, IF(has_shared_count, SHARED_EXPERT(SHARED_OR_COUNTED_FFN))))},
    {"kolibri1", .traits = MOE,
     .keys = KEYS(MOE_KEYS, NEEDS(SHARED_COUNT, U32), NEEDS(SHARED_LENGTH, U32), NEEDS(ROUTING_NORM, BOOL),
                  NEEDS(GATING, U32), LISTED_WINDOW_KEYS, MUST(SHARED_COUNT, has_one_shared_expert, "be 1")),
     UNTIED_ENDS, .layer = ROWS(NORMED_LAYER, POST_NORMS, EXPERT_FFNS, ROUTING_BIAS, SHARED_EXPERT(SHARED_FFN))},
    {"laguna", .traits = MOE | BY_LAYER | WHOLE, .sliding = {.period = 4, .full_first = true}, LEADING_DENSE,
     .keys = KEYS(MOE_KEYS, BETA_KEYS, NEEDS(LEADING, U32), TAKES(GATING, U32), ROUTING_KEYS, TAKES(SHARED_COUNT, U32),
                  TAKES(SHARED_LENGTH, U32), ANY_WINDOW_KEYS),
     ANY_ENDS,
     .layer = ROWS(NORMED_LAYER, GATE(HEADS_OR_Q), DENSE_OR(EXPERT_FFNS, ROUTING_BIAS, SHARED_EXPERT(SHARED_OR_COUNTED_FFN)))},
    {"llada-moe", .traits = ROTATED | MOE | GK_ARCH_NO_KV, .keys = KEYS(ANY_MOE_KEYS), UNTIED_ENDS,
     .layer = ROWS(SQUARE_LAYER, HEAD_NORMS, ROUTED_FFN(DIVIDED_FFN))},
    {"maion-coder", .traits = ROTATED | MOE | BY_LAYER, .adjust = gk_adjust_interleaved_experts,
     .keys = KEYS(MOE_KEYS, NEEDS("interleave_moe_layer_step", U32), NEEDS("moe_latent_size", U32), WHOLE_PATTERN_KEYS),
     UNTIED_ENDS,
     .layer = ROWS(NORMED_LAYER, POST_NORMS, DENSE_OR(ROUTER, EXPERT_PROJECTIONS, EXPERTS_OF(EXPERT_WIDTH, EXPERT_FFN)))},
    {"maple", .traits = MOE,
     .keys = KEYS(MOE_KEYS, LISTED_WINDOW_KEYS, TAKES(SLIDING_BASE, F32), NEEDS("swiglu_clamp_exp", REALS)), UNTIED_ENDS,
     .layer = ROWS(NORMED_LAYER, EXPERT_FFNS)},
    {"mellum", .traits = ROTATED | MOE | IDLE_MTP | WHOLE, .sliding.period = 4,
     .keys = KEYS(MOE_KEYS, ANY_WINDOW_KEYS, TAKES(ROUTING_NORM, BOOL), TAKES(GATING, U32)), UNTIED_ENDS,
     .layer = ROWS(NORMED_LAYER, ROUTED_FFN(DIVIDED_FFN), IF(is_mtp, MTP_INPUTS, NORM("nextn.shared_head_norm")))},
    {"mimo2", .traits = BY_LAYER | IDLE_MTP | GK_ARCH_UNEQUAL_HEADS,
     .keys = KEYS(MOE_KEYS, LISTED_WINDOW_KEYS, TAKES(SLIDING_BASE, F32), TAKES("attention.value_scale", F32)), UNTIED_ENDS,
     .layer = ROWS(WIDE_ATTENTION, NORM("attn_norm"), OPTIONALLY(SINKS), NORM("ffn_norm"),
                   BY_ROUTER(EXPERT_FFNS, ANY_ROUTING_BIAS), MTP, IF(is_mtp, OPTIONALLY(NORM("layer_output_norm"))))},
    {"minimax-01", .memory = &gk_memory_linear, .traits = MOE | HYBRID | WHOLE, .adjust = adjust_minimax,
     .keys = KEYS(RMS_KEYS, NEEDS("residual_scale", F32), INTERVAL_KEYS), ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"), UNLESS(is_recurrent, ATTENTION),
                   IF(is_recurrent, WEIGHT("attn_norm_2", {Q}), UNBIASED_ATTENTION(Q_3, Q), GATE(Q)), NORM("ffn_norm"),
                   LLAMA_FFN)},
    {"minimax-m2", .traits = MOE | WHOLE, .keys = KEYS(MOE_KEYS, NEEDS(GATING, U32)), UNTIED_ENDS,
     .layer = ROWS(PLAIN_LAYER, WEIGHT("attn_q_norm", {Q}), WEIGHT("attn_k_norm", {K}), ROUTED_FFN(FFN), ROUTING_BIAS)},
    {"minimax-m3", .memory = &gk_memory_minimax_m3, .traits = MOE | WHOLE, LEADING_DENSE,
     .keys = KEYS(SHARED_MOE_KEYS, NEEDS(GATING, U32), INDEXER_KEYS, NEEDS("attention.indexer.block_size", U32),
                  NEEDS("attention.indexer.local_blocks", U32), TAKES(INDEXER_TYPES, PER_MAIN_LAYER)),
     UNTIED_ENDS, .layer = ROWS(NORMED_LAYER, DENSE_OR(COUNTED_FFNS, ROUTING_BIAS), IF(has_indexer, HEAD_INDEXER))},
    {"muse-spark", .traits = MOE, .quant.promoted = NAMES("ffn_latent", "attn_gate.weight"),
     .keys = KEYS(ANY_MOE_KEYS, NEEDS("post_norm_epsilon", F32), LISTED_WINDOW_KEYS, NEEDS(SLIDING_BASE, F32),
                  NEEDS(FINAL_CAP, F32), NEEDS("logit_scale", F32), NEEDS("moe_latent_size", U32), NEEDS(ROUTING_SCALE, F32),
                  NEEDS(GATING, U32), NEEDS(ROUTING_NORM, BOOL)),
     UNTIED_ENDS,
     .layer = ROWS(NORMED_LAYER, GATE(Q), NORM("attn_resid_alpha"), NORM("attn_resid_beta"), NORM("post_ffw_norm"),
                   NORM("ffn_resid_alpha"), NORM("ffn_resid_beta"), ROUTER, ROUTING_BIAS, EXPERT_PROJECTIONS,
                   WEIGHT("ffn_pre_exp_norm", {EXPERT_WIDTH}), WEIGHT("ffn_post_exp_norm", {EXPERT_WIDTH}),
                   EXPERTS_OF(EXPERT_WIDTH, EXPERT_FFN))},
    {"olmoe", .traits = ROTATED | MOE | WHOLE, .keys = KEYS(RMS_KEYS), UNTIED_ENDS,
     .layer = ROWS(SQUARE_LAYER, NORM("attn_q_norm"), NORM("attn_k_norm"), ROUTED_FFN(FFN))},
    {"smallthinker", .traits = ROTATED | MOE, .sliding = {.period = 4, .fixed = 4096, .full_first = true},
     .keys = KEYS(ANY_MOE_KEYS, ANY_WINDOW_KEYS, NEEDS(GATING, U32)), ANY_ENDS, .layer = ROWS(PLAIN_LAYER, EXPERT_FFNS)},
    {"step35", .traits = BY_LAYER | IDLE_MTP | GK_ARCH_UNEQUAL_HEADS,
     .keys = KEYS(MOE_KEYS, TAKES(SHARED_LENGTH, U32), TAKES(GATING, U32), ROUTING_KEYS, LISTED_WINDOW_KEYS,
                  TAKES(SLIDING_BASE, F32), CLAMP_KEYS),
     UNTIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), OPTIONALLY(HEAD_NORMS), IF(has_longrope, ROPE_FACTORS(STEP_ROPE)),
                   UNLESS(has_longrope, WEIGHT("rope_freqs", {STEP_ROPE}, OPTIONAL, .shared = true)), WIDE_ATTENTION,
                   OPTIONALLY(GATE(HEADS)), NORM("ffn_norm"),
                   BY_ROUTER(EXPERT_FFNS, ANY_ROUTING_BIAS, OPTIONAL_UNLESS(has_shared_block, SHARED_EXPERT(SHARED_FFN))), MTP)},
    {0},
};
