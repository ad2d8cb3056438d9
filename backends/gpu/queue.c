/* Streams a thread's tiles through a GPU, in pieces that fit its buffers.
 *
 * The thread reads into pinned memory and writes from it, and has a queue of its own. So while one thread waits for its
 * upload, kernel or download, the others read, write, and keep the rest of the device busy. */
#include "backends/gpu/device.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    LEAST_PIECE = 256,        /* in weights: every type's block divides it */
    LARGEST_PIECE = 1 << 21,  /* a whole batch of tiles */
    LONGEST_ROW = 1 << 18,    /* in a piece; this bounds the size of its importance */
    SCRATCH_FLOATS = 1 << 18, /* holds a source that the CPU must decode first, and at the start the tables */
};

/* The queue's own part of the pinned memory, which follows the caller's part. */
typedef struct extras {
    uint32_t zero, peak;
    float scratch[SCRATCH_FLOATS];
} extras;

typedef struct queue {
    gk_queue base;
    const gk_gpu_device *device;
    gk_buffers buffers;
    gk_gpu_queue *queue;
    size_t piece_weights; /* the most weights that the buffers hold */
    extras *extras;
    const void *uploaded_source, *uploaded_importance; /* set while the device holds those of a whole tile */
} queue;

/* Whole rows of a tile, or part of one row. Either way its weights, its blocks and its importance are contiguous. */
typedef struct piece {
    size_t first, n_weights, row_length;
} piece;

static bool is_read_by_kernels(gk_type type)
{
    return type == GK_TYPE_F32 || type == GK_TYPE_F16 || type == GK_TYPE_BF16;
}

static piece piece_at(const queue *q, const gk_tile *tile, size_t first)
{
    const size_t most =
        is_read_by_kernels(tile->source_type) ? q->piece_weights : gk_min(q->piece_weights, SCRATCH_FLOATS);
    const size_t longest = gk_min(most, LONGEST_ROW);
    if (tile->row_length > longest) {
        const size_t n = gk_min(longest, tile->row_length - first % tile->row_length);
        return (piece){first, n, n};
    }
    const size_t n = gk_min(most - most % tile->row_length, tile->n_rows * tile->row_length - first);
    return (piece){first, n, tile->row_length};
}

/* Skips the upload if the device has that array already, as when several types are made from one tile. */
static gk_status upload(queue *q, gk_slot slot, const void **uploaded, const void *from, size_t n_bytes, gk_error *err)
{
    if (*uploaded != from)
        GK_TRY(q->device->driver->upload(q->queue, slot, from, n_bytes, err));
    *uploaded = from;
    return GK_OK;
}

static gk_status encode_piece(queue *q, const gk_tile *tile, piece p, gk_error *err)
{
    const gk_driver *driver = q->device->driver;
    const void *source = (const char *)tile->source + gk_bytes_of(tile->source_type, p.first);
    gk_type source_type = tile->source_type;
    if (!is_read_by_kernels(source_type)) {
        gk_format_of(source_type)->decode(source, q->extras->scratch, p.n_weights / gk_type_block_weights(source_type));
        source = q->extras->scratch;
        source_type = GK_TYPE_F32;
    }
    const bool weighted = tile->importance && gk_type_describe(tile->target_type)->uses_importance;
    GK_TRY(upload(q, GK_SLOT_SOURCE, &q->uploaded_source, source, gk_bytes_of(source_type, p.n_weights), err));
    if (weighted)
        GK_TRY(upload(q, GK_SLOT_IMPORTANCE, &q->uploaded_importance, tile->importance + p.first % tile->row_length,
                      p.row_length * sizeof(float), err));
    GK_TRY(driver->upload(q->queue, GK_SLOT_PEAK, &q->extras->zero, sizeof(uint32_t), err));

    const uint32_t parameters[GK_PARAMETER_COUNT] = {
        [GK_PARAMETER_N_WEIGHTS] = (uint32_t)p.n_weights,
        [GK_PARAMETER_ROW_LENGTH] = (uint32_t)p.row_length,
        [GK_PARAMETER_SOURCE_TYPE] = source_type,
        [GK_PARAMETER_IS_WEIGHTED] = weighted,
        [GK_PARAMETER_EFFORT] = tile->effort,
    };
    const size_t share = gk_max(gk_type_block_weights(tile->target_type), GK_FLOATS_A_THREAD);
    GK_TRY(driver->encode(q->queue, tile->target_type, parameters, (p.n_weights + share - 1) / share, err));

    GK_TRY(driver->download(q->queue, GK_SLOT_TARGET, (char *)tile->target + gk_bytes_of(tile->target_type, p.first),
                            gk_bytes_of(tile->target_type, p.n_weights), err));
    GK_TRY(driver->download(q->queue, GK_SLOT_PEAK, &q->extras->peak, sizeof(uint32_t), err));
    return driver->finish(q->queue, err);
}

static gk_status encode(gk_queue *base, const gk_tile *tile, float *peak, gk_error *err)
{
    queue *q = (queue *)base;
    if (!base->source_is_same)
        q->uploaded_source = q->uploaded_importance = NULL;
    if (!tile->target) /* only the peak is wanted, which needs no GPU */
        return q->device->cpu->encode(q->device->cpu, tile, peak, err);
    const size_t total = tile->n_rows * tile->row_length;
    uint32_t peak_bits = 0;
    for (size_t first = 0; first < total;) {
        const piece p = piece_at(q, tile, first);
        const gk_status status = encode_piece(q, tile, p, err);
        if (status != GK_OK)
            return gk_fail_in(err, status, "%s", q->device->name);
        if (p.n_weights < total)
            q->uploaded_source = q->uploaded_importance = NULL;
        peak_bits = (uint32_t)gk_max(peak_bits, q->extras->peak);
        first += p.n_weights;
    }
    *peak = gk_float_from_bits(peak_bits);
    return GK_OK;
}

/* ---- Opening ---- */

static void list_items(size_t piece_weights, gk_buffer_item items[GK_SLOT_COUNT])
{
    const gk_buffer_item all[GK_SLOT_COUNT] = {
        [GK_SLOT_SOURCE] = {.name = "the source weights", .n_bytes = piece_weights * sizeof(float)},
        [GK_SLOT_IMPORTANCE] = {.name = "the importance",
                                .n_bytes = gk_min(piece_weights, LONGEST_ROW) * sizeof(float)},
        [GK_SLOT_TABLES] = {.name = "the codebooks", .n_bytes = gk_device_table_bytes},
        [GK_SLOT_TARGET] = {.name = "the encoded blocks", .n_bytes = piece_weights * sizeof(float)},
        [GK_SLOT_PEAK] = {.name = "the peak", .n_bytes = sizeof(uint32_t)},
    };
    memcpy(items, all, sizeof all);
}

/* Chooses the largest piece whose buffers fit both the device's limit and this queue's share of half its free memory.
 * The other half is left for the driver, which keeps the kernels' arrays there. */
static gk_status choose_piece(queue *q, size_t n_queues, size_t n_bytes, gk_buffer_item *items, gk_error *err)
{
    const gk_gpu_device *device = q->device;
    const uint64_t max_buffer = device->buffers.max_buffer ? device->buffers.max_buffer : UINT64_MAX;
    uint64_t projected = 0;
    for (q->piece_weights = LARGEST_PIECE; q->piece_weights >= LEAST_PIECE; q->piece_weights /= 2) {
        gk_buffers plan;
        list_items(q->piece_weights, items);
        GK_TRY(gk_buffers_plan(&device->buffers, items, GK_SLOT_COUNT, &plan, err));
        projected = plan.n_bytes;
        gk_buffers_free(NULL, &plan);
        const bool is_needed = q->piece_weights <= gk_max(n_bytes, LEAST_PIECE); /* an F16 weight takes two bytes */
        if (is_needed && items[GK_SLOT_SOURCE].n_bytes <= max_buffer && projected <= device->free_bytes / 2 / n_queues)
            return GK_OK;
    }
    return gk_fail(err, GK_ERR_MEMORY,
                   "%" PRIu64 " bytes of its memory are free, and %zu threads need %" PRIu64 " each, and as much again",
                   device->free_bytes, n_queues, projected);
}

static gk_status set_up(queue *q, size_t n_queues, size_t n_bytes, gk_error *err)
{
    const gk_gpu_device *device = q->device;
    gk_buffer_item items[GK_SLOT_COUNT];
    GK_TRY(choose_piece(q, n_queues, n_bytes, items, err));
    GK_TRY(gk_buffers_allocate(&device->buffers, items, GK_SLOT_COUNT, &q->buffers, err));
    gk_region regions[GK_SLOT_COUNT];
    for (size_t i = 0; i < GK_SLOT_COUNT; i++)
        regions[i] = (gk_region){q->buffers.list[items[i].buffer].handle, items[i].offset, items[i].n_bytes};

    uint64_t extras_at;
    gk_round_up(n_bytes, 64, &extras_at);
    GK_TRY(
        device->driver->open_queue(device->gpu, regions, extras_at + sizeof(extras), &q->queue, &q->base.memory, err));
    q->extras = (extras *)((char *)q->base.memory + extras_at);
    q->extras->zero = 0;
    memcpy(q->extras->scratch, gk_device_tables, gk_device_table_bytes);
    GK_TRY(device->driver->upload(q->queue, GK_SLOT_TABLES, q->extras->scratch, gk_device_table_bytes, err));
    return device->driver->finish(q->queue, err);
}

static void close_queue(gk_queue *base)
{
    queue *q = (queue *)base;
    q->device->driver->close_queue(q->queue);
    gk_buffers_free(&q->device->buffers, &q->buffers);
    free(q);
}

gk_status gk_device_open_queue(const gk_gpu_device *device, size_t n_queues, size_t n_bytes, gk_queue **out,
                               gk_error *err)
{
    queue *q = malloc(sizeof *q);
    if (!q)
        return gk_fail_memory(err);
    *q = (queue){.base = {.encode = encode, .close = close_queue}, .device = device};
    const gk_status status = set_up(q, n_queues, n_bytes, err);
    if (status != GK_OK) {
        close_queue(&q->base);
        return gk_fail_in(err, status, "%s", device->name);
    }
    *out = &q->base;
    return GK_OK;
}
