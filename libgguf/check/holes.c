/* Finds the zeros that an unfinished download leaves in a model. */
#include "libgguf/check/check.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/container/keys.h"

#include <stdlib.h>
#include <string.h>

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

/* ---- Zeros at the end of a shard ---- */

static gk_status count_final_zeros(const gk_model *model, const gk_tensor *tensor, uint64_t *n_zeros, gk_error *err)
{
    static const unsigned char zeros[16384];
    unsigned char bytes[sizeof zeros];
    for (*n_zeros = 0; *n_zeros < tensor->n_bytes;) {
        size_t n = gk_min(sizeof bytes, tensor->n_bytes - *n_zeros);
        GK_TRY(gk_model_read(model, tensor, tensor->n_bytes - *n_zeros - n, bytes, n, err));
        if (memcmp(bytes, zeros, n) != 0) {
            while (n > 0 && bytes[--n] == 0)
                ++*n_zeros;
            break;
        }
        *n_zeros += n;
    }
    return GK_OK;
}

static uint64_t row_bytes_of(const gk_tensor *tensor)
{
    return tensor->n_bytes / (tensor->n_weights / tensor->shape[0]);
}

/* Whether a tensor's final zeros start inside a row, in columns where the row before has weights. Padding
 * takes whole rows or whole columns, but a download stops anywhere. */
static gk_status starts_mid_row(const gk_model *model, const gk_tensor *tensor, uint64_t n_zeros, bool *mid_row,
                                gk_error *err)
{
    uint16_t above[16]; /* even a pruned model does not have this many zeros in a row by chance */
    const uint64_t row_bytes = row_bytes_of(tensor);
    const uint64_t start = tensor->n_bytes - n_zeros;
    *mid_row = false;
    if (n_zeros % row_bytes < sizeof above || start < row_bytes)
        return GK_OK;
    GK_TRY(gk_model_read(model, tensor, start - start % row_bytes - sizeof above, above, sizeof above, err));
    size_t n_nonzero = 0;
    for (size_t i = 0; i < GK_COUNT_OF(above); i++)
        n_nonzero += above[i] != 0;
    *mid_row = n_nonzero >= GK_COUNT_OF(above) / 2;
    return GK_OK;
}

/* Real models have zero biases, zero rows that pad a vocabulary, and sometimes one matrix of zeros. So the zeros are an
 * error only if they cover rows of two weight tensors, or start inside a row and cover at least a row's length. */
gk_status gk_check_tail(const gk_model *model, gk_span shard, gk_findings *findings, gk_error *err)
{
    const gk_tensor *blanked = NULL;
    bool suspicious = false;
    for (size_t i = shard.end; i-- > shard.first;) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        uint64_t n_zeros;
        if (!gk_type_name(tensor->type))
            break;
        GK_TRY(count_final_zeros(model, tensor, &n_zeros, err));
        if (n_zeros > 0 && gk_is_weight(tensor->name) && n_zeros >= row_bytes_of(tensor)) {
            bool mid_row;
            GK_TRY(starts_mid_row(model, tensor, n_zeros, &mid_row, err));
            if (blanked || mid_row) {
                gk_report(
                    findings, GK_RULE_ZERO_TAIL, gk_at_tensor(model, tensor),
                    "the file ends in zeros, from this tensor or before: its download or copy probably did not finish");
                return GK_OK;
            }
            blanked = tensor;
            suspicious = n_zeros > tensor->n_bytes / 16; /* more than a vocabulary's padding */
        }
        if (n_zeros < tensor->n_bytes)
            break;
    }
    if (suspicious)
        gk_report(findings, GK_RULE_ZERO_ROWS, gk_at_tensor(model, blanked),
                  "the file ends in zeros: check that its download finished");
    return GK_OK;
}

gk_status gk_check_tails(const gk_model *model, gk_findings *findings, gk_error *err)
{
    for (gk_span shard = {0}; gk_next_shard(model, &shard);)
        GK_TRY(gk_check_tail(model, shard, findings, err));
    return gk_findings_check(findings, err);
}
