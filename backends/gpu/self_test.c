/* Drivers and their compilers have bugs, so a device encodes a few known blocks before any real work. */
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

typedef struct test_data {
    float weights[COUNT], importance[COLUMNS], decoded[COUNT];
    uint16_t halves[COUNT], bfloats[COUNT];
    uint8_t gpu_blocks[COUNT * sizeof(float)], cpu_blocks[COUNT * sizeof(float)];
} test_data;

/* From 0 to 1, by the generator of Numerical Recipes. */
static float next_random(uint32_t *state)
{
    *state = *state * 1664525U + 1013904223U;
    return (float)(*state >> 8) * 0x1p-24f;
}

static void generate_weights(test_data *t)
{
    uint32_t state = 1;
    for (size_t i = 0; i < COUNT; i++) {
        const float size = next_random(&state);
        t->weights[i] = (next_random(&state) - 0.5f) * (size * size + 0.1f) * 0.2f;
        t->halves[i] = (uint16_t)gk_half_from_float(t->weights[i]);
        t->bfloats[i] = (uint16_t)(gk_float_bits(t->weights[i]) >> 16);
    }
    for (size_t i = 0; i < COLUMNS; i++)
        t->importance[i] = 1.0f / (next_random(&state) + 0.05f);
}

static double weighted_error(test_data *t, gk_type type, const uint8_t *blocks)
{
    gk_format_of(type)->decode(blocks, t->decoded, COUNT / gk_type_block_weights(type));
    double sum = 0;
    for (size_t i = 0; i < COUNT; i++) {
        const double error = t->decoded[i] - t->weights[i];
        sum += t->importance[i % COLUMNS] * error * error;
    }
    return sum;
}

static gk_status compare(const gk_gpu_device *device, gk_queue *queue, gk_tile tile, gk_error *err)
{
    test_data *t = queue->memory;
    float gpu_peak, cpu_peak;
    GK_TRY(queue->encode(queue, &tile, &gpu_peak, err));
    tile.target = t->cpu_blocks;
    GK_TRY(device->cpu->encode(device->cpu, &tile, &cpu_peak, err));

    bool agrees = memcmp(t->gpu_blocks, t->cpu_blocks, gk_bytes_of(tile.target_type, COUNT)) == 0;
    if (!agrees && device->driver->may_differ) {
        const double cpu_error = weighted_error(t, tile.target_type, t->cpu_blocks);
        agrees = fabs(weighted_error(t, tile.target_type, t->gpu_blocks) - cpu_error) <= TOLERANCE * cpu_error;
    }
    if (agrees && gpu_peak == cpu_peak)
        return GK_OK;
    return gk_fail(err, GK_ERR_DEVICE, "%s is refused: it encodes known blocks of %s differently from the CPU",
                   device->name, gk_type_name(tile.target_type));
}

gk_status gk_device_test_kernel(const gk_gpu_device *device, gk_type type, gk_error *err)
{
    gk_status status = device->driver->load_kernel(device->gpu, type, err);
    if (status != GK_OK)
        return gk_fail_in(err, status, "%s: the kernel for %s", device->name, gk_type_name(type));
    gk_queue *queue;
    GK_TRY(gk_device_open_queue(device, 1, sizeof(test_data), &queue, err));
    test_data *t = queue->memory;
    generate_weights(t);
    const gk_tile tiles[] = {
        {GK_TYPE_F16, type, t->halves, t->gpu_blocks, ROWS, COLUMNS, t->importance, GK_EFFORT_DEFAULT, NULL},
        {GK_TYPE_BF16, type, t->bfloats, t->gpu_blocks, ROWS, COLUMNS, t->importance, GK_EFFORT_BEST, NULL},
        {GK_TYPE_F32, type, t->weights, t->gpu_blocks, ROWS, COLUMNS, NULL, GK_EFFORT_FAST, NULL},
    };
    for (size_t i = 0; i < GK_COUNT_OF(tiles) && status == GK_OK; i++)
        status = compare(device, queue, tiles[i], err);
    queue->close(queue);
    return status;
}
