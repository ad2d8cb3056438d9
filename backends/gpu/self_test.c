/* Before real work, a device encodes a few known blocks. Drivers and their compilers have faults. */
#include "backends/gpu/device.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"

#include <math.h>

enum {
    ROWS = 3,
    COLUMNS = 512,
    COUNT = ROWS * COLUMNS,
};

/* How much the weighted error may differ on a device that does not promise the CPU's bytes. */
#define TOLERANCE 1e-3

typedef struct trial {
    float weights[COUNT], importance[COLUMNS], decoded[COUNT];
    uint16_t halves[COUNT], tops[COUNT];
    uint8_t theirs[COUNT * sizeof(float)], ours[COUNT * sizeof(float)];
} trial;

/* From 0 to 1, by the generator of Numerical Recipes. */
static float next_random(uint32_t *state)
{
    *state = *state * 1664525U + 1013904223U;
    return (float)(*state >> 8) * 0x1p-24f;
}

static void make_up_weights(trial *t)
{
    uint32_t state = 1;
    for (size_t i = 0; i < COUNT; i++) {
        const float size = next_random(&state);
        t->weights[i] = (next_random(&state) - 0.5f) * (size * size + 0.1f) * 0.2f;
        t->halves[i] = (uint16_t)gk_half_from_float(t->weights[i]);
        t->tops[i] = (uint16_t)(gk_float_bits(t->weights[i]) >> 16);
    }
    for (size_t i = 0; i < COLUMNS; i++)
        t->importance[i] = 1.0f / (next_random(&state) + 0.05f);
}

static double weighted_error(trial *t, gk_type type, const uint8_t *blocks)
{
    gk_format_of(type)->decode(blocks, t->decoded, COUNT / gk_type_block_weights(type));
    double sum = 0;
    for (size_t i = 0; i < COUNT; i++) {
        const double miss = t->decoded[i] - t->weights[i];
        sum += t->importance[i % COLUMNS] * miss * miss;
    }
    return sum;
}

static gk_status compare(const gk_gpu_device *device, gk_queue *queue, gk_tile tile, gk_error *err)
{
    trial *t = queue->memory;
    float their_peak, our_peak;
    GK_TRY(queue->encode(queue, &tile, &their_peak, err));
    tile.target = t->ours;
    GK_TRY(device->cpu->encode(device->cpu, &tile, &our_peak, err));

    bool agrees = memcmp(t->theirs, t->ours, gk_bytes_of(tile.target_type, COUNT)) == 0;
    if (!agrees && device->driver->may_differ) {
        const double ours = weighted_error(t, tile.target_type, t->ours);
        agrees = fabs(weighted_error(t, tile.target_type, t->theirs) - ours) <= TOLERANCE * ours;
    }
    if (agrees && their_peak == our_peak)
        return GK_OK;
    return gk_fail(err, GK_ERR_DEVICE, "%s is refused: it encodes known blocks of %s differently from the CPU",
                   device->name, gk_type_name(tile.target_type));
}

gk_status gk_device_try_kernel(const gk_gpu_device *device, gk_type type, gk_error *err)
{
    gk_status status = device->driver->load_kernel(device->gpu, type, err);
    if (status != GK_OK)
        return gk_fail_in(err, status, "%s: the kernel for %s", device->name, gk_type_name(type));
    gk_queue *queue;
    GK_TRY(gk_device_open_queue(device, 1, sizeof(trial), &queue, err));
    trial *t = queue->memory;
    make_up_weights(t);
    const gk_tile tiles[] = {
        {GK_TYPE_F16, type, t->halves, t->theirs, ROWS, COLUMNS, t->importance, GK_EFFORT_DEFAULT, NULL},
        {GK_TYPE_BF16, type, t->tops, t->theirs, ROWS, COLUMNS, t->importance, GK_EFFORT_BEST, NULL},
        {GK_TYPE_F32, type, t->weights, t->theirs, ROWS, COLUMNS, NULL, GK_EFFORT_FAST, NULL},
    };
    for (size_t i = 0; i < GK_COUNT_OF(tiles) && status == GK_OK; i++)
        status = compare(device, queue, tiles[i], err);
    queue->close(queue);
    return status;
}
