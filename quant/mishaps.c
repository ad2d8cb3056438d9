#include "quant/mishaps.h"

#include "libgguf/checked.h"
#include "libgguf/keys.h"
#include "libgguf/roles.h"

#include <inttypes.h>
#include <string.h>

/* The tensors of one shard, which are consecutive in the model. */
typedef struct span {
    size_t first, end;
} span;

/* ---- A download that reserved its space and never finished ---- */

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
    uint16_t above[16]; /* more zeros together than chance gives even a pruned model */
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

/* Real models have zero biases, zero rows that pad a vocabulary, and now and then one matrix of zeros. So a run
 * is refused only if it blanks rows of two weights, or starts inside a row and blanks more. */
static gk_status check_tail(const gk_model *model, span shard, gk_warnings *warnings, gk_error *err)
{
    const gk_tensor *blanked = NULL;
    bool suspicious = false;
    for (size_t i = shard.end; i-- > shard.first;) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        uint64_t n_zeros;
        GK_TRY(count_final_zeros(model, tensor, &n_zeros, err));
        if (n_zeros > 0 && gk_is_weight(tensor->name) && n_zeros >= row_bytes_of(tensor)) {
            bool mid_row;
            GK_TRY(starts_mid_row(model, tensor, n_zeros, &mid_row, err));
            if (blanked || mid_row)
                return gk_fail(err, GK_ERR_FORMAT,
                               "%s: the file ends in zeros, from tensor '%s' or before: its download or copy "
                               "probably did not finish" GK_NO_CHECK_HINT,
                               gk_model_shard_path(model, tensor->shard), tensor->name);
            blanked = tensor;
            suspicious = n_zeros > tensor->n_bytes / 16; /* more than a vocabulary's padding */
        }
        if (n_zeros < tensor->n_bytes)
            break;
    }
    if (!suspicious)
        return GK_OK;
    return gk_warn(warnings, err, "%s: tensor '%s': the file ends in zeros: check that its download finished",
                   gk_model_shard_path(model, blanked->shard), blanked->name);
}

/* ---- A shard of a model of another width ---- */

/* The dimension that is the model's width in most architectures, or 0 if the tensor has none. */
static uint64_t width_of(const gk_tensor *tensor)
{
    const gk_role role = gk_role_of(tensor->name);
    if (role == GK_ROLE_OTHER || role == GK_ROLE_DELICATE || !gk_is_weight(tensor->name))
        return 0;
    return tensor->shape[role == GK_ROLE_ATTN_OUTPUT || role == GK_ROLE_FFN_DOWN ? 1 : 0];
}

static const char *kind_of(const gk_tensor *tensor)
{
    return gk_role_of(tensor->name) == GK_ROLE_OUTPUT ? "token_embd.weight" : gk_name_in_layer(tensor->name);
}

/* A shard is foreign if none of its tensors has the model's width, while the like of one of them, in another
 * shard, shows that this architecture gives it that width. */
static gk_status check_width(const gk_model *model, span shard, gk_error *err)
{
    const uint64_t width = gk_value_uint_or(gk_model_arch_value(model, "embedding_length"), 0);
    if (width == 0 || gk_model_shard_count(model) == 1)
        return GK_OK;
    for (size_t i = shard.first; i < shard.end; i++) {
        if (width_of(gk_model_tensor(model, i)) == width)
            return GK_OK;
    }
    for (size_t i = shard.first; i < shard.end; i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        if (width_of(tensor) == 0)
            continue;
        const char *kind = kind_of(tensor);
        for (size_t j = 0; j < gk_model_tensor_count(model); j++) {
            const gk_tensor *like = gk_model_tensor(model, j);
            if (strcmp(kind, kind_of(like)) == 0 && width_of(like) == width)
                return gk_fail(err, GK_ERR_FORMAT,
                               "%s: tensor '%s': its width is %" PRIu64 ", but %s gives %" PRIu64
                               ": the two are shards of different models" GK_NO_CHECK_HINT,
                               gk_model_shard_path(model, tensor->shard), tensor->name, width_of(tensor),
                               gk_model_shard_path(model, 0), width);
        }
    }
    return GK_OK;
}

gk_status gk_check_mishaps(const gk_model *model, gk_warnings *warnings, gk_error *err)
{
    const size_t n_tensors = gk_model_tensor_count(model);
    for (span shard = {0, 0}; shard.first < n_tensors; shard.first = shard.end) {
        const size_t number = gk_model_tensor(model, shard.first)->shard;
        while (shard.end < n_tensors && gk_model_tensor(model, shard.end)->shard == number)
            shard.end++;
        GK_TRY(check_width(model, shard, err));
        GK_TRY(check_tail(model, shard, warnings, err));
    }
    return GK_OK;
}
