/* Reads how an embedding model makes one vector or score of a text: its sentence-transformers modules, or
 * embedding_config.json. llama.cpp runs the transformer, pools its output and, for Qwen3 and EmbeddingGemma, applies
 * linear layers. Its programs then normalize the vector, unless they are told not to. */
#include "libgguf/import/import.h"

#include <stdio.h>
#include <string.h>

#define PACKAGE "sentence_transformers."

enum {
    MAX_PATH_BYTES = 200
};

/* ---- Pooling ---- */

static const struct {
    const char *mode;
    const char *flag; /* the member that older versions set in place of `mode` */
    gk_pooling pooling;
} modes[] = {
    {"mean", "pooling_mode_mean_tokens", GK_POOLING_MEAN},
    {"cls", "pooling_mode_cls_token", GK_POOLING_CLS},
    {"lasttoken", "pooling_mode_lasttoken", GK_POOLING_LAST},
    {"max", "pooling_mode_max_tokens", GK_POOLING_NONE},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", GK_POOLING_NONE},
    {"weightedmean", "pooling_mode_weightedmean_tokens", GK_POOLING_NONE},
};

static gk_status read_pooling(gk_import *job, const gk_config *config, gk_error *err)
{
    static const char cause[] = ", but llama.cpp pools in just one way: by the mean, the first token or the last";
    const json_t *named = gk_config_get(config, "pooling_mode");
    const json_t *mode = json_array_size(named) == 1 ? json_array_get(named, 0) : named;
    for (size_t i = 0; i < GK_COUNT_OF(modes); i++) {
        const json_t *flag = gk_config_get(config, modes[i].flag);
        if (mode ? !gk_json_is(mode, modes[i].mode) : !json_is_true(flag) && json_number_value(flag) == 0)
            continue;
        if (!mode && (job->pooling || !modes[i].pooling))
            return gk_member_refuse(modes[i].flag, flag, cause, err);
        job->pooling = modes[i].pooling;
    }
    if (mode && !job->pooling)
        return gk_member_refuse("pooling_mode", named, cause, err);
    job->pooling = job->pooling ? job->pooling : GK_POOLING_MEAN;
    gk_config_ignore(config, GK_KEYS("*embedding_dimension"));
    if (json_is_false(gk_config_get(config, "include_prompt")) && job->pooling != GK_POOLING_LAST)
        return gk_member_refuse("include_prompt", json_false(), ", but llama.cpp pools the prompt's tokens too", err);
    return GK_OK;
}

static gk_status read_embedding_config(gk_import *job, const gk_config *config, gk_error *err)
{
    const json_t *pooling = gk_config_get(config, "pooling");
    if (pooling && !gk_json_is(pooling, "last_token"))
        return gk_member_refuse("pooling", pooling, ", and only \"last_token\" is known", err);
    job->pooling = pooling ? GK_POOLING_LAST : GK_POOLING_NONE;
    if (json_object_size(config->unread) > 0) /* the file has no specification, and llama.cpp takes no more from it */
        gk_folder_warn(job->folder, "",
                       "of " GK_EMBEDDING_FILE " only 'pooling' is converted, and not such members as '%.80s'",
                       json_object_iter_key(json_object_iter(config->unread)));
    json_object_clear(config->unread);
    return GK_OK;
}

/* ---- The other modules ---- */

static gk_status read_dense(gk_import *job, const gk_config *config, gk_error *err)
{
    if (!gk_family_map_to(job->family, "dense_2"))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "llama.cpp's %s cannot have a Dense module",
                       job->family->info.architecture);
    const json_t *activation = gk_config_get(config, "activation_function");
    if (!gk_json_is(activation, "torch.nn.modules.linear.Identity"))
        return gk_member_refuse("activation_function", activation,
                                ", but llama.cpp has no activation after a Dense module", err);
    for (const char *const *key = GK_KEYS("module_input_name", "module_output_name"); *key; key++) {
        const json_t *name = gk_config_get(config, *key);
        if (name && !gk_json_is(name, "sentence_embedding"))
            return gk_member_refuse(*key, name, ", but llama.cpp applies a Dense module to the pooled vector", err);
    }
    gk_config_ignore(config, GK_KEYS("in_features", "out_features", "bias")); /* its tensors say these too */
    return GK_OK;
}

static gk_status read_score(gk_import *job, const gk_config *config, gk_error *err)
{
    static const char *const keys[] = {"true_token_id", "false_token_id"};
    for (size_t i = 0; i < GK_COUNT_OF(keys); i++) {
        const json_t *id = gk_config_get(config, keys[i]);
        if (!json_is_integer(id))
            return gk_member_refuse(keys[i], id, ", but llama.cpp scores by the logits of two tokens", err);
        job->answers[i] = json_integer_value(id);
    }
    job->pooling = GK_POOLING_RANK;
    gk_config_ignore(config, GK_KEYS("module_input_name"));
    return GK_OK;
}

/* The members ignored here and below concern the model's caller, who prepares the texts and compares the vectors. */
static gk_status read_transformer(gk_import *job, const gk_config *config, gk_error *err)
{
    (void)job, (void)err;
    gk_config_ignore(config, GK_KEYS("max_seq_length", "query_length", "document_length", "transformer_task",
                                     "modality_config", "module_output_name", "processing_kwargs", "unpad_inputs"));
    return GK_OK;
}

static gk_status read_sentence_config(gk_import *job, const gk_config *config, gk_error *err)
{
    (void)err;
    const char *name = json_string_value(gk_config_get(config, "default_prompt_name"));
    const gk_string prompt = gk_json_text(json_object_get(gk_config_get(config, "prompts"), name));
    if (prompt.length > 0 && job->pooling != GK_POOLING_RANK)
        gk_folder_warn(job->folder, "",
                       "GGUF cannot hold the default prompt, so put it before each text yourself: '%.600s'",
                       prompt.data);
    gk_config_ignore(config, GK_KEYS("model_type", "similarity_fn_name", "activation_fn", "requirements"));
    return GK_OK;
}

/* ---- The list of modules ---- */

typedef enum module {
    START,
    TRANSFORMER,
    POOLING,
    DENSE,
    SECOND_DENSE,
    NORMALIZE,
    SCORE,
    DROPOUT,
    N_MODULES
} module;

static const struct {
    const char *name;
    unsigned follows; /* a bit for each module that may come just before it */
    gk_extra_reader *read;
} modules[N_MODULES] = {
    [TRANSFORMER] = {"Transformer", 1 << START, NULL},
    [POOLING] = {"Pooling", 1 << TRANSFORMER, read_pooling},
    [DENSE] = {"Dense", 1 << POOLING, read_dense},
    [SECOND_DENSE] = {"Dense", 1 << DENSE, read_dense},
    [NORMALIZE] = {"Normalize", 1 << POOLING | 1 << DENSE | 1 << SECOND_DENSE, NULL},
    [SCORE] = {"LogitScore", 1 << TRANSFORMER, read_score},
    [DROPOUT] = {"Dropout", ~0U, NULL}, /* it acts only in training */
};

/* Finds a module by its class alone, since classes have moved within the package. Returns START for an unknown one. */
static module find_module(const char *type)
{
    for (module which = TRANSFORMER; which < N_MODULES && strncmp(type, PACKAGE, strlen(PACKAGE)) == 0; which++) {
        if (strcmp(strrchr(type, '.') + 1, modules[which].name) == 0)
            return which;
    }
    return START;
}

static gk_status identify_module(const gk_import *job, const json_t *entry, module last, module *which, gk_error *err)
{
    const char *type = json_string_value(json_object_get(entry, "type"));
    const gk_string path = gk_json_text(json_object_get(entry, "path"));
    if (!type || !path.data)
        return gk_fail(err, GK_ERR_FORMAT, "a module lacks its 'type' or its 'path'");
    *which = find_module(type);
    if (*which == DENSE && last == DENSE && gk_family_map_to(job->family, "dense_3"))
        *which = SECOND_DENSE;
    if (*which == START)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "llama.cpp has nothing like the module '%.200s'", type);
    if (!(modules[*which].follows & 1U << last))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "llama.cpp cannot run the module '%.200s' after %s", type,
                       last == START ? "no Transformer" : modules[last].name);
    if (*which == TRANSFORMER && path.length > 0 && strcmp(path.data, ".") != 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "its Transformer is in '%.200s', and not in this folder", path.data);
    if (modules[*which].read && (path.length > MAX_PATH_BYTES || !gk_path_stays_inside(path)))
        return gk_fail(err, GK_ERR_FORMAT, "'%.200s' is no folder inside the checkpoint's", path.data);
    return GK_OK;
}

static gk_status read_modules(gk_import *job, const json_t *list, gk_error *err)
{
    module last = START;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        module which = START;
        GK_TRY(gk_checkpoint_blame_extra(job->checkpoint, GK_MODULES_FILE,
                                         identify_module(job, entry, last, &which, err), err));
        last = which == DROPOUT ? last : which;
        if (!modules[which].read)
            continue;
        const char *path = json_string_value(json_object_get(entry, "path"));
        char name[MAX_PATH_BYTES + sizeof "/" GK_CONFIG_FILE];
        snprintf(name, sizeof name, "%s/" GK_CONFIG_FILE, path);
        GK_TRY(gk_checkpoint_extra(job, name, GK_REQUIRED, modules[which].read, err));
        if (modules[which].read == read_dense)
            GK_TRY(gk_store_add_folder(&job->store, job->folder, path, which == DENSE ? "" : "second.", err));
    }
    GK_TRY(gk_checkpoint_extra(job, GK_TRANSFORMER_FILE, GK_OPTIONAL, read_transformer, err));
    return gk_checkpoint_extra(job, GK_SENTENCE_FILE, GK_OPTIONAL, read_sentence_config, err);
}

/* Gives NULL if there is no such file. */
static gk_status load_modules(gk_import *job, json_t **list, gk_error *err)
{
    gk_string text = {0};
    if (!gk_checkpoint_skips(job->checkpoint, GK_MODULES_FILE))
        GK_TRY(gk_folder_text(job->folder, GK_MODULES_FILE, GK_OPTIONAL, &text, err));
    if (!text.data)
        return GK_OK;
    gk_status status = gk_json_load(text, 0, NULL, list, err);
    if (status == GK_OK && json_array_size(*list) == 0)
        status = gk_fail(err, GK_ERR_FORMAT, "it is not a list of modules");
    return gk_checkpoint_blame_extra(job->checkpoint, GK_MODULES_FILE, status, err);
}

gk_status gk_metadata_embedder(gk_import *job, gk_error *err)
{
    json_t *list = NULL;
    gk_status status = load_modules(job, &list, err);
    if (status == GK_OK && list)
        status = read_modules(job, list, err);
    json_decref(list);
    if (status == GK_OK && !job->pooling)
        status = gk_checkpoint_extra(job, GK_EMBEDDING_FILE, GK_OPTIONAL, read_embedding_config, err);
    if (status != GK_OK || !job->pooling)
        return status;
    /* Embedding models often bring their own code just to drop the causal mask. */
    if (job->checkpoint->has_own_code && !job->states_causality && !gk_metadata_has(job, "attention.causal"))
        return GK_FOLDER_FAIL(job->folder, GK_CONFIG_FILE, err, GK_ERR_UNSUPPORTED,
                              "'auto_map' names the embedding model's own code, whose attention may not be "
                              "causal (`settings` is_causal=true or is_causal=false says which it is)");
    return gk_metadata_set_count(job, "pooling_type", job->pooling, err);
}
