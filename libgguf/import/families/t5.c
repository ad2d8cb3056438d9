/* T5, mT5 and UMT5, whole or as their encoders alone. */
#include "libgguf/import/import.h"

#include <math.h>

static bool is_gated(const gk_import *job)
{
    const json_t *flag = gk_config_get(job->config, "is_gated_act");
    const char *kind = json_string_value(gk_config_get(job->config, "feed_forward_proj"));
    return flag ? json_is_true(flag) : kind && gk_starts_with(kind, "gated-");
}

/* llama.cpp takes the activation to be GELU if there is a gate, and otherwise ReLU. */
static gk_status check_activation(gk_import *job, gk_error *err)
{
    const char *key = gk_config_get(job->config, "dense_act_fn") ? "dense_act_fn" : "feed_forward_proj";
    const char *name = json_string_value(gk_config_get(job->config, key));
    if (is_gated(job) ? name && gk_key_is_among(name, GK_KEYS("gated-gelu", "gelu", "gelu_new", "gelu_pytorch_tanh"))
                      : name && strcmp(name, "relu") == 0)
        return GK_OK;
    return gk_config_refuse(key, gk_config_get(job->config, key),
                            ", but llama.cpp's T5 has either ReLU, or GELU with a gate", err);
}

/* llama.cpp gives the decoder's cache as many layers as the encoder has. */
static gk_status write_decoder_keys(gk_import *job, gk_error *err)
{
    const uint32_t n_layers = gk_metadata_count(job, "block_count");
    uint32_t count;
    GK_TRY(gk_config_count(job->config, "num_decoder_layers", n_layers, &count, err));
    if (count > n_layers)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "llama.cpp's T5 cannot have more layers in its decoder than its encoder");
    GK_TRY(gk_metadata_set_count(job, "decoder_block_count", count, err));
    return check_activation(job, err);
}

/* The first T5 shrinks the decoder's output before the tied matrix, and llama.cpp does not. */
static double output_factor(const gk_import *job)
{
    const json_t *flag = gk_config_get(job->config, "scale_decoder_outputs");
    const json_t *tied = gk_config_get(job->config, "tie_word_embeddings");
    return json_is_false(flag ? flag : tied) ? 1 : 1 / sqrt(job->hparams.width);
}

/* The embedding has three names, and a file may have any of them. */
static gk_status keep_one_embedding(gk_import *job, gk_error *err)
{
    (void)err;
    bool has_one = false;
    for (const char *const *name = GK_KEYS("shared.*", "encoder.embed_tokens.*", "decoder.embed_tokens.*"); *name;
         name++) {
        if (has_one)
            gk_leave_out(job, *name);
        has_one = has_one || gk_has_stored(job, *name);
    }
    return GK_OK;
}

static gk_status keep_encoder(gk_import *job, gk_error *err)
{
    GK_TRY(keep_one_embedding(job, err));
    gk_leave_out_heads(job, GK_KEYS("decoder.block.*", "decoder.final_layer_norm.*", "lm_head.*"));
    return GK_OK;
}

/* In UMT5 every layer has its own biases for positions. The others share the first layer's. */
static bool needs(const gk_import *job, const char *name)
{
    const bool has_own_biases = gk_json_is(gk_config_get(job->config, "model_type"), "umt5");
    if (strstr(name, ".attn_rel_b."))
        return has_own_biases || strstr(name, ".blk.0.");
    return strstr(name, ".ffn_gate.weight") && is_gated(job);
}

// clang-format off
#define ROW(side, stored, gguf) {.from = side "oder.block.{layer}.layer." stored, .to = side ".blk.{layer}." gguf}
#define ATTENTION(side, stored, gguf)                                                        \
    ROW(side, stored ".q", gguf "attn_q"), ROW(side, stored ".k", gguf "attn_k"),            \
    ROW(side, stored ".v", gguf "attn_v"), ROW(side, stored ".o", gguf "attn_o"),            \
    ROW(side, stored ".relative_attention_bias", gguf "attn_rel_b")
#define FFN(side, n)                                                                                    \
    ROW(side, n ".layer_norm", "ffn_norm"), ROW(side, n ".DenseReluDense.wi", "ffn_up"),                \
    ROW(side, n ".DenseReluDense.wi_0", "ffn_gate"), ROW(side, n ".DenseReluDense.wi_1", "ffn_up"),     \
    ROW(side, n ".DenseReluDense.wo", "ffn_down")

static const gk_tensor_map encoder[] = {
    {.from = "shared", .to = "token_embd"},
    {.from = "encoder.embed_tokens", .to = "token_embd"},
    {.from = "decoder.embed_tokens", .to = "token_embd"},
    {.from = "encoder.final_layer_norm", .to = "enc.output_norm"},
    ROW("enc", "0.layer_norm", "attn_norm"), ATTENTION("enc", "0.SelfAttention", ""), FFN("enc", "1"),
    {0},
};
static const gk_tensor_map decoder[] = {
    {.from = "lm_head", .to = "output"},
    {.from = "decoder.final_layer_norm", .to = "dec.output_norm", GK_STEPS(GK_SCALE(output_factor))},
    ROW("dec", "0.layer_norm", "attn_norm"), ATTENTION("dec", "0.SelfAttention", ""),
    ROW("dec", "1.layer_norm", "cross_attn_norm"), ATTENTION("dec", "1.EncDecAttention", "cross_"), FFN("dec", "2"),
    {0},
};

static const gk_key_map keys[] = {
    {.from = "num_layers", .to = "block_count"},
    {.from = "n_positions", .to = "context_length"},
    {.from = "d_model", .to = "embedding_length"},
    {.from = "d_ff", .to = "feed_forward_length"},
    {.from = "num_heads", .to = "attention.head_count"},
    {.from = "d_kv", .to = "attention.key_length"},
    {.from = "d_kv", .to = "attention.value_length"},
    {.from = "layer_norm_epsilon", .to = "attention.layer_norm_rms_epsilon", .kind = GK_COPY_REAL},
    {.from = "relative_attention_num_buckets", .to = "attention.relative_buckets_count"},
    {0},
};
static const gk_key_map decoder_keys[] = {
    {.from = "decoder_start_token_id", .to = "decoder_start_token_id", .kind = GK_COPY_COUNT_OR_ZERO},
    {0},
};

#define DEFAULTS                                                                                                  \
    GK_JSON("n_positions": 512, "d_kv": 64, "layer_norm_epsilon": 1e-6, "relative_attention_num_buckets": 32,     \
            "decoder_start_token_id": 0, "tie_word_embeddings": true, )
#define RELU DEFAULTS GK_JSON("feed_forward_proj": "relu")
#define GATED DEFAULTS GK_JSON("feed_forward_proj": "gated-gelu")
#define SHARED                                                                                                    \
    .tokenizer_class = "T5Tokenizer", .has_own_rope = true, .needs = needs,                                       \
    .fixed = GK_JSON("relative_attention_max_distance": 128),                                                     \
    .ignored_keys = GK_KEYS("initializer_factor", "is_encoder_decoder", "scalable_attention", "num_decoder_layers", \
                            "scale_decoder_outputs", "max_new_tokens")
#define WHOLE                                                                                                     \
    SHARED, .keys = GK_KEY_TABLES(keys, decoder_keys), .write_keys = write_decoder_keys,                          \
    .tensors = GK_TENSOR_TABLES(encoder, decoder), .write_stored_keys = keep_one_embedding
#define ENCODER                                                                                                   \
    SHARED, .keys = GK_KEY_TABLES(keys), .write_keys = check_activation, .tensors = GK_TENSOR_TABLES(encoder),    \
    .write_stored_keys = keep_encoder

const gk_family gk_t5_families[] = {
    {.info = {"t5", "T5ForConditionalGeneration", "t5"}, WHOLE, .defaults = RELU,
     .other_classes = GK_KEYS("T5WithLMHeadModel", "T5Model")},
    {.info = {"mt5", "MT5ForConditionalGeneration", "t5"}, WHOLE, .other_classes = GK_KEYS("MT5Model"),
     .defaults = GATED GK_JSON(, "scale_decoder_outputs": false)},
    {.info = {"umt5", "UMT5ForConditionalGeneration", "t5"}, WHOLE, .other_classes = GK_KEYS("UMT5Model"),
     .defaults = GATED},
    {.info = {"t5_encoder", "T5EncoderModel", "t5encoder"}, ENCODER, .defaults = RELU},
    {.info = {"mt5_encoder", "MT5EncoderModel", "t5encoder"}, ENCODER, .defaults = GATED,
     .other_classes = GK_KEYS("UMT5EncoderModel")},
    {0},
};
// clang-format on
