/* Granite, which is Llama with four multipliers. */
#include "libgguf/arch/models/parts.h"

/* The router of graniteswitch is one more layer, with no tensors and a cache of one head. */
static void adjust_router(const gk_outline *outline, gk_hparams *hparams)
{
    (void)outline;
    if (hparams->n_layers < GK_MAX_LAYERS) {
        gk_layer_hparams *router = &hparams->layers[hparams->n_layers];
        *router = hparams->layers[0];
        router->n_heads = router->n_kv_heads = 1;
    }
}

/* A list that is too short leaves the later layers with rope. */
static bool rotates_somewhere(const gk_scope *at)
{
    for (uint32_t i = 0; i < D(LAYERS); i++) {
        if (i >= count_items(at, ROPE_PATTERN) || gk_scope_item(at, ROPE_PATTERN, i, 1) != 0)
            return true;
    }
    return false;
}

// clang-format off
DIM(SHARED_FFN_2, 2 * D(SHARED_FFN), "2 * expert_shared_feed_forward_length")
DIM(SLOTS, (uint64_t)KEY("adapters.count") + 1, "adapters.count + 1")
KEY_DIM(RANK, "adapters.lora_rank")
PREDICATE(has_token_for_each_adapter, count_items(at, "adapters.token_ids_activate") == KEY("adapters.count") &&
          count_items(at, "adapters.token_ids_substitute") == KEY("adapters.count"))

#define MULTIPLIER_KEYS \
    RMS_KEYS, TAKES("residual_scale", F32), TAKES("embedding_scale", F32), TAKES("attention.scale", F32), \
    TAKES(SHARED_LENGTH, U32)
#define GRANITE_KEYS MULTIPLIER_KEYS, NEEDS("logit_scale", F32)
#define DEEPSTACK_KEYS TAKES("deepstack_mapping", ANY_LIST)
#define GRANITE_FFN LLAMA_FFN, IF(has_experts, IF(has_shared_length, SHARED_EXPERT(SHARED_FFN)))
#define ADAPTERS(stem, in, out) TENSOR(stem ".lora_a", {in, RANK, SLOTS}), TENSOR(stem ".lora_b", {RANK, out, SLOTS})

static const gk_tensor_row layer[] = {PLAIN_LAYER, OUTPUT_BIAS, ANY_ROPE, GRANITE_FFN, {0}};

const gk_arch gk_lineage_granite[] = {
    {"granite", .traits = ROTATED, .keys = KEYS(GRANITE_KEYS, DEEPSTACK_KEYS), ANY_ENDS, .layer = layer},
    {"granitemoe", .traits = ROTATED, .keys = KEYS(GRANITE_KEYS), ANY_ENDS, .layer = layer},
    {"granite_swa", .traits = ROTATED,
     .keys = KEYS(GRANITE_KEYS, DEEPSTACK_KEYS, LISTED_WINDOW_KEYS, TAKES(ROPE_PATTERN, ANY_LIST),
                  MUST(ROPE_PATTERN, rotates_somewhere, "give some layer rope")),
     ANY_ENDS,
     .layer = ROWS(PLAIN_LAYER, OUTPUT_BIAS, SINKS, ANY_ROPE, UNLESS(has_experts, DENSE_FFN, FFN_BIASES),
                   IF(has_experts, ROUTER, FUSABLE_EXPERTS(FFN, FFN_2),
                      IF(has_shared_length, WEIGHT("ffn_up_shexp", {WIDTH, SHARED_FFN_2}),
                         WEIGHT("ffn_down_shexp", {SHARED_FFN, WIDTH}))))},
    {"granitehybrid", .memory = &gk_memory_ssm, .traits = HYBRID | WHOLE,
     .keys = KEYS(MULTIPLIER_KEYS, TAKES("logit_scale", F32), SSM_KEYS, TWICE_AS_WIDE), ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"), IF(is_recurrent, MAMBA2), UNLESS(is_recurrent, ATTENTION, OUTPUT_BIAS),
                   NORM("ffn_norm"), ROPE_FREQUENCIES, GRANITE_FFN)},
    {"graniteswitch", .traits = WHOLE | ROTATED, .quant.extra_layers = 1, .adjust = adjust_router,
     .keys = KEYS(GRANITE_KEYS, NEEDS("adapters.count", U32), NEEDS("adapters.lora_rank", U32),
                  TAKES("adapters.router_gain", F32), NEEDS("adapters.token_ids_activate", INTEGERS),
                  NEEDS("adapters.token_ids_substitute", INTEGERS),
                  MUST("adapters.count", has_token_for_each_adapter, "be the length of both lists of the adapters' tokens")),
     ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"), UNBIASED_ATTENTION(QKV, Q), NORM("ffn_norm"), DENSE_FFN, ADAPTERS("attn_q", WIDTH, Q),
                   ADAPTERS("attn_k", WIDTH, K), ADAPTERS("attn_v", WIDTH, K), ADAPTERS("attn_output", Q, WIDTH),
                   ADAPTERS("ffn_gate", WIDTH, FFN), ADAPTERS("ffn_up", WIDTH, FFN), ADAPTERS("ffn_down", FFN, WIDTH))},
    {0},
};
