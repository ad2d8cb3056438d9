/* The facts are those of transformers 5, and of llama.cpp at commit f5e6915. */
#include "libgguf/import/families.h"

#include "libgguf/base/checked.h"

#include <strings.h>

// clang-format off
#define NAMES(...) ((const gk_name_row *const[]){__VA_ARGS__, NULL})
#define SETTINGS(...) ((const gk_setting_row *const[]){__VA_ARGS__, NULL})
#define JSON(...) #__VA_ARGS__

/* ---- Tensors. The first row that matches wins. ---- */

#define LAYER(stored, gguf, flags) {stored, gguf, GK_NAME_IN_LAYER | (flags)}

#define CACHE_SCALES(k_owner, v_owner)                                                \
    LAYER("self_attn." k_owner "k_scale", "attn_k.k_scale", GK_NAME_CACHE_SCALE), \
    LAYER("self_attn." v_owner "v_scale", "attn_v.v_scale", GK_NAME_CACHE_SCALE)

static const gk_name_row decoder[] = {
    {"embed_tokens", "token_embd", 0},
    {"norm", "output_norm", 0},
    {"lm_head", "output", 0},
    LAYER("input_layernorm", "attn_norm", 0),
    LAYER("self_attn.q_proj", "attn_q", GK_NAME_ROTATED),
    LAYER("self_attn.k_proj", "attn_k", GK_NAME_ROTATED),
    LAYER("self_attn.v_proj", "attn_v", 0),
    LAYER("self_attn.o_proj", "attn_output", 0),
    LAYER("self_attn.q_norm", "attn_q_norm", GK_NAME_SCALES_QUERY),
    LAYER("self_attn.k_norm", "attn_k_norm", 0),
    LAYER("post_attention_layernorm", "ffn_norm", 0),
    LAYER("mlp.gate_proj", "ffn_gate", 0),
    LAYER("mlp.up_proj", "ffn_up", 0),
    LAYER("mlp.down_proj", "ffn_down", 0),
    CACHE_SCALES("k_proj.", "v_proj."),
    CACHE_SCALES("qkv_proj.", "qkv_proj."),
    CACHE_SCALES("attn.", "attn."),
    CACHE_SCALES("", ""),
    {0},
};
static const gk_name_row projection[] = {{"linear", "dense_2", 0}, {0}};

#define STACKED(block)                                                                           \
    LAYER(block ".experts.gate_up_proj", "ffn_gate_exps", GK_NAME_STACKED | GK_NAME_FIRST_HALF), \
    LAYER(block ".experts.gate_up_proj", "ffn_up_exps", GK_NAME_STACKED | GK_NAME_SECOND_HALF),  \
    LAYER(block ".experts.down_proj", "ffn_down_exps", GK_NAME_STACKED)

static const gk_name_row mixtral[] = {
    LAYER("block_sparse_moe.gate", "ffn_gate_inp", 0),
    LAYER("block_sparse_moe.experts.#.w1", "ffn_gate_exps", 0),
    LAYER("block_sparse_moe.experts.#.w2", "ffn_down_exps", 0),
    LAYER("block_sparse_moe.experts.#.w3", "ffn_up_exps", 0),
    STACKED("block_sparse_moe"),
    {0},
};
static const gk_name_row experts[] = {
    LAYER("mlp.gate", "ffn_gate_inp", 0),
    LAYER("mlp.experts.#.gate_proj", "ffn_gate_exps", 0),
    LAYER("mlp.experts.#.up_proj", "ffn_up_exps", 0),
    LAYER("mlp.experts.#.down_proj", "ffn_down_exps", 0),
    STACKED("mlp"),
    LAYER("mlp.shared_expert_gate", "ffn_gate_inp_shexp", 0),
    LAYER("mlp.shared_expert.gate_proj", "ffn_gate_shexp", 0),
    LAYER("mlp.shared_expert.up_proj", "ffn_up_shexp", 0),
    LAYER("mlp.shared_expert.down_proj", "ffn_down_shexp", 0),
    {0},
};
static const gk_name_row gemma[] = {
    LAYER("post_attention_layernorm", "post_attention_norm", 0),
    LAYER("pre_feedforward_layernorm", "ffn_norm", 0),
    LAYER("post_feedforward_layernorm", "post_ffw_norm", 0),
    {0},
};
static const gk_name_row gemma2[] = {LAYER("self_attn.q_proj", "attn_q", GK_NAME_SCALES_QUERY), {0}};
static const gk_name_row phi3[] = {
    LAYER("self_attn.qkv_proj", "attn_qkv", 0), LAYER("mlp.gate_up_proj", "ffn_up", 0), {0},
};
static const gk_name_row gpt2[] = {
    {"wte", "token_embd", 0},
    {"wpe", "position_embd", 0},
    {"ln_f", "output_norm", 0},
    {"lm_head", "output", 0},
    LAYER("ln_1", "attn_norm", 0),
    LAYER("attn.c_attn", "attn_qkv", GK_NAME_TRANSPOSED),
    LAYER("attn.c_proj", "attn_output", GK_NAME_TRANSPOSED),
    LAYER("ln_2", "ffn_norm", 0),
    LAYER("mlp.c_fc", "ffn_up", GK_NAME_TRANSPOSED),
    LAYER("mlp.c_proj", "ffn_down", GK_NAME_TRANSPOSED),
    {0},
};

/* ---- Keys. Those of heads, windows and rope need more than copying. ---- */

#define COUNT(gguf, config, alias) {gguf, GK_SETTING_COUNT, config, alias}
#define REAL(gguf, config) {gguf, GK_SETTING_REAL, config, NULL}

static const gk_setting_row sizes[] = {
    COUNT("block_count", "num_hidden_layers", "n_layer"),
    COUNT("context_length", "max_position_embeddings", "n_positions"),
    COUNT("embedding_length", "hidden_size", "n_embd"),
    COUNT("attention.head_count", "num_attention_heads", "n_head"),
    {0},
};
static const gk_setting_row decoder_keys[] = {
    COUNT("feed_forward_length", "intermediate_size", NULL),
    REAL("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
    {0},
};
static const gk_setting_row expert_keys[] = {
    COUNT("expert_count", "num_local_experts", "num_experts"),
    COUNT("expert_used_count", "num_experts_per_tok", NULL),
    {0},
};
static const gk_setting_row qwen_expert_keys[] = {
    COUNT("expert_feed_forward_length", "moe_intermediate_size", NULL), {0},
};
static const gk_setting_row shared_expert_keys[] = {
    COUNT("expert_shared_feed_forward_length", "shared_expert_intermediate_size", NULL), {0},
};
static const gk_setting_row gemma2_keys[] = {
    {"attn_logit_softcapping", GK_SETTING_CAP, "attn_logit_softcapping", NULL},
    {"final_logit_softcapping", GK_SETTING_CAP, "final_logit_softcapping", NULL},
    {0},
};
static const gk_setting_row gemma3_keys[] = {
    {"final_logit_softcapping", GK_SETTING_OPTIONAL_REAL, "final_logit_softcapping", NULL}, {0},
};
static const gk_setting_row gpt2_keys[] = {REAL("attention.layer_norm_epsilon", "layer_norm_epsilon"), {0}};

/* ---- Whole architectures. `defaults` and `fixed` hold an object's members, without its braces. ---- */

#define SILU JSON("hidden_act": ["silu", "swish"])
#define ALL_EXPERTS SILU JSON(, "decoder_sparse_step": [1], "mlp_only_layers": [[]])
#define GEMMA JSON("hidden_activation": ["gelu_pytorch_tanh", "gelu_new"], \
                   "hidden_act": ["gelu_pytorch_tanh", "gelu_new", "gelu"])
#define GEMMA_DEFAULTS                                                                                            \
    JSON("hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,       \
         "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,         \
         "rms_norm_eps": 1e-6, "tie_word_embeddings": true)

#define LLAMA_TRAITS \
    (GK_FAMILY_PAIRED_ROPE | GK_FAMILY_HADAMARD | GK_FAMILY_LINEAR | GK_FAMILY_YARN | GK_FAMILY_LLAMA3 | GK_FAMILY_LONGROPE)
#define QWEN_TRAITS (GK_FAMILY_OPT_IN_WINDOW | GK_FAMILY_LINEAR | GK_FAMILY_YARN)
#define QWEN_DEFAULTS JSON("max_position_embeddings": 32768, "rms_norm_eps": 1e-6)
#define DENSE .settings = SETTINGS(sizes, decoder_keys), .fixed = SILU
#define GEMMA3                                                                                                    \
    GK_FAMILY_SHIFTED_NORMS | GK_FAMILY_LOCAL_ROPE | GK_FAMILY_LINEAR, .n_layers_scaled_by_width = 62,  \
    .defaults = GEMMA_DEFAULTS JSON(, "max_position_embeddings": 131072, "rope_theta": 1e6,                       \
                                    "rope_local_base_freq": 1e4),                                                 \
    .fixed = GEMMA JSON(, "attn_logit_softcapping": [null]),                                                      \
    .settings = SETTINGS(sizes, decoder_keys, gemma3_keys), .names = NAMES(gemma, decoder)

static const gk_family families[] = {
    {{"llama", "LlamaForCausalLM", "llama"}, LLAMA_TRAITS, DENSE, .names = NAMES(decoder),
     .defaults = JSON("max_position_embeddings": 2048, "rms_norm_eps": 1e-6)},
    {{"mistral", "MistralForCausalLM", "llama"}, LLAMA_TRAITS, DENSE, .names = NAMES(decoder),
     .defaults = JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "sliding_window": 4096)},
    {{"mixtral", "MixtralForCausalLM", "llama"}, LLAMA_TRAITS,
     .defaults = JSON("max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                      "num_experts_per_tok": 2),
     .fixed = SILU JSON(, "norm_topk_prob": [true]),
     .settings = SETTINGS(sizes, decoder_keys, expert_keys), .names = NAMES(decoder, mixtral, experts)},

    {{"qwen2", "Qwen2ForCausalLM", "qwen2"}, QWEN_TRAITS, DENSE, .names = NAMES(decoder), .defaults = QWEN_DEFAULTS},
    {{"qwen2_moe", "Qwen2MoeForCausalLM", "qwen2moe"}, QWEN_TRAITS,
     .defaults = QWEN_DEFAULTS JSON(, "num_experts_per_tok": 4),
     .fixed = ALL_EXPERTS JSON(, "norm_topk_prob": [false]),
     .settings = SETTINGS(sizes, decoder_keys, expert_keys, qwen_expert_keys, shared_expert_keys),
     .names = NAMES(decoder, experts)},
    {{"qwen3", "Qwen3ForCausalLM", "qwen3"}, QWEN_TRAITS | GK_FAMILY_HADAMARD | GK_FAMILY_HEADS,
     .defaults = QWEN_DEFAULTS JSON(, "head_dim": 128), .fixed = SILU JSON(, "use_qk_norm": [true]),
     .settings = SETTINGS(sizes, decoder_keys), .names = NAMES(decoder, projection)},
    {{"qwen3_moe", "Qwen3MoeForCausalLM", "qwen3moe"}, QWEN_TRAITS | GK_FAMILY_HADAMARD,
     .defaults = QWEN_DEFAULTS JSON(, "num_experts_per_tok": 8, "norm_topk_prob": false),
     .fixed = ALL_EXPERTS JSON(, "norm_topk_prob": [true], "use_qk_norm": [true]),
     .settings = SETTINGS(sizes, decoder_keys, expert_keys, qwen_expert_keys), .names = NAMES(decoder, experts)},

    {{"gemma2", "Gemma2ForCausalLM", "gemma2"}, GK_FAMILY_SHIFTED_NORMS | GK_FAMILY_LINEAR,
     .n_layers_scaled_by_width = 46,
     .defaults = GEMMA_DEFAULTS JSON(, "max_position_embeddings": 8192, "attn_logit_softcapping": 50,
                                     "final_logit_softcapping": 30),
     .fixed = GEMMA JSON(, "tie_word_embeddings": [true]),
     .settings = SETTINGS(sizes, decoder_keys, gemma2_keys), .names = NAMES(gemma2, gemma, decoder)},
    {{"gemma3_text", "Gemma3ForCausalLM", "gemma3"}, GEMMA3},
    {{"gemma3", "Gemma3ForConditionalGeneration", "gemma3"}, GEMMA3},

    {{"phi3", "Phi3ForCausalLM", "phi3"}, GK_FAMILY_PARTIAL_ROPE | GK_FAMILY_OLD_LONGROPE | GK_FAMILY_LONGROPE, DENSE,
     .names = NAMES(phi3, decoder), .defaults = JSON("max_position_embeddings": 4096, "rms_norm_eps": 1e-5)},

    {{"gpt2", "GPT2LMHeadModel", "gpt2"}, 0,
     .defaults = JSON("n_positions": 1024, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true),
     .fixed = JSON("activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"], "scale_attn_weights": [true],
                   "scale_attn_by_inverse_layer_idx": [false]),
     .settings = SETTINGS(sizes, gpt2_keys), .names = NAMES(gpt2)},
};
// clang-format on

const gk_family_info *gk_family_at(size_t index)
{
    return index < GK_COUNT_OF(families) ? &families[index].info : NULL;
}

const gk_family *gk_family_find(const char *name)
{
    for (const gk_family *family = families; family < families + GK_COUNT_OF(families); family++) {
        if (strcasecmp(name, family->info.model_type) == 0 || strcasecmp(name, family->info.class_name) == 0)
            return family;
    }
    return NULL;
}
