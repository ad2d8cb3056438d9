/* How each type searches. */
#ifndef GK_QUANT_SEARCH_TUNING_H
#define GK_QUANT_SEARCH_TUNING_H

#include "quant/search/affine.h"
#include "quant/search/scaled.h"

typedef struct tuning {
    scaled_search q4_0, q5_0, iq4_nl, q3_k, q6_k, iq4_xs;
    affine_search q4_1, q5_1, q2_k, q4_k, q5_k;
} tuning;

static TUNABLE tuning tuned = {
    .q4_0 = {{{7, -8.0f, 0.25f}, {3, 7.0f, 0.3f}}, 0},
    .q5_0 = {{{7, -16.0f, 0.3f}, {3, 15.0f, 0.3f}}, 0},
    .iq4_nl = {{{7, -127.0f, 5.0f}, {5, 113.0f, 5.0f}}, 0},
    .q3_k = {{{7, -4.0f, 1}, {3, 3.2f, 1}}, 29},
    .q6_k = {{{8, -31.0f, 1}, {0, 31.0f, 1}}, 123},
    .iq4_xs = {{{6, -127.0f, 1}, {4, 113.0f, 1}}, 29},
    .q4_1 = {12, 0.0f, 1.0f, 1, 0, 0},
    .q5_1 = {12, 0.0f, 1.0f, 1, 0, 0},
    .q2_k = {12, 0.1f, 1.0f, 1, 16, 16},
    .q4_k = {12, 0.0f, 1.0f, 1, 63, 63},
    .q5_k = {12, 0.0f, 1.0f, 1, 63, 63},
};

#endif
