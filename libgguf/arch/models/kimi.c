/* Kimi Linear, and the other hybrids of its delta attention with latent attention. */
#include "libgguf/arch/models/latent.h"

// clang-format off
KEY_DIM(DELTA_HEAD, "kda.head_dim")
KEY_DIM(POOL, "attention.indexer.kpool")
DIM(DELTA, D(HEADS) * D(DELTA_HEAD), "head_count * kda.head_dim")
DIM(DELTA_3, times(3, D(DELTA)), "3 * head_count * kda.head_dim")
DIM(ROUTED_WIDTH, either(KEY("expert_latent_length"), D(WIDTH)), "expert_latent_length")
PREDICATE(has_query_norm, gk_scope_tensor(at, "attn_q_a_norm.weight"))
PREDICATE(has_joint_expansion, !at->hparams->is_mla && gk_scope_tensor(at, "attn_kv_b.weight"))
PREDICATE(has_shared_block, gk_scope_tensor(at, "ffn_up_shexp.weight"))
PREDICATE(has_latent_experts, KEY("expert_latent_length") > 0)
PREDICATE(has_residual_scores, KEY("attn_res.block_size") > 0)
PREDICATE(has_sparse_indexer, KEY("attention.indexer.top_k") > 0 && has_own_indexer(at))
PREDICATE(pools_divide, D(POOL) > 1 && KEY("attention.indexer.top_k") % D(POOL) == 0)

#define CONVOLUTION(of) WEIGHT("ssm_conv1d_" of, {KERNEL, ONE, DELTA})
#define LOW_RANK(stem) WEIGHT(stem "_a", {WIDTH, DELTA_HEAD}), WEIGHT(stem "_b", {DELTA_HEAD, DELTA})
#define DELTA_KEYS MLA_KEYS, NEEDS("ssm.conv_kernel", U32), NEEDS("kda.head_dim", U32)
#define K3_KEYS \
    SHARED_MOE_KEYS, DELTA_KEYS, TAKES(Q_RANK_KEY, U32), TAKES("kda.gate_lower_bound", F32), NEEDS(GATING, U32), \
    TAKES("expert_latent_length", U32), NEEDS("attn_res.block_size", U32), NEEDS("activation.situ_beta", F32), \
    NEEDS("activation.situ_linear_beta", F32)
#define ANY_SHARED_EXPERT OPTIONAL_UNLESS(has_shared_block, SHARED_EXPERT(ONE_OR_COUNTED_FFN))
#define K3_ENDS .model = ROWS(ENDS, OWN_OUTPUT, IF(has_residual_scores, NORM("output_res_score")))
#define DELTA_HYBRID (GK_ARCH_STATE | MOE)

static const gk_tensor_row delta[] = {
    CONVOLUTION("q"), CONVOLUTION("k"), CONVOLUTION("v"), WEIGHT("attn_output", {DELTA, WIDTH}),
    WEIGHT("ssm_beta", {WIDTH, HEADS}), BIAS("ssm_dt", {DELTA}), WEIGHT("ssm_norm", {DELTA_HEAD}),
    {0},
};
static const gk_tensor_row split_delta[] = {SPLIT_QKV_OF(DELTA, DELTA, DELTA), PART(delta), {0}};
static const gk_tensor_row latent[] = {
    IF(has_query_norm, LOW_RANK_QUERIES), UNLESS(has_query_norm, FULL_QUERIES), LATENT_KEYS,
    IF(has_joint_expansion, JOINT_EXPANSION), UNLESS(has_joint_expansion, SPLIT_EXPANSION), LATENT_OUTPUT,
    {0},
};
static const gk_tensor_row k3_layer[] = {
    NORM("attn_norm"), NORM("ffn_norm"), IF(has_residual_scores, NORM("attn_res_score"), NORM("ffn_res_score")),
    IF(is_recurrent, PART(split_delta), LOW_RANK("ssm_f"), TENSOR("ssm_a", {HEADS}), WEIGHT("ssm_g", {WIDTH, DELTA})),
    UNLESS(is_recurrent, PART(latent), OPTIONALLY(GATE(LATENT_OUT))),
    DENSE_OR(ROUTER, ROUTING_BIAS, EXPERTS_OF(ROUTED_WIDTH, EXPERT_FFN),
             IF(has_latent_experts, WEIGHT("ffn_routed_down", {WIDTH, ROUTED_WIDTH}),
                WEIGHT("ffn_routed_up", {ROUTED_WIDTH, WIDTH}), WEIGHT("ffn_routed_norm", {ROUTED_WIDTH}, OPTIONAL)),
             ANY_SHARED_EXPERT),
    {0},
};
// clang-format on

/* Kimi Linear reads no rank for its queries. */
static void adjust_linear(const gk_outline *outline, gk_hparams *hparams)
{
    gk_adjust_latent(outline, hparams);
    hparams->latent.q_rank = 0;
}

// clang-format off
const gk_arch gk_lineage_kimi[] = {
    {"kimi-linear", .memory = &gk_memory_kda, .traits = DELTA_HYBRID | GK_ARCH_NO_ROPE | WHOLE, .adjust = adjust_linear,
     .keys = KEYS(MOE_KEYS, DELTA_KEYS, NEEDS(SHARED_COUNT, U32), TAKES(LEADING, U32), TAKES(ROUTING_SCALE, F32),
                  NEEDS(GATING, U32)),
     UNTIED_ENDS,
     .layer = ROWS(NORM("attn_norm"),
                   IF(is_recurrent, QKV_OF(DELTA, DELTA, DELTA, DELTA_3), PART(delta), LOW_RANK("ssm_f"),
                      TENSOR("ssm_a", {ONE, HEADS}), LOW_RANK("ssm_g")),
                   UNLESS(is_recurrent, PART(latent)), NORM("ffn_norm"), DENSE_OR(EXPERT_FFNS, ANY_SHARED_EXPERT, ROUTING_BIAS))},
    {"kimi-k3", .memory = &gk_memory_kda, .traits = DELTA_HYBRID | GK_ARCH_NO_ROPE | WHOLE, .adjust = gk_adjust_latent, .keys = KEYS(K3_KEYS), K3_ENDS,
     .layer = k3_layer},
    {"kimi-k31", .memory = &gk_memory_kimi_k31, .traits = DELTA_HYBRID | GK_ARCH_NO_ROPE | WHOLE, .quant.kept = NAMES(INDEXER), .adjust = gk_adjust_latent,
     .keys = KEYS(K3_KEYS, TAKES(EPSILON, F32), INDEXER_KEYS, TAKES(INDEXER_TYPES, PER_MAIN_LAYER)), K3_ENDS,
     .layer = ROWS(PART(k3_layer), UNLESS(is_recurrent, IF(has_sparse_indexer, LATENT_INDEXER)))},
    {"bailingmoe3", .memory = &gk_memory_kda_with_mtp, .traits = DELTA_HYBRID | IDLE_MTP | GK_ARCH_MROPE | WHOLE, .adjust = gk_adjust_latent,
     .keys = KEYS(MOE_KEYS, DELTA_KEYS, TAKES(Q_RANK_KEY, U32), TAKES("kda.safe_gate", BOOL), NEEDS("kda.gate_lower_bound", F32),
                  TAKES(ROPE_SECTIONS, SECTIONS), TAKES(SHARED_LENGTH, U32), NEEDS(SHARED_COUNT, U32), NEEDS(LEADING, U32),
                  ROUTING_KEYS, NEEDS(GATING, U32), CLAMP_KEYS),
     ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"),
                   IF(is_recurrent, PART(split_delta), WEIGHT("ssm_f_a", {WIDTH, DELTA}), TENSOR("ssm_a", {ONE, HEADS}),
                      WEIGHT("ssm_g_a", {WIDTH, DELTA})),
                   UNLESS(is_recurrent, LATENT_ATTENTION, GATE(HEADS)), NORM("ffn_norm"),
                   DENSE_OR(EXPERT_FFNS, ROUTING_BIAS, SHARED_EXPERT(SHARED_OR_COUNTED_FFN)),
                   IF(is_mtp, MTP_INPUTS, NORM("layer_output_norm")))},
    {"glm5-next", .memory = &gk_memory_glm5_next, .traits = GK_ARCH_SPLITS_LATENT | DELTA_HYBRID | IDLE_MTP | GK_ARCH_NO_ROPE, .adjust = gk_adjust_latent,
     .quant.promoted = NAMES("attn_q_a", "attn_q_b", "nextn.eh_proj"),
     .quant.kept = NAMES("hc_", INDEXER, "indexer_compressor_gate", "indexer_compressor_ape", "ssm_f_a.weight",
                         "ssm_f_b.weight", "ssm_g_a.weight", "ssm_g_b.weight", "ssm_beta.weight",
                         "attn_kv_a_mqa.weight", "attn_k_b.weight", "attn_v_b.weight"),
     .keys = KEYS(SHARED_MOE_KEYS, TAKES(EPSILON, F32), DELTA_KEYS, NEEDS(Q_RANK_KEY, U32), TAKES("kda.gate_lower_bound", F32),
                  TAKES(GATING, U32), CLAMP_KEYS, INDEXER_KEYS, NEEDS("attention.indexer.kpool", U32),
                  TAKES("attention.indexer.kpool_select_tail", BOOL), TAKES(INDEXER_TYPES, PER_MAIN_LAYER), STREAM_KEYS,
                  MUST("attention.indexer.kpool", pools_divide, "be at least 2, and divide attention.indexer.top_k"),
                  MUST("hyper_connection.count", has_four_streams, "be 4")),
     UNTIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), NORM("ffn_norm"), UNLESS(is_mtp, STREAM_MIXERS),
                   IF(is_recurrent, PART(split_delta), LOW_RANK("ssm_f"), TENSOR("ssm_a", {HEADS}), LOW_RANK("ssm_g")),
                   UNLESS(is_recurrent, LATENT_ATTENTION,
                          OPTIONAL_UNLESS(has_own_indexer, LATENT_INDEXER, WEIGHT("indexer_compressor_gate", {WIDTH, INDEX_HEAD}),
                                          WEIGHT("indexer_compressor_ape", {INDEX_HEAD, POOL}, ONLY_F32))),
                   DENSE_OR(COUNTED_FFNS, ROUTING_BIAS), MTP)},
    {0},
};
