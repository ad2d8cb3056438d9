/* Making one share, checking one against its receipt, and publishing them all. */
#ifndef GK_QUANT_PARTS_RUN_PART_H
#define GK_QUANT_PARTS_RUN_PART_H

#include "quant/parts/receipt.h"
#include "quant/parts/state.h"
#include "quant/run/workers.h"

/* What the stages of a part's run have in common. */
typedef struct gk_part {
    gk_plan *plan;
    gk_share_start *cuts;
    gk_parts_state folder;
    uint64_t stamp; /* of the model, from before it was read */
    gk_work work;   /* the backend, the threads and the tick */
} gk_part;

/* Encodes a share into a blank receipt and, if it `writes`, into the partial files, which it syncs and closes. */
gk_status gk_share_make(const gk_part *part, gk_receipt *receipt, bool writes, gk_error *err);

typedef enum gk_verified_bytes {
    GK_VERIFY_INNER, /* the edges are not in the files yet */
    GK_VERIFY_WHOLE,
} gk_verified_bytes;

/* Reads a share back, and sets *is_sound. An output that has no partial file is looked for under its final name. */
gk_status gk_share_verify(const gk_part *part, const gk_receipt *receipt, gk_verified_bytes bytes, bool *is_sound,
                          gk_error *err);

/* Sets *is_same if the share was made from the weights that this process sees. It reads them only if the model's files
 * do not look as they did to the part that made it. */
gk_status gk_share_check_input(const gk_part *part, const gk_receipt *receipt, bool *is_same, gk_error *err);

/* Sets *fit if every output exists, with the size and the header that the plan gives it. */
gk_status gk_share_check_outputs(const gk_plan *plan, bool *fit, gk_error *err);

/* Writes the edges, reads every share back, and gives the files their names. It raises `peaks` to the largest that any
 * part found. Only the part that has taken the job's description may call it, and a call that was stopped can be made
 * again. If shares are damaged it removes their receipts, and fails with the parts to run again. */
gk_status gk_parts_publish(gk_part *part, float *peaks, gk_error *err);

#endif
