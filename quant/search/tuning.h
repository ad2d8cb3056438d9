/* How each type searches. docs/kernels.md says how to tune these.
 *
 * The sweeps minimise importance-weighted error on rows sampled from GPT-2, and were confirmed on SmolLM2-135M.
 * Going from these counts to 16 or 20 candidates takes a further 1 to 2% off that error, for half as much time again.
 * The emphases were chosen by KL divergence, which weighted error does not predict. */
#ifndef GK_QUANT_SEARCH_TUNING_H
#define GK_QUANT_SEARCH_TUNING_H

#include "quant/search/affine.h"
#include "quant/search/scaled.h"

#define USUAL_EMPHASIS .weighted = {.linear = 0.3f}, .plain = {.linear = 0.6f}

/* At two bits a fit clips large weights hard, unless they cost more. */
#define TWO_BIT_EMPHASIS .weighted = {.linear = 0.7f}, .plain = {.linear = 0.6f}

/* Q6_K holds the output matrix, which seldom has importance, and whose large weights meet the large activations.
 * On GPT-2 the usual emphasis gives a third more divergence. */
#define OUTPUT_EMPHASIS .weighted = {.linear = 0.3f}, .plain = {.square = 1.5f}

typedef struct tuning {
    scaled_search q4_0, q5_0, iq4_nl, q3_k, q6_k, iq4_xs;
    affine_search q4_1, q5_1, q2_k, q4_k, q5_k;
} tuning;

/* clang-format off */
static const tuning tuned = {
    .q4_0   = {.count = 10, .reach = 8.4f,  .sweep = 5,    USUAL_EMPHASIS},
    .q5_0   = {.count = 10, .reach = 15.2f, .sweep = 7,    USUAL_EMPHASIS},
    .iq4_nl = {.count = 10, .reach = 127,   .sweep = 50,   USUAL_EMPHASIS},
    .iq4_xs = {.count = 10, .reach = 127,   .sweep = 50,   .top_scale = 26,  USUAL_EMPHASIS},
    .q3_k   = {.count = 10, .reach = 4.4f,  .sweep = 4.6f, .top_scale = 27,  USUAL_EMPHASIS},
    .q6_k   = {.count = 10, .reach = 29.5f, .sweep = 10,   .top_scale = 112, OUTPUT_EMPHASIS},

    .q4_1 = {.count = 12, .stretch = 0.14f,  .sweep = 2.4f, .slide = 1, USUAL_EMPHASIS},
    .q5_1 = {.count = 12, .stretch = -0.5f,  .sweep = 3.2f, .slide = 1, USUAL_EMPHASIS},
    .q2_k = {.count = 12, .stretch = 0.6f,   .sweep = 2,    .slide = 1,    .top_scale = 15, .top_min = 15,
             TWO_BIT_EMPHASIS},
    .q4_k = {.count = 12, .stretch = 0.14f,  .sweep = 2.4f, .slide = 1,    .top_scale = 60, .top_min = 59,
             USUAL_EMPHASIS},
    .q5_k = {.count = 12, .stretch = -0.66f, .sweep = 3.4f, .slide = 1.6f, .top_scale = 58, .top_min = 59,
             USUAL_EMPHASIS},
};
/* clang-format on */

#endif
