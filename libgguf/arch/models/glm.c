/* GLM up to version 4. Version 5 is in deepseek.c and kimi.c. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(GLM_SHARED, D(DIVIDED_FFN) * KEY(SHARED_COUNT), "expert_shared_count * expert_feed_forward_length")

const gk_arch gk_lineage_glm[] = {
    {"chatglm", .keys = KEYS(RMS_KEYS), ANY_ENDS, .layer = ROWS(SQUARE_LAYER, FUSED_FFN)},
    {"glm4", .traits = IDLE_MTP | GK_ARCH_NEEDS_MTP | GK_ARCH_MROPE, .keys = KEYS(RMS_KEYS, TAKES(ROPE_SECTIONS, SECTIONS)),
     ANY_ENDS, .layer = ROWS(PLAIN_LAYER, POST_NORMS, FUSED_FFN, MTP)},
    {"glm4moe", .traits = MOE | IDLE_MTP | GK_ARCH_MROPE, .adjust = gk_adjust_leading_layers,
     .keys = KEYS(SHARED_MOE_KEYS, TAKES(ROPE_SECTIONS, SECTIONS), TAKES(GATING, U32)), ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"), ATTENTION, OPTIONALLY(HEAD_NORMS), NORM("post_attention_norm"),
                   DENSE_OR(ROUTED_FFN(DIVIDED_FFN), ROUTING_BIAS, IF(has_shared_count, SHARED_EXPERT(GLM_SHARED))), MTP)},
    {0},
};
