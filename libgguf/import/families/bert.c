/* BERT, and the encoders that normalize after each block as it does: DistilBERT, RoBERTa, XLM-R, Nomic's and Jina's. */
#include "libgguf/import/import.h"

#include <stdio.h>

/* ---- Names and keys ---- */

/* A class with a head puts a prefix before the encoder's names, and the oldest files have TensorFlow's for norms. */
static const char *usual_name(const gk_import *job, const char *name, char buffer[GK_NAME_BYTES])
{
    (void)job;
    for (const char *const *prefix = GK_KEYS("bert.", "roberta.", "distilbert.", "nomic_bert.", "transformer.");
         *prefix; prefix++)
        gk_skip_prefix(&name, *prefix);
    const char *suffix = gk_ends_with(name, ".gamma") ? "weight" : gk_ends_with(name, ".beta") ? "bias" : NULL;
    if (!suffix)
        return name;
    snprintf(buffer, GK_NAME_BYTES, "%.*s.%s", (int)(strrchr(name, '.') - name), name, suffix);
    return buffer;
}

static gk_status write_token_types(gk_import *job, gk_error *err)
{
    uint32_t count;
    GK_TRY(gk_config_count(job->config, "type_vocab_size", GK_REQUIRED_NUMBER, &count, err));
    return gk_writer_set_u32(job->writer, "tokenizer.ggml.token_type_count", count, err);
}

/* Only a classifier uses the pooler. */
static gk_status settle_heads(gk_import *job, gk_error *err)
{
    if (gk_family_map_to(job->family, "cls.output"))
        GK_TRY(gk_metadata_classifier(job, err));
    const bool classifies = job->pooling == GK_POOLING_RANK;
    gk_leave_out(job, "*embeddings.position_ids");
    if (!classifies || gk_has_stored(job, "classifier.dense.*"))
        gk_leave_out(job, "*pooler.dense.*");
    gk_leave_out_heads(job, GK_KEYS("cls.*", "lm_head.*", "vocab_*", classifies ? "" : "*classifier.*"));
    return GK_OK;
}

static bool needs_biases(const gk_import *job, const char *name)
{
    if (gk_starts_with(name, "cls."))
        return job->pooling == GK_POOLING_RANK;
    if (strcmp(name, "token_types.weight") == 0)
        return gk_family_map_to(job->family, "token_types");
    return gk_key_is_among(name, GK_KEYS("*.attn_[qkv].bias", "*.attn_qkv.bias", "*.attn_output.bias", "*.ffn_*.bias"));
}

/* ---- BERT and DistilBERT ---- */

static gk_status warn_of_token_types(gk_import *job, gk_error *err)
{
    (void)err;
    if (job->pooling != GK_POOLING_RANK || json_integer_value(gk_config_get(job->config, "type_vocab_size")) < 2)
        return GK_OK;
    return gk_folder_warn(job->folder, "",
                          "llama.cpp gives the second text of a pair the token type of the first, so its scores for "
                          "pairs can be far from the checkpoint's");
}

/* DistilBERT's head has a ReLU, which llama.cpp lacks. GELU(32 x) / 32 is within 0.006 of it, and equal to it unless x
 * is near 0. A larger factor would leave the last matrix too small for the 16-bit scales of quantized types. */
static double sharpening(const gk_import *job)
{
    (void)job;
    return 32;
}

static double undo_sharpening(const gk_import *job)
{
    return 1 / sharpening(job);
}

static gk_status settle_distilbert_heads(gk_import *job, gk_error *err)
{
    GK_TRY(settle_heads(job, err));
    if (job->pooling != GK_POOLING_RANK)
        return GK_OK;
    return gk_metadata_set(job, "classifier.activation", GK_VALUE_STRING, &(gk_string){"gelu", strlen("gelu")}, err);
}

/* ---- RoBERTa, whose positions start after the id of its padding token ---- */

static uint64_t first_position(const gk_import *job)
{
    return (uint64_t)json_integer_value(gk_config_get(job->config, "pad_token_id")) + 1;
}

static gk_selection select_positions(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)t;
    return (gk_selection){.group = first_position(job) + step->shape.n_rows,
                          .runs = {{.first = first_position(job), .length = step->shape.n_rows}}};
}

static gk_status write_roberta_keys(gk_import *job, gk_error *err)
{
    const json_t *pad = gk_config_get(job->config, "pad_token_id");
    const uint32_t n_positions = gk_metadata_count(job, "context_length");
    if (!json_is_integer(pad) || json_integer_value(pad) < 0 || first_position(job) >= n_positions)
        return gk_config_refuse("pad_token_id", pad, ", but the positions must start after it", err);
    GK_TRY(gk_metadata_set_count(job, "context_length", n_positions - (uint32_t)first_position(job), err));
    return write_token_types(job, err);
}

/* ---- Nomic's ---- */

static bool needs_nomic(const gk_import *job, const char *name)
{
    const bool has_biases = json_is_true(gk_config_get(job->config, "qkv_proj_bias"));
    return (has_biases || !gk_ends_with(name, ".bias")) && needs_biases(job, name);
}

static gk_status settle_nomic_experts(gk_import *job, gk_error *err)
{
    const gk_stored *bias = gk_find_stored(job, "*mlp.experts.bias");
    if (!bias)
        return settle_heads(job, err);
    return gk_fail(err, GK_ERR_UNSUPPORTED,
                   "llama.cpp cannot add '%.200s' after the experts; `skipped_tensors` 'experts.bias' leaves those "
                   "biases out, as its own converter does",
                   bias->name);
}

static const gk_family nomic_with_experts;

static const gk_family *nomic_variant(const gk_checkpoint *checkpoint, const json_t *config)
{
    (void)checkpoint;
    return json_integer_value(json_object_get(config, "moe_every_n_layers")) > 0 ? &nomic_with_experts : NULL;
}

/* ---- Jina's second generation ---- */

/* The schema goes by the tensor's own shape to see that the gate is in it. */
static gk_status settle_jina_tensors(gk_import *job, gk_error *err)
{
    for (uint32_t layer = 0; layer < job->hparams.n_layers; layer++) {
        char name[32];
        snprintf(name, sizeof name, "blk.%u.ffn_up.weight", layer);
        gk_transform *t;
        GK_TRY(gk_transform_add(&job->transforms, name, 1, &t, err));
        t->tensor.shape[1] = 2 * (uint64_t)gk_metadata_count(job, "feed_forward_length");
    }
    return settle_heads(job, err);
}

// clang-format off
static const gk_tensor_map embeddings[] = {
    {.from = "embeddings.word_embeddings", .to = "token_embd"},
    {.from = "embeddings.position_embeddings", .to = "position_embd"},
    {.from = "embeddings.LayerNorm", .to = "token_embd_norm"},
    {0},
};
static const gk_tensor_map token_types[] = {{.from = "embeddings.token_type_embeddings", .to = "token_types"}, {0}};
static const gk_tensor_map bert[] = {
    {.from = "encoder.layer.{layer}.attention.self.query", .to = "attn_q"},
    {.from = "encoder.layer.{layer}.attention.self.key", .to = "attn_k"},
    {.from = "encoder.layer.{layer}.attention.self.value", .to = "attn_v"},
    {.from = "encoder.layer.{layer}.attention.output.dense", .to = "attn_output"},
    {.from = "encoder.layer.{layer}.attention.output.LayerNorm", .to = "attn_output_norm"},
    {.from = "encoder.layer.{layer}.intermediate.dense", .to = "ffn_up"},
    {.from = "encoder.layer.{layer}.output.dense", .to = "ffn_down"},
    {.from = "encoder.layer.{layer}.output.LayerNorm", .to = "layer_output_norm"},
    {0},
};
static const gk_tensor_map bert_head[] = {
    {.from = "pooler.dense", .to = "cls"},
    {.from = "classifier", .to = "cls.output"},
    {0},
};
static const gk_tensor_map roberta[] = {
    {.from = "embeddings.position_embeddings", .to = "position_embd", GK_STEPS(GK_SELECT_ROWS(select_positions))},
    {.from = "classifier.dense", .to = "cls"},
    {.from = "classifier.out_proj", .to = "cls.output"},
    {0},
};
static const gk_tensor_map distilbert[] = {
    {.from = "layer.{layer}.attention.q_lin", .to = "attn_q"},
    {.from = "layer.{layer}.attention.k_lin", .to = "attn_k"},
    {.from = "layer.{layer}.attention.v_lin", .to = "attn_v"},
    {.from = "layer.{layer}.attention.out_lin", .to = "attn_output"},
    {.from = "layer.{layer}.sa_layer_norm", .to = "attn_output_norm"},
    {.from = "layer.{layer}.ffn.lin1", .to = "ffn_up"},
    {.from = "layer.{layer}.ffn.lin2", .to = "ffn_down"},
    {.from = "layer.{layer}.output_layer_norm", .to = "layer_output_norm"},
    {.from = "pre_classifier", .to = "cls", GK_STEPS(GK_SCALE(sharpening))},
    {.from = "classifier.bias", .to = "cls.output", .default_suffix = ".bias"},
    {.from = "classifier", .to = "cls.output", GK_STEPS(GK_SCALE(undo_sharpening))},
    {0},
};
static const gk_tensor_map jina_v2[] = {
    {.from = "encoder.layer.{layer}.mlp.gated_layers", .to = "ffn_up"},
    {.from = "encoder.layer.{layer}.mlp.wo", .to = "ffn_down"},
    {.from = "encoder.layer.{layer}.mlp.layernorm", .to = "layer_output_norm"},
    {0},
};
/* Nomic's and Jina's third generation have the names of the flash-attention library, or else those of transformers. */
static const gk_tensor_map rotary[] = {
    {.from = "emb_ln", .to = "token_embd_norm"},
    {.from = "encoder.layers.{layer}.attn.Wqkv", .to = "attn_qkv"},
    {.from = "encoder.layers.{layer}.attn.out_proj", .to = "attn_output"},
    {.from = "encoder.layers.{layer}.mixer.Wqkv", .to = "attn_qkv"},
    {.from = "encoder.layers.{layer}.mixer.out_proj", .to = "attn_output"},
    {.from = "encoder.layers.{layer}.norm1", .to = "attn_output_norm"},
    {.from = "encoder.layers.{layer}.mlp.fc1", .to = "ffn_up"},
    {.from = "encoder.layers.{layer}.mlp.fc11", .to = "ffn_up"},
    {.from = "encoder.layers.{layer}.mlp.fc12", .to = "ffn_gate"},
    {.from = "encoder.layers.{layer}.mlp.fc2", .to = "ffn_down"},
    {.from = "encoder.layers.{layer}.mlp.router.layer", .to = "ffn_gate_inp"},
    {.from = "encoder.layers.{layer}.mlp.experts.mlp.w1", .to = "ffn_up_exps", GK_STEPS(GK_RESHAPE), ".weight"},
    {.from = "encoder.layers.{layer}.mlp.experts.mlp.w2", .to = "ffn_down_exps", GK_STEPS(GK_RESHAPE, GK_TRANSPOSE),
     ".weight"},
    {.from = "encoder.layers.{layer}.norm2", .to = "layer_output_norm"},
    {.from = "layers.{layer}.post_attention_layernorm", .to = "attn_output_norm"},
    {.from = "layers.{layer}.mlp.fc1", .to = "ffn_up"},
    {.from = "layers.{layer}.mlp.fc2", .to = "ffn_down"},
    {.from = "layers.{layer}.post_mlp_layernorm", .to = "layer_output_norm"},
    {0},
};

static const gk_key_map keys[] = {
    {.from = "intermediate_size", .to = "feed_forward_length"},
    {.from = "layer_norm_eps", .to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL},
    {0},
};
/* Past this length, Nomic's code stretches rope in a way that llama.cpp does not. */
static const gk_key_map nomic_context[] = {
    {.from = "max_trained_positions", .to = "context_length", .is_optional = true},
    {0},
};
static const gk_key_map nomic_experts[] = {
    {.from = "moe_every_n_layers", .to = "moe_every_n_layers"},
    {.from = "num_experts", .to = "expert_count"},
    {.from = "moe_top_k", .to = "expert_used_count"},
    {0},
};

/* llama.cpp has only the approximation by tanh, which is within 0.0005 of the exact GELU. */
#define GELU GK_JSON("hidden_act": ["gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_python"], ) GK_ENCODER
#define ABSOLUTE GELU GK_JSON(, "position_embedding_type": "absolute")
#define DEFAULTS GK_JSON("layer_norm_eps": 1e-12, "max_position_embeddings": 512, )
#define TWO_TYPES DEFAULTS GK_JSON("type_vocab_size": 2)
#define SHARED .rename = usual_name, .keys = GK_KEY_TABLES(gk_size_keys, keys, gk_encoder_keys), .needs = needs_biases
#define ROBERTA                                                                                   \
    SHARED, .defaults = TWO_TYPES GK_JSON(, "pad_token_id": 1), .fixed = ABSOLUTE,             \
    .tensors = GK_TENSOR_TABLES(roberta, embeddings, token_types, bert), .write_keys = write_roberta_keys, \
    .write_stored_keys = settle_heads, .ignored_keys = GK_KEYS(GK_ENCODER_IGNORED)
#define NOMIC_FIXED                                                                                                 \
    GK_ENCODER GK_JSON(, "causal": false, "prenorm": false, "parallel_block": false, "use_rms_norm": false,         \
                       "rotary_emb_fraction": [1.0, 1], "rotary_emb_interleaved": false,                            \
                       "rotary_emb_scale_base": null, "scale_attn_weights": true,                                   \
                       "scale_attn_by_inverse_layer_idx": false, )
#define NOMIC                                                                                                       \
    .rename = usual_name, .tensors = GK_TENSOR_TABLES(embeddings, token_types, rotary, gk_decoder_tensors),         \
    .write_keys = write_token_types, .needs = needs_nomic, .tokenizer_class = "BertTokenizer",                      \
    .adopted_code = "modeling_hf_nomic_bert.NomicBertModel",                                                        \
    .defaults = GK_JSON("layer_norm_eps": 1e-12, "max_position_embeddings": 2048, "type_vocab_size": 2,             \
                        "rope_theta": 1000),                                                                        \
    .spellings = GK_JSON("n_inner": "intermediate_size", "layer_norm_epsilon": "layer_norm_eps",                    \
                         "rotary_emb_base": "rope_theta"),                                                          \
    .ignored_keys = GK_KEYS(GK_ENCODER_IGNORED, "n_positions", "max_position_embeddings", "rotary_scaling_factor",  \
                            "dense_seq_output", "fused_*", "pad_vocab_size_multiple", "parallel_block_tied_norm",   \
                            "reorder_and_upcast_attn", "use_flash_attn", "use_xentropy", "add_pooling_layer",       \
                            "moe_every_n_layers", "moe_impl", "qkv_proj_bias", "mlp_fc*_bias")

static const gk_family nomic_with_experts = {
    .info = {"nomic_bert", "NomicBertModel", "nomic-bert-moe"}, NOMIC, .write_stored_keys = settle_nomic_experts,
    .fixed = NOMIC_FIXED GK_JSON("activation_function": "gelu", "moe_normalize_expert_weights": false,
                                 "num_shared_experts": 0, "expert_choice_router": false, "ffn_div": 1),
    .keys = GK_KEY_TABLES(nomic_context, gk_size_keys, keys, nomic_experts, gk_encoder_keys)};

const gk_family gk_bert_families[] = {
    {.info = {"bert", "BertModel", "bert"}, SHARED, .tokenizer_class = "BertTokenizer",
     .other_classes = GK_KEYS("BertForMaskedLM", "BertForPreTraining", "BertForSequenceClassification"),
     .defaults = TWO_TYPES, .fixed = ABSOLUTE,
     .ignored_keys = GK_KEYS(GK_ENCODER_IGNORED, "directionality", "pooler_*"),
     .tensors = GK_TENSOR_TABLES(embeddings, token_types, bert, bert_head), .write_keys = write_token_types,
     .write_stored_keys = settle_heads, .finish = warn_of_token_types},
    {.info = {"distilbert", "DistilBertModel", "bert"}, SHARED, .tokenizer_class = "DistilBertTokenizer",
     .other_classes = GK_KEYS("DistilBertForMaskedLM", "DistilBertForSequenceClassification"),
     .defaults = DEFAULTS GK_JSON("type_vocab_size": 1), .fixed = GELU,
     .spellings = GK_JSON("dim": "hidden_size", "hidden_dim": "intermediate_size", "n_heads": "num_attention_heads",
                          "n_layers": "num_hidden_layers", "activation": "hidden_act"),
     .ignored_keys = GK_KEYS(GK_ENCODER_IGNORED, "sinusoidal_pos_embds", "tie_weights_"),
     .tensors = GK_TENSOR_TABLES(embeddings, distilbert), .write_keys = write_token_types,
     .write_stored_keys = settle_distilbert_heads},
    {.info = {"roberta", "RobertaModel", "bert"}, ROBERTA, .tokenizer_class = "RobertaTokenizer",
     .other_classes = GK_KEYS("RobertaForMaskedLM", "RobertaForSequenceClassification")},
    {.info = {"xlm-roberta", "XLMRobertaModel", "bert"}, ROBERTA, .tokenizer_class = "XLMRobertaTokenizer",
     .other_classes = GK_KEYS("XLMRobertaForMaskedLM", "XLMRobertaForSequenceClassification")},
    {.info = {"camembert", "CamembertModel", "bert"}, ROBERTA, .tokenizer_class = "CamembertTokenizer",
     .other_classes = GK_KEYS("CamembertForMaskedLM", "CamembertForSequenceClassification")},
    {.info = {"nomic_bert", "NomicBertModel", "nomic-bert"}, NOMIC, .variant = nomic_variant,
     .other_classes = GK_KEYS("NomicBertForMaskedLM"), .write_stored_keys = settle_heads,
     .fixed = NOMIC_FIXED GK_JSON("activation_function": "swiglu", "mlp_fc1_bias": false, "mlp_fc2_bias": false, )
              GK_SILU,
     .keys = GK_KEY_TABLES(nomic_context, gk_size_keys, keys, gk_encoder_keys)},
    {.info = {"jina_bert", "JinaBertModel", "jina-bert-v2"}, .rename = usual_name, .has_own_rope = true,
     .other_classes = GK_KEYS("JinaBertForMaskedLM"), .tokenizer_class = "BertTokenizer",
     .adopted_code = "modeling_bert.JinaBertModel", .defaults = TWO_TYPES,
     .fixed = GELU GK_JSON(, "position_embedding_type": "alibi", "feed_forward_type": "geglu"),
     .ignored_keys = GK_KEYS(GK_ENCODER_IGNORED, "emb_pooler", "model_max_length"),
     .keys = GK_KEY_TABLES(gk_size_keys, keys, gk_encoder_keys), .write_keys = write_token_types,
     .tensors = GK_TENSOR_TABLES(embeddings, token_types, jina_v2, bert), .write_stored_keys = settle_jina_tensors},
    {.info = {"jina_embeddings_v3", "JinaEmbeddingsV3Model", "jina-bert-v3"}, SHARED, .fixed = GELU,
     .defaults = GK_JSON("layer_norm_eps": 1e-5, "type_vocab_size": 1, "rope_theta": 20000),
     .ignored_keys = GK_KEYS(GK_ENCODER_IGNORED), .tokenizer_class = "XLMRobertaTokenizer",
     .tensors = GK_TENSOR_TABLES(embeddings, token_types, rotary, gk_decoder_tensors), .write_keys = write_token_types,
     .write_stored_keys = settle_heads},
    {0},
};
// clang-format on
