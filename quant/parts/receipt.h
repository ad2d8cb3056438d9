/* What a part leaves when it is done: checksums of all that it made, and the bytes at the edges of its stretches, which
 * the publisher writes. */
#ifndef GK_QUANT_PARTS_RECEIPT_H
#define GK_QUANT_PARTS_RECEIPT_H

#include "quant/parts/partition.h"

#include <stdatomic.h>

/* A file holds this, the checksums, the peaks and the edges, as they lie in memory. */
typedef struct gk_receipt_head {
    uint64_t digest; /* of the rest of the file, seeded with the job and the part */
    uint64_t stamp;  /* of the model, from before it was read */
    uint64_t input;  /* the sum of the digests of the share's tiles */
} gk_receipt_head;

/* One side of a stretch, outside its inner bytes. */
typedef struct gk_edge {
    uint64_t offset;
    size_t n_bytes;
    char *bytes;
} gk_edge;

typedef struct gk_receipt {
    uint32_t part;
    gk_receipt_head *head;
    size_t n_bytes;
    _Atomic uint32_t *checksums; /* of its stretch of each file */
    float *peaks;                /* the largest magnitude that it met in each tensor */
    gk_stretch *stretches;
    gk_edge (*edges)[2];
} gk_receipt;

/* Makes a blank receipt. Free it even if this fails. */
gk_status gk_receipt_new(gk_receipt *receipt, const gk_plan *plan, const gk_share_start *cuts, uint32_t part,
                         gk_error *err);
void gk_receipt_free(gk_receipt *receipt);

/* Fills the receipt from a file, and sets *is_sound if the file is whole. */
gk_status gk_receipt_read(gk_receipt *receipt, uint64_t job, const char *path, bool *is_sound, gk_error *err);

/* Writes the receipt to the disk. Returns 0 or an errno. */
int gk_receipt_write(gk_receipt *receipt, uint64_t job, int fd);

#endif
