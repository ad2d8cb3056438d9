/* Rounding a panel of whole rows with error feedback, block by block. */
#ifndef GK_QUANT_FEEDBACK_PANEL_H
#define GK_QUANT_FEEDBACK_PANEL_H

#include "quant/feedback/factor.h"

/* The most rows in a panel: enough for BLAS to run near its best, and few enough to share a matrix among threads. */
#define GK_PANEL_ROWS 128

typedef struct gk_panel {
    const gk_backend *backend; /* a CPU */
    gk_effort effort;
    const gk_factor *factor; /* a usable one */
    const float *weights;
    size_t n_rows;
} gk_panel;

/* Writes the rows as `type`. Threads may call this at once, if OpenBLAS is set to use no threads of its own. */
gk_status gk_panel_encode(const gk_panel *panel, gk_type type, void *target, gk_error *err);

#endif
