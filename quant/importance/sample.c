/* A few of a model's weights, kept in a calibration file to tell which model the file is for. They are compared
 * loosely, so that the same model at another precision, or a fine-tune of it, passes. */

#include "libgguf/base/checked.h"
#include "libgguf/check/check.h"
#include "libgguf/container/keys.h"
#include "quant/importance/covariance.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"

#include <math.h>

#define MOST_WEIGHTS 256 /* whole blocks of any type */

/* The cosine is near 0 for another training, and over 0.7 even for weights of one bit. */
#define LEAST_COSINE 0.5

static size_t count_of(const gk_tensor *tensor)
{
    return gk_min(tensor->n_weights, MOST_WEIGHTS);
}

gk_status gk_sample_write(gk_writer *writer, const gk_model *model, const gk_tensor *tensor, gk_error *err)
{
    if (!gk_format_of(tensor->type))
        return GK_OK;
    float weights[MOST_WEIGHTS];
    GK_TRY(gk_decode_weights(model, tensor, 0, count_of(tensor), weights, err));
    GK_TRY(gk_writer_set_string(writer, GK_KEY_SAMPLE_TENSOR, tensor->name, err));
    return gk_writer_set(writer, GK_KEY_SAMPLE_WEIGHTS, GK_VALUE_ARRAY,
                         &(gk_list){GK_VALUE_F32, count_of(tensor), weights}, err);
}

static bool is_unlike(gk_array sample, const float *weights, size_t count)
{
    double both = 0;
    double theirs = 0;
    double ours = 0;
    double weight;
    gk_value item;
    for (size_t i = 0; i < count && gk_array_next(&sample, &item) && gk_value_float(&item, &weight); i++) {
        both += weight * weights[i];
        theirs += weight * weight;
        ours += (double)weights[i] * weights[i];
    }
    return both < LEAST_COSINE * sqrt(theirs * ours);
}

gk_status gk_sample_compare(const gk_model *calibration, const gk_model *model, gk_error *err)
{
    const gk_value *name = gk_model_find_value(calibration, GK_KEY_SAMPLE_TENSOR);
    gk_array sample;
    if (!gk_value_array(gk_model_find_value(calibration, GK_KEY_SAMPLE_WEIGHTS), &sample))
        return GK_OK;
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(model, i)) && !gk_value_is(name, tensor->name);)
        i++;
    if (!tensor || !gk_format_of(tensor->type))
        return GK_OK;
    float weights[MOST_WEIGHTS];
    GK_TRY(gk_decode_weights(model, tensor, 0, count_of(tensor), weights, err));
    if (!is_unlike(sample, weights, count_of(tensor)))
        return GK_OK;
    return gk_fail(
        err, GK_ERR_ARGUMENT,
        "%s: tensor '%s': it has other weights in %s, so this calibration file is for another model" GK_NO_CHECK_HINT,
        gk_model_shard_path(calibration, 0), tensor->name, gk_model_shard_path(model, 0));
}
