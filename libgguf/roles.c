#include "libgguf/roles.h"

#include "libgguf/checked.h"

#include <stddef.h>
#include <string.h>

#define LAYER_PREFIX "blk."

typedef enum match {
    WHOLE,
    PART
} match;

/* The first row that matches wins. The rows follow llama.cpp's tensor_allows_quantization() and
 * tensor_get_category(), so that a mix means the same in both programs. */
static const struct {
    const char *text;
    match match;
    gk_role role;
} roles[] = {
    {"_norm.weight", PART, GK_ROLE_NORM},

    {"ffn_gate_inp.weight", PART, GK_ROLE_DELICATE}, /* the experts' router */
    {"position_embd.weight", WHOLE, GK_ROLE_DELICATE},
    {"token_types.weight", WHOLE, GK_ROLE_DELICATE},
    {"attn_rel_b.weight", PART, GK_ROLE_DELICATE}, /* T5 */
    /* Gemma 3n */
    {"altup", PART, GK_ROLE_DELICATE},
    {"laurel", PART, GK_ROLE_DELICATE},
    {"per_layer_model_proj", PART, GK_ROLE_DELICATE},
    /* Convolutions of state-space models */
    {"ssm_conv1d", PART, GK_ROLE_DELICATE},
    {"shortconv.conv.weight", PART, GK_ROLE_DELICATE},
    /* RWKV */
    {"time_mix_first.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_w0.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_w1.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_w2.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_v0.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_v1.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_v2.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_a0.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_a1.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_a2.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_g1.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_g2.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_decay_w1.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_decay_w2.weight", PART, GK_ROLE_DELICATE},
    {"time_mix_lerp_fused.weight", PART, GK_ROLE_DELICATE},
    /* Vision encoders */
    {".position_embd", PART, GK_ROLE_DELICATE},
    {".patch_embd", PART, GK_ROLE_DELICATE},
    {".patch_merger", PART, GK_ROLE_DELICATE},
    {".rel_pos", PART, GK_ROLE_DELICATE},
    {"sam.pos_embd", PART, GK_ROLE_DELICATE},
    {"sam.neck.", PART, GK_ROLE_DELICATE},
    {"sam.net_", PART, GK_ROLE_DELICATE},

    {"output.weight", WHOLE, GK_ROLE_OUTPUT},
    {"token_embd.weight", WHOLE, GK_ROLE_TOKEN_EMBEDDING},
    {"per_layer_token_embd.weight", WHOLE, GK_ROLE_TOKEN_EMBEDDING},
    {"attn_qkv.weight", PART, GK_ROLE_ATTN_V},
    {"attn_kv_b.weight", PART, GK_ROLE_ATTN_V},
    {"attn_v.weight", PART, GK_ROLE_ATTN_V},
    {"attn_k.weight", PART, GK_ROLE_ATTN_K},
    {"attn_q.weight", PART, GK_ROLE_ATTN_Q},
    {"attn_output.weight", PART, GK_ROLE_ATTN_OUTPUT},
    {"ffn_up", PART, GK_ROLE_FFN_UP},
    {"ffn_gate", PART, GK_ROLE_FFN_GATE},
    {"ffn_down", PART, GK_ROLE_FFN_DOWN},
};

gk_role gk_role_of(const char *name)
{
    for (size_t i = 0; i < GK_COUNT_OF(roles); i++) {
        if (roles[i].match == WHOLE ? strcmp(name, roles[i].text) == 0 : strstr(name, roles[i].text) != NULL)
            return roles[i].role;
    }
    return GK_ROLE_OTHER;
}

bool gk_is_weight(const char *name)
{
    const size_t length = strlen(name);
    const size_t suffix = strlen("weight");
    return length >= suffix && strcmp(name + length - suffix, "weight") == 0;
}

int64_t gk_layer_of(const char *name)
{
    if (strncmp(name, LAYER_PREFIX, strlen(LAYER_PREFIX)) != 0)
        return -1;
    int64_t layer = -1;
    for (const char *c = name + strlen(LAYER_PREFIX); *c >= '0' && *c <= '9' && layer <= INT32_MAX; c++)
        layer = (layer < 0 ? 0 : layer * 10) + (*c - '0');
    return layer;
}

const char *gk_name_in_layer(const char *name)
{
    const char *dot = gk_layer_of(name) < 0 ? NULL : strchr(name + strlen(LAYER_PREFIX), '.');
    return dot ? dot + 1 : name;
}
