/* How llama.cpp's `-sm tensor` cuts a tensor over the GPUs, as of build 9222. */
#ifndef GK_LIBGGUF_LAYOUT_CUTS_H
#define GK_LIBGGUF_LAYOUT_CUTS_H

#include "libgguf/arch/hparams.h"

#define GK_MAX_GPUS 16 /* llama.cpp's limit */
#define GK_MAX_SEGMENTS 3
#define GK_MIRRORED (-1)

/* A fused tensor is cut part by part, so that each device gets some of each. */
typedef struct gk_segment {
    uint64_t length;
    uint64_t unit; /* every cut is at a multiple of this, which is never 0 */
    uint64_t head; /* the length of an attention head, or 0 if the axis does not run over heads */
} gk_segment;

typedef struct gk_cut {
    int axis;          /* in ggml's order, or GK_MIRRORED if each device gets the whole tensor */
    size_t n_segments; /* 0 if it is mirrored; their lengths add up to the axis's */
    gk_segment segments[GK_MAX_SEGMENTS];
    uint32_t rotation;      /* the first slice goes to device `rotation % n_devices` */
    const gk_tensor *guide; /* the weight whose type's block is in the unit, such as attn_output; may be NULL */
    const char *fault;      /* if not NULL, why llama.cpp aborts on this tensor; the cut is then a guess */
} gk_cut;

/* `name` is one of the model's tensors, or "cache_k_lN" or "cache_v_lN". The layers of a model with a recurrent state
 * that have no KV cache get the right axis, but one segment and a unit of 1. */
gk_cut gk_cut_of(const gk_model *model, const gk_hparams *hparams, const char *name, const uint64_t shape[GK_MAX_DIMS]);

/* Sets lengths[d] to how much of one segment device d gets, which may be 0. `shares` are those of `-ts`; NULL or all
 * zeros means even ones. There are 1 to GK_MAX_GPUS devices. */
void gk_cut_segment(const gk_cut *cut, size_t segment, const float *shares, size_t n_devices, uint64_t *lengths);

/* Likewise, summed over the segments of a tensor that is not mirrored. */
void gk_cut_lengths(const gk_cut *cut, const float *shares, size_t n_devices, uint64_t *lengths);

#endif
