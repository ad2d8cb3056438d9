/* Takes a checkpoint through the stages that describe its language model. */
#include "libgguf/import/import.h"

#include "libgguf/container/container.h"
#include "libgguf/container/writer.h"
#include "libgguf/import/adapter/adapter.h"
#include "libgguf/tokenizer/tokenizer.h"

#include <stdlib.h>

/* transformers applies an adapter that lies beside a model's weights. */
static gk_status refuse_adapter(gk_import *job, const gk_config *config, gk_error *err)
{
    (void)job, (void)config;
    return gk_fail(err, GK_ERR_UNSUPPORTED,
                   "the folder holds an adapter, which the output would lack; `base` converts the adapter, and "
                   "`adapters` merges it once it is left out");
}

static gk_status read_config(gk_import *job, gk_error *err)
{
    GK_TRY(gk_codecs_check_config(job->config, err));
    GK_TRY(gk_metadata_sizes(job, err));
    GK_TRY(gk_metadata_attention(job, err));
    return gk_metadata_rope(job, err);
}

gk_status gk_import_tokenizer(gk_import *job, const gk_family *family, uint64_t n_rows, gk_error *err)
{
    gk_checkpoint *c = job->checkpoint;
    const gk_tokenizer_request request = {.folder = &c->folder,
                                          .config = c->document,
                                          .model_type = family->info.model_type,
                                          .default_class = family->tokenizer_class,
                                          .strips_blanks = family->strips_blanks,
                                          .n_rows = n_rows,
                                          .pre_tokenizer = c->options.pre_tokenizer};
    return gk_tokenizer_import(&request, job->writer, err);
}

/* Reads the last of the small files. */
static gk_status read_tokenizer_and_finish(gk_import *job, gk_error *err)
{
    gk_checkpoint *c = job->checkpoint;
    gk_status status = gk_import_tokenizer(job, c->family, job->hparams.n_tokens, err);
    if (status == GK_OK && c->family->finish)
        status = c->family->finish(job, err);
    if (c->folder.unsought[0]) /* this may explain a failure too */
        gk_folder_warn(&c->folder, "",
                       "going on without %s, which the checkpoint may have, but which could not be looked for: %s",
                       c->folder.unsought, c->folder.obstacle.message);
    GK_TRY(status);
    if (job->pooling != GK_POOLING_RANK || gk_transform_find(&job->transforms, "cls.output.weight"))
        return GK_OK;
    gk_fail(err, GK_ERR_UNSUPPORTED,
            "its LogitScore module makes it a reranker, and of those only Qwen3-Reranker can be converted");
    return gk_checkpoint_blame_extra(c, GK_MODULES_FILE, GK_ERR_UNSUPPORTED, err);
}

gk_status gk_import_start(gk_import *job, const char *source, const gk_checkpoint_options *options, gk_error *err)
{
    GK_TRY(gk_checkpoint_load(source, options, &job->checkpoint, err));
    gk_checkpoint *c = job->checkpoint;
    job->family = c->family;
    job->config = &c->config;
    job->folder = &c->folder;
    GK_TRY(gk_checkpoint_extra(job, GK_ADAPTER_FILE, GK_OPTIONAL, refuse_adapter, err));
    return gk_writer_new(&job->writer, err);
}

gk_status gk_import_text(gk_import *job, const char *source, const gk_checkpoint_options *options, gk_error *err)
{
    GK_TRY(gk_import_start(job, source, options, err));
    gk_checkpoint *c = job->checkpoint;
    GK_TRY(gk_metadata_general(job, err));
    GK_TRY(gk_folder_blame(&c->folder, GK_CONFIG_FILE, read_config(job, err), err));

    GK_TRY(gk_store_open(&job->store, &c->folder, err));
    GK_TRY(gk_metadata_embedder(job, err));
    GK_TRY(gk_codecs_assign(&job->store, &c->config, err));

    GK_TRY(gk_tensors_map(job, err));
    GK_TRY(gk_tensors_check(job, err));
    GK_TRY(gk_checkpoint_check_config(c, err));
    GK_TRY(gk_tensors_rotations(job, err));
    /* The tokenizer allocates for each token, so it waits until the embedding has shown that there are so many. */
    GK_TRY(read_tokenizer_and_finish(job, err));
    GK_TRY(gk_tensors_repack(job, err));
    GK_TRY(gk_tensors_finish(job, err));

    GK_TRY(gk_metadata_summary(job, err));
    GK_TRY(gk_checkpoint_list_inputs(c, &job->store, err));
    return gk_writer_layout(job->writer, NULL, err);
}

void gk_import_close(gk_import *job)
{
    gk_transforms_free(&job->transforms);
    gk_adapter_free(job->adapter);
    gk_writer_free(job->writer);
    gk_store_close(&job->store);
    gk_checkpoint_free(job->checkpoint);
}

/* ---- The model ---- */

gk_status gk_borrow_keys(gk_header *header, const gk_writer *writer, gk_error *err)
{
    size_t n_keys = 0;
    while (gk_writer_key(writer, n_keys))
        n_keys++;
    header->version = 3;
    if (!(header->keys = calloc(n_keys + 1, sizeof *header->keys)))
        return gk_fail_memory(err);
    for (; header->n_keys < n_keys; header->n_keys++) {
        const gk_key *key = gk_writer_key(writer, header->n_keys);
        header->keys[header->n_keys] = *key;
        GK_TRY(gk_names_put(&header->key_index, key->name, key->name_length, header->n_keys, err));
    }
    return GK_OK;
}

static gk_status fill(gk_model *model, const gk_import *job, gk_error *err)
{
    model->shards = calloc(job->store.n_files, sizeof *model->shards);
    model->tensors = calloc(job->transforms.count, sizeof *model->tensors);
    if (!model->shards || !model->tensors)
        return gk_fail_memory(err);
    for (; model->n_shards < job->store.n_files; model->n_shards++)
        model->shards[model->n_shards] =
            (gk_model_file){.source = job->store.files[model->n_shards], .header.alignment = GK_DEFAULT_ALIGNMENT};
    for (; model->n_tensors < job->transforms.count; model->n_tensors++) {
        const gk_tensor *tensor = &job->transforms.items[model->n_tensors].tensor;
        model->tensors[model->n_tensors] = *tensor;
        GK_TRY(gk_names_put(&model->tensor_index, tensor->name, strlen(tensor->name), tensor->index, err));
    }
    return gk_borrow_keys(&model->shards[0].header, job->writer, err);
}

gk_status gk_import_assemble(const gk_import *job, const gk_backing *backing, gk_model **out, gk_error *err)
{
    *out = NULL;
    gk_model *model = calloc(1, sizeof *model);
    if (!model) {
        backing->close(backing->context);
        return gk_fail_memory(err);
    }
    model->backing = *backing;
    gk_status status = fill(model, job, err);
    if (status == GK_OK) /* this shows that no file changed while the others were read */
        status = gk_model_check_files(model, err);
    if (status == GK_OK)
        *out = model;
    else
        gk_model_close(model);
    return status;
}
