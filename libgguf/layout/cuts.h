/* How llama.cpp's `-sm tensor` cuts a tensor over the GPUs, as of build 9222. */
#ifndef GK_LIBGGUF_LAYOUT_CUTS_H
#define GK_LIBGGUF_LAYOUT_CUTS_H

#include "libgguf/arch/hparams.h"

#include <ggufkit/layout.h>

/* `name` is one of the model's tensors, or "cache_k_lN" or "cache_v_lN". The layers of a model with a recurrent state
 * that have no KV cache get the right axis, but one segment and a unit of 1. */
gk_cut gk_cut_of(const gk_model *model, const gk_hparams *hparams, const char *name, const uint64_t shape[GK_MAX_DIMS]);

/* Sets lengths[d] to how much of one segment device d gets, which may be 0. `shares` are those of `-ts`; NULL or all
 * zeros means even ones. There are 1 to GK_MAX_GPUS devices. */
void gk_cut_segment(const gk_cut *cut, size_t segment, const float *shares, size_t n_devices, uint64_t *lengths);

/* Likewise, summed over the segments of a tensor that is not mirrored. */
void gk_cut_lengths(const gk_cut *cut, const float *shares, size_t n_devices, uint64_t *lengths);

#endif
