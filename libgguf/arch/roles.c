#include "libgguf/arch/roles.h"

#include "libgguf/base/checked.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LAYER_PREFIX "blk."
#define STEM_BYTES 96 /* more than any known stem needs */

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
    {"^mm.input_projection.", GK_ROLE_DELICATE}, /* llama-quantize quantizes it, and Gemma 3's graph then aborts */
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

/* These facts are from llama.cpp's LLM_TENSOR_INFOS. A stem is a name without its layer, and without a suffix such as
 * ".weight". Each has a space on both sides. */
// clang-format off
static const struct {
    gk_class tensor_class;
    gk_op op;
    const char *stems;
} uses[] = {
    {GK_CLASS_REPEATING, GK_OP_MUL_MAT,
     " altup_correct_coef altup_predict_coef altup_router attn_compressor_gate attn_compressor_kv attn_conv_proj"
     " attn_gate attn_k attn_k_b attn_k_conv_proj attn_kv attn_kv_a_mqa attn_kv_b attn_output attn_output_a"
     " attn_output_b attn_pass_lora_down attn_pass_lora_up attn_q attn_q_a attn_q_b attn_qkv attn_qkv_gate attn_rel"
     " attn_rel_bias attn_res_query attn_sink_proj attn_v attn_v_b attn_v_conv_proj attn_v_gate attn_ve_gate"
     " cca_conv_grp channel_mix_key channel_mix_receptance channel_mix_value convnext.pw1 convnext.pw2 dec.attn_k"
     " dec.attn_o dec.attn_q dec.attn_v dec.cross_attn_k dec.cross_attn_o dec.cross_attn_q dec.cross_attn_v"
     " dec.ffn_down dec.ffn_gate dec.ffn_up enc.attn_k enc.attn_o enc.attn_q enc.attn_v enc.ffn_down enc.ffn_gate"
     " enc.ffn_up engram_kv ffn_conv_proj ffn_down ffn_down_shexp ffn_gate ffn_gate_inp ffn_gate_inp_shexp"
     " ffn_gate_shexp ffn_latent_down ffn_latent_up ffn_norm_ada_down ffn_norm_ada_up ffn_res_query ffn_routed_down"
     " ffn_routed_up ffn_router_fc1 ffn_router_fc2 ffn_router_out ffn_up ffn_up_shexp hc_attn_down"
     " hc_attn_down_inject hc_attn_fn hc_attn_inject hc_attn_mix hc_attn_read hc_attn_up hc_attn_write hc_ffn_down"
     " hc_ffn_down_inject hc_ffn_fn hc_ffn_inject hc_ffn_mix hc_ffn_read hc_ffn_up hc_ffn_write indexer.attn_k"
     " indexer.attn_q_b indexer.k_proj indexer.proj indexer.q_proj indexer_compressor_gate indexer_compressor_kv"
     " inp_gate laurel_l laurel_r lilicorr.layers.attn.in_proj loop_ffn_ctrl_down loop_ffn_ctrl_forget"
     " loop_ffn_ctrl_gain loop_k_ctrl_down loop_k_ctrl_forget loop_k_ctrl_gain loop_msg_query loop_q_ctrl_down"
     " loop_q_ctrl_forget loop_q_ctrl_gain loop_v_ctrl_down loop_v_ctrl_forget loop_v_ctrl_gain mudd_down mudd_up"
     " nextn.eh_proj nextn.hc_head_down nextn.hc_head_up nextn.pre_projection nextn.shared_head_head"
     " per_layer_model_proj ple_key ple_value posnet.attn_k posnet.attn_output posnet.attn_q posnet.attn_v proj"
     " shortconv.in_proj shortconv.out_proj ssm_alpha ssm_ba ssm_beta ssm_beta_alpha ssm_dt ssm_f_a ssm_f_b ssm_g"
     " ssm_g_a ssm_g_b ssm_in ssm_out ssm_x time_mix_a1 time_mix_a2 time_mix_decay_w1 time_mix_decay_w2 time_mix_g1"
     " time_mix_g2 time_mix_gate time_mix_key time_mix_output time_mix_receptance time_mix_v1 time_mix_v2"
     " time_mix_value time_mix_w1 time_mix_w2 token_embd_proj vis_attn_output vis_attn_qkv vis_down vis_gate vis_up "},
    {GK_CLASS_REPEATING, GK_OP_MUL,
     " altup_correct_scale altup_router_norm attn_compressor_norm attn_conv_base attn_k_inp_norm attn_k_norm"
     " attn_kv_a_norm attn_norm attn_norm_2 attn_output_norm attn_pass_gate attn_q_a_norm attn_q_clip"
     " attn_q_inp_norm attn_q_norm attn_rel_clip attn_res_scale_hs attn_res_score attn_resid_alpha attn_resid_beta"
     " attn_resid_scale attn_ssmax attn_sub_norm attn_v_inp_norm attn_vres_lambda attn_xsa_alpha cca_temp"
     " channel_mix_lerp_k channel_mix_lerp_r convnext.gamma convnext.norm dec.attn_norm dec.cross_attn_norm"
     " dec.cross_attn_norm_kv dec.ffn_norm enc.attn_norm enc.ffn_norm engram_gate ffn_conv_base ffn_norm"
     " ffn_norm_exps ffn_post_exp_norm ffn_pre_exp_norm ffn_res_scale_hs ffn_res_score ffn_resid_alpha"
     " ffn_resid_beta ffn_resid_scale ffn_routed_norm ffn_router_eda ffn_router_norm ffn_sub_norm hc_attn_norm"
     " hc_attn_scale hc_ffn_norm hc_ffn_scale indexer.k_norm indexer.q_norm indexer.ssmax indexer_compressor_norm"
     " laurel_post_norm layer_output_norm layer_output_scale nextn.enorm nextn.hc_head_norm nextn.hnorm"
     " nextn.shared_head_norm per_layer_proj_norm ple_norm_conv ple_norm_key ple_norm_query posnet.attn_norm"
     " posnet.norm posnet.norm1 posnet.norm2 post_attention_norm post_ffw_norm post_ffw_norm_1 post_ffw_norm_2"
     " post_norm pre_ffw_norm_2 res_scale_in ssm_b_norm ssm_c_norm ssm_conv1d_k ssm_conv1d_q ssm_conv1d_v ssm_d"
     " ssm_dt_norm ssm_norm time_mix_k_a time_mix_k_k time_mix_lerp_x time_mix_ln time_mix_r_k token_embd_norm "},
    {GK_CLASS_REPEATING, GK_OP_ADD,
     " exp_probs_b exp_probs_b_vl hc_attn_base hc_ffn_base hrm.z_l_init time_mix_a0 time_mix_decay"
     " time_mix_lerp_fused time_mix_lerp_g time_mix_lerp_k time_mix_lerp_r time_mix_lerp_v time_mix_lerp_w"
     " time_mix_v0 time_mix_w0 "},
    {GK_CLASS_REPEATING, GK_OP_MUL_MAT_ID,
     " attn_v_exps ffn_down_chexps ffn_down_exps ffn_gate_chexps ffn_gate_exps ffn_gate_up_exps ffn_up_chexps"
     " ffn_up_exps "},
    {GK_CLASS_REPEATING, GK_OP_GET_ROWS,
     " attn_compressor_ape dec.attn_rel_b enc.attn_rel_b ffn_exp_embd ffn_gate_tid2eid indexer_compressor_ape"
     " nextn.embed_tokens "},
    {GK_CLASS_REPEATING, GK_OP_SSM_CONV,
     " attn_k_conv attn_post_conv attn_v_conv ffn_post_conv ple_conv1d shortconv.conv ssm_conv1d "},
    {GK_CLASS_REPEATING, GK_OP_IM2COL, " conv1d convnext.dw posnet.conv1 posnet.conv2 "},
    {GK_CLASS_REPEATING, GK_OP_ROPE, " rope_factors_long rope_factors_short rope_freqs "},
    {GK_CLASS_REPEATING, GK_OP_DIV, " ffn.act "},
    {GK_CLASS_REPEATING, GK_OP_NONE, " dec.cross_attn_rel_b "},
    {GK_CLASS_REPEATING, GK_OP_RWKV_WKV6, " time_mix_first "},
    {GK_CLASS_REPEATING, GK_OP_SCALE, " attn_sinks "},
    {GK_CLASS_REPEATING, GK_OP_SSM_SCAN, " ssm_a "},
    {GK_CLASS_INPUT, GK_OP_GET_ROWS,
     " mask_embd per_layer_token_embd position_embd token_embd token_types value_embd "},
    {GK_CLASS_INPUT, GK_OP_NONE, " masked_embd_centroids masked_embd_ordering "},
    {GK_CLASS_OUTPUT, GK_OP_MUL_MAT,
     " altup_proj altup_unembd_proj cls cls.output conf_proj cont_hidden cont_hidden_diff cont_hidden_retr"
     " cont_hidden_route cont_hidden_state cont_output decision.key decision.option_mlp decision.proj_global"
     " decision.proj_memory decision.proj_option_context decision.proj_option_lexical decision.proj_option_question"
     " decision.proj_question decision.query decision.query_mlp decision.scorer decision.scorer_out dense_2 dense_3"
     " depth_mem_entry_bias depth_mem_key depth_mem_meta_write depth_mem_out depth_mem_query depth_mem_route"
     " depth_mem_route_diff depth_mem_route_hist depth_mem_route_retr depth_mem_route_state depth_mem_state_write"
     " depth_mem_stream_gate depth_mem_value fc joint_proj lilicorr.anchor_out_head lilicorr.context_proj"
     " lilicorr.factor_input_proj lilicorr.in_head lilicorr.out_head lilicorr.pass_hidden_proj lilicorr.token_proj"
     " markov_w2 nextn.post_projection output output_hc_down output_hc_fn output_hc_up output_res_query"
     " selector_hidden "},
    {GK_CLASS_OUTPUT, GK_OP_MUL,
     " cls.norm dec.output_norm decision.field_norm decision.hidden_norm decision.option_norm"
     " decision.option_summary_norm decision.query_norm decision.scales enc.output_norm lilicorr.anchor_norm"
     " lilicorr.output_norm output_hc_norm output_hc_scale output_norm output_res_score "},
    {GK_CLASS_OUTPUT, GK_OP_ADD,
     " lilicorr.attention_bias lilicorr.rank_embedding lilicorr.slot_embedding output_hc_base stream_embd "},
    {GK_CLASS_OUTPUT, GK_OP_GET_ROWS, " markov_w1 selector_predecessor selector_successor "},
    {GK_CLASS_OUTPUT, GK_OP_SET_ROWS, " d2t "},
};
// clang-format on

const char *gk_class_name(gk_class tensor_class)
{
    static const char *const names[GK_CLASS_COUNT] = {"input", "repeating", "output"};
    return names[tensor_class];
}

const char *gk_op_name(gk_op op)
{
    static const char *const names[GK_OP_COUNT] = {
        "none",  "get_rows", "mul_mat",  "mul_mat_id", "add",       "add_id", "mul",      "div",
        "scale", "rope",     "ssm_conv", "ssm_scan",   "rwkv_wkv6", "im2col", "set_rows",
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

/* Takes the layer's number out of a name, with any "blk." before it, as in "enc.blk.0.attn_q" and "posnet.0.conv1". */
static int64_t take_layer(char *name, bool *is_block)
{
    for (char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        const size_t n_digits = strspn(dot + 1, "0123456789"), n_before = strlen(LAYER_PREFIX) - 1;
        if (n_digits == 0 || dot[1 + n_digits] != '.')
            continue;
        *is_block = (size_t)(dot - name) >= n_before && gk_layer_of(dot - n_before) >= 0;
        const int64_t layer = (int64_t)gk_min(strtoull(dot + 1, NULL, 10), INT32_MAX);
        const char *rest = dot + n_digits + 2;
        memmove(*is_block ? dot - n_before : dot + 1, rest, strlen(rest) + 1);
        return layer;
    }
    return GK_NO_LAYER;
}

gk_use gk_use_of(const char *name, uint32_t n_dims)
{
    const char *suffix = find_suffix(name);
    const size_t length = gk_min((size_t)(suffix - name), STEM_BYTES - sizeof "  ");
    char stem[STEM_BYTES] = " ";
    memcpy(stem + 1, name, length);
    stem[1 + length] = ' ';
    bool is_block = false;
    const int64_t layer = take_layer(stem, &is_block);

    size_t row = 0;
    while (row < GK_COUNT_OF(uses) && !strstr(uses[row].stems, stem))
        row++;
    gk_use use = {GK_CLASS_OUTPUT, GK_NO_LAYER, n_dims > 1 ? GK_OP_MUL_MAT : GK_OP_MUL, true};
    if (row < GK_COUNT_OF(uses))
        use = (gk_use){uses[row].tensor_class, GK_NO_LAYER, uses[row].op, false};
    if (use.op == GK_OP_SSM_SCAN && n_dims == 1) /* linear attention only multiplies by its decay rates */
        use.op = GK_OP_MUL;
    if (strcmp(suffix, ".bias") == 0 && use.op != GK_OP_NONE)
        use.op = use.op == GK_OP_MUL_MAT_ID ? GK_OP_ADD_ID : GK_OP_ADD;

    if (is_block || (use.tensor_class == GK_CLASS_REPEATING && layer >= 0))
        return (gk_use){GK_CLASS_REPEATING, layer, use.op, false};
    if (use.tensor_class == GK_CLASS_REPEATING)
        use.layer = use.op == GK_OP_ROPE ? GK_EVERY_LAYER : 0;
    return use;
}

const gk_tensor *gk_find_in_layer(const gk_model *model, int64_t layer, const char *name)
{
    char whole[96];
    snprintf(whole, sizeof whole, LAYER_PREFIX "%" PRId64 ".%s", layer, name);
    return gk_model_find_tensor(model, whole);
}
