/* Gemma, and the embedders made from it. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(DENSE_2, KEY("dense_2_feat_out"), "dense_2_feat_out")
DIM(DENSE_3, KEY("dense_3_feat_in"), "dense_3_feat_in")
PREDICATE(is_widened, gk_scope_tensor(at, "dense_3.weight") && D(DENSE_3) != D(WIDTH))
DIM(ALL_LAYER_INPUTS, D(LAYER_INPUT) * D(LAYERS), "embedding_length_per_layer_input * block_count")
DIM(WIDTH_OUT_2, 2 * D(WIDTH_OUT), "2 * embedding_length_out")
PREDICATE(has_layer_inputs, D(LAYER_INPUT) > 0)
PREDICATE(shares_cache, (uint64_t)at->layer + KEY("attention.shared_kv_layers") >= at->hparams->n_layers)
PREDICATE(keeps_two_caches, (uint64_t)KEY("attention.shared_kv_layers") + 2 <= at->hparams->n_layers)
PREDICATE(has_other_width, D(WIDTH_OUT) != D(WIDTH))
PREDICATE(only_predicts, D(LAYERS) == 0)

/* llama.cpp fixes these sizes of Gemma 3n, and its four alternating streams. */
CONSTANT(NANO_INPUT, 256)
DIM(NANO_INPUTS, 256 * D(LAYERS), "256 * block_count")
CONSTANT(LAUREL_RANK, 64)
CONSTANT(SIXTEEN, 16)

#define INPUT_PROJECTION(one, all) \
    WEIGHT("per_layer_model_proj", {WIDTH, all}, IN_LAYER_0), WEIGHT("per_layer_proj_norm", {one}, IN_LAYER_0)
#define INPUT_GATE(one) WEIGHT("inp_gate", {WIDTH, one}), WEIGHT("proj", {one, WIDTH}), NORM("post_norm")
#define OUTPUT_SCALE WEIGHT("layer_output_scale", {ONE})
#define GEMMA4_KEYS \
    RMS_KEYS, LISTED_WINDOW_KEYS, TAKES(SLIDING_BASE, F32), TAKES("attention.shared_kv_layers", U32), \
    NEEDS("attention.key_length_swa", U32), NEEDS("attention.value_length_swa", U32)
#define WINDOW_KEYS TAKES(WINDOW, U32), PATTERN_KEYS, TAKES(FINAL_CAP, F32)
#define GEMMA_FFN \
    NORM("ffn_norm"), WEIGHT("ffn_gate", {WIDTH, FFN}), WEIGHT("ffn_up", {WIDTH, FFN}), WEIGHT("ffn_down", {FFN, WIDTH})
#define GEMMA3 \
    .model = ROWS(ENDS, ANY_OUTPUT, IF(is_widened, WEIGHT("dense_2", {WIDTH, DENSE_2})), \
                  UNLESS(is_widened, WEIGHT("dense_2", {WIDTH, DENSE_2}, OPTIONAL)), \
                  WEIGHT("dense_3", {DENSE_3, WIDTH}, OPTIONAL)), \
    .layer = ROWS(NORM("attn_norm"), ATTENTION, NORM("post_attention_norm"), HEAD_NORMS, GEMMA_FFN, \
                  NORM("post_ffw_norm"))

static const gk_tensor_row nano_layer[] = {
    NORM("attn_norm"), ATTENTION, HEAD_NORMS, GEMMA_FFN, POST_NORMS, INPUT_GATE(NANO_INPUT),
    WEIGHT("altup_correct_coef", {FOUR, FOUR}), NORM("altup_correct_scale"), WEIGHT("altup_predict_coef", {FOUR, SIXTEEN}),
    WEIGHT("altup_router", {WIDTH, FOUR}), NORM("altup_router_norm"), WEIGHT("laurel_l", {WIDTH, LAUREL_RANK}),
    WEIGHT("laurel_r", {LAUREL_RANK, WIDTH}), NORM("laurel_post_norm"),
    {0},
};

/* A layer with no attn_v takes its keys for its values. */
static const gk_tensor_row gemma4_layer[] = {
    NORM("attn_norm"), IF(has_fused_qkv, WEIGHT("attn_qkv", {WIDTH, QKV})),
    UNLESS(has_fused_qkv, WEIGHT("attn_q", {WIDTH, Q}), OPTIONAL_IF(shares_cache, WEIGHT("attn_k", {WIDTH, K})),
           WEIGHT("attn_v", {WIDTH, V}, OPTIONAL)),
    WEIGHT("attn_output", {Q, WIDTH}), WEIGHT("attn_q_norm", {HEAD}), OPTIONAL_IF(shares_cache, WEIGHT("attn_k_norm", {HEAD})),
    OPTIONALLY(OUTPUT_SCALE), FULL_LAYERS_FREQUENCIES, GEMMA_FFN, POST_NORMS,
    IF(has_router, ROUTER, TENSOR("ffn_gate_inp.scale", {WIDTH}), NORM("pre_ffw_norm_2"), NORM("post_ffw_norm_1"),
       NORM("post_ffw_norm_2"), FUSABLE_EXPERTS(EXPERT_FFN, EXPERT_FFN_2)),
    IF(has_layer_inputs, INPUT_GATE(LAYER_INPUT)),
    {0},
};

const gk_arch gk_lineage_gemma[] = {
    {"gemma", .keys = KEYS(RMS_KEYS), TIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), ATTENTION, GEMMA_FFN)},
    {"gemma2", .sliding = {.period = 2, .window = 4096},
     .keys = KEYS(RMS_KEYS, WINDOW_KEYS, TAKES("attn_logit_softcapping", F32)), TIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), ATTENTION, NORM("post_attention_norm"), GEMMA_FFN, NORM("post_ffw_norm"))},
    {"gemma3", .sliding.period = 6, .keys = KEYS(RMS_KEYS, WINDOW_KEYS), GEMMA3},
    {"gemma-embedding", .traits = GK_ARCH_NO_KV, .sliding.period = 6, GEMMA3,
     .keys = KEYS(RMS_KEYS, NEEDS(WINDOW, U32), PATTERN_KEYS, TAKES("dense_2_feat_in", U32),
                  TAKES("dense_2_feat_out", U32), TAKES("dense_3_feat_in", U32), TAKES("dense_3_feat_out", U32))},
    {"gemma3n", .memory = &gk_memory_gemma3n, .traits = WHOLE, .sliding.period = 5, .n_cached_layers = 20,
     .keys = KEYS(RMS_KEYS, NEEDS(WINDOW, U32), PATTERN_KEYS),
     .model = ROWS(ENDS, ANY_OUTPUT, WEIGHT("altup_proj", {WIDTH, WIDTH, THREE}),
                   WEIGHT("altup_unembd_proj", {WIDTH, WIDTH, THREE}), WEIGHT("per_layer_token_embd", {NANO_INPUTS, VOCAB}),
                   INPUT_PROJECTION(NANO_INPUT, NANO_INPUTS)),
     .layer = nano_layer},
    {"gemma4", .memory = &gk_memory_gemma4, .traits = BY_LAYER,
     .keys = KEYS(GEMMA4_KEYS, TAKES(EXPERT_LENGTH, PER_LAYER), NEEDS("embedding_length_per_layer_input", U32),
                  TAKES(FINAL_CAP, F32), MUST("attention.shared_kv_layers", keeps_two_caches, "leave two layers a cache")),
     .model = ROWS(ENDS, ANY_OUTPUT, IF(has_layer_inputs, WEIGHT("per_layer_token_embd", {ALL_LAYER_INPUTS, VOCAB}),
                                        INPUT_PROJECTION(LAYER_INPUT, ALL_LAYER_INPUTS))),
     .layer = gemma4_layer},
    {"gemma4-assistant", .traits = BY_LAYER | GK_ARCH_ONLY_MTP | GK_ARCH_DRAFT,
     .keys = KEYS(GEMMA4_KEYS, MUST("embedding_length_out", has_other_width, "be the width of the main model"),
                  MUST("nextn_predict_layers", only_predicts, "be block_count")),
     .model = ROWS(ENDS, TIED_OUTPUT, WEIGHT("nextn.post_projection", {WIDTH, WIDTH_OUT}),
                   WEIGHT("nextn.pre_projection", {WIDTH_OUT_2, WIDTH}, IN_LAYER_0),
                   OPTIONALLY(WEIGHT("masked_embd_centroids", {ONE}), TENSOR("masked_embd_ordering", {ONE}))),
     .layer = ROWS(NORM("attn_norm"), WEIGHT("attn_q", {WIDTH, Q}), WEIGHT("attn_output", {Q, WIDTH}),
                   WEIGHT("attn_q_norm", {HEAD}), OUTPUT_SCALE, FULL_LAYERS_FREQUENCIES, GEMMA_FFN, POST_NORMS)},
    {"gemma-embedding2", .traits = GK_ARCH_NO_KV | BY_LAYER, .sliding.period = 6,
     .keys = KEYS(RMS_KEYS, NEEDS(WINDOW, U32), PATTERN_KEYS, NEEDS("embedding_length_per_layer_input", U32)),
     .model = ROWS(ENDS, INPUT_PROJECTION(LAYER_INPUT, ALL_LAYER_INPUTS), WEIGHT("output", {WIDTH, WIDTH_OUT})),
     .layer = ROWS(NORM("attn_norm"), SPLIT_ATTENTION(Q), HEAD_NORMS, GEMMA_FFN, POST_NORMS, INPUT_GATE(LAYER_INPUT),
                   OUTPUT_SCALE)},
    {0},
};
