/* Qwen3-Next, and the other hybrids whose recurrent layers are gated delta networks. */
#include "libgguf/arch/models/parts.h"

static void adjust_qwen(const gk_outline *outline, gk_hparams *hparams)
{
    hparams->has_gated_queries = true;
    gk_mark_recurrent_layers(outline, hparams, 4);
}

static void adjust_zonos(const gk_outline *outline, gk_hparams *hparams)
{
    gk_adjust_leading_layers(outline, hparams);
    gk_mark_recurrent_layers(outline, hparams, 0);
}

// clang-format off
DIM(GATED_Q, times(2, D(Q)), "2 * head_count * key_length")
DIM(GATED_QKV, plus(D(Q), D(QKV)), "the lengths of Q, its gate, K and V together")
DIM(VALUES, D(STATE) * D(STEPS), "state_size * time_step_rank")
DIM(MIXED, plus(times(2 * D(STATE), D(GROUPS)), D(VALUES)), "state_size * (2 * group_count + time_step_rank)")
DIM(MIXED_AND_GATE, plus(D(MIXED), D(VALUES)), "2 * state_size * (group_count + time_step_rank)")
DIM(STEPS_2, 2 * D(STEPS), "2 * time_step_rank")
DIM(INNER_3, 3 * D(INNER), "3 * inner_size")
PREDICATE(has_merged_gate, gk_scope_tensor(at, "attn_qkv_gate.weight"))
PREDICATE(has_merged_rates, gk_scope_tensor(at, "ssm_beta_alpha.weight"))
PREDICATE(has_old_input, gk_scope_tensor(at, "ssm_in.weight"))

#define NORMS NORM("attn_norm"), NORM("post_attention_norm")
#define INPUTS WEIGHT("attn_qkv", {WIDTH, MIXED}), GATE(VALUES)
#define RATES WEIGHT("ssm_beta", {WIDTH, STEPS}), WEIGHT("ssm_alpha", {WIDTH, STEPS})
#define DELTA_RULE(mixed, values) \
    WEIGHT("ssm_conv1d", {KERNEL, mixed}), BIAS("ssm_dt", {STEPS}), TENSOR("ssm_a", {STEPS}), WEIGHT("ssm_norm", {STATE}), \
    WEIGHT("ssm_out", {values, WIDTH})
#define GATED_SHARED_EXPERT(length) NORM("ffn_gate_inp_shexp"), SHARED_EXPERT(length)

static const gk_tensor_row full_attention[] = {
    QKV_OF(GATED_Q, K, V, GATED_QKV), WEIGHT("attn_output", {Q, WIDTH}), HEAD_NORMS,
    {0},
};
static const gk_tensor_row delta_rule[] = {DELTA_RULE(MIXED, VALUES), {0}};
static const gk_tensor_row mergeable[] = {
    IF(has_merged_gate, WEIGHT("attn_qkv_gate", {WIDTH, MIXED_AND_GATE})), UNLESS(has_merged_gate, INPUTS),
    IF(has_merged_rates, WEIGHT("ssm_beta_alpha", {WIDTH, STEPS_2})), UNLESS(has_merged_rates, RATES),
    {0},
};
static const gk_tensor_row routed[] = {ROUTER, FUSABLE_EXPERTS(DIVIDED_FFN, DIVIDED_FFN_2), {0}};

#define MIXER(...) UNLESS(is_recurrent, PART(full_attention)), IF(is_recurrent, __VA_ARGS__, PART(delta_rule))
#define QWEN_EXPERTS PART(routed), GATED_SHARED_EXPERT(SHARED_OR_FFN)
#define QWEN (GK_ARCH_STATE | IDLE_MTP)
#define NEXT_KEYS ANY_MOE_KEYS, TAKES(SHARED_LENGTH, U32), SSM_KEYS, INTERVAL_KEYS
#define QWEN35_KEYS RMS_KEYS, NEEDS(ROPE_SECTIONS, SECTIONS), SSM_KEYS, INTERVAL_KEYS
#define QWEN35_ENDS ENDS, ANY_OUTPUT, OPTIONALLY(LINEAR("cls.output", WIDTH, WIDTH_OUT))

static const gk_tensor_row qwen35_layer[] = {NORMS, MIXER(PART(mergeable)), DENSE_FFN, MTP, {0}};

/* ---- The head of clef, which is a small decoder ---- */

DIM(HEAD_WIDTH, count_rows(&GK_MODEL_SCOPE(at->outline, at->hparams), "decision.proj_memory.weight"),
    "the rows of decision.proj_memory")
DIM(HEAD_WIDTH_4, times(4, D(HEAD_WIDTH)), "4 * the rows of decision.proj_memory")
DIM(HEAD_FFN, count_rows(&GK_MODEL_SCOPE(at->outline, at->hparams), "dec.blk.0.ffn_up.weight"), "the rows of dec.blk.0.ffn_up")
DIM(HEAD_LAYERS, (uint64_t)KEY("decision.routing_block_count") + KEY("decision.block_count"), NULL)
PREDICATE(is_routing, at->layer < KEY("decision.routing_block_count"))

#define HEAD_NORM(stem) WEIGHT(stem, {HEAD_WIDTH}), BIAS(stem, {HEAD_WIDTH})
#define HEAD_ATTENTION(stem) \
    HEAD_NORM(stem "_norm"), LINEAR(stem "_q", HEAD_WIDTH, HEAD_WIDTH), LINEAR(stem "_k", HEAD_WIDTH, HEAD_WIDTH), \
    LINEAR(stem "_v", HEAD_WIDTH, HEAD_WIDTH), LINEAR(stem "_o", HEAD_WIDTH, HEAD_WIDTH)
#define PROJECTION(of) WEIGHT("decision.proj_" of, {WIDTH, HEAD_WIDTH})

static const gk_tensor_row clef_model[] = {
    ENDS, ANY_OUTPUT, OPTIONALLY(LINEAR("cls.output", WIDTH, ONE)),
    STACK("dec.blk", NULL, HEAD_LAYERS, IF(is_routing, HEAD_NORM("cross_attn_norm_kv")),
          UNLESS(is_routing, HEAD_ATTENTION("attn")), HEAD_ATTENTION("cross_attn"), HEAD_NORM("ffn_norm"),
          LINEAR("ffn_up", HEAD_WIDTH, HEAD_FFN), LINEAR("ffn_down", HEAD_FFN, HEAD_WIDTH)),
    BIASED_NORM("decision.hidden_norm"), HEAD_NORM("decision.option_summary_norm"), HEAD_NORM("decision.field_norm"),
    HEAD_NORM("decision.option_norm"), PROJECTION("memory"), PROJECTION("question"), PROJECTION("option_question"),
    PROJECTION("global"), PROJECTION("option_context"), PROJECTION("option_lexical"), TENSOR("decision.scales", {THREE}),
    WEIGHT("token_types", {HEAD_WIDTH, THREE}), LINEAR("decision.scorer", HEAD_WIDTH_4, HEAD_WIDTH),
    LINEAR("decision.scorer_out", HEAD_WIDTH, ONE),
    {0},
};

/* ---- qwen4exp, with hyper-connections of low rank, an indexer and embeddings of n-grams ---- */

KEY_DIM(STREAM_RANK, "hyper_connection.low_rank")
KEY_DIM(NGRAM_KERNEL, "ple.conv_kernel")
DIM(RANK_AND_STREAMS, D(STREAM_RANK) + D(STREAMS), "hyper_connection.low_rank + hyper_connection.count")
PREDICATE(has_merged_attention_mixer, gk_scope_tensor(at, "hc_attn_down_inject.weight"))
PREDICATE(has_merged_ffn_mixer, gk_scope_tensor(at, "hc_ffn_down_inject.weight"))

#define STREAM_NORM(stem) WEIGHT(stem, {WIDTH, STREAMS}, ANY_SHAPE)
#define READER(stem) \
    STREAM_NORM(stem "_norm"), WEIGHT(stem "_down", {STREAMS_WIDTH, STREAM_RANK}), WEIGHT(stem "_up", {STREAM_RANK, STREAMS_WIDTH})
#define LOW_RANK_MIXER(stem, is_merged) \
    STREAM_NORM(stem "_norm"), WEIGHT(stem "_up", {STREAM_RANK, STREAMS_WIDTH}), \
    IF(is_merged, WEIGHT(stem "_down_inject", {STREAMS_WIDTH, RANK_AND_STREAMS})), \
    UNLESS(is_merged, WEIGHT(stem "_down", {STREAMS_WIDTH, STREAM_RANK}), WEIGHT(stem "_inject", {STREAMS_WIDTH, STREAMS}))

static const gk_tensor_row qwen4_layer[] = {
    LOW_RANK_MIXER("hc_attn", has_merged_attention_mixer), LOW_RANK_MIXER("hc_ffn", has_merged_ffn_mixer),
    IF(is_recurrent, PART(mergeable), PART(delta_rule)),
    UNLESS(is_recurrent, SPLIT_QKV_OF(GATED_Q, K, V), WEIGHT("attn_output", {Q, WIDTH}), HEAD_NORMS, HEAD_INDEXER),
    IF(reads_ngrams, WEIGHT("ple_key", {WIDTH, STREAMS_WIDTH}), WEIGHT("ple_value", {WIDTH, WIDTH}),
       STREAM_NORM("ple_norm_key"), STREAM_NORM("ple_norm_query"), STREAM_NORM("ple_norm_conv"),
       WEIGHT("ple_conv1d", {NGRAM_KERNEL, STREAMS_WIDTH})),
    QWEN_EXPERTS,
    IF(is_mtp, WEIGHT("nextn.eh_proj", {WIDTH_2, WIDTH}), NORM("nextn.enorm"), STREAM_NORM("nextn.hnorm"),
       READER("nextn.hc_head")),
    {0},
};

#define NEEDED_INTERVAL_KEYS \
    TAKES("attention.recurrent_layers", PER_LAYER), NEEDS_IF(lacks_recurrent_list, "full_attention_interval", U32)

const gk_arch gk_lineage_delta_net[] = {
    {"qwen3next", .memory = &gk_memory_ssm, .traits = QWEN | MOE | GK_ARCH_HADAMARD, .adjust = adjust_qwen, .keys = KEYS(NEXT_KEYS), ANY_ENDS,
     .layer = ROWS(NORMS, MIXER(WEIGHT("ssm_in", {WIDTH, MIXED_AND_GATE}, OPTIONAL), OPTIONAL_IF(has_old_input, INPUTS),
                                WEIGHT("ssm_ba", {WIDTH, STEPS_2})),
                   QWEN_EXPERTS, MTP)},
    {"qwen35", .memory = &gk_memory_ssm, .traits = QWEN | GK_ARCH_MROPE | GK_ARCH_HADAMARD, .adjust = adjust_qwen, .keys = KEYS(QWEN35_KEYS),
     .model = ROWS(QWEN35_ENDS), .layer = qwen35_layer},
    {"qwen35moe", .memory = &gk_memory_ssm, .traits = QWEN | MOE | GK_ARCH_MROPE | GK_ARCH_HADAMARD, .adjust = adjust_qwen,
     .keys = KEYS(NEXT_KEYS, NEEDS(ROPE_SECTIONS, SECTIONS)), ANY_ENDS,
     .layer = ROWS(NORMS, MIXER(INPUTS, RATES), QWEN_EXPERTS, MTP)},
    {"qwen4exp", .memory = &gk_memory_qwen4exp, .traits = QWEN | MOE | GK_ARCH_MROPE, .adjust = adjust_qwen,
     .keys = KEYS(NEXT_KEYS, NEEDS(ROPE_SECTIONS, SECTIONS), NEEDS("hyper_connection.count", U32),
                  NEEDS("hyper_connection.low_rank", U32), INDEXER_KEYS, TAKES("attention.compress_ratios", PER_LAYER),
                  NGRAM_KEYS, NEEDS_IF(has_ngrams, "ple.conv_kernel", U32), NEEDS_IF(has_ngrams, "ple.eos_token_id", U32),
                  TAKES_IF(has_ngrams, "ple.image_token_id", U32)),
     .model = ROWS(EMBEDDING, READER("output_hc"), ANY_OUTPUT,
                   IF(has_ngrams, NGRAM_EMBEDDING, TENSOR("per_layer_token_embd.scale", {ONE}, OPTIONAL, .needs_f32 = true))),
     .layer = qwen4_layer},
    {"clef", .traits = WHOLE | QWEN | GK_ARCH_MROPE | GK_ARCH_NO_KV, .adjust = adjust_qwen,
     .keys = KEYS(QWEN35_KEYS, LAYER_NORM_KEYS, NEEDS("decision.routing_block_count", U32),
                  NEEDS("decision.block_count", U32), NEEDS("decision.head_count", U32)),
     .model = clef_model, .layer = ROWS(NORMS, MIXER(INPUTS, RATES), DENSE_FFN, MTP)},
    {"clover_moe", .memory = &gk_memory_ssm, .traits = HYBRID | MOE | WHOLE, .adjust = adjust_qwen,
     .keys = KEYS(MOE_KEYS, NEEDS(SHARED_COUNT, U32), NEEDS_IF(has_shared_count, SHARED_LENGTH, U32), SSM_KEYS,
                  NEEDED_INTERVAL_KEYS),
     ANY_ENDS,
     .layer = ROWS(NORMS, MIXER(INPUTS, RATES), PART(routed), IF(has_shared_count, GATED_SHARED_EXPERT(SHARED_FFN)))},
    {"zonos3", .memory = &gk_memory_ssm, .traits = GK_ARCH_STATE | MOE, .adjust = adjust_zonos,
     .keys = KEYS(MOE_KEYS, SSM_KEYS, NEEDED_INTERVAL_KEYS, NEEDS(LEADING, U32), NEEDS("moe_latent_size", U32)),
     .model = ROWS(ENDS, NORM("output_res_score"), TIED_OUTPUT),
     .layer = ROWS(NORM("attn_norm"), NORM("ffn_norm"), NORM("attn_res_score"), NORM("ffn_res_score"),
                   IF(is_recurrent, WEIGHT("attn_qkv", {WIDTH, INNER_3}), GATE(INNER), RATES, DELTA_RULE(INNER_3, INNER)),
                   UNLESS(is_recurrent, ATTENTION, WEIGHT("attn_q_norm", {HEAD, HEADS}), GATE(HEADS)),
                   DENSE_OR(ROUTER, ROUTING_BIAS, EXPERT_PROJECTIONS, EXPERTS_OF(EXPERT_WIDTH, EXPERT_FFN)))},
    {0},
};
