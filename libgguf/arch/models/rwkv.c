/* RWKV, and the Qwen models that were given its layers. */
#include "libgguf/arch/models/parts.h"

// clang-format off
KEY_DIM(WKV_HEAD, "wkv.head_size")
KEY_DIM(MIX_RANK, "time_mix_extra_dim")
KEY_DIM(DECAY_EXTRA, "time_decay_extra_dim")
KEY_DIM(DECAY_RANK, "attention.decay_lora_rank")
KEY_DIM(RATE_RANK, "attention.iclr_lora_rank")
KEY_DIM(GATE_RANK, "attention.gate_lora_rank")
DIM(WKV_HEADS, over(D(WIDTH), D(WKV_HEAD)), "embedding_length / wkv.head_size")
DIM(MIX_RANKS, 5 * D(MIX_RANK), "5 * time_mix_extra_dim")
DIM(WKV_KV, either(D(KV_HEADS) * D(WKV_HEAD), D(WIDTH)), "head_count_kv * wkv.head_size")
DIM(VALUE_RANK, is_first(at) ? D(RATE_RANK) : KEY("attention.value_residual_mix_lora_rank"), "value_residual_mix_lora_rank")
CONSTANT(SIX, 6)
PREDICATE(has_fused_mixes, gk_scope_tensor(at, "time_mix_lerp_fused.weight"))
DIM(FIVE_OR_SIX, has_fused_mixes(at) && gk_scope_tensor(at, "time_mix_lerp_fused.weight")->shape[3] == 5 ? 5 : 6, NULL)

PREDICATE(lacks_gate, D(FIVE_OR_SIX) == 5)
PREDICATE(shifts_once_for_each_mix, gk_hparam_or(at->outline, "token_shift_count", 2) ==
          (gk_outline_find_tensor(at->outline, "blk.0.ffn_norm.weight") ? 1 : 2))

#define RECURRENT (GK_ARCH_NO_HEADS | GK_ARCH_STATE | GK_ARCH_NO_KV | GK_ARCH_NO_ROPE | WHOLE)
#define WKV_KEYS \
    TAKES(EPSILON, F32), TAKES(RMS_EPSILON, F32), NEEDS("wkv.head_size", U32), TAKES("token_shift_count", U32), \
    MUST("token_shift_count", shifts_once_for_each_mix, "be 2 with a channel mix, and 1 with a feed-forward block")
#define RWKV6_KEYS \
    KEYS(WKV_KEYS, NEEDS("time_mix_extra_dim", U32), NEEDS("time_decay_extra_dim", U32), TAKES("rescale_every_n_layers", U32))
#define RWKV7_KEYS \
    KEYS(WKV_KEYS, NEEDS("attention.decay_lora_rank", U32), NEEDS("attention.iclr_lora_rank", U32), \
         NEEDS("attention.value_residual_mix_lora_rank", U32), TAKES("attention.gate_lora_rank", U32))
#define RWKV_ENDS .model = ROWS(BIASED_ENDS, EMBEDDING_NORM, OWN_OUTPUT)

#define SQUARE(stem) WEIGHT(stem, {WIDTH, WIDTH})
#define LOW_RANK(stem, rank) WEIGHT(stem "1", {WIDTH, rank}), WEIGHT(stem "2", {rank, WIDTH})
#define MIXES(count) WEIGHT("time_mix_lerp_fused", {WIDTH, ONE, ONE, count})
#define FIRST WEIGHT("time_mix_first", {WKV_HEAD, WKV_HEADS})
#define NORMS BIASED_NORM("attn_norm"), BIASED_NORM("attn_norm_2"), BIASED_NORM("time_mix_ln")
#define CHANNEL_MIX \
    NORM("channel_mix_lerp_k"), WEIGHT("channel_mix_key", {WIDTH, FFN}), WEIGHT("channel_mix_value", {FFN, WIDTH})

static const gk_tensor_row time_mix6[] = {
    WEIGHT("time_mix_w1", {WIDTH, MIX_RANKS}), WEIGHT("time_mix_w2", {MIX_RANK, WIDTH, FIVE}), NORM("time_mix_lerp_x"),
    NORM("time_mix_decay"), LOW_RANK("time_mix_decay_w", DECAY_EXTRA), SQUARE("time_mix_receptance"), SQUARE("time_mix_gate"),
    SQUARE("time_mix_output"),
    {0},
};
static const gk_tensor_row time_mix7[] = {
    NORM("time_mix_w0"), LOW_RANK("time_mix_w", DECAY_RANK), NORM("time_mix_a0"), LOW_RANK("time_mix_a", RATE_RANK),
    NORM("time_mix_v0"), LOW_RANK("time_mix_v", VALUE_RANK), NORM("time_mix_k_k"), NORM("time_mix_k_a"), NORM("time_mix_r_k"),
    SQUARE("time_mix_key"), SQUARE("time_mix_value"), SQUARE("time_mix_receptance"), SQUARE("time_mix_output"),
    {0},
};

const gk_arch gk_lineage_rwkv[] = {
    {"rwkv6", .memory = &gk_memory_rwkv, .traits = RECURRENT, .keys = RWKV6_KEYS, RWKV_ENDS,
     .layer = ROWS(NORMS, PART(time_mix6), OPTIONALLY(MIXES(FIVE)),
                   OPTIONAL_IF(has_fused_mixes, NORM("time_mix_lerp_w"), NORM("time_mix_lerp_k"), NORM("time_mix_lerp_v"),
                               NORM("time_mix_lerp_r"), NORM("time_mix_lerp_g")),
                   FIRST, SQUARE("time_mix_key"), SQUARE("time_mix_value"), CHANNEL_MIX, NORM("channel_mix_lerp_r"),
                   SQUARE("channel_mix_receptance"))},
    {"rwkv6qwen2", .memory = &gk_memory_rwkv, .traits = RECURRENT, .keys = RWKV6_KEYS, .model = ROWS(ENDS, BIAS("output_norm", {WIDTH}, OPTIONAL), OWN_OUTPUT),
     .layer = ROWS(NORM("attn_norm"), PART(time_mix6), MIXES(FIVE), WEIGHT("time_mix_key", {WIDTH, WKV_KV}),
                   WEIGHT("time_mix_value", {WIDTH, WKV_KV}),
                   OPTIONALLY(BIAS("time_mix_key", {WKV_KV}), BIAS("time_mix_value", {WKV_KV}),
                              BIAS("time_mix_receptance", {WIDTH})),
                   NORM("ffn_norm"), DENSE_FFN)},
    {"rwkv7", .memory = &gk_memory_rwkv, .traits = RECURRENT, .keys = RWKV7_KEYS, RWKV_ENDS,
     .layer = ROWS(NORMS, PART(time_mix7), LOW_RANK("time_mix_g", GATE_RANK), MIXES(SIX), CHANNEL_MIX)},
    {"arwkv7", .memory = &gk_memory_rwkv, .traits = RECURRENT, .keys = RWKV7_KEYS, UNTIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), PART(time_mix7), OPTIONAL_IF(lacks_gate, LOW_RANK("time_mix_g", GATE_RANK)),
                   OPTIONALLY(BIASED_NORM("time_mix_ln")),
                   MIXES(FIVE_OR_SIX), NORM("ffn_norm"), DENSE_FFN)},
    {0},
};
