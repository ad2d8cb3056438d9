/* Takes a checkpoint through the stages that describe its language model. */
#include "libgguf/import/import.h"

#include "libgguf/import/storage/codecs.h"
#include "libgguf/import/tensors/tensors.h"
#include "libgguf/tokenizer/tokenizer.h"

static gk_status read_config(gk_import *import, gk_error *err)
{
    GK_TRY(gk_codecs_check_config(&import->checkpoint->config, err));
    GK_TRY(gk_metadata_sizes(&import->metadata, err));
    GK_TRY(gk_metadata_attention(&import->metadata, err));
    return gk_metadata_rope(&import->metadata, &import->transforms, err);
}

static gk_status pass_warning(void *context, const char *message, gk_error *err)
{
    const gk_checkpoint_options *options = context;
    (void)err;
    if (options->warn)
        options->warn(options->context, message);
    return GK_OK;
}

/* Reads the last of the small files. */
static gk_status read_tokenizer_and_finish(gk_import *import, gk_error *err)
{
    gk_checkpoint *c = import->checkpoint;
    const gk_tokenizer_request request = {.folder = &c->folder,
                                          .config = c->document,
                                          .default_class = c->family->tokenizer_class,
                                          .strips_blanks = c->family->strips_blanks,
                                          .n_rows = import->metadata.hparams.n_tokens,
                                          .pre_tokenizer = c->options.pre_tokenizer,
                                          .warn = pass_warning,
                                          .context = &c->options};
    gk_status status = gk_tokenizer_import(&request, import->metadata.writer, err);
    if (status == GK_OK && c->family->finish)
        status = c->family->finish(import, err);
    if (c->folder.unsought[0]) /* this may explain a failure too */
        gk_checkpoint_warn(c,
                           "going on without %s, which the checkpoint may have, but which could not be looked for: %s",
                           c->folder.unsought, c->folder.obstacle.message);
    GK_TRY(status);
    if (import->metadata.pooling != GK_POOLING_RANK || gk_transform_find(&import->transforms, "cls.output.weight"))
        return GK_OK;
    gk_fail(err, GK_ERR_UNSUPPORTED,
            "its LogitScore module makes it a reranker, and of those only Qwen3-Reranker can be converted");
    return gk_checkpoint_blame_extra(c, GK_MODULES_FILE, GK_ERR_UNSUPPORTED, err);
}

gk_status gk_import_text(gk_import *import, const char *source, const gk_checkpoint_options *options, gk_error *err)
{
    GK_TRY(gk_checkpoint_load(source, options, &import->checkpoint, err));
    gk_checkpoint *c = import->checkpoint;
    gk_metadata *m = &import->metadata;
    GK_TRY(gk_checkpoint_refuse_adapter(c, err));

    *m = (gk_metadata){.checkpoint = c, .family = c->family, .config = &c->config};
    GK_TRY(gk_writer_new(&m->writer, err));
    GK_TRY(gk_metadata_general(m, err));
    GK_TRY(gk_folder_blame(&c->folder, GK_CONFIG_FILE, read_config(import, err), err));

    GK_TRY(gk_store_open(&import->store, &c->folder, err));
    GK_TRY(gk_metadata_embedder(m, &import->store, err));
    GK_TRY(gk_codecs_assign(&import->store, &c->config, err));

    const gk_tensor_job tensors = {m, &import->store, &import->transforms};
    GK_TRY(gk_tensors_map(&tensors, err));
    GK_TRY(gk_tensors_check(&tensors, err));
    GK_TRY(gk_checkpoint_check_config(c, err));
    GK_TRY(gk_tensors_rotations(&tensors, err));
    /* The tokenizer allocates for each token, so it waits until the embedding has shown that there are so many. */
    GK_TRY(read_tokenizer_and_finish(import, err));
    GK_TRY(gk_tensors_finish(&tensors, err));

    GK_TRY(gk_metadata_summary(m, &import->transforms, &import->precision, err));
    GK_TRY(gk_checkpoint_list_inputs(c, &import->store, err));
    return gk_writer_layout(m->writer, NULL, err);
}

void gk_import_close(gk_import *import)
{
    gk_transforms_free(&import->transforms);
    gk_writer_free(import->metadata.writer);
    gk_store_close(&import->store);
    gk_checkpoint_free(import->checkpoint);
}
