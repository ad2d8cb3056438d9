/* The work of the part that finishes last. */
#ifndef GK_QUANT_PARTS_PUBLISH_H
#define GK_QUANT_PARTS_PUBLISH_H

#include "quant/parts/run_part.h"

/* Writes the edges, reads every share back, and gives the files their names. It raises `peaks` to the largest that any
 * part found. Only the part that has taken the job's description may call it, and a call that was stopped can be made
 * again. If shares are damaged it removes their receipts, and fails with the parts to run again. */
gk_status gk_parts_publish(gk_part *part, float *peaks, gk_error *err);

#endif
