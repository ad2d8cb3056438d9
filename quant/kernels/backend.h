/* What a backend implements. The plan and the pipeline check everything, so a backend only works. */
#ifndef GK_QUANT_KERNELS_BACKEND_H
#define GK_QUANT_KERNELS_BACKEND_H

#include <ggufkit/encode.h>

/* Backends give each lane a row, so they run fastest on a multiple of this many rows. */
#define GK_TILE_ROW_MULTIPLE 16

/* How the columns of one block make up for each other's errors. Both arrays go by turn: the order of rounding. */
typedef struct gk_feedback {
    const uint8_t *columns; /* the column of each turn; aligned runs of 4, 8, 16 and 32 stay together */
    const float *carry;     /* [turn * stride + later turn]: the share of the one's error that the other gives up */
    size_t stride;
} gk_feedback;

/* Packed rows of one matrix. A block's bytes depend on that block's weights and importance alone, so a
 * tensor may be cut into tiles between any rows, and within a row between blocks of both types. */
typedef struct gk_tile {
    gk_type source_type; /* one with a decoder */
    gk_type target_type; /* one with an encoder; ignored when `target` is NULL */
    const void *source;  /* needs no alignment, nor does `target` */
    void *target;        /* NULL only measures the peak */
    size_t n_rows;
    size_t row_length;       /* in weights, a multiple of both types' blocks */
    const float *importance; /* one finite, non-negative value a column, at any scale; or NULL */
    gk_effort effort;
    const gk_feedback *feedback; /* or NULL; only on a CPU, for rows of one block, with importance */
} gk_tile;

/* One thread's share of a backend. */
typedef struct gk_queue gk_queue;

struct gk_queue {
    void *memory;        /* every tile that the queue is given lies in this, so that a device can reach it */
    bool source_is_same; /* the caller's word that the next tile has the last one's source and importance, if any */
    gk_status (*encode)(gk_queue *queue, const gk_tile *tile, float *peak, gk_error *err);
    void (*close)(gk_queue *queue);
};

struct gk_backend {
    const char *name;   /* "cpu" */
    const char *device; /* for people: "avx2" */
    gk_error note;      /* why "auto" passed a GPU over, if it did */
    bool may_differ;    /* from the CPU's bytes, so no run on it can be resumed */

    /* Encodes a tile, and sets *peak to the largest magnitude in its source. If that is NaN or infinite,
     * the target holds nothing of use. Any number of threads may call this at once. */
    gk_status (*encode)(const gk_backend *backend, const gk_tile *tile, float *peak, gk_error *err);

    /* A backend with devices has these in place of `encode`. */
    size_t n_devices;
    const gk_backend *cpu; /* does the error feedback */
    bool is_auto;          /* so that the CPU takes a run that the devices cannot start */
    gk_status (*prepare)(const gk_backend *backend, gk_type target_type,
                         gk_error *err); /* before a type's first tile */
    gk_status (*open_queue)(const gk_backend *backend, size_t number, size_t n_queues, size_t n_bytes, gk_queue **out,
                            gk_error *err);

    void (*close)(gk_backend *backend);
};

/* Opens queue `number` of `n_queues`, on any kind of backend, with `n_bytes` of memory. On failure *out is NULL. */
gk_status gk_queue_open(const gk_backend *backend, size_t number, size_t n_queues, size_t n_bytes, gk_queue **out,
                        gk_error *err);

#endif
