/* Mamba, and the hybrids that mix its layers with attention. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(INNER_2, 2 * D(INNER), "2 * inner_size")
DIM(SELECTION, D(STEPS) + 2 * D(STATE), "time_step_rank + 2 * state_size")
DIM(PLAMO_STEP, gk_max(64, D(WIDTH) / 16), "embedding_length / 16, or at least 64")
DIM(PLAMO_SELECTION, D(PLAMO_STEP) + 2 * D(STATE), "the step's length + 2 * state_size")

#define RECURRENT (GK_ARCH_NO_HEADS | GK_ARCH_STATE | GK_ARCH_NO_KV | GK_ARCH_NO_ROPE | WHOLE)

static const gk_tensor_row mamba[] = {
    WEIGHT("ssm_in", {WIDTH, INNER_2}), LINEAR("ssm_conv1d", KERNEL, INNER), WEIGHT("ssm_x", {INNER, SELECTION}),
    LINEAR("ssm_dt", STEPS, INNER), TENSOR("ssm_a", {STATE, INNER}), TENSOR("ssm_d", {INNER}), WEIGHT("ssm_out", {INNER, WIDTH}),
    {0},
};
static const gk_tensor_row plamo_layer[] = {
    NORM("attn_norm"),
    IF(is_recurrent, WEIGHT("ssm_in", {WIDTH, INNER_2}), WEIGHT("ssm_conv1d", {KERNEL, INNER}),
       WEIGHT("ssm_x", {INNER, PLAMO_SELECTION}), LINEAR("ssm_dt", PLAMO_STEP, STEPS), TENSOR("ssm_a", {STEPS}),
       TENSOR("ssm_d", {STEPS}), WEIGHT("ssm_out", {INNER, WIDTH}), TENSOR("ssm_dt_norm", {PLAMO_STEP}),
       TENSOR("ssm_b_norm", {STATE}), TENSOR("ssm_c_norm", {STATE})),
    UNLESS(is_recurrent, UNBIASED_ATTENTION(QKV, OUT), EACH_HEADS_NORMS),
    TENSOR("post_attention_norm", {WIDTH}), NORM("ffn_norm"), FUSED_FFN, TENSOR("post_ffw_norm", {WIDTH}),
    {0},
};

/* ---- Nemotron-H, whose layers each have one block. A layer may have fewer experts than the model counts. ---- */

DIM(OWN_EXPERTS, gk_min(either(count_rows(at, "ffn_gate_inp.weight"), D(EXPERTS)), D(EXPERTS)), "expert_count")
DIM(ROUTED_WIDTH, either(D(EXPERT_WIDTH), D(WIDTH)), "moe_latent_size")
PREDICATE(has_ffn, D(FFN) > 0)
PREDICATE(has_kv_heads, D(KV_HEADS) > 0)
PREDICATE(has_narrow_experts, D(ROUTED_WIDTH) != D(WIDTH))

static const gk_tensor_row nemotron_experts[] = {
    WEIGHT("ffn_gate_inp", {WIDTH, OWN_EXPERTS}), BIAS("exp_probs_b", {OWN_EXPERTS}),
    OPTIONAL_UNLESS(has_narrow_experts, WEIGHT("ffn_latent_down", {WIDTH, ROUTED_WIDTH}),
                    WEIGHT("ffn_latent_up", {ROUTED_WIDTH, WIDTH})),
    WEIGHT("ffn_down_exps", {DIVIDED_FFN, ROUTED_WIDTH, OWN_EXPERTS}), WEIGHT("ffn_up_exps", {ROUTED_WIDTH, DIVIDED_FFN, OWN_EXPERTS}),
    WEIGHT("ffn_down_shexp", {SHARED_FFN, WIDTH}), WEIGHT("ffn_up_shexp", {WIDTH, SHARED_FFN}),
    {0},
};
static const gk_tensor_row nemotron_layer[] = {
    NORM("attn_norm"),
    UNLESS(is_mtp, UNLESS(has_ffn, UNLESS(has_kv_heads, MAMBA2), IF(has_kv_heads, ATTENTION, OUTPUT_BIAS)),
           IF(has_ffn, IF(has_experts, PART(nemotron_experts)), UNLESS(has_experts, UNGATED_FFN, UNGATED_BIASES))),
    IF(is_mtp, MTP_INPUTS, NORM("nextn.shared_head_norm"), ATTENTION, OUTPUT_BIAS, NORM("post_attention_norm"),
       PART(nemotron_experts)),
    {0},
};
// clang-format on

static void adjust_nemotron(const gk_outline *outline, gk_hparams *hparams)
{
    (void)outline;
    for (uint32_t i = 0; i < hparams->n_layers - hparams->n_mtp_layers; i++) {
        gk_layer_hparams *layer = &hparams->layers[i];
        layer->has_experts &= layer->ffn_length > 0;
        if (layer->n_experts_used > hparams->n_experts_used) /* here each layer selects as many as its own item */
            hparams->n_experts_used = layer->n_experts_used;
        if (layer->ffn_length > 0) { /* it has neither a cache nor a state */
            layer->kind = GK_LAYER_ATTENTION;
            layer->cache = GK_CACHE_NONE;
        }
    }
}

// clang-format off
#define NEMOTRON \
    .traits = HYBRID | IDLE_MTP | GK_ARCH_NO_ROPE | WHOLE, .adjust = adjust_nemotron, ANY_ENDS, .layer = nemotron_layer, \
    .keys = KEYS(SSM_KEYS, LAYER_NORM_KEYS, TAKES(RMS_EPSILON, F32), TAKES(EXPERT_LENGTH, PER_LAYER), \
                 TAKES(SHARED_LENGTH, U32), TAKES(SHARED_COUNT, U32), ROUTING_KEYS, TAKES("moe_latent_size", U32))

/* ---- metis16, which runs its layers several times. block_count counts each run. ---- */

KEY_DIM(PASSES, "metis.pass_count")
KEY_DIM(MEMORY, "metis.memory_length")
KEY_DIM(ROUTE, "metis.route_length")
KEY_DIM(PASS_RANK, "attention.pass_lora_rank")
DIM(ROUTE_AND_3, D(ROUTE) + 3, "metis.route_length + 3")
DIM(ROUTER_INPUT, D(EXPERT_WIDTH) + D(ROUTE), "moe_latent_size + metis.route_length")
PREDICATE(is_stored, (uint64_t)at->layer < over(D(LAYERS), D(PASSES)))
PREDICATE(passes_divide, D(PASSES) > 0 && D(LAYERS) % D(PASSES) == 0)
// clang-format on

/* Each pass makes one entry in the memory, and so does each of its layers with attention. */
static gk_length memory_entries(const gk_scope *at)
{
    uint64_t count = D(PASSES);
    for (uint32_t i = 0; i < D(LAYERS); i++)
        count += at->hparams->layers[i].n_kv_heads > 0;
    return (gk_length){count, .meaning = "metis.pass_count and the layers with attention"};
}

// clang-format off
#define ROUTE_INPUTS(stem) \
    WEIGHT(stem "_state", {WIDTH, ROUTE}), WEIGHT(stem "_retr", {WIDTH, ROUTE}), WEIGHT(stem "_diff", {WIDTH, ROUTE}), \
    BIAS(stem, {ROUTE})
#define PASS_MIXER(stem) \
    WEIGHT(stem "_mix", {STREAMS, STREAMS, PASSES}), WEIGHT(stem "_read", {STREAMS, PASSES}), WEIGHT(stem "_write", {STREAMS, PASSES})

static const gk_tensor_row metis_model[] = {
    ENDS, ANY_OUTPUT, WEIGHT("stream_embd", {STREAMS, WIDTH}), WEIGHT("depth_mem_state_write", {WIDTH, MEMORY}),
    WEIGHT("depth_mem_meta_write", {ROUTE_AND_3, MEMORY}), WEIGHT("depth_mem_entry_bias", {MEMORY, memory_entries}),
    LINEAR("depth_mem_query", WIDTH, MEMORY), LINEAR("depth_mem_key", MEMORY, MEMORY), LINEAR("depth_mem_value", MEMORY, MEMORY),
    LINEAR("depth_mem_out", MEMORY, WIDTH), ROUTE_INPUTS("depth_mem_route"), WEIGHT("depth_mem_route_hist", {ROUTE, ROUTE}),
    LINEAR("depth_mem_stream_gate", WIDTH, STREAMS), ROUTE_INPUTS("cont_hidden"), WEIGHT("cont_hidden_route", {ROUTE, ROUTE}),
    LINEAR("cont_output", ROUTE, ONE),
    {0},
};
static const gk_tensor_row metis_layer[] = {
    NORM("attn_norm"), PASS_MIXER("hc_attn"), PASS_MIXER("hc_ffn"), NORM("ffn_norm"), IF(is_recurrent, MAMBA2),
    UNLESS(is_recurrent, UNBIASED_ATTENTION(QKV, Q), WEIGHT("attn_pass_lora_down", {WIDTH, PASS_RANK}),
           WEIGHT("attn_pass_lora_up", {PASS_RANK, QKV}), WEIGHT("attn_pass_gate", {PASSES})),
    EXPERT_PROJECTIONS, LINEAR("ffn_gate_inp", ROUTER_INPUT, EXPERTS), ROUTING_BIAS, WEIGHT("ffn_exp_embd", {ROUTE, EXPERTS}),
    WEIGHT("ffn_gate_up_exps", {EXPERT_WIDTH, EXPERT_FFN_2, EXPERTS}), WEIGHT("ffn_down_exps", {EXPERT_FFN, EXPERT_WIDTH, EXPERTS}),
    GATED_OF("_shexp", EXPERT_WIDTH, SHARED_FFN),
    {0},
};

const gk_arch gk_lineage_mamba[] = {
    {"mamba", .memory = &gk_memory_ssm, .traits = RECURRENT, .keys = KEYS(RMS_KEYS, MAMBA_KEYS, TAKES("ssm.dt_b_c_rms", BOOL), TWICE_AS_WIDE), ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"), PART(mamba))},
    {"mamba2", .memory = &gk_memory_ssm, .traits = RECURRENT, .keys = KEYS(RMS_KEYS, SSM_KEYS), ANY_ENDS, .layer = ROWS(NORM("attn_norm"), MAMBA2)},
    {"jamba", .memory = &gk_memory_ssm, .traits = HYBRID | GK_ARCH_NO_ROPE | WHOLE, .keys = KEYS(RMS_KEYS, MAMBA_KEYS, TWICE_AS_WIDE), ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"),
                   IF(is_recurrent, PART(mamba), WEIGHT("ssm_dt_norm", {STEPS}), WEIGHT("ssm_b_norm", {STATE}),
                      WEIGHT("ssm_c_norm", {STATE})),
                   UNLESS(is_recurrent, SQUARE_ATTENTION), NORM("ffn_norm"), IF(has_router, ROUTED_FFN(FFN)),
                   UNLESS(has_router, DENSE_FFN))},
    {"falcon-h1", .memory = &gk_memory_ssm_beside, .traits = GK_ARCH_STATE | WHOLE, .keys = KEYS(RMS_KEYS, SSM_KEYS), ANY_ENDS,
     .layer = ROWS(MAMBA2, ATTENTION, OUTPUT_BIAS, NORM("attn_norm"), TENSOR("ffn_norm", {WIDTH}), ROPE_FREQUENCIES, DENSE_FFN,
                   FFN_BIASES)},
    {"plamo2", .memory = &gk_memory_ssm, .traits = HYBRID | GK_ARCH_UNEQUAL_HEADS | WHOLE, .keys = KEYS(RMS_KEYS, SSM_KEYS), ANY_ENDS, .layer = plamo_layer},
    {"nemotron_h", .memory = &gk_memory_ssm, NEMOTRON},
    {"nemotron_h_moe", .memory = &gk_memory_ssm, NEMOTRON},
    {"metis16", .memory = &gk_memory_ssm, .traits = GK_ARCH_MIRRORED | GK_ARCH_REUSES_LAYERS | HYBRID | MOE | GK_ARCH_NO_ROPE,
     .quant.kept = NAMES("^depth_mem_", "^cont_", "stream_embd", "attn_pass_lora", "ffn_exp_embd", "hc_"),
     .keys = KEYS(MOE_KEYS, SSM_KEYS, NEEDS("ssm.norm_epsilon", F32), NEEDS(SHARED_LENGTH, U32), NEEDS("moe_latent_size", U32),
                  NEEDS("hyper_connection.count", U32), NEEDS("metis.pass_count", U32), NEEDS("metis.memory_length", U32),
                  NEEDS("metis.route_length", U32), NEEDS("attention.pass_lora_rank", U32),
                  NEEDS("metis.continuation_logit_limit", F32), MUST("metis.pass_count", passes_divide, "divide block_count")),
     .model = metis_model, .layer = ROWS({.when = is_stored, .group = metis_layer})},
    {0},
};
