/* Reads the optional files beside config.json that change what a model computes. The user may leave them out. */
#include "libgguf/import/import.h"

#include <stdio.h>

static const char *const skippable[] = {
    GK_ADAPTER_FILE, GK_MODULES_FILE, GK_TRANSFORMER_FILE, GK_SENTENCE_FILE, GK_EMBEDDING_FILE, GK_CARD_FILE, NULL,
};

gk_status gk_checkpoint_check_skipped_files(const gk_checkpoint *c, gk_error *err)
{
    for (const char *const *name = c->options.skipped_files; *name; name++) {
        if (gk_key_is_among(*name, skippable))
            continue;
        char known[160] = "";
        for (size_t i = 0, at = 0; skippable[i]; i++)
            at += (size_t)snprintf(known + at, sizeof known - at, "%s%s", i ? ", " : "", skippable[i]);
        return gk_fail(err, GK_ERR_ARGUMENT, "`skipped_files` '%s': only these can be left out: %s", *name, known);
    }
    return GK_OK;
}

bool gk_checkpoint_skips(const gk_checkpoint *c, const char *name)
{
    return gk_key_is_among(name, c->options.skipped_files);
}

gk_status gk_checkpoint_blame_extra(const gk_checkpoint *c, const char *name, gk_status status, gk_error *err)
{
    char advice[128];
    snprintf(advice, sizeof advice, "`skipped_files` %s converts the model without %s",
             gk_key_is_among(name, skippable) ? name : GK_MODULES_FILE,
             gk_key_is_among(name, skippable) ? "that file" : "any of its modules");
    return gk_folder_blame(&c->folder, name, gk_advise(status, advice, err), err);
}

gk_status gk_checkpoint_extra(gk_import *job, const char *name, gk_need need, gk_extra_reader *read, gk_error *err)
{
    gk_checkpoint *c = job->checkpoint;
    json_t *document = NULL;
    if (!gk_checkpoint_skips(c, name))
        GK_TRY(gk_folder_json(&c->folder, name, need, &document, err));
    if (!document)
        return GK_OK;
    gk_config config = {0};
    gk_status status = gk_config_add(&config, document, err);
    if (status == GK_OK)
        status = read(job, &config, err);
    if (status == GK_OK)
        status = gk_checkpoint_check_unread(c, name, &config, true, err);
    gk_config_free(&config);
    json_decref(document);
    return gk_checkpoint_blame_extra(c, name, status, err);
}
