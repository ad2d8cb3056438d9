#include "quant/kernels/decode.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "quant/kernels/formats.h"

#include <ggufkit/quantize.h>

#include <inttypes.h>

gk_status gk_decode_weights(const gk_model *model, const gk_tensor *tensor, uint64_t first, size_t n, float *weights,
                            gk_error *err)
{
    unsigned char blocks[32768];
    const size_t block_weights = gk_type_block_weights(tensor->type);
    const size_t step = sizeof blocks / gk_type_block_bytes(tensor->type) * block_weights;
    for (size_t done = 0; done < n; done += step) {
        const size_t count = gk_min(step, n - done);
        GK_TRY(gk_model_read(model, tensor, gk_bytes_of(tensor->type, first + done), blocks,
                             gk_bytes_of(tensor->type, count), err));
        gk_format_of(tensor->type)->decode(blocks, weights + done, count / block_weights);
    }
    return GK_OK;
}

gk_status gk_decode_rows(const gk_model *model, const gk_tensor *tensor, uint64_t first_row, size_t n_rows,
                         float *weights, gk_error *err)
{
    const char *path = gk_model_shard_path(model, tensor->shard);
    GK_TRY(gk_model_read(model, tensor, 0, weights, 0, err)); /* refuses an unknown type */
    if (!gk_format_of(tensor->type))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: tensor '%s': this release cannot decode %s", path, tensor->name,
                       gk_type_name(tensor->type));
    const uint64_t all_rows = tensor->shape[1] * tensor->shape[2] * tensor->shape[3];
    if (!gk_range_fits(first_row, n_rows, all_rows))
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: tensor '%s': asked for %zu rows from row %" PRIu64 ", but it has %" PRIu64, path,
                       tensor->name, n_rows, first_row, all_rows);
    return gk_decode_weights(model, tensor, first_row * tensor->shape[0], n_rows * tensor->shape[0], weights, err);
}
