#include "libgguf/container/container.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/container/keys.h"

#include <inttypes.h>
#include <string.h>

gk_status gk_alignment_of(const gk_value *value, uint32_t *alignment, gk_error *err)
{
    uint64_t number = GK_DEFAULT_ALIGNMENT;
    *alignment = GK_DEFAULT_ALIGNMENT;
    if (value && (value->type != GK_VALUE_U32 || !gk_value_uint(value, &number)))
        return gk_fail(err, GK_ERR_FORMAT, "its type is %s, and must be u32", gk_value_type_name(value->type));
    if (number == 0 || (number % 8 != 0 && (number & (number - 1)) != 0))
        return gk_fail(err, GK_ERR_FORMAT, "%" PRIu64 " is neither a power of two nor a multiple of 8", number);
    *alignment = (uint32_t)number;
    return GK_OK;
}

void gk_tensor_set_shape(gk_tensor *tensor, uint32_t n_dims, const uint64_t *lengths)
{
    gk_shape stored = {.n_dims = n_dims};
    for (uint32_t i = 0; i < GK_MAX_STORED_DIMS; i++)
        stored.lengths[i] = i < n_dims ? lengths[i] : 1;
    tensor->n_dims = (uint32_t)gk_min(n_dims, GK_MAX_DIMS);
    memcpy(tensor->shape, stored.lengths, sizeof tensor->shape);
    if (n_dims <= GK_MAX_DIMS)
        return;
    tensor->long_shape = stored;

    /* A product that overflows must make gk_tensor_measure() fail, even if another dimension is empty. */
    uint64_t *last = &tensor->shape[GK_MAX_DIMS - 1];
    uint64_t bound = gk_max(*last, 1);
    for (uint32_t i = GK_MAX_DIMS; i < n_dims; i++) {
        if (!gk_mul(bound, gk_max(lengths[i], 1), &bound) || bound > INT64_MAX) {
            *last = UINT64_MAX;
            return;
        }
        *last *= lengths[i];
    }
}

gk_shape gk_tensor_shape(const gk_tensor *tensor)
{
    if (tensor->long_shape.n_dims > 0)
        return tensor->long_shape;
    gk_shape shape = {.n_dims = tensor->n_dims};
    for (uint32_t i = 0; i < GK_MAX_STORED_DIMS; i++)
        shape.lengths[i] = i < GK_MAX_DIMS ? tensor->shape[i] : 1;
    return shape;
}

bool gk_tensor_has_whole_blocks(const gk_tensor *tensor)
{
    const uint32_t block = gk_type_block_weights(tensor->type);
    return !block || tensor->shape[0] % block == 0;
}

gk_status gk_tensor_measure(gk_tensor *tensor, gk_error *err)
{
    tensor->n_weights = tensor->n_bytes = 0;

    /* An empty dimension counts as 1 here, so that no product of the others can wrap either. Eight bytes
     * is the most that a weight takes. */
    uint64_t bound = 1;
    uint64_t n_weights = 1;
    for (size_t i = 0; i < GK_MAX_DIMS; i++) {
        if (!gk_mul(bound, gk_max(tensor->shape[i], 1), &bound) || bound > INT64_MAX / 8)
            return gk_fail(err, GK_ERR_FORMAT, "its shape is too large for any file");
        n_weights *= tensor->shape[i];
    }

    uint32_t block = gk_type_block_weights(tensor->type);
    if (!gk_tensor_has_whole_blocks(tensor))
        return gk_fail(err, GK_ERR_FORMAT, "its row length, %" PRIu64 ", is no multiple of %s's block of %" PRIu32,
                       tensor->shape[0], gk_type_name(tensor->type), block);
    tensor->n_weights = n_weights;
    if (block)
        gk_type_size(tensor->type, n_weights, &tensor->n_bytes);
    return GK_OK;
}

gk_status gk_tensor_check_range(const gk_tensor *tensor, uint64_t offset, uint64_t n_bytes, gk_error *err)
{
    if (!gk_type_name(tensor->type))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "unknown type id %" PRIu32, tensor->type);
    if (!gk_range_fits(offset, n_bytes, tensor->n_bytes))
        return gk_fail(err, GK_ERR_ARGUMENT, "%" PRIu64 " bytes from byte %" PRIu64 " pass its end, at %" PRIu64,
                       n_bytes, offset, tensor->n_bytes);
    return GK_OK;
}

/* ---- What ggml refuses ---- */

enum {
    GGML_LONGEST_NAME = 63,
};

gk_refusal gk_key_refusal(const gk_key *key)
{
    gk_array array;
    uint32_t alignment;
    if (key->name_length == 0)
        return (gk_refusal){GK_RULE_EMPTY_KEY, "llama.cpp cannot load a key with an empty name"};
    if (gk_value_array(&key->value, &array) && array.type == GK_VALUE_ARRAY)
        return (gk_refusal){GK_RULE_NESTED_ARRAY, "llama.cpp cannot load a nested array"};
    if (gk_key_is(key, GK_KEY_ALIGNMENT) && gk_alignment_of(&key->value, &alignment, NULL) == GK_OK &&
        (alignment & (alignment - 1)))
        return (gk_refusal){GK_RULE_ALIGNMENT, "llama.cpp needs a power of two"};
    return (gk_refusal){0};
}

gk_refusal gk_tensor_refusal(const gk_tensor *tensor)
{
    if (strlen(tensor->name) > GGML_LONGEST_NAME)
        return (gk_refusal){GK_RULE_LONG_NAME, "llama.cpp cannot load a name of over 63 bytes"};
    if (gk_tensor_shape(tensor).n_dims > GK_MAX_DIMS)
        return (gk_refusal){GK_RULE_MANY_DIMENSIONS, "llama.cpp cannot load a tensor of over 4 dimensions"};
    return (gk_refusal){0};
}

gk_status gk_key_check_loadable(const gk_key *key, gk_error *err)
{
    const char *cause = gk_key_refusal(key).cause;
    if (cause && key->name_length == 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s", cause);
    return cause ? gk_fail(err, GK_ERR_UNSUPPORTED, "key '%s': %s", key->name, cause) : GK_OK;
}

gk_status gk_tensor_check_loadable(const gk_tensor *tensor, gk_error *err)
{
    const char *cause = gk_tensor_refusal(tensor).cause;
    return cause ? gk_fail(err, GK_ERR_UNSUPPORTED, "tensor '%.200s': %s", tensor->name, cause) : GK_OK;
}
