/* A model's layout under given options: what gk_check_layout() judges, and the command lists. */
#ifndef GK_LIBGGUF_LAYOUT_AUDIT_H
#define GK_LIBGGUF_LAYOUT_AUDIT_H

#include "libgguf/layout/cuts.h"
#include "libgguf/layout/runtime.h"

#define GK_MAX_BATCH_TOKENS (1 << 24)

/* It holds nothing to free. */
typedef struct gk_layout {
    const gk_model *model;
    gk_layout_options options; /* with the defaults filled in */
    bool devices_given;
    gk_hparams hparams;
    gk_error no_hparams; /* if its status is not GK_OK, why there are neither views nor cuts */
} gk_layout;

gk_status gk_layout_init(gk_layout *layout, const gk_model *model, const gk_layout_options *options, gk_error *err);

gk_status gk_layout_report(const gk_layout *layout, gk_findings *findings, gk_error *err);

/* The bytes that bring the tensor's size up to its file's alignment. */
uint64_t gk_layout_padding(const gk_layout *layout, const gk_tensor *tensor);

/* A tensor's views at one token and at many. Both lists are empty on failure. */
gk_status gk_layout_views(const gk_layout *layout, const gk_tensor *tensor, gk_runtime_views *one,
                          gk_runtime_views *many, gk_error *err);

/* ---- A tensor split ---- */

typedef struct gk_split {
    gk_cut cut;
    uint64_t slices[GK_MAX_GPUS]; /* each device's length along the axis */
    size_t n_idle;                /* devices whose slice is empty */
    bool on_blocks;
    bool on_heads; /* true too if the axis does not run over heads */
    bool parts_gate_from_up;
} gk_split;

bool gk_layout_has_split(const gk_layout *layout);

/* False if the model has no split, if each device gets the tensor whole, or if its cuts are not known; the last only
 * in a recurrent layer, and then out->cut.axis is not GK_MIRRORED. */
bool gk_layout_split(const gk_layout *layout, const gk_tensor *tensor, gk_split *out);

static inline bool gk_split_is_sound(const gk_split *split)
{
    return !split->cut.fault && split->on_blocks && split->on_heads && !split->parts_gate_from_up && !split->n_idle;
}

#endif
