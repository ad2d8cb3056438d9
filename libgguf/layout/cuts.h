/* How llama.cpp's `-sm tensor` cuts a tensor over the GPUs. */
#ifndef GK_LIBGGUF_LAYOUT_CUTS_H
#define GK_LIBGGUF_LAYOUT_CUTS_H

#include "libgguf/arch/hparams.h"

#include <ggufkit/layout.h>

/* Works out the cut of one of the model's tensors, or of a layer's memory: "cache_k_lN" and "cache_v_lN", or a
 * recurrent layer's "cache_r_lN" and "cache_s_lN". The units depend on how many devices there are. */
gk_cut gk_cut_of(const gk_model *model, const gk_hparams *hparams, const char *name, const uint64_t shape[GK_MAX_DIMS],
                 size_t n_devices);

/* Sets lengths[d] to how much of one segment device d gets, which may be 0. `shares` are those of `-ts`; NULL or all
 * zeros means even ones. There are 1 to GK_MAX_GPUS devices. */
void gk_cut_segment(const gk_cut *cut, size_t segment, const float *shares, size_t n_devices, uint64_t *lengths);

/* Does the same as gk_cut_segment(), summed over all the segments. The tensor must not be mirrored. */
void gk_cut_lengths(const gk_cut *cut, const float *shares, size_t n_devices, uint64_t *lengths);

#endif
