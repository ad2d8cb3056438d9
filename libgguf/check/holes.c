#include "libgguf/check/holes.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <stdlib.h>

enum {
    PIECE_BYTES = 256 << 10
};

gk_status gk_refuse_hole(const gk_zeros *zeros, gk_error *err)
{
    if (!zeros->hole.path)
        return GK_OK;
    return gk_fail(err, GK_ERR_FORMAT, "%s: tensor '%.200s': " GK_HOLE_FORMAT GK_NO_CHECK_HINT, zeros->hole.path,
                   zeros->hole.tensor, zeros->hole.n_bytes, zeros->hole.offset);
}

static gk_status scan(const gk_model *model, void *piece, gk_error *err)
{
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(model, i)); i++) {
        for (uint64_t at = 0; gk_type_name(tensor->type) && at < tensor->n_bytes; at += PIECE_BYTES) {
            gk_zeros zeros = {0};
            GK_TRY(gk_model_read_checked(model, tensor, at, piece, gk_min(PIECE_BYTES, tensor->n_bytes - at), &zeros,
                                         err));
            GK_TRY(gk_refuse_hole(&zeros, err));
        }
    }
    return GK_OK;
}

gk_status gk_refuse_any_hole(const gk_model *model, gk_error *err)
{
    void *piece = malloc(PIECE_BYTES);
    const gk_status status = piece ? scan(model, piece, err) : gk_fail_memory(err);
    free(piece);
    return status;
}
