/* How each type searches. docs/internals/kernels.md says how to tune these.
 *
 * The sweeps minimise importance-weighted error on rows sampled from GPT-2, and were confirmed on SmolLM2-135M.
 * Going from 10 or 12 candidates to 16 or 20 takes a further 1 to 2% off that error, for half as much time again.
 * The emphases were chosen by KL divergence, which weighted error does not predict. */
#ifndef GK_QUANT_KERNELS_SEARCH_TUNING_H
#define GK_QUANT_KERNELS_SEARCH_TUNING_H

#include "quant/kernels/backend.h"
#include "quant/kernels/search/affine.h"
#include "quant/kernels/search/codebook.h"
#include "quant/kernels/search/fp4.h"
#include "quant/kernels/search/scaled.h"

static const effort efforts[] = {
    [GK_EFFORT_FAST] = {.count = 0.4f, .range = 0.6f},
    [GK_EFFORT_DEFAULT] = {.count = 1.0f, .range = 1.0f},
    [GK_EFFORT_BEST] = {.count = 2.7f, .range = 1.3f},
};

#define USUAL_EMPHASIS .weighted = {.linear = 0.3f}, .plain = {.linear = 0.6f}

/* With few levels a fit clips large weights hard, unless they cost more. */
#define LOW_BIT_EMPHASIS .weighted = {.linear = 0.7f}, .plain = {.linear = 0.6f}

/* Q6_K holds the output matrix, which seldom has importance, and whose large weights meet the large activations.
 * On GPT-2 the usual emphasis gives a third more divergence. */
#define OUTPUT_EMPHASIS .weighted = {.linear = 0.3f}, .plain = {.square = 1.5f}

typedef struct tuning {
    scaled_search q4_0, q5_0, q8_0, iq4_nl, q3_k, q6_k, iq4_xs;
    affine_search q4_1, q5_1, q2_k, q4_k, q5_k;
    codebook_search iq1_s, iq1_m, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s;
    scaled_search ternary, q2_0;
    fp4_search mxfp4, nvfp4;
} tuning;

/* clang-format off */
static const tuning tuned = {
    .q4_0   = {.count = 10, .reach = 8.4f,  .sweep = 5,    USUAL_EMPHASIS},
    .q5_0   = {.count = 10, .reach = 15.2f, .sweep = 7,    USUAL_EMPHASIS},
    .q8_0   = {.count = 2,  .reach = 126,   .sweep = 2,    USUAL_EMPHASIS}, /* only under error feedback */
    .iq4_nl = {.count = 10, .reach = 127,   .sweep = 50,   USUAL_EMPHASIS},
    .iq4_xs = {.count = 10, .reach = 127,   .sweep = 50,   .top_scale = 26,  USUAL_EMPHASIS},
    .q3_k   = {.count = 10, .reach = 4.4f,  .sweep = 4.6f, .top_scale = 27,  USUAL_EMPHASIS},
    .q6_k   = {.count = 10, .reach = 29.5f, .sweep = 10,   .top_scale = 112, OUTPUT_EMPHASIS},

    .q4_1 = {.count = 12, .stretch = 0.14f,  .sweep = 2.4f, .slide = 1, USUAL_EMPHASIS},
    .q5_1 = {.count = 12, .stretch = -0.5f,  .sweep = 3.2f, .slide = 1, USUAL_EMPHASIS},
    .q2_k = {.count = 12, .stretch = 0.6f,   .sweep = 2,    .slide = 1,    .top_scale = 15, .top_min = 15,
             LOW_BIT_EMPHASIS},
    .q4_k = {.count = 12, .stretch = 0.14f,  .sweep = 2.4f, .slide = 1,    .top_scale = 60, .top_min = 59,
             USUAL_EMPHASIS},
    .q5_k = {.count = 12, .stretch = -0.66f, .sweep = 3.4f, .slide = 1.6f, .top_scale = 58, .top_min = 59,
             USUAL_EMPHASIS},

    .iq1_s   = {.count = 2, .reach = 1.2f,  .sweep = 0.45f, .top_scale = 15, LOW_BIT_EMPHASIS},
    .iq1_m   = {.count = 4, .reach = 1.06f, .sweep = 0.35f, .top_scale = 16, LOW_BIT_EMPHASIS},
    .iq2_xxs = {.count = 4, .reach = 32,    .sweep = 0.38f, .top_scale = 29, LOW_BIT_EMPHASIS},
    .iq2_xs  = {.count = 4, .reach = 30,    .sweep = 0.47f, .top_scale = 31, LOW_BIT_EMPHASIS},
    .iq2_s   = {.count = 4, .reach = 31,    .sweep = 0.47f, .top_scale = 31, LOW_BIT_EMPHASIS},
    .iq3_xxs = {.count = 6, .reach = 33,    .sweep = 0.42f, .top_scale = 31, LOW_BIT_EMPHASIS},
    .iq3_s   = {.count = 8, .reach = 7.3f,  .sweep = 0.5f,  .top_scale = 30, LOW_BIT_EMPHASIS},

    .ternary = {.count = 2, .reach = 3.8f, .sweep = 3, LOW_BIT_EMPHASIS},
    .q2_0    = {.count = 4, .reach = 2.8f, .sweep = 3, LOW_BIT_EMPHASIS},
    .mxfp4   = {USUAL_EMPHASIS}, /* only two steps can be of use */
    .nvfp4   = {.count = 4, USUAL_EMPHASIS},
};
/* clang-format on */

#endif
