/* The loop that runs the encoders over a tile on a CPU. Each lane takes one row.
 *
 * This file is compiled once for each instruction set. The build defines a lane target (see lane/lane.h) and
 * KERNEL_NAME, which is one of the functions in kernels.h. */
#include "quant/kernels/kernels.h"

#include "libgguf/base/checked.h"
#include "quant/kernels/formats/all.h"
#include "quant/kernels/search/importance.h"

/* This many weights of a row are widened to floats at a time. Every block divides it, and it fits the L1 cache. */
#define SPAN MAX_BLOCK_WEIGHTS

typedef struct tile_source {
    gk_type type;
    const uint8_t *bytes;
    size_t block_weights, block_bytes;
    vu peak; /* the largest magnitude so far, as bits, so that NaN counts as larger than infinity */
} tile_source;

LANE_FN vf load_floats(const void *floats)
{
    vf x;
    memcpy(&x, floats, sizeof x);
    return x;
}

LANE_FN void store_widened(float *out, vf x, vu *peak)
{
    memcpy(out, &x, sizeof x);
    *peak = lane_max_word(*peak, lane_bits(lane_abs(x)));
}

/* Widens `count` weights, at most a span, and pads them with zeros to whole vectors. */
static void widen(tile_source *source, size_t first, size_t count, float *out)
{
    vu peak = source->peak;
    if (source->type == GK_TYPE_F16 && count % LANES == 0) {
        const uint8_t *bytes = source->bytes + 2 * first;
        for (size_t i = 0; i < count; i += LANES)
            store_widened(out + i, lane_load_halves(bytes + 2 * i), &peak);
    } else if (source->type == GK_TYPE_BF16 && count % LANES == 0) {
        const uint8_t *bytes = source->bytes + 2 * first;
        for (size_t i = 0; i < count; i += LANES)
            store_widened(out + i, lane_from_bits(lane_load_shorts(bytes + 2 * i) << 16), &peak);
    } else if (source->type == GK_TYPE_F32 && count % LANES == 0) {
        const uint8_t *bytes = source->bytes + 4 * first;
        for (size_t i = 0; i < count; i += LANES)
            store_widened(out + i, load_floats(bytes + 4 * i), &peak);
    } else {
        const uint8_t *blocks = source->bytes + first / source->block_weights * source->block_bytes;
        gk_format_of(source->type)->decode(blocks, out, count / source->block_weights);
        memset(out + count, 0, (LANES - count % LANES) % LANES * sizeof *out);
        for (size_t i = 0; i < count; i += LANES)
            store_widened(out + i, load_floats(out + i), &peak);
    }
    source->peak = peak;
}

static float peak_of(const tile_source *source)
{
    uint32_t lanes[LANES];
    memcpy(lanes, &source->peak, sizeof lanes);
    uint32_t peak = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        peak = lanes[lane] > peak ? lanes[lane] : peak;
    return gk_float_from_bits(peak);
}

/* Narrows whole vectors of floats to F16, BF16 or E4M3, rounding to even. */
static void narrow(gk_type type, const float *weights, size_t count, uint8_t *out)
{
    for (size_t i = 0; i < count; i += LANES) {
        const vf x = load_floats(weights + i);
        if (type == GK_TYPE_F16)
            lane_store_halves(out + 2 * i, x);
        else if (type == GK_TYPE_BF16)
            lane_store_shorts(out + 2 * i, to_bf16(x));
        else
            lane_store_shorts(out + 2 * i, to_e4m3(x));
    }
    for (size_t i = 0; type == GK_TYPE_F8_E4M3 && i < count; i++)
        out[i] = out[2 * i];
}

/* Converts a tile to a float type, or only finds its peak if it has no target. */
static void convert_floats(const gk_tile *tile, tile_source *source)
{
    const size_t total = tile->n_rows * tile->row_length;
    _Alignas(vf) float weights[SPAN];
    _Alignas(vf) uint8_t narrowed[2 * SPAN];
    uint8_t *target = tile->target;
    const size_t size = gk_type_block_bytes(tile->target_type);
    for (size_t first = 0; first < total; first += SPAN) {
        const size_t count = gk_min(SPAN, total - first);
        widen(source, first, count, weights);
        if (target && tile->target_type == GK_TYPE_F32) {
            memcpy(target + size * first, weights, size * count);
        } else if (target) {
            narrow(tile->target_type, weights, count, narrowed);
            memcpy(target + size * first, narrowed, size * count);
        }
    }
}

/* Encodes the block that starts at `staged` in each of `n_rows` staged rows. */
LANE_FN void encode_block(block_encoder *encode, lane_block *b, const float *staged, size_t n_weights, size_t n_bytes,
                          uint8_t *out, size_t n_rows, size_t row_bytes)
{
    for (size_t i = 0; i < n_weights; i += 4)
        lane_load_columns(b->x + i, staged + i, SPAN);
    LANE_UNROLL
    for (size_t i = 0; i < (n_bytes + 3) / 4; i++)
        b->words[i] = lane_splat_word(0);
    encode(b);
    const uint8_t *words = (const uint8_t *)b->words;
    for (size_t lane = 0; lane < n_rows; lane++) {
        LANE_UNROLL
        for (size_t i = 0; i < n_bytes / 4; i++)
            memcpy(out + lane * row_bytes + 4 * i, words + i * sizeof(vu) + 4 * lane, 4);
        memcpy(out + lane * row_bytes + n_bytes / 4 * 4, words + n_bytes / 4 * sizeof(vu) + 4 * lane, n_bytes % 4);
    }
}

/* Widens a span of up to LANES rows. Weights past `limit` saturate, and so do those that are not finite. */
static void stage_rows(tile_source *source, size_t first, size_t count, size_t n_rows, size_t row_length, float limit,
                       float *staged)
{
    for (size_t lane = 0; lane < n_rows; lane++)
        widen(source, first + lane * row_length, count, staged + lane * SPAN);
    if (peak_of(source) <= limit)
        return;
    for (size_t lane = 0; lane < n_rows; lane++) {
        for (size_t i = lane * SPAN; i < lane * SPAN + count; i += LANES) {
            const vf x = lane_clamp(load_floats(staged + i), -limit, limit);
            memcpy(staged + i, &x, sizeof x);
        }
    }
}

LANE_FN void encode_tile(block_encoder *encode, size_t n_weights, size_t n_bytes, const gk_tile *tile,
                         tile_source *source)
{
    const gk_format *format = gk_format_of(tile->target_type);
    const size_t row_bytes = tile->row_length / n_weights * n_bytes;
    _Alignas(vf) float staged[LANES * SPAN] = {0}; /* spare lanes work on these zeros, or on earlier rows */
    _Alignas(vf) float importance[MAX_BLOCK_WEIGHTS];
    lane_block b;
    b.effort = efforts[tile->effort];
    b.feedback = tile->feedback;
    const bool weighted = tile->importance && (format->info.uses_importance || tile->feedback);
    b.importance = weighted ? importance : NULL;

    for (size_t row = 0; row < tile->n_rows; row += LANES) {
        const size_t n_rows = gk_min(LANES, tile->n_rows - row);
        uint8_t *out = (uint8_t *)tile->target + row * row_bytes;
        for (size_t column = 0; column < tile->row_length; column += SPAN) {
            const size_t count = gk_min(SPAN, tile->row_length - column);
            stage_rows(source, row * tile->row_length + column, count, n_rows, tile->row_length, format->info.limit,
                       staged);
            for (size_t i = 0; i < count; i += n_weights, out += n_bytes) {
                if (weighted)
                    condition_importance(importance, tile->importance + column + i, n_weights);
                encode_block(encode, &b, staged + i, n_weights, n_bytes, out, n_rows, row_bytes);
            }
        }
    }
}

#define DEFINE_TILE_ENCODER(TYPE, name, weights)                                                                       \
    static void encode_tile_##name(const gk_tile *tile, tile_source *source)                                           \
    {                                                                                                                  \
        encode_tile(encode_##name, weights, TYPE##_BYTES, tile, source);                                               \
    }
GK_BLOCK_FORMATS(DEFINE_TILE_ENCODER)

#define ROW(TYPE, name, weights) [GK_TYPE_##TYPE] = encode_tile_##name,
static void (*const tile_encoders[])(const gk_tile *, tile_source *) = {GK_BLOCK_FORMATS(ROW)};

float KERNEL_NAME(const gk_tile *tile)
{
    tile_source source = {
        .type = tile->source_type,
        .bytes = tile->source,
        .block_weights = gk_type_block_weights(tile->source_type),
        .block_bytes = gk_type_block_bytes(tile->source_type),
    };
    if (tile->target && gk_type_block_weights(tile->target_type) > 1)
        tile_encoders[tile->target_type](tile, &source);
    else
        convert_floats(tile, &source);
    return peak_of(&source);
}
