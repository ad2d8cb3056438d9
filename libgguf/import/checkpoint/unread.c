/* Checks the members of a configuration that conversion has not read. The lists follow the code of transformers 5.27,
 * and the configurations of published models. */
#include "libgguf/import/checkpoint/checkpoint.h"

#include <stdio.h>
#include <string.h>

// clang-format off
/* These change nothing that a trained model computes. */
static const char *const harmless[] = {
    /* Where the checkpoint came from, and how programs should load it */
    "_*", "name_or_path", "model_name", "*_version", "unsloth_*", "is_llama_config", "transformers.js_config",
    "dtype", "torch_dtype", "use_bfloat16", "torchscript", "attn_implementation", "experts_implementation",
    "use_cache", "cache_implementation", "pretraining_tp", "chunk_size_feed_forward",
    "return_dict", "output_attentions", "output_hidden_states", "output_past", "is_decoder", "tie_encoder_decoder",
    "language_model_only", "tokenizer_class", "*_token_id", "*_token_ids",
    /* Training */
    "*dropout*", "*_pdrop", "initializer_range", "gradient_checkpointing", "tf_legacy_loss", "output_router_logits",
    "router_aux_loss_coef", "router_jitter_noise", "finetuning_task",
    /* Heads for other tasks, and the vision tower, whose tensors are recognized by their names */
    "id2label", "label2id", "num_labels", "problem_type", "summary_*", "task_specific_params",
    "vision_config", "*_token_index", "mm_tokens_per_image",
    /* Facts that the tensors or other members also give */
    "attention_bias", "mlp_bias", "qkv_bias", "lm_head_bias", "n_ctx", "max_window_layers", "sliding_window_size",
    /* Defaults for generating text, which older versions of transformers saved here */
    "max_length", "min_length", "do_sample", "early_stopping", "num_beams", "num_beam_groups", "temperature", "top_k",
    "top_p", "typical_p", "*_penalty", "*no_repeat_ngram_size", "bad_words_ids", "num_return_sequences", "prefix",
    "output_scores", "return_dict_in_generate", "remove_invalid_values", "*suppress_tokens",
    NULL,
};

/* These change nothing while they are off, which is false, 0 or empty. Otherwise they are unknown. */
static const char *const harmless_if_off[] = {"rope_interleaved", "use_mrope", "model_args", "model_kwargs", NULL};

/* These change the computation of the architectures that have them, unless they are off. */
static const char *const changing_unless_off[] = {
    "attention_multiplier", "query_pre_attn_scalar", "scale_depth", "dim_model_base", "*_softcapping", "clip_qkv",
    "swiglu_limit", "use_qk_norm", "qk_layernorm", "alibi", "no_rope_layers", "no_rope_layer_interval",
    "attention_chunk_size", "attn_temperature_tuning", "parallel_attn", "use_parallel_residual", "per_layer_config",
    "add_cross_attention", "is_encoder_decoder", "pruned_heads", "shared_expert_intermediate_size", "n_shared_experts",
    "pooling", "classifier_pooling", "decision_format", "transformers_weights",
    "rope_*.llama_4_scaling_beta", "rope_*.alpha",
    /* Members of sentence-transformers' files */
    "do_lower_case", "use_residual", "truncate_dim", "config_args", "config_kwargs", "tokenizer_args",
    "processor_kwargs",
    NULL,
};

/* These change the computation unless they are 1. */
static const char *const changing_unless_one[] = {
    "embedding_multiplier", "residual_multiplier", "lm_head_multiplier", "*mup_*multiplier",
    "logits_scaling", "logit_scale", "scale_emb", "routed_scaling_factor", "rotary_pct", "rope_pct",
    "rope_ratio", "interpolate_factor", "full_attn_mod", "rope_*.long_mscale", "rope_*.short_mscale",
    NULL,
};
// clang-format on

typedef enum effect {
    HARMLESS,
    UNKNOWN,
    CHANGING,
} effect;

/* Whether a list or an object holds only items that change nothing: a no_rope_layers that gives every layer rope, or
 * harmless arguments with which sentence-transformers loads the model. */
static bool has_only_harmless_items(const char *key, const json_t *value)
{
    static const char *const harmless_arguments[] = {"trust_remote_code", "padding_side", "*dtype",
                                                     "attn_implementation", NULL};
    size_t n_harmless = 0;
    for (size_t i = 0; i < json_array_size(value) && strcmp(key, "no_rope_layers") == 0; i++)
        n_harmless += json_number_value(json_array_get(value, i)) == 1;
    for (void *at = json_object_iter((json_t *)value); at; at = json_object_iter_next((json_t *)value, at))
        n_harmless += gk_key_is_among(json_object_iter_key(at), harmless_arguments);
    return n_harmless > 0 && n_harmless == json_array_size(value) + json_object_size(value);
}

static effect effect_of(const char *key, const json_t *value)
{
    if (json_is_null(value) || has_only_harmless_items(key, value))
        return HARMLESS;
    if (gk_key_is_among(key, changing_unless_off))
        return gk_json_is_off(value) ? HARMLESS : CHANGING;
    if (gk_key_is_among(key, changing_unless_one))
        return json_number_value(value) == 1 ? HARMLESS : CHANGING;
    return gk_key_is_among(key, harmless) || (gk_json_is_off(value) && gk_key_is_among(key, harmless_if_off)) ? HARMLESS
                                                                                                              : UNKNOWN;
}

bool gk_member_is_harmless(const char *key, const json_t *value)
{
    return effect_of(key, value) == HARMLESS;
}

/* The keys with one effect, as a list for a message. */
typedef struct key_list {
    char text[480];
    size_t count;
} key_list;

static void append(key_list *list, const char *key)
{
    enum {
        KEY_BYTES = 80,
        ROOM = KEY_BYTES + sizeof ", '' and more",
    };
    const size_t length = strlen(list->text);
    if (length + ROOM <= sizeof list->text)
        snprintf(list->text + length, ROOM, "%s'%.*s'", list->count ? ", " : "", KEY_BYTES, key);
    else if (list->text[length - 1] == '\'')
        snprintf(list->text + length, sizeof list->text - length, " and more");
    list->count++;
}

gk_status gk_checkpoint_check_unread(const gk_checkpoint *c, const char *file, const gk_config *config, bool is_strict,
                                     gk_error *err)
{
    key_list lists[CHANGING + 1] = {0};
    const char *key;
    json_t *value;
    json_object_foreach(config->unread, key, value)
    {
        append(&lists[effect_of(key, value)], key);
    }
    if (lists[CHANGING].count > 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "%s can change what a model computes, and cannot be converted for llama.cpp's %s",
                       lists[CHANGING].text, c->family->info.architecture);
    if (lists[UNKNOWN].count > 0 && is_strict)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "converting %s never reads %s, which may change what the model computes",
                       c->family->info.model_type, lists[UNKNOWN].text);
    if (lists[UNKNOWN].count > 0)
        gk_folder_warn(&c->folder, "", "going on without %s of %s, which transformers' %s does not use either",
                       lists[UNKNOWN].text, file, c->family->info.class_name);
    return GK_OK;
}

gk_status gk_checkpoint_check_config(gk_checkpoint *c, gk_error *err)
{
    /* find_family() and the tokenizer read these in the document itself. */
    gk_config_ignore(&c->config, GK_KEYS("architectures", "model_type", "text_config", "bos_token_id", "eos_token_id",
                                         "unk_token_id", "sep_token_id", "pad_token_id", "mask_token_id",
                                         "eot_token_id", "eom_token_id"));
    if (c->family->ignored_keys)
        gk_config_ignore(&c->config, c->family->ignored_keys);
    gk_wrapper_ignore_encoders(c);
    GK_TRY(gk_override_check(c->settings, c->config.unread, c->family->info.model_type, err));

    /* An unknown member can matter only if some other code than the family's runs the model. */
    const char *type = json_string_value(json_object_get(c->document, "model_type"));
    const bool is_unknown = type && !gk_family_find(type) && !gk_wrapper_text_type(c->document, type);
    const bool is_strict = c->options.architecture || c->has_own_code || c->family->is_foreign || is_unknown;
    const gk_status status = gk_advise(gk_checkpoint_check_unread(c, GK_CONFIG_FILE, &c->config, is_strict, err),
                                       "`settings` KEY=null leaves out a key that this model does not need", err);
    if (status == GK_OK && c->has_own_code && !c->options.architecture)
        gk_folder_warn(&c->folder, "",
                       "'auto_map' names the checkpoint's own code, but the output computes what %s does",
                       c->family->info.class_name);
    return gk_folder_blame(&c->folder, GK_CONFIG_FILE, status, err);
}
