/* Inkling, which has relative positions, and short convolutions around its attention. */
#include "libgguf/arch/models/parts.h"

// clang-format off
KEY_DIM(PADDED_VOCAB, "vocab_size")
KEY_DIM(RELATIVE, "attention.relative_length")
KEY_DIM(SHORT_KERNEL, "shortconv.l_cache")
KEY_DIM(LOOP_RANK, "loop.gate_rank")
DIM(RELATIVE_Q, D(RELATIVE) * D(HEADS), "relative_length * head_count")
DIM(EXTENT, slides(at) ? KEY(WINDOW) : KEY("attention.relative_extent"), "the layer's window or relative_extent")
DIM(KV_KERNELS, D(SHORT_KERNEL) * D(KV_HEADS), "shortconv.l_cache * head_count_kv")
DIM(RESIDUAL_QUERIES, slides(at) ? 1 : 3, NULL)
PREDICATE(is_looped, at->layer >= KEY("loop.start") && at->layer < KEY("loop.end"))
PREDICATE(counts_tokens, KEY("vocab_size_unpadded") == D(VOCAB) && D(VOCAB) <= D(PADDED_VOCAB))
PREDICATE(lists_each_layer, count_items(at, PATTERN) == D(LAYERS))

#define KEPT NAMES("_conv.weight", "_clip.weight", "_res_query.weight", "attn_rel_bias.weight", ".loop_")
#define INKLING_KEYS \
    MOE_KEYS, NEEDS("attention.qk_clip", F32), NEEDS("attn_res.block_size", U32), NEEDS("shortconv.l_cache", U32), \
    NEEDS("attention.relative_length", U32), NEEDS("attention.relative_extent", U32), NEEDS("attention.relative_clip", F32), \
    NEEDS("attention.log_scale_floor", U32), NEEDS("attention.log_scale_alpha", F32), NEEDS("vocab_size", U32), \
    NEEDS("vocab_size_unpadded", U32), NEEDS("activation.situ_beta", F32), NEEDS("activation.situ_linear_beta", F32), \
    TAKES(ROUTING_SCALE, F32), TAKES(FINAL_CAP, F32), LISTED_WINDOW_KEYS, \
    MUST(PATTERN, lists_each_layer, "have an item for each layer"), \
    MUST("vocab_size_unpadded", counts_tokens, "be the number of tokens, and at most vocab_size")
#define INKLING .traits = HYBRID | MOE | GK_ARCH_NO_ROPE | WHOLE, .model = model
#define CONTROLLER(of) \
    WEIGHT("loop_" of "_ctrl_down", {WIDTH_2, LOOP_RANK}), WEIGHT("loop_" of "_ctrl_gain", {LOOP_RANK, WIDTH}), \
    WEIGHT("loop_" of "_ctrl_forget", {LOOP_RANK, WIDTH})

static const gk_tensor_row model[] = {
    WEIGHT("token_embd", {WIDTH, PADDED_VOCAB}), WEIGHT("token_embd_norm", {WIDTH}, IN_LAYER_0),
    WEIGHT("output", {WIDTH, PADDED_VOCAB}), NORM("output_norm"), NORM("output_res_query"),
    {0},
};
static const gk_tensor_row layer[] = {
    SPLIT_ATTENTION(Q), GATE(Q), WEIGHT("attn_q_clip", {HEAD, HEADS}), WEIGHT("attn_sink_proj", {WIDTH, HEADS}),
    WEIGHT("attn_rel", {WIDTH, RELATIVE_Q}), WEIGHT("attn_rel_bias", {RELATIVE, EXTENT}), WEIGHT("attn_rel_clip", {RELATIVE, HEADS}),
    WEIGHT("attn_k_conv", {SHORT_KERNEL, K}), WEIGHT("attn_v_conv", {SHORT_KERNEL, K}),
    WEIGHT("attn_post_conv", {SHORT_KERNEL, WIDTH}), WEIGHT("ffn_post_conv", {SHORT_KERNEL, WIDTH}), IF(slides, NORM("attn_norm")),
    UNLESS(slides, NORM("attn_q_inp_norm"), NORM("attn_k_inp_norm"), NORM("attn_v_inp_norm"),
           WEIGHT("attn_k_conv_proj", {WIDTH, KV_KERNELS}), WEIGHT("attn_v_conv_proj", {WIDTH, KV_KERNELS})),
    UNLESS(is_first, WEIGHT("attn_res_query", {WIDTH, RESIDUAL_QUERIES})), NORM("ffn_res_query"), NORM("ffn_norm"), ROUTER,
    ANY_ROUTING_BIAS, WEIGHT("ffn_gate_up_exps", {WIDTH, EXPERT_FFN_2, EXPERTS}),
    WEIGHT("ffn_down_exps", {EXPERT_FFN, WIDTH, EXPERTS}),
    {0},
};

const gk_arch gk_lineage_inkling[] = {
    {"inkling2", .memory = &gk_memory_inkling, INKLING, .quant.kept = KEPT, .keys = KEYS(INKLING_KEYS), .layer = layer},
    {"inkling2_loop", .memory = &gk_memory_inkling, INKLING, .quant = {.kept = KEPT, .loop_count = "loop.count", .loop_start = "loop.start", .loop_end = "loop.end"},
     .keys = KEYS(INKLING_KEYS, NEEDS("loop.start", U32), NEEDS("loop.end", U32), NEEDS("loop.count", U32),
                  NEEDS("loop.gate_rank", U32), TAKES("loop.varying", BOOL)),
     .layer = ROWS(PART(layer), IF(is_looped, WEIGHT("loop_msg_query", {WIDTH, FOUR}), CONTROLLER("q"), CONTROLLER("k"),
                                   CONTROLLER("v"), CONTROLLER("ffn")))},
    {0},
};
