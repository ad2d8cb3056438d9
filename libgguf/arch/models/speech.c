/* The models that make speech. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(TOKEN_WIDTH, either(row_length(at, "position_embd.weight"), D(WIDTH)), "the row length of position_embd")
KEY_DIM(FEATURES, "features_length")
KEY_DIM(CHANNELS, "posnet.embedding_length")
KEY_DIM(POSNET_LAYERS, "posnet.block_count")
PREDICATE(is_posnet_attention, at->layer == 2)
PREDICATE(has_posnet_norm, at->layer == 2 || at->layer == 5)
PREDICATE(is_convnext, at->layer < KEY("convnext.block_count"))
PREDICATE(has_one_width, KEY("convnext.embedding_length") == D(CHANNELS))
PREDICATE(fits_posnet, D(POSNET_LAYERS) <= gk_min(6, D(LAYERS)) && KEY("convnext.block_count") <= D(LAYERS))

#define CONVOLUTION(stem, kernel, in) WEIGHT(stem, {kernel, in, CHANNELS}), BIAS(stem, {ONE, CHANNELS})
#define GROUP_NORM(stem) WEIGHT(stem, {ONE, CHANNELS}), BIAS(stem, {ONE, CHANNELS})
#define CHANNEL_NORM(stem, ...) WEIGHT(stem, {CHANNELS}, __VA_ARGS__), BIAS(stem, {CHANNELS}, __VA_ARGS__)
#define REQUIRED .optional = false

static const gk_tensor_row vocoder[] = {
    WEIGHT("token_embd", {FEATURES, VOCAB}), WEIGHT("conv1d", {SEVEN, FEATURES, CHANNELS}, IN_LAYER_0),
    BIAS("conv1d", {ONE, CHANNELS}, IN_LAYER_0),
    STACK("posnet", NULL, POSNET_LAYERS,
          UNLESS(has_posnet_norm, GROUP_NORM("norm1"), CONVOLUTION("conv1", THREE, CHANNELS), GROUP_NORM("norm2"),
                 CONVOLUTION("conv2", THREE, CHANNELS)),
          IF(has_posnet_norm, GROUP_NORM("attn_norm")),
          IF(is_posnet_attention, CONVOLUTION("attn_q", ONE, CHANNELS), CONVOLUTION("attn_k", ONE, CHANNELS),
             CONVOLUTION("attn_v", ONE, CHANNELS), CONVOLUTION("attn_output", ONE, CHANNELS))),
    CHANNEL_NORM("token_embd_norm", IN_LAYER_0), CHANNEL_NORM("output_norm", REQUIRED), LINEAR("output", CHANNELS, WIDTH),
    {0},
};

const gk_arch gk_lineage_speech[] = {
    {"kokoro", .traits = GK_ARCH_NO_KV | GK_ARCH_NO_ROPE, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(EMBEDDING, WEIGHT("position_embd", {TOKEN_WIDTH, CONTEXT}), WEIGHT("token_embd_norm", {TOKEN_WIDTH}, IN_LAYER_0),
                   BIAS("token_embd_norm", {TOKEN_WIDTH}, IN_LAYER_0), WEIGHT("token_embd_proj", {TOKEN_WIDTH, WIDTH}, IN_LAYER_0),
                   BIAS("token_embd_proj", {WIDTH}, IN_LAYER_0), TIED_OUTPUT),
     .layer = ROWS(IF(is_first, SQUARE_ATTENTION, BIAS("attn_output", {WIDTH}), BIASED_NORM("attn_output_norm"), BIASED_FFN,
                      BIASED_NORM("layer_output_norm")))},
    {"moshi", .traits = ROTATED, .keys = KEYS(RMS_KEYS, NEEDS(WINDOW, U32)),
     .model = ROWS(ENDS, WEIGHT("output", {WIDTH, SOME_TOKENS})), .layer = ROWS(SQUARE_LAYER, DENSE_FFN)},
    {"pockettts", .traits = ROTATED, .keys = KEYS(LAYER_NORM_KEYS), .model = ROWS(BIASED_ENDS, TIED_OUTPUT),
     .layer = ROWS(BIASED_NORM("attn_norm"), SQUARE_ATTENTION, BIASED_NORM("ffn_norm"), UNGATED_FFN)},
    {"tiny-voca", .traits = GK_ARCH_NO_KV, .keys = KEYS(LAYER_NORM_KEYS), .model = ROWS(BIASED_ENDS, TIED_OUTPUT),
     .layer = ROWS(BIASED_NORM("attn_norm"), SQUARE_ATTENTION, BIAS("attn_output", {WIDTH}), BIASED_NORM("ffn_norm"),
                   LINEAR("ssm_conv1d", SEVEN, WIDTH), BIASED_FFN)},
    {"wavtokenizer-dec", .traits = GK_ARCH_NO_HEADS | GK_ARCH_NO_KV | GK_ARCH_NO_ROPE,
     .keys = KEYS(LAYER_NORM_KEYS, NEEDS("attention.group_norm_epsilon", F32), NEEDS("attention.group_norm_groups", U32),
                  NEEDS("features_length", U32), NEEDS("posnet.embedding_length", U32), NEEDS("posnet.block_count", U32),
                  NEEDS("convnext.embedding_length", U32), NEEDS("convnext.block_count", U32),
                  MUST("convnext.embedding_length", has_one_width, "be posnet.embedding_length"),
                  MUST("posnet.block_count", fits_posnet, "be at most 6, and neither stack longer than block_count")),
     .model = vocoder, .stack = "convnext",
     .layer = ROWS(IF(is_convnext, CONVOLUTION("dw", SEVEN, ONE), CHANNEL_NORM("norm", REQUIRED), LINEAR("pw1", CHANNELS, FFN),
                      LINEAR("pw2", FFN, CHANNELS), WEIGHT("gamma", {CHANNELS})))},
    {0},
};
