/* Makes a model from an import. The model borrows the keys' values, the tensors' names and the files. */
#include "libgguf/container/container.h"
#include "libgguf/container/value.h"
#include "libgguf/container/writer.h"
#include "libgguf/import/import.h"

#include <stdlib.h>

/* Parses the keys of a header that our own writer made, so none of the checks of a file's header is needed. */
static gk_status take_keys(gk_header *header, gk_string bytes, gk_error *err)
{
    gk_cursor cursor = {.bytes = (const uint8_t *)bytes.data, .size = bytes.length, .at = GK_MAGIC_BYTES};
    header->version = gk_cursor_u32(&cursor);
    gk_cursor_u64(&cursor); /* the number of tensors */
    const size_t n_keys = gk_cursor_u64(&cursor);
    header->keys = calloc(n_keys + 1, sizeof *header->keys);
    char *next = header->names = malloc(bytes.length);
    if (!header->keys || !next)
        return gk_fail_memory(err);
    for (; header->n_keys < n_keys; header->n_keys++) {
        const gk_string name = gk_cursor_string(&cursor);
        gk_key *key = &header->keys[header->n_keys];
        *key = (gk_key){.name = memcpy(next, name.data, name.length), .name_length = name.length};
        next += name.length;
        *next++ = '\0';
        GK_TRY(gk_value_take(&cursor, gk_cursor_u32(&cursor), &key->value, err));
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
    return take_keys(&model->shards[0].header, gk_writer_header(import->metadata.writer), err);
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
