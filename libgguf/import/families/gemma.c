/* Gemma 1 and 2, and the language model of Gemma 3. */
#include "libgguf/import/import.h"

#include <math.h>

#define QUERY_SCALAR "query_pre_attn_scalar"

/* Attention divides by the root of QUERY_SCALAR, for which GGUF has no key. llama.cpp assumes the length of a head, or
 * in the 27B models the width over the heads. Multiplying the queries by this factor makes up for any difference. */
static double query_factor(const gk_import *job, uint32_t layers_of_27b)
{
    const gk_hparams *h = &job->hparams;
    const uint32_t assumed = h->n_layers == layers_of_27b ? h->width / h->layers[0].n_heads : h->layers[0].key_length;
    return sqrt(assumed / json_number_value(gk_config_get(job->config, QUERY_SCALAR)));
}

static double gemma2_factor(const gk_import *job)
{
    return query_factor(job, 46);
}

static double gemma3_factor(const gk_import *job)
{
    return query_factor(job, job->hparams.arch->traits & GK_ARCH_NO_KV ? 0 : 62);
}

static gk_status check_query_scalar(gk_import *job, gk_error *err)
{
    return gk_config_real(job->config, QUERY_SCALAR, GK_REQUIRED_NUMBER, &(double){0}, err);
}

static gk_status write_gemma2_keys(gk_import *job, gk_error *err)
{
    for (const char *const *key = GK_KEYS("attn_logit_softcapping", "final_logit_softcapping"); *key; key++) {
        if (!gk_config_get(job->config, *key))
            return gk_config_refuse(*key, json_null(),
                                    ", but llama.cpp always caps; a cap such as 10000 comes close to none", err);
        GK_TRY(gk_metadata_copy(job, &(gk_key_map){.from = *key, .to = *key, .kind = GK_COPY_REAL}, err));
    }
    return check_query_scalar(job, err);
}

/* llama.cpp could turn only a part of each head, but transformers' Gemma cannot. */
static gk_status check_whole_rope(gk_import *job, gk_error *err)
{
    if (gk_metadata_count(job, "rope.dimension_count") == gk_head_length(job))
        return GK_OK;
    return GK_FOLDER_FAIL(
        job->folder, GK_CONFIG_FILE, err, GK_ERR_UNSUPPORTED,
        "'partial_rotary_factor' is below 1, but Gemma turns whole heads (`settings` KEY=VALUE overrides it)");
}

/* llama.cpp checks the shapes of EmbeddingGemma's two Dense modules against these keys. */
static gk_status write_dense_keys(gk_import *job, gk_error *err)
{
    static const char *const modules[][3] = {{"linear.weight", "dense_2_feat_in", "dense_2_feat_out"},
                                             {"second.linear.weight", "dense_3_feat_in", "dense_3_feat_out"}};
    for (size_t i = 0; i < GK_COUNT_OF(modules); i++) {
        const gk_stored *matrix = gk_find_stored(job, modules[i][0]);
        for (size_t k = 0; matrix && k < 2; k++)
            GK_TRY(gk_metadata_set_count(job, modules[i][k + 1], (uint32_t)gk_min(matrix->shape[k], INT32_MAX), err));
    }
    return GK_OK;
}

/* The class of EmbeddingGemma also serves embedders whose attention is causal. */
static const gk_family *embedder_variant(const gk_checkpoint *checkpoint, const json_t *config)
{
    (void)checkpoint;
    const bool is_bidirectional = json_is_true(json_object_get(config, "use_bidirectional_attention"));
    return is_bidirectional ? NULL : gk_family_find("Gemma3ForCausalLM");
}

// clang-format off
/* Gemma adds 1 to a norm's weights when it uses them, and llama.cpp does not. */
static const gk_tensor_map norms[] = {
    {.from = "norm", .to = "output_norm", .steps = GK_STEPS(GK_ADD(1))},
    {.from = "layers.{layer}.input_layernorm", .to = "attn_norm", .steps = GK_STEPS(GK_ADD(1))},
    {.from = "layers.{layer}.post_attention_layernorm", .to = "post_attention_norm", .steps = GK_STEPS(GK_ADD(1))},
    {.from = "layers.{layer}.pre_feedforward_layernorm", .to = "ffn_norm", .steps = GK_STEPS(GK_ADD(1))},
    {.from = "layers.{layer}.post_feedforward_layernorm", .to = "post_ffw_norm", .steps = GK_STEPS(GK_ADD(1))},
    {0},
};
static const gk_tensor_map gemma1[] = {
    {.from = "layers.{layer}.post_attention_layernorm", .to = "ffn_norm", .steps = GK_STEPS(GK_ADD(1))},
    {0},
};
static const gk_tensor_map gemma2[] = {
    {.from = "layers.{layer}.self_attn.q_proj", .to = "attn_q", .steps = GK_STEPS(GK_SCALE(gemma2_factor))},
    {0},
};
static const gk_tensor_map gemma3[] = {
    {.from = "layers.{layer}.self_attn.q_norm", .to = "attn_q_norm", GK_STEPS(GK_ADD(1), GK_SCALE(gemma3_factor))},
    {.from = "layers.{layer}.self_attn.k_norm", .to = "attn_k_norm", GK_STEPS(GK_ADD(1))},
    {0},
};
static const gk_tensor_map dense[] = {
    {.from = "linear", .to = "dense_2"},
    {.from = "second.linear", .to = "dense_3"},
    {0},
};
static const gk_key_map gemma3_keys[] = {
    {.from = "final_logit_softcapping", .to = "final_logit_softcapping", .kind = GK_COPY_REAL, .is_optional = true},
    {0},
};

#define GELU GK_JSON("hidden_activation": ["gelu_pytorch_tanh", "gelu_new"], \
                     "hidden_act": ["gelu_pytorch_tanh", "gelu_new", "gelu"])
#define DEFAULTS                                                                                               \
    GK_JSON("hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8, \
            "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,   \
            "rms_norm_eps": 1e-6, "tie_word_embeddings": true)
#define GEMMA3_SHARED                                                                                              \
    .defaults = DEFAULTS GK_JSON(, "max_position_embeddings": 131072, "rope_theta": 1e6, "rope_local_base_freq": 1e4), \
    .fixed = GELU GK_JSON(, "attn_logit_softcapping": null),                                                     \
    .write_keys = check_query_scalar,                                                                              \
    .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}), .has_sliding_rope = true, .finish = check_whole_rope
#define GEMMA3                                                                            \
    GEMMA3_SHARED, .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gemma3_keys),     \
    .tensors = GK_TENSOR_TABLES(gemma3, norms, gk_decoder_tensors)

const gk_family gk_gemma_families[] = {
    {.info = {"gemma", "GemmaForCausalLM", "gemma"},
     .defaults = GK_JSON("max_position_embeddings": 8192, "rms_norm_eps": 1e-6, "num_key_value_heads": 16,
                         "head_dim": 256, "tie_word_embeddings": true),
     .fixed = GELU GK_JSON(, "tie_word_embeddings": true), .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys),
     .tensors = GK_TENSOR_TABLES(gemma1, norms, gk_decoder_tensors), .finish = check_whole_rope},
    {.info = {"gemma2", "Gemma2ForCausalLM", "gemma2"},
     .defaults = DEFAULTS GK_JSON(, "max_position_embeddings": 8192, "attn_logit_softcapping": 50,
                                  "final_logit_softcapping": 30),
     .fixed = GELU GK_JSON(, "tie_word_embeddings": true),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys), .write_keys = write_gemma2_keys,
     .tensors = GK_TENSOR_TABLES(gemma2, norms, gk_decoder_tensors),
     .rope_scalings = GK_ROPE_SCALINGS({"linear", gk_rope_linear}), .finish = check_whole_rope},
    {.info = {"gemma3_text", "Gemma3ForCausalLM", "gemma3"}, GEMMA3},
    {.info = {"gemma3", "Gemma3ForConditionalGeneration", "gemma3"}, GEMMA3},
    {.info = {"embedding_gemma", "Gemma3TextModel", "gemma-embedding"}, GEMMA3_SHARED, .variant = embedder_variant,
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_encoder_keys), .write_stored_keys = write_dense_keys,
     .tensors = GK_TENSOR_TABLES(gemma3, norms, gk_decoder_tensors, dense), .ignored_keys = GK_KEYS("final_logit_*")},
    {0},
};
// clang-format on
