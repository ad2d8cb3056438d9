/* Qwen, up to the hybrids, which are in delta_net.c. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(HALF_FFN, D(FFN) / 2, "feed_forward_length / 2", .key = "feed_forward_length")
DIM(DECISION, count_rows(at, "decision.key.weight"), "the rows of decision.key")

#define VISION_KEYS NEEDS(ROPE_SECTIONS, SECTIONS), TAKES("n_deepstack_layers", U32)
#define RERANKER WEIGHT("cls.output", {WIDTH, LABELS}, OPTIONAL)
#define QWEN2 .model = ROWS(ENDS, BIASED_OUTPUT), .layer = ROWS(SQUARE_LAYER, DENSE_FFN)
#define QWEN3_ENDS ENDS, ANY_OUTPUT, RERANKER, SENTENCE_HEAD
#define QWEN3_VL \
    .keys = KEYS(RMS_KEYS, VISION_KEYS), .layer = qwen3_layer, \
    .model = ROWS(ENDS, WEIGHT("output", {WIDTH, SOME_TOKENS}, OPTIONAL), IF(is_tied, TIED_OUTPUT), RERANKER)

static const gk_tensor_row qwen3_layer[] = {NORMED_LAYER, DENSE_FFN, {0}};
static const gk_tensor_row moe_layer[] = {NORMED_LAYER, ROUTED_FFN(DIVIDED_FFN), {0}};

const gk_arch gk_lineage_qwen[] = {
    {"qwen", .keys = KEYS(RMS_KEYS), UNTIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), FUSED_ATTENTION(WIDTH_3), NORM("ffn_norm"), GATED_FFN("", HALF_FFN))},
    {"qwen2", .traits = ROTATED, .quant.layers_of_70b = 80, .keys = KEYS(RMS_KEYS), QWEN2},
    {"qwen2vl", .traits = ROTATED | GK_ARCH_MROPE, .keys = KEYS(NEEDS(ROPE_SECTIONS, SECTIONS)), QWEN2},
    {"dream", .traits = ROTATED | GK_ARCH_NO_KV, .keys = KEYS(RMS_KEYS), QWEN2},
    {"qwen2moe", .traits = ROTATED | MOE, .keys = KEYS(ANY_MOE_KEYS, TAKES(SHARED_LENGTH, U32)), UNTIED_ENDS,
     .layer = ROWS(SQUARE_LAYER, ROUTED_FFN(DIVIDED_FFN), NORM("ffn_gate_inp_shexp"), SHARED_EXPERT(SHARED_OR_FFN))},
    {"qwen3", .traits = ROTATED | GK_ARCH_HADAMARD, .keys = KEYS(RMS_KEYS), .model = ROWS(QWEN3_ENDS), .layer = qwen3_layer},
    {"qwen3vl", .memory = &gk_memory_deepstack, .traits = ROTATED | GK_ARCH_MROPE, QWEN3_VL},
    {"qwen3tts", .traits = ROTATED | GK_ARCH_MROPE | WHOLE, QWEN3_VL},
    {"qwen3moe", .traits = ROTATED | MOE | GK_ARCH_HADAMARD, .keys = KEYS(ANY_MOE_KEYS), ANY_ENDS, .layer = moe_layer},
    {"qwen3vlmoe", .memory = &gk_memory_deepstack, .traits = ROTATED | MOE | GK_ARCH_MROPE, .keys = KEYS(ANY_MOE_KEYS, VISION_KEYS), ANY_ENDS,
     .layer = moe_layer},
    {"rnd1", .traits = ROTATED | MOE | GK_ARCH_NO_KV, .keys = KEYS(ANY_MOE_KEYS), ANY_ENDS, .layer = moe_layer},
    {"sensenova_u1", .traits = GK_ARCH_MROPE, .keys = KEYS(RMS_KEYS, NEEDS("rope.freq_base_spatial", F32)), ANY_ENDS,
     .layer = qwen3_layer},
    {"vllm-decision2", .traits = ROTATED, .quant.kept = NAMES("^decision."),
     .keys = KEYS(RMS_KEYS, LAYER_NORM_KEYS),
     .model = ROWS(ENDS, ANY_OUTPUT, RERANKER, OPTIONALLY(LINEAR("dense_2", WIDTH, ONE)),
                   BIASED_NORM("decision.option_norm"), BIASED_NORM("decision.query_norm"),
                   WEIGHT("decision.key", {WIDTH, DECISION}), WEIGHT("decision.query", {WIDTH, DECISION}),
                   LINEAR("decision.option_mlp", WIDTH, DECISION), WEIGHT("decision.query_mlp", {WIDTH, DECISION}),
                   WEIGHT("decision.scorer_out", {DECISION})),
     .layer = qwen3_layer},
    {0},
};
