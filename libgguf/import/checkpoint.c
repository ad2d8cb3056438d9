/* Takes a checkpoint through the stages that describe it. */
#include "libgguf/import/checkpoint.h"

#include "libgguf/container/keys.h"
#include "libgguf/tokenizer/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void gk_import_warn(const gk_checkpoint *c, const char *format, ...)
{
    gk_error text;
    va_list args;
    va_start(args, format);
    gk_vfail(&text, GK_ERR_UNSUPPORTED, format, args);
    va_end(args);
    gk_folder_blame(&c->folder, "", GK_ERR_UNSUPPORTED, &text);
    if (c->request.warn)
        c->request.warn(c->request.context, text.message);
}

gk_status gk_import_set(gk_checkpoint *c, const char *suffix, gk_value_type type, const void *value, gk_error *err)
{
    char key[GK_ARCH_KEY_BYTES];
    snprintf(key, sizeof key, "%s.%s", c->family->info.architecture, suffix);
    return gk_writer_set(c->header, key, type, value, err);
}

gk_status gk_import_set_count(gk_checkpoint *c, const char *suffix, uint32_t count, gk_error *err)
{
    return gk_import_set(c, suffix, GK_VALUE_U32, &count, err);
}

gk_status gk_import_set_real(gk_checkpoint *c, const char *suffix, double real, gk_error *err)
{
    return gk_import_set(c, suffix, GK_VALUE_F32, &(float){(float)real}, err);
}

gk_transform *gk_transform_find(const gk_checkpoint *c, const char *name)
{
    const size_t position = gk_names_find(&c->positions, name, strlen(name));
    return position == GK_NOT_FOUND ? NULL : &c->transforms[position];
}

gk_status gk_transform_add(gk_checkpoint *c, const char *name, gk_transform **out, gk_error *err)
{
    gk_transform *longer = realloc(c->transforms, (c->n_transforms + 1) * sizeof *longer);
    if (!longer)
        return gk_fail_memory(err);
    c->transforms = longer;
    const char *copy = strdup(name);
    if (!copy)
        return gk_fail_memory(err);
    *out = &longer[c->n_transforms++];
    **out = (gk_transform){.tensor = {.name = copy, .type = GK_TYPE_F32}, .factor = 1};
    return gk_names_put(&c->positions, copy, strlen(copy), c->n_transforms - 1, err);
}

static gk_status describe_architecture(gk_checkpoint *c, gk_error *err)
{
    GK_TRY(gk_import_quantization(c, err));
    GK_TRY(gk_import_hparams(c, err));
    GK_TRY(gk_import_attention(c, err));
    return gk_import_rope(c, err);
}

static gk_status pass_warning(void *context, const char *message, gk_error *err)
{
    const gk_checkpoint_options *request = context;
    (void)err;
    if (request->warn)
        request->warn(request->context, message);
    return GK_OK;
}

static gk_status describe_text(gk_checkpoint *c, gk_error *err)
{
    const gk_tokenizer_request request = {.folder = &c->folder,
                                          .config = c->document,
                                          .architecture = c->family->info.architecture,
                                          .n_rows = c->hparams.n_tokens,
                                          .pre_tokenizer = c->request.pre_tokenizer,
                                          .warn = pass_warning,
                                          .context = &c->request};
    gk_status status = gk_tokenizer_import(&request, c->header, err);
    if (status == GK_OK)
        status = gk_import_reranker(c, err);
    if (c->folder.unsought[0]) /* these are the last small files to be read, and it may explain a failure too */
        gk_import_warn(c, "going on without %s, which the checkpoint may have, but which could not be looked for: %s",
                       c->folder.unsought, c->folder.obstacle.message);
    return status;
}

gk_status gk_checkpoint_describe(gk_checkpoint *c, const char *source, const gk_checkpoint_options *request,
                                 gk_error *err)
{
    c->request = *request;
    c->folder = (gk_folder){.path = source, .transport = request->transport};
    GK_TRY(gk_import_check_source(source, err));
    GK_TRY(gk_import_check_skipped_files(c, err));
    GK_TRY(gk_writer_new(&c->header, err));
    GK_TRY(gk_import_config(c, err));
    GK_TRY(gk_import_refuse_adapter(c, err));
    GK_TRY(gk_import_general(c, err));
    GK_TRY(gk_folder_blame(&c->folder, GK_CONFIG_FILE, describe_architecture(c, err), err));
    GK_TRY(gk_store_open(&c->store, &c->folder, err));
    GK_TRY(gk_import_embedder(c, err));
    GK_TRY(gk_import_scales(c, err));
    GK_TRY(gk_import_names(c, err));
    GK_TRY(gk_import_shapes(c, err));
    GK_TRY(gk_import_unread(c, err));
    GK_TRY(gk_import_hadamard(c, err));
    GK_TRY(describe_text(c, err)); /* only now is the number of tokens known to be backed by a file */
    GK_TRY(gk_import_order(c, err));
    GK_TRY(gk_import_summary(c, err));
    GK_TRY(gk_import_inputs(c, err));
    return gk_writer_layout(c->header, NULL, err);
}

void gk_checkpoint_close(gk_checkpoint *c)
{
    for (size_t i = 0; i < c->n_transforms; i++) {
        free((char *)c->transforms[i].tensor.name);
        free(c->transforms[i].values);
        free(c->transforms[i].parts);
    }
    free(c->transforms);
    free(c->inputs);
    gk_names_free(&c->positions);
    gk_writer_free(c->header);
    gk_store_close(&c->store);
    gk_config_free(&c->config);
    json_decref(c->settings);
    json_decref(c->document);
    gk_folder_close(&c->folder);
}
