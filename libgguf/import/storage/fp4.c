/* MXFP4 and NVFP4. A byte has two E2M1 codes, the earlier in its low half. MXFP4 has an E8M0 scale for 32 weights, and
 * NVFP4 an E4M3 scale for 16 and a factor for the matrix. ggml's blocks hold the same bits in another order. */
#include "libgguf/import/storage/packing.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MX_GROUP = 32,
    NV_GROUP = 16,
    NV_GROUPS_IN_BLOCK = 4,
    PASS_WEIGHTS = 1 << 18,
};

static gk_status take_factors(const gk_store *store, gk_stored *weights, gk_error *err)
{
    /* ModelOpt's numbers multiply, and compressed-tensors' divide. */
    gk_stored *factor = gk_packing_find(store, weights, "", GK_KEYS("_scale_2", "_global_scale"));
    gk_stored *input = gk_packing_find(store, weights, ".weight", GK_KEYS(".input_scale", ".input_global_scale"));
    if (!factor)
        return gk_fail(err, GK_ERR_FORMAT, "it is NVFP4, and its second scale, '%.200s_scale_2', is missing",
                       weights->name);
    gk_packing *p = weights->packing;
    GK_TRY(gk_packing_take_factor(weights, factor, gk_ends_with(factor->name, "_global_scale"), &p->factor, err));
    return gk_packing_take_factor(weights, input, input && gk_ends_with(input->name, "_global_scale"), &p->input_factor,
                                  err);
}

/* gpt-oss gives each group a row of its own. Its tensors keep their names, since its plain ones are transposed. */
static gk_status claim(gk_store *store, const gk_quantization *how, gk_stored *weights, gk_error *err)
{
    (void)how;
    if (weights->value_bytes != 1 || weights->n_bytes == 0 || !gk_dtype_is(weights, GK_KEYS("U8", "I8", "F4")))
        return GK_OK;
    const bool has_group_rows = gk_ends_with(weights->name, "_blocks") && weights->n_dims > 2;
    const char *cut = gk_ends_with(weights->name, ".weight_packed") ? ".weight_packed" : NULL;
    gk_stored *scales = NULL;
    if (has_group_rows)
        scales = gk_packing_find(store, weights, "_blocks", GK_KEYS("_scales"));
    else if (cut || gk_ends_with(weights->name, ".weight"))
        scales = gk_packing_find(store, weights, cut ? cut : ".weight",
                                 GK_KEYS(".weight_scale", ".weight_scale_inv", ".scale"));
    else
        scales = gk_packing_find(store, weights, "", GK_KEYS("_scale", "_scale_inv"));
    if (!scales && has_group_rows)
        return gk_fail(err, GK_ERR_FORMAT, "it is MXFP4, and its '_scales' are missing");
    if (!scales || !gk_dtype_is(scales, GK_KEYS("U8", "F8_E8M0", "F8_E4M3")))
        return GK_OK;

    GK_TRY(gk_packing_start(store, weights, &gk_codec_fp4, cut, err));
    uint64_t *shape = weights->shape;
    if (has_group_rows) {
        memcpy(shape, (uint64_t[]){shape[0] * shape[1], shape[2], shape[3], 1}, sizeof weights->shape);
        weights->n_dims--;
    }
    shape[0] *= 2;
    const bool is_nv = scales->type == GK_TYPE_F8_E4M3;
    const gk_quantization groups = {.blocks = {{is_nv ? NV_GROUP : MX_GROUP, 1}}, .n_blocks = 1};
    if (shape[0] % groups.blocks[0][0] != 0)
        return gk_fail(err, GK_ERR_FORMAT, "its rows of %" PRIu64 " are not whole groups of FP4", shape[0]);
    weights->packing->exact = is_nv ? GK_TYPE_NVFP4 : GK_TYPE_MXFP4;
    GK_TRY(gk_packing_take_scales(weights, scales, &groups, err));
    return is_nv ? take_factors(store, weights, err) : GK_OK;
}

/* Some consecutive groups, as they are stored. */
typedef struct groups {
    const uint8_t *codes, *scales;
    size_t count;
} groups;

/* In ggml a byte has one code from each half of a group. This makes `n_bytes`, a multiple of 8. */
static inline void pair_halves(const uint8_t *codes, size_t n_bytes, uint8_t flip, uint8_t *out)
{
    for (size_t i = 0; i < n_bytes / 2; i++) {
        const uint8_t early = codes[i] ^ flip;
        const uint8_t late = codes[n_bytes / 2 + i] ^ flip;
        out[2 * i] = (uint8_t)((early & 0x0f) | late << 4);
        out[2 * i + 1] = (uint8_t)(early >> 4 | (late & 0xf0));
    }
}

static void pack_mxfp4(groups in, uint8_t *out)
{
    for (size_t g = 0; g < in.count; g++, out += 1 + MX_GROUP / 2) {
        out[0] = in.scales[g];
        pair_halves(in.codes + g * MX_GROUP / 2, MX_GROUP / 2, 0, out + 1);
    }
}

/* ggml's scales have no sign, so any goes into the codes. */
static void pack_nvfp4(groups in, uint8_t *out)
{
    for (size_t g = 0; g < in.count; g++) {
        uint8_t *block = out + g / NV_GROUPS_IN_BLOCK * NV_GROUPS_IN_BLOCK * (1 + NV_GROUP / 2);
        const size_t place = g % NV_GROUPS_IN_BLOCK;
        block[place] = in.scales[g] & 0x7f;
        pair_halves(in.codes + g * NV_GROUP / 2, NV_GROUP / 2, in.scales[g] & 0x80 ? 0x88 : 0,
                    block + NV_GROUPS_IN_BLOCK + place * NV_GROUP / 2);
    }
}

/* Gives `n` weights, after the first `skipped` of the groups. */
static void decode(const gk_store *store, groups in, size_t size, size_t skipped, size_t n, gk_unaligned_float *out)
{
    static const float levels[16] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, 0, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    for (size_t g = 0, at = skipped; g < in.count; g++) {
        float scale = gk_from_e8m0(in.scales[g]);
        if (size == NV_GROUP)
            store->widen(GK_TYPE_F8_E4M3, &in.scales[g], &scale, 1);
        for (const size_t end = gk_min((g + 1) * size, skipped + n); at < end; at++)
            *out++ = levels[in.codes[at / 2] >> at % 2 * 4 & 15] * scale;
    }
}

/* Gives `n` weights, which `memory` has room to read. */
static gk_status read_pass(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, gk_type type,
                           uint8_t *memory, char *out, gk_error *err)
{
    const gk_packing *p = weights->packing;
    const size_t size = p->block[0];
    const size_t count = (first % size + n + size - 1) / size;
    const groups in = {.scales = memory, .codes = memory + count, .count = count};
    GK_TRY(gk_store_read(store, p->scales, first / size, count, memory, err));
    GK_TRY(gk_store_read(store, weights, first / size * size / 2, count * size / 2, memory + count, err));
    if (memchr(in.scales, 0xff, count) || (size == NV_GROUP && memchr(in.scales, 0x7f, count)))
        return gk_store_blame(store, p->scales, gk_fail(err, GK_ERR_FORMAT, "a scale is not finite (NaN)"), err);
    if (type != GK_TYPE_F32) {
        (size == NV_GROUP ? pack_nvfp4 : pack_mxfp4)(in, (uint8_t *)out);
        return GK_OK;
    }
    decode(store, in, size, first % size, n, (gk_unaligned_float *)out);
    return gk_apply_factors(store, weights, first, n, out, err);
}

static gk_status read_fp4(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, gk_type type,
                          char *out, gk_error *err)
{
    if (type == GK_TYPE_BF16)
        return gk_read_as_bf16(store, weights, first, n, out, err);
    const size_t block = gk_type_block_weights(type);
    const size_t most = gk_min(n, PASS_WEIGHTS / block);
    uint8_t *memory = malloc((most * block + 2 * (size_t)MX_GROUP) / NV_GROUP * (1 + NV_GROUP / 2));
    gk_status status = memory ? GK_OK : gk_fail_memory(err);
    for (size_t done = 0; memory && status == GK_OK && done < n; done += most)
        status = read_pass(store, weights, (first + done) * block, gk_min(most, n - done) * block, type, memory,
                           out + done * gk_type_block_bytes(type), err);
    free(memory);
    return status;
}

const gk_codec gk_codec_fp4 = {.claim = claim, .read = read_fp4};
