/* Integers with scales and zero points, from GPTQ, AWQ or compressed-tensors. They become floats, or the blocks of
 * Q4_0, Q5_0 or Q8_0 with the very same values. */
#include "libgguf/import/storage/packing.h"

#include <math.h>
#include <stdlib.h>

enum {
    BLOCK = 32,
    PASS_WEIGHTS = 1 << 18,
};

/* Gives the bits of the F16 that equals `value`, if there is one. */
static bool is_half(float value, uint16_t *half)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t sign = bits >> 16 & 0x8000;
    if (fabsf(value) < 0x1p-14f) {
        const float steps = fabsf(value) * 0x1p24f;
        *half = (uint16_t)(sign | (uint32_t)steps);
        return steps == (float)(uint32_t)steps;
    }
    *half = (uint16_t)(sign | (((bits & 0x7fffffffU) - ((127U - 15U) << 23)) >> 13 & 0x7fff));
    return fabsf(value) < 0x1p16f && (bits & 0x1fff) == 0;
}

/* ---- Rows, as they are stored ---- */

/* Consecutive rows of one matrix. */
typedef struct rows {
    const gk_stored *weights;
    uint64_t first;
    void *codes, *zero_points;
    uint32_t *groups;
    float *scales;
    int16_t *levels, *zeros; /* of one row */
} rows;

static gk_status load(const gk_store *store, const gk_stored *tensor, uint64_t first, size_t n, void *out,
                      gk_error *err)
{
    void *values = malloc(n * tensor->value_bytes + 1); /* unpacking looks one byte further */
    memcpy(out, &values, sizeof values);
    if (!values)
        return gk_fail_memory(err);
    ((uint8_t *)values)[n * tensor->value_bytes] = 0;
    return gk_store_read(store, tensor, first, n, values, err);
}

/* The bit at which a row's zero points start, counted down a column of their tensor. */
static uint64_t zero_point_bit(const gk_stored *weights, uint64_t row)
{
    const gk_packing *p = weights->packing;
    const uint64_t word = 8 * (uint64_t)p->zero_points->value_bytes;
    const uint64_t matrix_bits = (gk_count_blocks(weights, 1) * p->bits + word - 1) / word * word;
    return row / weights->shape[1] * matrix_bits + row % weights->shape[1] / p->block[1] * p->bits;
}

static uint64_t stored_row_length(const gk_stored *weights)
{
    const uint64_t n_rows = weights->shape[1] * weights->shape[2] * weights->shape[3];
    return weights->packing->layout == GK_INTEGERS_AWQ ? weights->shape[0] : gk_count_stored(weights) / n_rows;
}

static gk_status load_rows(const gk_store *store, rows *r, size_t count, gk_error *err)
{
    const gk_stored *weights = r->weights;
    const gk_packing *p = weights->packing;
    const uint64_t across = gk_count_blocks(weights, 0);
    const uint64_t last = r->first + count - 1;
    const uint64_t together = p->layout == GK_INTEGERS_AWQ ? 8 : 1;
    const uint64_t length = stored_row_length(weights);
    r->levels = malloc(weights->shape[0] * sizeof *r->levels);
    if (!(r->zeros = malloc(across * sizeof *r->zeros)) || !r->levels)
        return gk_fail_memory(err);
    GK_TRY(load(store, weights, r->first / together * length, (last / together + 1 - r->first / together) * length,
                &r->codes, err));
    GK_TRY(gk_read_scales(store, weights, r->first, count, &r->scales, err));
    if (p->zero_points) {
        const uint64_t word = 8 * (uint64_t)p->zero_points->value_bytes;
        const uint64_t start = zero_point_bit(weights, r->first) / word;
        const uint64_t end = (zero_point_bit(weights, last) + p->bits - 1) / word + 1;
        GK_TRY(load(store, p->zero_points, start * across, (end - start) * across, &r->zero_points, err));
    }
    if (p->groups)
        GK_TRY(load(store, p->groups, 0, weights->shape[0], &r->groups, err));
    for (size_t i = 0; r->groups && i < weights->shape[0]; i++) {
        if (r->groups[i] >= across)
            return gk_store_blame(store, p->groups, gk_fail(err, GK_ERR_FORMAT, "it names a group without scales"),
                                  err);
    }
    return GK_OK;
}

static unsigned awq_shift(uint64_t row)
{
    return (unsigned)(row % 2 * 16 + row % 8 / 2 * 4);
}

static void unpack_levels(const rows *r, uint64_t row)
{
    const size_t n = r->weights->shape[0];
    const gk_packing *p = r->weights->packing;
    int16_t *restrict levels = r->levels;
    if (p->layout == GK_INTEGERS_AWQ) {
        const uint32_t *words = (const uint32_t *)r->codes + (row / 8 - r->first / 8) * n;
        for (size_t i = 0; i < n; i++)
            levels[i] = (int16_t)(words[i] >> awq_shift(row) & 15);
        return;
    }
    const size_t row_bytes = stored_row_length(r->weights) * r->weights->value_bytes;
    const uint8_t *restrict bytes = (const uint8_t *)r->codes + (row - r->first) * row_bytes;
    const unsigned bits = p->bits;
    const unsigned flip = p->layout == GK_INTEGERS_BYTES ? 0x80 : 0;
    for (size_t i = 0; bits == 4 && i < n / 2; i++) {
        levels[2 * i] = bytes[i] & 15;
        levels[2 * i + 1] = bytes[i] >> 4;
    }
    for (size_t i = 0; bits == 8 && i < n; i++)
        levels[i] = (int16_t)(bytes[i] ^ flip);
    for (size_t i = 0, bit = 0; bits % 4 != 0 && i < n; i++, bit += bits)
        levels[i] = (int16_t)((bytes[bit / 8] | bytes[bit / 8 + 1] << 8) >> bit % 8 & ((1 << bits) - 1));
}

static void unpack_zeros(const rows *r, uint64_t row)
{
    const gk_packing *p = r->weights->packing;
    const size_t across = gk_count_blocks(r->weights, 0);
    const uint64_t bit = p->zero_points ? zero_point_bit(r->weights, row) : 0;
    const uint64_t start = p->zero_points ? zero_point_bit(r->weights, r->first) : 0;
    const unsigned shift = p->layout == GK_INTEGERS_AWQ ? awq_shift(row) : bit % 32;
    for (size_t g = 0; g < across; g++) {
        if (!p->zero_points) {
            r->zeros[g] = (int16_t)(1 << (p->bits - 1));
        } else if (p->layout == GK_INTEGERS_BYTES) {
            r->zeros[g] = ((const uint8_t *)r->zero_points)[(bit - start) / 8 * across + g] ^ 0x80;
        } else {
            const uint32_t *word = (const uint32_t *)r->zero_points + (bit / 32 - start / 32) * across + g;
            const uint64_t two = word[0] | (shift + p->bits > 32 ? (uint64_t)word[across] << 32 : 0);
            r->zeros[g] = (int16_t)((two >> shift & ((1U << p->bits) - 1)) + p->zero_offset);
        }
    }
}

/* ---- What they become ---- */

/* Writes a block, unless its type lacks the scale or one of the levels. */
static bool pack_block(gk_type type, float scale, const int16_t *levels, int zero, uint8_t *out)
{
    const int n_levels = type == GK_TYPE_Q4_0 ? 16 : type == GK_TYPE_Q5_0 ? 32 : 256;
    uint8_t codes[BLOCK];
    uint16_t all = 0;
    for (size_t i = 0; i < BLOCK; i++) {
        const uint16_t code = (uint16_t)(levels[i] - zero + n_levels / 2);
        codes[i] = (uint8_t)code;
        all |= code;
    }
    uint16_t half;
    const bool is_exact = is_half(scale, &half) && all < n_levels;
    memcpy(out, &half, sizeof half);
    out += sizeof half;
    if (type == GK_TYPE_Q5_0) {
        uint32_t high = 0;
        for (size_t i = 0; i < BLOCK; i++)
            high |= (uint32_t)(codes[i] >> 4 & 1) << i;
        memcpy(out, &high, sizeof high);
        out += sizeof high;
    }
    for (size_t i = 0; type == GK_TYPE_Q8_0 && i < BLOCK; i++)
        out[i] = codes[i] ^ 0x80;
    for (size_t i = 0; type != GK_TYPE_Q8_0 && i < BLOCK / 2; i++)
        out[i] = (uint8_t)((codes[i] & 15) | codes[i + BLOCK / 2] << 4);
    return is_exact;
}

/* Writes some columns of a row, and returns false if `type` cannot hold them. */
static bool write_row(const rows *r, uint64_t row, size_t column, size_t end, gk_type type, char *out)
{
    const gk_stored *weights = r->weights;
    const uint64_t size = weights->packing->block[0];
    const float *scales =
        r->scales + (gk_scale_row(weights, row) - gk_scale_row(weights, r->first)) * gk_count_blocks(weights, 0);
    const size_t block_bytes = gk_type_block_bytes(type);
    unpack_levels(r, row);
    unpack_zeros(r, row);
    while (column < end) {
        const size_t group = r->groups ? r->groups[column] : column / size;
        size_t stop = r->groups ? column + 1 : gk_min(end, (group + 1) * size);
        while (r->groups && stop < end && r->groups[stop] == group)
            stop++;
        const float scale = scales[group];
        const int zero = r->zeros[group];
        for (; type == GK_TYPE_F32 && column < stop; column++, out += sizeof(float))
            *(gk_unaligned_float *)out = (float)(r->levels[column] - zero) * scale;
        for (; column < stop; column += BLOCK, out += block_bytes) {
            if (stop - column < BLOCK || !pack_block(type, scale, r->levels + column, zero, (uint8_t *)out))
                return false;
        }
    }
    return true;
}

/* Gives the weights from number `first` to `end`, which lie in one matrix. */
static gk_status read_pass(const gk_store *store, const gk_stored *weights, uint64_t first, uint64_t end, gk_type type,
                           char *out, gk_error *err)
{
    const uint64_t length = weights->shape[0];
    rows r = {.weights = weights, .first = first / length};
    gk_status status = load_rows(store, &r, (end - 1) / length + 1 - r.first, err);
    for (uint64_t at = first, n; status == GK_OK && at < end; at += n) {
        n = gk_min(end - at, length - at % length);
        char *to = out + (at - first) / gk_type_block_weights(type) * gk_type_block_bytes(type);
        if (write_row(&r, at / length, at % length, at % length + n, type, to))
            continue;
        gk_fail(err, GK_ERR_UNSUPPORTED,
                "%s cannot hold its scales, zero points or groups, though '" GK_QUANTIZATION "' suggests so; give "
                "another type, or convert a local copy, whose scales are read beforehand",
                gk_type_name(type));
        status = gk_store_blame(store, weights, GK_ERR_UNSUPPORTED, err);
    }
    for (void *const *each = (void *[]){r.codes, r.zero_points, r.groups, r.scales, r.levels, r.zeros, &r}; *each != &r;
         each++)
        free(*each);
    return status;
}

static gk_status read_integers(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, gk_type type,
                               char *out, gk_error *err)
{
    if (type == GK_TYPE_BF16)
        return gk_read_as_bf16(store, weights, first, n, out, err);
    const size_t block = gk_type_block_weights(type);
    const uint64_t matrix = weights->shape[0] * weights->shape[1] / block;
    for (size_t done = 0, count; done < n; done += count) {
        const uint64_t at = first + done;
        count = gk_min(gk_min(n - done, PASS_WEIGHTS / block), matrix - at % matrix);
        GK_TRY(read_pass(store, weights, at * block, (at + count) * block, type, out + done * gk_type_block_bytes(type),
                         err));
    }
    return GK_OK;
}

const gk_codec gk_codec_integers = {.claim = gk_integers_claim, .read = read_integers};

/* ---- Confirming the exact type ---- */

enum {
    PIECE_BYTES = 3 * 5 * 7 * 128, /* whole zero points of any width, and whole blocks of a tensor of groups */
};

typedef bool piece_test(const gk_packing *p, const uint8_t *bytes, size_t n_bytes);

static bool has_half_scales(const gk_packing *p, const uint8_t *bytes, size_t n_bytes)
{
    (void)p;
    bool is_exact = true;
    for (size_t i = 0; i < n_bytes; i += 2) {
        float value = 0;
        memcpy((char *)&value + 2, bytes + i, 2);
        is_exact &= is_half(value, &(uint16_t){0});
    }
    return is_exact;
}

static bool has_middle_zeros(const gk_packing *p, const uint8_t *bytes, size_t n_bytes)
{
    const int middle = p->layout == GK_INTEGERS_BYTES ? 0 : (1 << (p->bits - 1)) - p->zero_offset;
    bool is_exact = true;
    for (size_t bit = 0; bit + p->bits <= 8 * n_bytes; bit += p->bits)
        is_exact &= ((bytes[bit / 8] | bytes[bit / 8 + 1] << 8) >> bit % 8 & ((1 << p->bits) - 1)) == middle;
    return is_exact;
}

static bool has_whole_blocks(const gk_packing *p, const uint8_t *bytes, size_t n_bytes)
{
    (void)p;
    bool is_exact = true;
    for (size_t i = 0; i < n_bytes; i += 4)
        is_exact &= memcmp(bytes + i, bytes + i - i % (4 * (size_t)BLOCK), 4) == 0;
    return is_exact;
}

static gk_status test(const gk_store *store, const gk_packing *p, const gk_stored *tensor, piece_test *passes,
                      bool *is_exact, gk_error *err)
{
    uint8_t bytes[PIECE_BYTES + 1] = {0};
    if (!tensor || !gk_source_is_plain(&store->files[tensor->file]))
        return GK_OK;
    for (uint64_t at = 0; *is_exact && at < tensor->n_bytes; at += PIECE_BYTES) {
        const size_t n_bytes = gk_min(PIECE_BYTES, tensor->n_bytes - at);
        GK_TRY(gk_store_read(store, tensor, at / tensor->value_bytes, n_bytes / tensor->value_bytes, bytes, err));
        *is_exact = passes(p, bytes, n_bytes);
    }
    return GK_OK;
}

gk_status gk_integers_confirm(const gk_store *store, const gk_stored *weights, bool *is_exact, gk_error *err)
{
    const gk_packing *p = weights->packing;
    *is_exact = true;
    GK_TRY(test(store, p, p->scales->type == GK_TYPE_BF16 ? p->scales : NULL, has_half_scales, is_exact, err));
    GK_TRY(test(store, p, p->is_symmetric ? p->zero_points : NULL, has_middle_zeros, is_exact, err));
    return test(store, p, p->groups, has_whole_blocks, is_exact, err);
}
