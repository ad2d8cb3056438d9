/* Reads adapter_config.json. */
#include "libgguf/base/pattern.h"
#include "libgguf/import/adapter/adapter.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

// clang-format off
/* These say how the adapter was trained, or which modules it has, as its tensors do too. */
static const char *const harmless[] = {
    "task_type", "auto_mapping", "peft_version", "inference_mode", "base_model_name_or_path", "revision",
    "target_modules*", "target_parameters", "exclude_modules", "modules_to_*", "layers_to_transform", "layers_pattern",
    "bias", "fan_in_fan_out", "ensure_weight_tying", "rank_pattern", "alpha_pattern",
    "lora_dropout", "megatron_core", "runtime_config", "qalora_group_size", "eva_config", "velora_config",
    "loftq_config", "corda_config", "lora_ga_config", /* "init_lora_weights" says whether these were used */
    "enable_lora", "merge_weights", "unsloth_*", "_*",
    NULL,
};
// clang-format on

static gk_status check_kind(const gk_config *settings, gk_error *err)
{
    const json_t *kind = gk_config_get(settings, "peft_type");
    if (!json_is_string(kind) || strcasecmp(json_string_value(kind), "LORA") != 0)
        return gk_member_refuse("peft_type", kind, ", and only a LoRA can be read; " GK_PEFT_ADVICE, err);
    if (json_is_true(gk_config_get(settings, "use_dora")))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "it is a DoRA, which also scales each row; " GK_PEFT_ADVICE);
    const json_t *start = gk_config_get(settings, "init_lora_weights");
    if (json_is_string(start) &&
        !gk_key_is_among(json_string_value(start), GK_KEYS("gaussian", "eva", "orthogonal", "mica")))
        return gk_member_refuse("init_lora_weights", start, ", which changes the base's weights too; " GK_PEFT_ADVICE,
                                err);
    return GK_OK;
}

static gk_status read_alpha(const char *key, const json_t *value, double *alpha, gk_error *err)
{
    *alpha = value ? json_number_value(value) : 8;
    if ((!value || json_is_number(value)) && fabs(*alpha) <= 1e30)
        return GK_OK;
    return gk_member_refuse(key, value, ", and must be a finite number", err);
}

static gk_status read_rank(const char *key, const json_t *value, uint64_t *rank, gk_error *err)
{
    *rank = value ? (uint64_t)json_integer_value(value) : 8;
    if (*rank >= 1 && *rank <= INT32_MAX)
        return GK_OK;
    return gk_member_refuse(key, value, ", and must be a whole number above 0", err);
}

/* An activated LoRA applies only after these tokens. */
static gk_status write_invocation(gk_import *job, gk_error *err)
{
    const json_t *list = gk_config_get(&job->adapter->settings, "alora_invocation_tokens");
    const size_t count = json_array_size(list);
    if (gk_json_is_off(list))
        return GK_OK;
    gk_config_get(&job->adapter->settings, "invocation_string");
    uint32_t *tokens = calloc(count + 1, sizeof *tokens);
    if (!tokens)
        return gk_fail_memory(err);
    bool is_sound = count > 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *token = json_array_get(list, i);
        is_sound &= json_is_integer(token) && (uint64_t)json_integer_value(token) <= INT32_MAX;
        tokens[i] = (uint32_t)json_integer_value(token);
    }
    const gk_status status =
        is_sound ? gk_writer_set(job->writer, GK_KEY_INVOCATION, GK_VALUE_ARRAY,
                                 &(gk_list){GK_VALUE_U32, count, tokens}, err)
                 : gk_member_refuse("alora_invocation_tokens", list, ", and must be a list of tokens", err);
    free(tokens);
    return status;
}

static gk_status read_members(gk_import *job, gk_error *err)
{
    gk_adapter *adapter = job->adapter;
    const gk_config *settings = &adapter->settings;
    GK_TRY(check_kind(settings, err));
    uint64_t rank;
    GK_TRY(read_rank("r", gk_config_get(settings, "r"), &rank, err));
    GK_TRY(read_alpha("lora_alpha", gk_config_get(settings, "lora_alpha"), &adapter->alpha, err));
    adapter->is_rank_stabilized = json_is_true(gk_config_get(settings, "use_rslora"));
    adapter->alpha = (float)(adapter->alpha * (adapter->is_rank_stabilized ? sqrt((double)rank) : 1));
    GK_TRY(gk_writer_set(job->writer, GK_KEY_LORA_ALPHA, GK_VALUE_F32, &(float){(float)adapter->alpha}, err));
    GK_TRY(write_invocation(job, err));

    const char *key;
    json_t *value;
    gk_config_ignore(settings, harmless);
    json_object_foreach(settings->unread, key, value)
    {
        if (!gk_json_is_off(value))
            return gk_member_refuse(key, value, ", which may make it more than a plain LoRA; " GK_PEFT_ADVICE, err);
    }
    return GK_OK;
}

gk_status gk_adapter_read_settings(gk_import *job, gk_error *err)
{
    gk_adapter *adapter = job->adapter;
    const gk_status status = gk_folder_json(job->folder, GK_ADAPTER_FILE, GK_REQUIRED, &adapter->document, err);
    if (status == GK_ERR_IO && !gk_folder_has(job->folder, GK_ADAPTER_FILE) &&
        gk_folder_has(job->folder, GK_CONFIG_FILE))
        return GK_FOLDER_FAIL(job->folder, "", err, GK_ERR_ARGUMENT,
                              "this is a whole model, with no " GK_ADAPTER_FILE ", and not an adapter%s",
                              job->checkpoint->options.base ? ", so leave out `base`" : "");
    GK_TRY(status);
    GK_TRY(gk_config_add(&adapter->settings, adapter->document, err));
    return gk_folder_blame(job->folder, GK_ADAPTER_FILE, read_members(job, err), err);
}

/* Gives the value of the first pattern that matches the end of the module's name, or else the usual one. */
static gk_status look_up(const gk_adapter *adapter, const char *patterns, const char *usual, const char *module,
                         const json_t **out, gk_error *err)
{
    const char *key;
    json_t *value;
    json_t *table = gk_config_get(&adapter->settings, patterns);
    *out = gk_config_get(&adapter->settings, usual);
    json_object_foreach(table, key, value)
    {
        char *text = gk_aprintf("^(.*\\.)?(%s)$", key);
        gk_pattern *pattern = NULL;
        bool found = false;
        gk_status status = text ? gk_pattern_new(text, strlen(text), false, &pattern, err) : gk_fail_memory(err);
        if (status == GK_OK)
            status = gk_pattern_search(pattern, module, &found, err);
        gk_pattern_free(pattern);
        free(text);
        GK_TRY(gk_fail_in(err, status, "'%s' of " GK_ADAPTER_FILE ", '%.100s'", patterns, key));
        if (found) {
            *out = value;
            break;
        }
    }
    return GK_OK;
}

gk_status gk_adapter_module(const gk_adapter *adapter, const char *module, uint64_t *rank, double *scale, gk_error *err)
{
    const json_t *value;
    GK_TRY(look_up(adapter, "rank_pattern", "r", module, &value, err));
    GK_TRY(read_rank("rank_pattern", value, rank, err));
    GK_TRY(look_up(adapter, "alpha_pattern", "lora_alpha", module, &value, err));
    GK_TRY(read_alpha("alpha_pattern", value, scale, err));
    *scale /= adapter->is_rank_stabilized ? sqrt((double)*rank) : (double)*rank;
    return GK_OK;
}
