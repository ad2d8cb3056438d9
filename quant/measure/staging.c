#include "quant/measure/staging.h"

#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <fcntl.h>
#include <stdlib.h>

enum {
    LARGE_BYTES = 1 << 16,  /* libllama may read a smaller tensor as it loads the model */
    PIECE_BLOCKS = 1 << 18, /* of weights, which are copied at once */
};

static bool is_large(const gk_tensor *tensor)
{
    return gk_layer_of(tensor->name) >= 0 && tensor->n_weights > tensor->shape[0] && tensor->n_bytes >= LARGE_BYTES;
}

gk_status gk_staging_open(gk_staging *staging, const gk_model *model, gk_error *err)
{
    staging->model = model;
    if (!(staging->is_present = calloc(gk_model_tensor_count(model) + 1, sizeof *staging->is_present)))
        return gk_fail_memory(err);
    GK_TRY(gk_writer_new(&staging->layout, err));
    GK_TRY(gk_writer_copy_keys(staging->layout, model, err));
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(model, i)); i++)
        GK_TRY(gk_writer_add_tensor(staging->layout, tensor->name, tensor->type, tensor->n_dims, tensor->shape, err));
    GK_TRY(gk_scratch_lay_out(&staging->file, staging->layout, err));
    for (size_t i = 0; (tensor = gk_model_tensor(model, i)); i++)
        GK_TRY(is_large(tensor) ? GK_OK : gk_staging_fill(staging, tensor, err));
    return GK_OK;
}

gk_status gk_staging_fill(gk_staging *staging, const gk_tensor *tensor, gk_error *err)
{
    if (!staging->model || staging->is_present[tensor->index])
        return GK_OK;
    const uint64_t offset = gk_writer_tensor(staging->layout, tensor->index)->offset;
    const size_t most = gk_min(tensor->n_bytes, (size_t)PIECE_BLOCKS * gk_type_block_bytes(tensor->type));
    void *piece = malloc(most + 1);
    gk_status status = piece ? GK_OK : gk_fail_memory(err);
    for (uint64_t at = 0; status == GK_OK && at < tensor->n_bytes; at += most) {
        const size_t n_bytes = gk_min(most, tensor->n_bytes - at);
        status = gk_model_read(staging->model, tensor, at, piece, n_bytes, err);
        if (status == GK_OK)
            status = gk_scratch_write(&staging->file, offset + at, piece, n_bytes, err);
    }
    free(piece);
    staging->is_present[tensor->index] = status == GK_OK;
    return status;
}

void gk_staging_drop(gk_staging *staging, const gk_tensor *tensor)
{
    if (!staging->model || !is_large(tensor))
        return;
    staging->is_present[tensor->index] = false;
#ifdef FALLOC_FL_PUNCH_HOLE
    fallocate(staging->file.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              (off_t)gk_writer_tensor(staging->layout, tensor->index)->offset, (off_t)tensor->n_bytes);
#endif
}

void gk_staging_close(gk_staging *staging)
{
    gk_scratch_close(&staging->file);
    gk_writer_free(staging->layout);
    free(staging->is_present);
}
