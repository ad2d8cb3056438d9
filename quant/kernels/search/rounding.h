/* The step after each kind of fit. It rounds to the nearest, or with error feedback if the block has that, which on a
 * GPU it never does. */
#ifndef GK_QUANT_KERNELS_SEARCH_ROUNDING_H
#define GK_QUANT_KERNELS_SEARCH_ROUNDING_H

#include "quant/kernels/search/affine.h"
#include "quant/kernels/search/codebook.h"
#include "quant/kernels/search/scaled.h"

#ifdef LANE_GPU
#define WITH_FEEDBACK_OR(b, with, without) (without)
#else
#include "quant/kernels/search/feedback.h"
#define WITH_FEEDBACK_OR(b, with, without) ((b)->feedback ? (with) : (without))
#endif

#define round_scaled(b, g, search) WITH_FEEDBACK_OR(b, round_scaled_with_feedback(b, g, search), round_block(b, g))
#define round_affine(b, g, search) WITH_FEEDBACK_OR(b, round_affine_with_feedback(b, g, search), round_block(b, g))
#define round_codebook(b, w, book)                                                                                     \
    WITH_FEEDBACK_OR(b, round_points_with_feedback(b, w, book), round_to_points(b, w, book))

#endif
