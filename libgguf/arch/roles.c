#include "libgguf/arch/roles.h"

#include "libgguf/base/checked.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define LAYER_PREFIX "blk."

/* The first row that matches wins. The rows follow llama.cpp's tensor_allows_quantization() and
 * tensor_get_category(), so that a mix means the same in both programs. */
static const struct {
    const char *part; /* as gk_name_has() takes it */
    gk_role role;
} roles[] = {
    {"_norm.weight", GK_ROLE_NORM},
    {"ple_norm_", GK_ROLE_NORM}, /* llama-quantize quantizes these, and llama.cpp then aborts on them */

    {"ffn_gate_inp.weight", GK_ROLE_DELICATE}, /* the experts' router */
    {"ffn_gate_tid2eid.weight", GK_ROLE_DELICATE},
    {"^position_embd.weight$", GK_ROLE_DELICATE},
    {"^token_types.weight$", GK_ROLE_DELICATE},
    {"attn_rel_b.weight", GK_ROLE_DELICATE}, /* T5 */
    {"engram_gate.weight", GK_ROLE_DELICATE},
    {"indexer.k_proj.weight", GK_ROLE_DELICATE},
    {"indexer.q_proj.weight", GK_ROLE_DELICATE},
    /* Gemma 3n */
    {"altup", GK_ROLE_DELICATE},
    {"laurel", GK_ROLE_DELICATE},
    {"per_layer_model_proj", GK_ROLE_DELICATE},
    /* Convolutions of state-space models */
    {"ssm_conv1d", GK_ROLE_DELICATE},
    {"shortconv.conv.weight", GK_ROLE_DELICATE},
    /* RWKV */
    {"time_mix_first.weight", GK_ROLE_DELICATE},
    {"time_mix_w0.weight", GK_ROLE_DELICATE},
    {"time_mix_w1.weight", GK_ROLE_DELICATE},
    {"time_mix_w2.weight", GK_ROLE_DELICATE},
    {"time_mix_v0.weight", GK_ROLE_DELICATE},
    {"time_mix_v1.weight", GK_ROLE_DELICATE},
    {"time_mix_v2.weight", GK_ROLE_DELICATE},
    {"time_mix_a0.weight", GK_ROLE_DELICATE},
    {"time_mix_a1.weight", GK_ROLE_DELICATE},
    {"time_mix_a2.weight", GK_ROLE_DELICATE},
    {"time_mix_g1.weight", GK_ROLE_DELICATE},
    {"time_mix_g2.weight", GK_ROLE_DELICATE},
    {"time_mix_decay_w1.weight", GK_ROLE_DELICATE},
    {"time_mix_decay_w2.weight", GK_ROLE_DELICATE},
    {"time_mix_lerp_fused.weight", GK_ROLE_DELICATE},
    /* Vision encoders */
    {".position_embd", GK_ROLE_DELICATE},
    {".patch_embd", GK_ROLE_DELICATE},
    {".patch_merger", GK_ROLE_DELICATE},
    {".rel_pos", GK_ROLE_DELICATE},
    {"sam.pos_embd", GK_ROLE_DELICATE},
    {"sam.neck.", GK_ROLE_DELICATE},
    {"sam.net_", GK_ROLE_DELICATE},
    {"conv2d_spatial.weight", GK_ROLE_DELICATE},
    /* Audio encoders and codecs */
    {"conv_dw", GK_ROLE_DELICATE},
    {"^a.conv1d.", GK_ROLE_DELICATE},
    {"^a.gen.wav.quant.", GK_ROLE_DELICATE},
    {"a.rvq.codebook", GK_ROLE_DELICATE},
    {"mm.a.code_embd", GK_ROLE_DELICATE},

    {"^output.weight$", GK_ROLE_OUTPUT},
    {"^token_embd.weight$", GK_ROLE_TOKEN_EMBEDDING},
    {"^" GK_PER_LAYER_EMBEDDING "$", GK_ROLE_TOKEN_EMBEDDING},
    {"attn_qkv_gate.weight", GK_ROLE_ATTN_V},
    {"attn_qkv.weight", GK_ROLE_ATTN_V},
    {"attn_kv_b.weight", GK_ROLE_ATTN_V},
    {"attn_v.weight", GK_ROLE_ATTN_V},
    {"attn_k.weight", GK_ROLE_ATTN_K},
    {"attn_q.weight", GK_ROLE_ATTN_Q},
    {"attn_output.weight", GK_ROLE_ATTN_OUTPUT},
    {"ffn_up", GK_ROLE_FFN_UP},
    {"ffn_gate", GK_ROLE_FFN_GATE},
    {"ffn_down", GK_ROLE_FFN_DOWN},
};

/* In every architecture that has these weights, they are only used in matrix products. */
static const char *const usual_matrices[] = {
    "attn_q",        "attn_k",       "attn_v",           "attn_qkv",       "attn_qkv_gate",  "attn_kv_b",
    "attn_output",   "ffn_up",       "ffn_gate",         "ffn_down",       "ffn_up_exps",    "ffn_gate_exps",
    "ffn_down_exps", "ffn_up_shexp", "ffn_gate_up_exps", "ffn_gate_shexp", "ffn_down_shexp",
};

bool gk_name_has(const char *name, const char *part)
{
    if (*part != '^')
        return strstr(name, part) != NULL;
    const size_t length = strcspn(++part, "$");
    return strncmp(name, part, length) == 0 && !(part[length] && name[length]);
}

bool gk_name_has_any(const char *name, const char *const *parts)
{
    return parts && *parts && (gk_name_has(name, *parts) || gk_name_has_any(name, parts + 1));
}

gk_role gk_role_of(const char *name)
{
    for (size_t i = 0; i < GK_COUNT_OF(roles); i++) {
        if (gk_name_has(name, roles[i].part))
            return roles[i].role;
    }
    return GK_ROLE_OTHER;
}

bool gk_is_weight_among(const char *name, const char *const *stems, size_t count)
{
    name = gk_name_in_layer(name);
    for (size_t i = 0; i < count; i++) {
        const size_t length = strlen(stems[i]);
        if (strncmp(name, stems[i], length) == 0 && strcmp(name + length, ".weight") == 0)
            return true;
    }
    return false;
}

bool gk_role_is_certain(const char *name)
{
    const gk_role role = gk_role_of(name);
    return role == GK_ROLE_TOKEN_EMBEDDING || role == GK_ROLE_OUTPUT ||
           gk_is_weight_among(name, usual_matrices, GK_COUNT_OF(usual_matrices));
}

bool gk_is_experts(const char *name)
{
    return strstr(name, "_exps.") || strstr(name, "_chexps.");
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

/* ---- Class and operation ---- */

/* These facts are from llama.cpp's LLM_TENSOR_INFOS. A stem is a name without its layer and its suffix, such as
 * ".weight". Any other tensor of a layer is repeating, and MUL_MAT reads it, or MUL if it is a vector. */
static const struct {
    const char *stem;
    gk_class tensor_class;
    int layer; /* if the name has none */
    gk_op op;
} uses[] = {
    {"token_embd", GK_CLASS_INPUT, GK_NO_LAYER, GK_OP_GET_ROWS},
    {"position_embd", GK_CLASS_INPUT, GK_NO_LAYER, GK_OP_GET_ROWS},
    {"token_types", GK_CLASS_INPUT, GK_NO_LAYER, GK_OP_GET_ROWS},
    {"per_layer_token_embd", GK_CLASS_INPUT, GK_NO_LAYER, GK_OP_GET_ROWS},
    {"hrm.z_l_init", GK_CLASS_INPUT, GK_NO_LAYER, GK_OP_ADD}, /* as in build 11194; repeating from v0.9.0 */

    {"output", GK_CLASS_OUTPUT, GK_NO_LAYER, GK_OP_MUL_MAT},
    {"output_norm", GK_CLASS_OUTPUT, GK_NO_LAYER, GK_OP_MUL},
    {"cls", GK_CLASS_OUTPUT, GK_NO_LAYER, GK_OP_MUL_MAT},
    {"cls.output", GK_CLASS_OUTPUT, GK_NO_LAYER, GK_OP_MUL_MAT},
    {"cls.norm", GK_CLASS_OUTPUT, GK_NO_LAYER, GK_OP_MUL},
    {"dense_2", GK_CLASS_OUTPUT, GK_NO_LAYER, GK_OP_MUL_MAT},
    {"dense_3", GK_CLASS_OUTPUT, GK_NO_LAYER, GK_OP_MUL_MAT},
    {"altup_proj", GK_CLASS_OUTPUT, GK_NO_LAYER, GK_OP_MUL_MAT},
    {"altup_unembd_proj", GK_CLASS_OUTPUT, GK_NO_LAYER, GK_OP_MUL_MAT},

    {"token_embd_norm", GK_CLASS_REPEATING, 0, GK_OP_MUL},
    {"per_layer_model_proj", GK_CLASS_REPEATING, 0, GK_OP_MUL_MAT},
    {"per_layer_proj_norm", GK_CLASS_REPEATING, 0, GK_OP_MUL},
    {"conv1d", GK_CLASS_REPEATING, 0, GK_OP_IM2COL},
    {"rope_freqs", GK_CLASS_REPEATING, GK_EVERY_LAYER, GK_OP_ROPE},
    {"rope_factors_long", GK_CLASS_REPEATING, GK_EVERY_LAYER, GK_OP_ROPE},
    {"rope_factors_short", GK_CLASS_REPEATING, GK_EVERY_LAYER, GK_OP_ROPE},

    {"ffn_up_exps", GK_CLASS_REPEATING, 0, GK_OP_MUL_MAT_ID},
    {"ffn_gate_exps", GK_CLASS_REPEATING, 0, GK_OP_MUL_MAT_ID},
    {"ffn_gate_up_exps", GK_CLASS_REPEATING, 0, GK_OP_MUL_MAT_ID},
    {"ffn_down_exps", GK_CLASS_REPEATING, 0, GK_OP_MUL_MAT_ID},
    {"ffn_up_chexps", GK_CLASS_REPEATING, 0, GK_OP_MUL_MAT_ID},
    {"ffn_gate_chexps", GK_CLASS_REPEATING, 0, GK_OP_MUL_MAT_ID},
    {"ffn_down_chexps", GK_CLASS_REPEATING, 0, GK_OP_MUL_MAT_ID},
    {"ffn_gate_inp_shexp", GK_CLASS_REPEATING, 0, GK_OP_MUL_MAT}, /* although it is a vector */
    {"exp_probs_b", GK_CLASS_REPEATING, 0, GK_OP_ADD},
    {"attn_sinks", GK_CLASS_REPEATING, 0, GK_OP_SCALE},
    {"ffn.act", GK_CLASS_REPEATING, 0, GK_OP_DIV},
    {"nextn.embed_tokens", GK_CLASS_REPEATING, 0, GK_OP_GET_ROWS},
    {"ssm_conv1d", GK_CLASS_REPEATING, 0, GK_OP_SSM_CONV},
    {"shortconv.conv", GK_CLASS_REPEATING, 0, GK_OP_SSM_CONV},
    {"ssm_a", GK_CLASS_REPEATING, 0, GK_OP_SSM_SCAN},
    {"time_mix_first", GK_CLASS_REPEATING, 0, GK_OP_RWKV_WKV6},
};

const char *gk_class_name(gk_class tensor_class)
{
    static const char *const names[GK_CLASS_COUNT] = {"input", "repeating", "output"};
    return names[tensor_class];
}

const char *gk_op_name(gk_op op)
{
    static const char *const names[GK_OP_COUNT] = {
        "none", "get_rows", "mul_mat", "mul_mat_id", "add",      "add_id",    "mul",
        "div",  "scale",    "rope",    "ssm_conv",   "ssm_scan", "rwkv_wkv6", "im2col",
    };
    return names[op];
}

/* Returns where the suffix starts, or the end of a name that has none. */
static const char *find_suffix(const char *name)
{
    static const char *const suffixes[] = {".weight", ".bias", ".scale", ".input_scale"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < GK_COUNT_OF(suffixes); i++)
        if (strcmp(dot, suffixes[i]) == 0)
            return dot;
    return name + strlen(name);
}

static gk_use look_up(const char *stem, size_t length, uint32_t n_dims)
{
    for (size_t i = 0; i < GK_COUNT_OF(uses); i++)
        if (strncmp(uses[i].stem, stem, length) == 0 && !uses[i].stem[length])
            return (gk_use){uses[i].tensor_class, uses[i].layer, uses[i].op, false};
    return (gk_use){GK_CLASS_OUTPUT, GK_NO_LAYER, n_dims > 1 ? GK_OP_MUL_MAT : GK_OP_MUL, true};
}

gk_use gk_use_of(const char *name, uint32_t n_dims)
{
    const char *stem = gk_name_in_layer(name);
    const char *suffix = find_suffix(stem);
    gk_use use = look_up(stem, (size_t)(suffix - stem), n_dims);
    if (strcmp(suffix, ".bias") == 0)
        use.op = use.op == GK_OP_MUL_MAT_ID ? GK_OP_ADD_ID : GK_OP_ADD;

    const char *in_stack = strstr(name, "." LAYER_PREFIX); /* "enc.blk.0", as an encoder's layers are named */
    const int64_t layer = gk_layer_of(stem == name && in_stack ? in_stack + 1 : name);
    return layer < 0 ? use : (gk_use){GK_CLASS_REPEATING, layer, use.op, false};
}

const gk_tensor *gk_find_in_layer(const gk_model *model, int64_t layer, const char *name)
{
    char whole[96];
    snprintf(whole, sizeof whole, LAYER_PREFIX "%" PRId64 ".%s", layer, name);
    return gk_model_find_tensor(model, whole);
}
