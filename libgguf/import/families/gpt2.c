/* GPT-2. */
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
    {0},
};
// clang-format on
