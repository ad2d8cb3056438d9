/* Qwen, from its first version to the hybrids. */
#include "libgguf/arch/models/parts.h"

/* Only the last layer of each interval has attention. */
static void adjust_hybrid(const gk_outline *outline, gk_hparams *hparams)
{
    const uint32_t interval = gk_hparam_or(outline, "full_attention_interval", 4);
    hparams->has_gated_queries = true;
    for (uint32_t i = 0; i < hparams->n_layers; i++) {
        if (interval == 0 || (i + 1) % interval != 0) {
            hparams->layers[i].kind = GK_LAYER_RECURRENT;
            hparams->layers[i].cache = GK_CACHE_NONE;
        }
    }
}

// clang-format off
DIM(WIDTH_3, 3 * D(WIDTH), "3 * embedding_length")
DIM(WIDTH_OUT, either(KEY("embedding_length_out"), D(WIDTH)), "embedding_length_out")
DIM(SOME_TOKENS, gk_min(either(count_rows(at, "output.weight"), D(VOCAB)), D(VOCAB)), NULL, .counts_tokens = true)
DIM(HALF_FFN, D(FFN) / 2, "feed_forward_length / 2", .key = "feed_forward_length")
DIM(SHARED_FFN, either(KEY("expert_shared_feed_forward_length"), D(FFN)), "expert_shared_feed_forward_length")
DIM(DIVIDED_FFN, either(D(EXPERT_FFN), over(D(FFN), at->sizes->n_experts_used)), "expert_feed_forward_length")

#define DENSE GK_ARCH_WHOLE_ROPE
#define MOE (GK_ARCH_WHOLE_ROPE | GK_ARCH_EXPERTS)
#define HYBRID (GK_ARCH_STATE | GK_ARCH_HADAMARD)
#define MOE_KEYS RMS_KEYS, TAKES("expert_feed_forward_length", PER_LAYER)
#define SECTION_KEYS NEEDS("rope.dimension_sections", SECTIONS)
#define VISION_KEYS SECTION_KEYS, TAKES("n_deepstack_layers", U32)
#define RERANKER WEIGHT("cls.output", {WIDTH, LABELS}, OPTIONAL)
#define QWEN2_LAYER NORM("attn_norm"), SQUARE_ATTENTION, NORM("ffn_norm")
#define QWEN3_LAYER NORM("attn_norm"), ATTENTION, HEAD_NORMS, NORM("ffn_norm")
#define QWEN2 .model = ROWS(ENDS, BIASED_OUTPUT), .layer = ROWS(QWEN2_LAYER, GATED_FFN("", FFN))
#define QWEN3_MOE .model = ROWS(ENDS, ANY_OUTPUT), .layer = ROWS(QWEN3_LAYER, ROUTED_FFN(DIVIDED_FFN))

const gk_arch gk_lineage_qwen[] = {
    {"qwen", .keys = KEYS(RMS_KEYS), .model = ROWS(ENDS, OWN_OUTPUT),
     .layer = ROWS(NORM("attn_norm"), FUSED_ATTENTION(WIDTH_3), NORM("ffn_norm"), GATED_FFN("", HALF_FFN))},
    {"qwen2", .traits = DENSE, .quant.layers_of_70b = 80, .keys = KEYS(RMS_KEYS), QWEN2},
    {"qwen2vl", .traits = DENSE | GK_ARCH_MROPE, .keys = KEYS(SECTION_KEYS), QWEN2},
    {"qwen2moe", .traits = MOE, .keys = KEYS(MOE_KEYS, TAKES("expert_shared_feed_forward_length", U32)),
     .model = ROWS(ENDS, OWN_OUTPUT),
     .layer = ROWS(QWEN2_LAYER, ROUTED_FFN(DIVIDED_FFN), WEIGHT("ffn_gate_inp_shexp", {WIDTH}),
                   GATED_FFN("_shexp", SHARED_FFN))},
    {"qwen3", .traits = DENSE | GK_ARCH_HADAMARD, .keys = KEYS(RMS_KEYS),
     .model = ROWS(ENDS, ANY_OUTPUT, RERANKER, WEIGHT("dense_2", {WIDTH, WIDTH_OUT}, OPTIONAL),
                   BIAS("dense_2", {WIDTH_OUT}, OPTIONAL)),
     .layer = ROWS(QWEN3_LAYER, GATED_FFN("", FFN))},
    {"qwen3vl", .traits = DENSE | GK_ARCH_MROPE, .keys = KEYS(RMS_KEYS, VISION_KEYS),
     .model = ROWS(ENDS, WEIGHT("output", {WIDTH, SOME_TOKENS}, OPTIONAL), IF(is_tied, TIED_OUTPUT), RERANKER),
     .layer = ROWS(QWEN3_LAYER, GATED_FFN("", FFN))},
    {"qwen3moe", .traits = MOE | GK_ARCH_HADAMARD, .keys = KEYS(MOE_KEYS), QWEN3_MOE},
    {"qwen3vlmoe", .traits = MOE | GK_ARCH_MROPE, .keys = KEYS(MOE_KEYS, VISION_KEYS), QWEN3_MOE},
    {"qwen3next", .traits = HYBRID, .adjust = adjust_hybrid},
    {"qwen35", .traits = HYBRID | GK_ARCH_UNCACHED_MTP, .adjust = adjust_hybrid},
    {"qwen35moe", .traits = HYBRID | GK_ARCH_UNCACHED_MTP, .adjust = adjust_hybrid},
    {.name = "qwen3tts"}, {.name = "qwen4exp"},
    {0},
};
