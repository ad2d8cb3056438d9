/* The encoders that normalize before each block, and have rope: ModernBERT, EuroBERT and NeoBERT. */
#include "libgguf/import/import.h"

#define PATTERN "attention.sliding_window_pattern"

/* ---- ModernBERT ---- */

/* Whether the first layer of each period, and no other, has full attention. */
static bool has_period(const json_t *layer_types, uint32_t period)
{
    for (size_t i = 0; i < json_array_size(layer_types); i++) {
        if (!gk_json_is(json_array_get(layer_types, i), i % period ? "sliding_attention" : "full_attention"))
            return false;
    }
    return true;
}

static gk_status write_pattern(gk_import *job, gk_error *err)
{
    uint32_t period;
    GK_TRY(gk_config_count(job->config, "global_attn_every_n_layers", GK_REQUIRED_NUMBER, &period, err));
    if (has_period(gk_config_get(job->config, "layer_types"), period))
        return gk_metadata_set_count(job, PATTERN, period, err);
    const gk_key_map list = {
        .from = "layer_types", .to = PATTERN, GK_COPY_BOOL, .is_per_layer = true, .choices = GK_SLIDING_LAYERS};
    return gk_metadata_copy(job, &list, err);
}

static gk_status settle_modernbert_heads(gk_import *job, gk_error *err)
{
    GK_TRY(gk_metadata_classifier(job, err));
    if (job->pooling != GK_POOLING_RANK)
        gk_leave_out_heads(job, GK_KEYS("head.*", "decoder.*", "classifier.*"));
    return GK_OK;
}

static bool needs_head(const gk_import *job, const char *name)
{
    return job->pooling == GK_POOLING_RANK && gk_starts_with(name, "cls.") && strcmp(name, "cls.bias") != 0;
}

/* ---- EuroBERT and NeoBERT ---- */

static gk_status leave_out_predictions(gk_import *job, gk_error *err)
{
    (void)err;
    gk_leave_out_heads(job, GK_KEYS("lm_head.*", "decoder.*"));
    return GK_OK;
}

/* NeoBERT's rows go by heads, each with its query, key and value. llama.cpp takes all the queries first. */
static gk_selection select_by_kind(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)t, (void)step;
    const uint64_t length = (uint64_t)gk_head_length(job);
    const uint64_t n_heads = job->hparams.layers[0].n_heads;
    return (gk_selection){.group = 3 * length * n_heads, .runs = {{0, length, {{n_heads, 3 * length}, {3, length}}}}};
}

/* Its gated block has two thirds of "intermediate_size", rounded up to a multiple of 8. */
static gk_status write_neobert_keys(gk_import *job, gk_error *err)
{
    uint32_t size;
    GK_TRY(gk_config_count(job->config, "intermediate_size", GK_REQUIRED_NUMBER, &size, err));
    return gk_metadata_set_count(job, "feed_forward_length", (2 * size / 3 + 7) / 8 * 8, err);
}

static gk_status settle_neobert_heads(gk_import *job, gk_error *err)
{
    GK_TRY(leave_out_predictions(job, err));
    GK_TRY(gk_metadata_classifier(job, err));
    job->pooling = job->pooling ? job->pooling : GK_POOLING_CLS; /* as its authors advise */
    return gk_metadata_set_count(job, "pooling_type", job->pooling, err);
}

// clang-format off
static const gk_tensor_map modernbert[] = {
    {.from = "embeddings.tok_embeddings", .to = "token_embd"},
    {.from = "embeddings.norm", .to = "token_embd_norm"},
    {.from = "layers.{layer}.attn_norm", .to = "attn_norm"},
    {.from = "layers.{layer}.attn.Wqkv", .to = "attn_qkv"},
    {.from = "layers.{layer}.attn.Wo", .to = "attn_output"},
    {.from = "layers.{layer}.mlp_norm", .to = "ffn_norm"},
    {.from = "layers.{layer}.mlp.Wi", .to = "ffn_up"},
    {.from = "layers.{layer}.mlp.Wo", .to = "ffn_down"},
    {.from = "final_norm", .to = "output_norm"},
    {.from = "head.dense", .to = "cls"},
    {.from = "head.norm", .to = "cls.norm"},
    {.from = "classifier", .to = "cls.output"},
    {0},
};
static const gk_key_map modernbert_keys[] = {
    {.from = "intermediate_size", .to = "feed_forward_length"},
    {.from = "norm_eps", .alias = "layer_norm_eps", .to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL},
    {.from = "local_attention", .to = "attention.sliding_window"},
    {.from = "hidden_activation", .to = "hidden_activation", .kind = GK_COPY_STRING,
     .choices = GK_JSON("gelu": "gelu", "gelu_new": "gelu_new", "gelu_pytorch_tanh": "gelu_pytorch_tanh",
                        "silu": "silu", "swish": "silu")},
    {.from = "classifier_activation", .to = "classifier.activation", .kind = GK_COPY_STRING,
     .choices = GK_JSON("gelu": "gelu", "silu": "silu", "tanh": "tanh")},
    {.from = "classifier_pooling", .to = "classifier.pooling_type", .choices = GK_JSON("mean": 1, "cls": 2)},
    {0},
};

static const gk_tensor_map neobert[] = {
    {.from = "encoder", .to = "token_embd"},
    {.from = "transformer_encoder.{layer}.attention_norm", .to = "attn_norm"},
    {.from = "transformer_encoder.{layer}.qkv", .to = "attn_qkv", GK_STEPS(GK_SELECT_ROWS(select_by_kind))},
    {.from = "transformer_encoder.{layer}.wo", .to = "attn_output"},
    {.from = "transformer_encoder.{layer}.ffn_norm", .to = "ffn_norm"},
    {.from = "transformer_encoder.{layer}.ffn.w12", .to = "ffn_up"},
    {.from = "transformer_encoder.{layer}.ffn.w3", .to = "ffn_down"},
    {.from = "layer_norm", .to = "enc.output_norm"},
    {.from = "dense", .to = "cls"},
    {.from = "classifier", .to = "cls.output"},
    {0},
};
static const gk_key_map neobert_keys[] = {
    {.from = "max_length", .to = "context_length"},
    {.from = "norm_eps", .to = "attention.layer_norm_rms_epsilon", .kind = GK_COPY_REAL},
    {0},
};

const gk_family gk_modernbert_families[] = {
    {.info = {"modernbert", "ModernBertModel", "modern-bert"},
     .other_classes = GK_KEYS("ModernBertForMaskedLM", "ModernBertForSequenceClassification"),
     .defaults = GK_JSON("max_position_embeddings": 8192, "norm_eps": 1e-5, "local_attention": 128,
                         "global_attn_every_n_layers": 3, "rope_theta": 160000, "rope_local_base_freq": 10000,
                         "hidden_activation": "gelu", "classifier_activation": "gelu", "classifier_pooling": "cls"),
     .spellings = GK_JSON("global_rope_theta": "rope_theta", "local_rope_theta": "rope_local_base_freq"),
     .fixed = GK_ENCODER,
     .ignored_keys = GK_KEYS(GK_ENCODER_IGNORED, "layer_norm_eps", "position_embedding_type", "*_bias", "sparse_pred*",
                             "initializer_cutoff_factor", "deterministic_flash_attn", "reference_compile",
                             "repad_logits_with_grad"),
     .keys = GK_KEY_TABLES(gk_size_keys, modernbert_keys, gk_encoder_keys), .write_keys = write_pattern,
     .has_own_layers = true, .has_sliding_rope = true, .rope_scalings = GK_ROPE_SCALINGS({0}),
     .tensors = GK_TENSOR_TABLES(modernbert), .write_stored_keys = settle_modernbert_heads, .needs = needs_head},
    {.info = {"eurobert", "EuroBertModel", "eurobert"}, .other_classes = GK_KEYS("EuroBertForMaskedLM"),
     .adopted_code = "modeling_eurobert.EuroBertModel",
     .defaults = GK_JSON("max_position_embeddings": 8192, "rms_norm_eps": 1e-5), .fixed = GK_SILU "," GK_ENCODER,
     .ignored_keys = GK_KEYS(GK_ENCODER_IGNORED, "*_pooling", "*_token"),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_encoder_keys),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors), .write_stored_keys = leave_out_predictions},
    {.info = {"neobert", "NeoBERT", "neo-bert"}, .tokenizer_class = "BertTokenizer",
     .other_classes = GK_KEYS("NeoBERTLMHead", "NeoBERTForSequenceClassification"), .adopted_code = "model.NeoBERT",
     .defaults = GK_JSON("norm_eps": 1e-6), .spellings = GK_JSON("dim_head": "head_dim"), .fixed = GK_ENCODER,
     .ignored_keys = GK_KEYS(GK_ENCODER_IGNORED, "*_init_range", "kwargs", "pretrained_model_name_or_path",
                             "trust_remote_code"),
     .keys = GK_KEY_TABLES(neobert_keys, gk_size_keys, gk_encoder_keys), .write_keys = write_neobert_keys,
     .tensors = GK_TENSOR_TABLES(neobert), .write_stored_keys = settle_neobert_heads, .needs = needs_head},
    {0},
};
// clang-format on
