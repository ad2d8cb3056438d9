/* GPT-2, and both versions of StarCoder. */
#include "libgguf/import/import.h"

/* Its layers are Conv1D modules, which store their matrices transposed. */
static const gk_tensor_map tensors[] = {
    {.from = "wte", .to = "token_embd"},
    {.from = "wpe", .to = "position_embd"},
    {.from = "ln_f", .to = "output_norm"},
    {.from = "lm_head", .to = "output"},
    {.from = "h.{layer}.ln_1", .to = "attn_norm"},
    {.from = "h.{layer}.attn.c_attn", .to = "attn_qkv", .steps = GK_STEPS(GK_TRANSPOSE)},
    {.from = "h.{layer}.attn.c_proj", .to = "attn_output", .steps = GK_STEPS(GK_TRANSPOSE)},
    {.from = "h.{layer}.ln_2", .to = "ffn_norm"},
    {.from = "h.{layer}.mlp.c_fc", .to = "ffn_up", .steps = GK_STEPS(GK_TRANSPOSE)},
    {.from = "h.{layer}.mlp.c_proj", .to = "ffn_down", .steps = GK_STEPS(GK_TRANSPOSE)},
    {0},
};

/* StarCoder has the same names, and stores its matrices as others do. */
static const gk_tensor_map starcoder[] = {
    {.from = "h.{layer}.attn.c_attn", .to = "attn_qkv", .steps = GK_STEPS(GK_SELECT_ROWS(gk_select_ungrouped))},
    {.from = "h.{layer}.attn.c_proj", .to = "attn_output"},
    {.from = "h.{layer}.mlp.c_fc", .to = "ffn_up"},
    {.from = "h.{layer}.mlp.c_proj", .to = "ffn_down"},
    {0},
};

static const gk_tensor_map starcoder2[] = {
    {.from = "layers.{layer}.mlp.c_fc", .to = "ffn_up"},
    {.from = "layers.{layer}.mlp.c_proj", .to = "ffn_down"},
    {0},
};

static gk_status write_starcoder_heads(gk_import *job, gk_error *err)
{
    const bool has_one = json_is_true(gk_config_get(job->config, "multi_query"));
    const uint32_t count = has_one ? 1 : gk_metadata_count(job, "attention.head_count");
    return gk_metadata_set_count(job, "attention.head_count_kv", count, err);
}

static const gk_key_map keys[] = {
    {.from = "layer_norm_epsilon", .to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL},
    {.from = "n_inner", .to = "feed_forward_length", .is_optional = true},
    {.from = "hidden_size", .alias = "n_embd", .to = "feed_forward_length", .factor = 4},
    {0},
};

// clang-format off
const gk_family gk_gpt2_families[] = {
    {.info = {"gpt2", "GPT2LMHeadModel", "gpt2"},
     .defaults = GK_JSON("n_positions": 1024, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true),
     .fixed = GK_JSON("activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
                      "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false),
     .ignored_keys = GK_KEYS("n_special", "predict_special_tokens", "reorder_and_upcast_attn"),
     .keys = GK_KEY_TABLES(gk_size_keys, keys),
     .tensors = GK_TENSOR_TABLES(tensors),
     .tokenizer_class = "GPT2Tokenizer"},
    {.info = {"gpt_bigcode", "GPTBigCodeForCausalLM", "starcoder"},
     .defaults = GK_JSON("n_positions": 1024, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true,
                         "multi_query": true),
     .fixed = GK_GELU("activation_function") GK_JSON(, "scale_attn_weights": true),
     .ignored_keys = GK_KEYS("*attention_softmax_in_fp32", "num_key_value_heads", "inference_runner", "max_batch_size",
                             "max_sequence_length", "pad_key_length", "pre_allocate_kv_cache", "validate_runner_input"),
     .keys = GK_KEY_TABLES(gk_size_keys, keys), .write_keys = write_starcoder_heads,
     .tensors = GK_TENSOR_TABLES(starcoder, tensors), .tokenizer_class = "GPT2Tokenizer"},
    {.info = {"starcoder2", "Starcoder2ForCausalLM", "starcoder2"},
     .defaults = GK_JSON("max_position_embeddings": 4096, "layer_norm_eps": 1e-5, "tie_word_embeddings": true,
                         "num_key_value_heads": 2),
     .spellings = GK_JSON("norm_epsilon": "layer_norm_eps"),
     .fixed = GK_GELU("hidden_act") GK_JSON(, "use_bias": true, "mlp_type": "default", "norm_type": "layer_norm"),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_layer_norm_keys),
     .tensors = GK_TENSOR_TABLES(starcoder2, gk_decoder_tensors), .tokenizer_class = "GPT2Tokenizer"},
    {0},
};
// clang-format on
