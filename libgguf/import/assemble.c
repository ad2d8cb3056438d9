/* Makes a model from an import. The model borrows the keys, the tensors' names and the files. */
#include "libgguf/container/container.h"
#include "libgguf/container/writer.h"
#include "libgguf/import/import.h"

#include <stdlib.h>
#include <string.h>

static gk_status borrow_keys(gk_header *header, const gk_writer *writer, gk_error *err)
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

static gk_status fill(gk_model *model, const gk_import *import, gk_error *err)
{
    model->shards = calloc(import->store.n_files, sizeof *model->shards);
    model->tensors = calloc(import->transforms.count, sizeof *model->tensors);
    if (!model->shards || !model->tensors)
        return gk_fail_memory(err);
    for (; model->n_shards < import->store.n_files; model->n_shards++)
        model->shards[model->n_shards] =
            (gk_model_file){.source = import->store.files[model->n_shards], .header.alignment = GK_DEFAULT_ALIGNMENT};
    for (; model->n_tensors < import->transforms.count; model->n_tensors++) {
        const gk_tensor *tensor = &import->transforms.items[model->n_tensors].tensor;
        model->tensors[model->n_tensors] = *tensor;
        GK_TRY(gk_names_put(&model->tensor_index, tensor->name, strlen(tensor->name), tensor->index, err));
    }
    return borrow_keys(&model->shards[0].header, import->metadata.writer, err);
}

gk_status gk_import_assemble(const gk_import *import, const gk_backing *backing, gk_model **out, gk_error *err)
{
    *out = NULL;
    gk_model *model = calloc(1, sizeof *model);
    if (!model) {
        backing->close(backing->context);
        return gk_fail_memory(err);
    }
    model->backing = *backing;
    gk_status status = fill(model, import, err);
    if (status == GK_OK) /* this shows that no file changed while the others were read */
        status = gk_model_check_files(model, err);
    if (status == GK_OK)
        *out = model;
    else
        gk_model_close(model);
    return status;
}
