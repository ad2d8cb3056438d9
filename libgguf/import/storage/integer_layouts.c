/* Finds the tensors that make up a matrix of integers, in each of their layouts, and checks their shapes. */
#include "libgguf/import/storage/packing.h"

#include <inttypes.h>

/* A matrix's tensors. Any but the first may be NULL. */
typedef struct tensors {
    gk_stored *weights, *scales, *zero_points, *groups;
} tensors;

static gk_status fail_misfit(const gk_stored *tensor, gk_error *err)
{
    return gk_fail(err, GK_ERR_FORMAT, "'%.200s' does not have the type and the shape that go with it", tensor->name);
}

static void transpose(gk_stored *tensor)
{
    tensor->n_transposed_rows = tensor->shape[1];
    tensor->shape[1] = tensor->shape[0];
    tensor->shape[0] = tensor->n_transposed_rows;
}

/* The zero points have as many bits as the codes, so their shape shows how many that is. */
static gk_status shape_transposed(tensors t, gk_error *err)
{
    gk_packing *p = t.weights->packing;
    if (!t.zero_points)
        return gk_fail(err, GK_ERR_FORMAT, "its zero points, 'qzeros', are missing");
    for (gk_stored *const *each = (gk_stored *[]){t.weights, t.scales, t.zero_points, NULL}; *each; each++) {
        if ((*each)->n_dims != 2 || (*each)->n_bytes == 0)
            return fail_misfit(*each, err);
        transpose(*each);
    }
    const uint64_t bits = 32 * t.zero_points->shape[1] / t.scales->shape[1];
    if (bits < 2 || bits > 8 || (p->layout == GK_INTEGERS_AWQ && bits != 4))
        return fail_misfit(t.zero_points, err);
    p->bits = (uint8_t)bits;
    uint64_t *packed = &t.weights->shape[p->layout == GK_INTEGERS_AWQ];
    *packed = *packed * 32 / bits;
    return GK_OK;
}

/* Reads the true shape only if it must, since a remote checkpoint would take a request for each matrix. */
static gk_status shape_packed(const gk_store *store, gk_stored *weights, unsigned bits, gk_error *err)
{
    gk_stored *shape = gk_packing_find(store, weights, "", GK_KEYS("_shape"));
    const uint64_t row_bits = 32 * weights->shape[0];
    if (shape)
        shape->is_scales = true;
    if (!bits && shape && gk_dtype_is(shape, GK_KEYS("I32", "I64")) && shape->n_bytes > 0) {
        uint64_t length = 0;
        GK_TRY(gk_store_read(store, shape, gk_count_stored(shape) - 1, 1, &length, err));
        bits = length && row_bits % length == 0 ? (unsigned)gk_min(row_bits / length, 32) : 0;
    }
    if (bits < 1 || bits > 8)
        return gk_fail(err, GK_ERR_FORMAT, "neither '" GK_QUANTIZATION "' nor its 'weight_shape' gives its bits");
    weights->packing->bits = (uint8_t)bits;
    weights->shape[0] = row_bits / bits;
    return GK_OK;
}

static gk_status take_others(tensors t, gk_error *err)
{
    gk_packing *p = t.weights->packing;
    const bool is_bytes = p->layout == GK_INTEGERS_BYTES;
    const uint64_t down = gk_count_blocks(t.weights, 1);
    const uint64_t n_zero_points = (is_bytes ? down : (down * p->bits + 31) / 32) * gk_count_blocks(t.weights, 0) *
                                   t.weights->shape[2] * t.weights->shape[3];
    if (t.zero_points && (!gk_dtype_is(t.zero_points, GK_KEYS(is_bytes ? "I8" : "I32")) ||
                          gk_count_stored(t.zero_points) != n_zero_points))
        return fail_misfit(t.zero_points, err);
    if (t.groups && (!gk_dtype_is(t.groups, GK_KEYS("I32")) || gk_count_stored(t.groups) != t.weights->shape[0]))
        return fail_misfit(t.groups, err);
    if ((p->zero_points = t.zero_points))
        t.zero_points->is_scales = true;
    if ((p->groups = t.groups))
        t.groups->is_scales = true;
    return GK_OK;
}

/* Each of these types multiplies a signed level by an F16 scale. Subtracting a zero point takes one more bit. */
static gk_type exact_type(const gk_stored *weights, bool is_reordered)
{
    const gk_packing *p = weights->packing;
    const unsigned bits = p->bits + !p->is_symmetric;
    if (p->scales->value_bytes != 2 || p->block[0] % 32 != 0 || (p->groups && is_reordered) || bits > 8)
        return GK_NO_TYPE;
    return bits <= 4 ? GK_TYPE_Q4_0 : bits == 5 ? GK_TYPE_Q5_0 : GK_TYPE_Q8_0;
}

gk_status gk_integers_claim(gk_store *store, const gk_quantization *how, gk_stored *weights, gk_error *err)
{
    const bool is_transposed = how->integers >= GK_INTEGERS_GPTQ;
    const bool is_bytes = !is_transposed && gk_dtype_is(weights, GK_KEYS("I8"));
    const char *cut = is_transposed ? ".qweight" : is_bytes ? ".weight" : ".weight_packed";
    if (!how->integers || !gk_ends_with(weights->name, cut) || weights->n_bytes == 0 ||
        !(is_bytes || gk_dtype_is(weights, GK_KEYS("I32"))))
        return GK_OK;
    const tensors t = {
        .weights = weights,
        .scales = gk_packing_find(store, weights, cut, GK_KEYS(is_transposed ? ".scales" : ".weight_scale")),
        .zero_points = gk_packing_find(store, weights, cut, GK_KEYS(is_transposed ? ".qzeros" : ".weight_zero_point")),
        .groups = gk_packing_find(store, weights, cut, GK_KEYS(is_transposed ? ".g_idx" : ".weight_g_idx")),
    };
    if (!t.scales || !gk_dtype_is(t.scales, GK_KEYS("F32", "F16", "BF16")))
        return gk_fail(err, GK_ERR_FORMAT, "its scales are missing, or are not floats");
    if (!t.zero_points && how->needs_zero_points)
        return gk_fail(err, GK_ERR_FORMAT, "its zero points are missing");
    if (!t.groups && how->is_reordered && is_transposed)
        return gk_fail(err, GK_ERR_FORMAT, "its 'g_idx' is missing, which 'desc_act' needs");

    GK_TRY(gk_packing_start(store, weights, &gk_codec_integers, is_bytes ? NULL : cut, err));
    gk_packing *p = weights->packing;
    p->layout = is_bytes ? GK_INTEGERS_BYTES : how->integers;
    p->bits = 8;
    p->zero_offset = (uint8_t)how->zero_offset;
    p->is_symmetric = how->is_symmetric || !t.zero_points;
    if (!is_bytes)
        GK_TRY(is_transposed ? shape_transposed(t, err) : shape_packed(store, weights, how->bits, err));
    /* Where the columns say which groups they are in, the size of a group matters no more. */
    gk_quantization blocks = *how;
    blocks.has_any_block = t.groups != NULL;
    GK_TRY(gk_packing_take_scales(weights, t.scales, &blocks, err));
    GK_TRY(take_others(t, err));
    p->exact = exact_type(weights, how->is_reordered);
    return GK_OK;
}
