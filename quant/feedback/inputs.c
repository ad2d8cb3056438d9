#include "quant/feedback/inputs.h"

#include "libgguf/base/error.h"
#include "libgguf/container/keys.h"
#include "quant/importance/covariance.h"
#include "quant/importance/imatrix.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    NAME_BYTES = 320,
    MAX_COLUMNS = 1 << 20, /* whose factor would take 4 TiB; it keeps every count within BLAS's integers */
};

static const char *path_of(const gk_model *file)
{
    return gk_model_shard_path(file, 0);
}

gk_status gk_calibration_check(const gk_model *file, gk_error *err)
{
    const uint64_t version = gk_value_uint_or(gk_model_find_value(file, GK_KEY_CALIBRATION_VERSION), 0);
    if (version > GK_CALIBRATION_VERSION)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "%s: this calibration file is of version %" PRIu64 ", and needs a newer ggufkit", path_of(file),
                       version);
    if (version > 0)
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT, "%s: %s; `calibration` takes a text, or a file from `gk_calibrate`",
                   path_of(file),
                   gk_value_is(gk_model_find_value(file, "general.type"), "imatrix")
                       ? "this importance matrix has no covariances, so it is for `imatrix`"
                       : "this is a model");
}

/* The tensor that lies beside a covariance with another suffix, if it is `n_values` floats. */
static const gk_tensor *sibling(const gk_model *file, const gk_tensor *covariance, const char *suffix,
                                uint64_t n_values)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s%s", (int)(strlen(covariance->name) - strlen(GK_COVARIANCE_SUFFIX)),
             covariance->name, suffix);
    const gk_tensor *tensor = gk_model_find_tensor(file, name);
    return tensor && tensor->type == GK_TYPE_F32 && tensor->n_weights == n_values ? tensor : NULL;
}

gk_status gk_calibration_find(const gk_model *file, const gk_tensor *weight, const gk_tensor **covariance,
                              gk_error *err)
{
    *covariance = NULL;
    char name[NAME_BYTES];
    snprintf(name, sizeof name, GK_KEY_SAME_INPUT_PREFIX "%s", weight->name);
    gk_string owner = {weight->name, strlen(weight->name)};
    const bool shares = gk_value_string(gk_model_find_value(file, name), &owner);
    const bool fits = owner.length < sizeof name - sizeof GK_COVARIANCE_SUFFIX;
    snprintf(name, sizeof name, "%.*s" GK_COVARIANCE_SUFFIX,
             fits && !memchr(owner.data, 0, owner.length) ? (int)owner.length : 0, owner.data);
    const gk_tensor *found = gk_model_find_tensor(file, name);
    if (!found && !shares)
        return GK_OK;

    const uint64_t n = weight->shape[0];
    const uint64_t n_experts = weight->shape[2];
    if (found &&
        (n > MAX_COLUMNS || found->shape[0] != gk_triangle(n) || found->n_weights / found->shape[0] != n_experts))
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: tensor '%s': its covariance does not suit rows of %" PRIu64
                       ": this calibration file is for another model",
                       path_of(file), weight->name, n);
    if (!found || found->type != GK_TYPE_F32 || !sibling(file, found, GK_IMATRIX_COUNTS_SUFFIX, n_experts) ||
        !sibling(file, found, GK_IMATRIX_SUMS_SUFFIX, n * n_experts))
        return gk_fail(err, GK_ERR_FORMAT, "%s: tensor '%s': its covariance is incomplete", path_of(file),
                       weight->name);
    *covariance = found;
    return GK_OK;
}

static gk_status read_floats(const gk_model *file, const gk_tensor *tensor, uint64_t first, size_t n, float *values,
                             gk_error *err)
{
    GK_TRY(gk_model_read(file, tensor, first * sizeof *values, values, n * sizeof *values, err));
    bool finite = true;
    for (size_t i = 0; i < n; i++)
        finite &= isfinite(values[i]) != 0;
    return finite ? GK_OK
                  : gk_fail(err, GK_ERR_FORMAT, "%s: tensor '%s': it holds a value that is not finite", path_of(file),
                            tensor->name);
}

gk_status gk_calibration_read_sums(const gk_model *file, const gk_tensor *covariance, uint64_t expert, size_t n,
                                   float *count, float *sums, gk_error *err)
{
    const uint64_t n_experts = covariance->n_weights / covariance->shape[0];
    GK_TRY(
        read_floats(file, sibling(file, covariance, GK_IMATRIX_SUMS_SUFFIX, n * n_experts), expert * n, n, sums, err));
    return read_floats(file, sibling(file, covariance, GK_IMATRIX_COUNTS_SUFFIX, n_experts), expert, 1, count, err);
}

gk_status gk_calibration_read_row(const gk_model *file, const gk_tensor *covariance, uint64_t expert, size_t row,
                                  float *sums, gk_error *err)
{
    return read_floats(file, covariance, expert * covariance->shape[0] + gk_triangle(row), row + 1, sums, err);
}
