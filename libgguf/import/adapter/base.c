/* Finds out as much of an adapter's base as mapping its tensors needs. That takes none of the base's weights. */
#include "libgguf/container/keys.h"
#include "libgguf/import/adapter/adapter.h"

#include <stdlib.h>

static bool has_config(const char *path)
{
    char *file = gk_aprintf("%s/" GK_CONFIG_FILE, path);
    struct stat facts;
    const bool found = file && stat(file, &facts) == 0;
    free(file);
    return found;
}

/* The adapter's note is a folder or a name on the hub. It is someone else's text, so it may name no other server. */
static gk_status follow_note(gk_import *adapter, char **source, gk_error *err)
{
    static const char *const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    const json_t *note = gk_config_get(&adapter->adapter->settings, "base_model_name_or_path");
    const char *revision = json_string_value(gk_config_get(&adapter->adapter->settings, "revision"));
    const char *name = json_is_string(note) ? json_string_value(note) : "";
    const char *slash = name + strspn(name, letters);
    const bool is_on_hub =
        name[0] != '.' && slash > name && slash[0] == '/' && slash[1] && !slash[1 + strspn(slash + 1, letters)];
    json_t *own = NULL;
    if (name[0] && !gk_name_is_url(name) && has_config(name)) {
        *source = strdup(name);
        return *source ? GK_OK : gk_fail_memory(err);
    }
    GK_TRY(gk_folder_json(adapter->folder, GK_CONFIG_FILE, GK_OPTIONAL, &own, err));
    json_decref(own);
    if (!own && !is_on_hub) {
        gk_member_refuse("base_model_name_or_path", note,
                         ", which is no folder here and no name on the hub; " GK_BASE_HINT, err);
        return gk_folder_blame(adapter->folder, GK_ADAPTER_FILE, GK_ERR_ARGUMENT, err);
    }
    *source = own ? strdup(adapter->folder->path)
                  : gk_aprintf("hf://%s%s%s", name, revision ? "@" : "", revision ? revision : "");
    return *source ? GK_OK : gk_fail_memory(err);
}

static gk_status read_config(gk_import *base, gk_error *err)
{
    GK_TRY(gk_writer_new(&base->writer, err));
    GK_TRY(gk_writer_set_string(base->writer, GK_KEY_ARCHITECTURE, base->family->info.architecture, err));
    GK_TRY(gk_metadata_sizes(base, err));
    GK_TRY(gk_metadata_attention(base, err));
    GK_TRY(gk_metadata_rope(base, err));
    /* No tensor is stored, so this may well fail for want of one, once it has written the keys. */
    if (base->family->write_stored_keys && base->family->write_stored_keys(base, err) == GK_ERR_MEMORY)
        return GK_ERR_MEMORY;
    gk_hparams_of(&(gk_outline){.keys = base->writer}, &base->hparams);
    GK_TRY(gk_config_count(base->config, "vocab_size", 1, &base->hparams.n_tokens, err));
    base->hparams.rope_length = gk_metadata_count(base, "rope.dimension_count");
    return GK_OK;
}

gk_status gk_describe_checkpoint(gk_import *base, const char *source, gk_import *adapter, gk_error *err)
{
    char *noted = NULL;
    if (!source)
        GK_TRY(follow_note(adapter, &noted, err));
    gk_checkpoint_options options = adapter->checkpoint->options;
    options.warn = NULL; /* what the base's conversion would leave out is no concern here */
    gk_status status = gk_checkpoint_load(source ? source : noted, &options, &base->checkpoint, err);
    /* QLoRA trains on a quantized copy that cannot be converted, so the adapter will be used with the original. */
    const gk_checkpoint *c = base->checkpoint;
    if (status == GK_OK && !*options.settings && json_object_get(c->document, GK_QUANTIZATION) &&
        gk_codecs_check_config(&c->config, NULL) != GK_OK) {
        static const char *const unquantized[] = {GK_QUANTIZATION "=null", NULL};
        options.settings = unquantized;
        gk_checkpoint_free(base->checkpoint);
        status = gk_checkpoint_load(source ? source : noted, &options, &base->checkpoint, err);
    }
    free(noted);
    GK_TRY(source ? status : gk_advise(status, GK_BASE_HINT, err));
    base->family = base->checkpoint->family;
    base->config = &base->checkpoint->config;
    base->folder = &base->checkpoint->folder;
    return gk_folder_blame(base->folder, GK_CONFIG_FILE, read_config(base, err), err);
}

gk_status gk_describe_model(gk_import *base, const gk_model *model, gk_error *err)
{
    GK_TRY(gk_writer_new(&base->writer, err));
    for (size_t i = 0; i < gk_model_key_count(model); i++) {
        if (!gk_starts_with(gk_model_key(model, i)->name, "tokenizer."))
            GK_TRY(gk_writer_copy_key(base->writer, gk_model_key(model, i), err));
    }
    gk_hparams_of(&(gk_outline){.model = model}, &base->hparams);
    return GK_OK;
}
