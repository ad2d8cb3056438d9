/* One row for each block format: FORMAT(TYPE, name, n_weights, limit, uses_importance, takes_feedback). A row ties
 * GK_TYPE_<TYPE> to <TYPE>_BYTES, gk_decode_<name>() and the kernel encode_<name>(). formats.h explains the last three
 * columns. */
#ifndef GK_QUANT_KERNELS_FORMATS_LIST_H
#define GK_QUANT_KERNELS_FORMATS_LIST_H

#include "quant/kernels/formats/half.h"

#define GK_BLOCK_FORMATS(FORMAT)                                                                                       \
    FORMAT(Q4_0, q4_0, 32, GK_HALF_MAX * 7, true, true)                                                                \
    FORMAT(Q4_1, q4_1, 32, GK_HALF_MAX, true, true)                                                                    \
    FORMAT(Q5_0, q5_0, 32, GK_HALF_MAX * 15, true, true)                                                               \
    FORMAT(Q5_1, q5_1, 32, GK_HALF_MAX, true, true)                                                                    \
    FORMAT(Q8_0, q8_0, 32, GK_HALF_MAX * 127, false, true)                                                             \
    FORMAT(Q2_K, q2_k, 256, GK_HALF_MAX * 15, true, true)                                                              \
    FORMAT(Q3_K, q3_k, 256, GK_HALF_MAX * 31 * 3, true, true)                                                          \
    FORMAT(Q4_K, q4_k, 256, GK_HALF_MAX * 63, true, true)                                                              \
    FORMAT(Q5_K, q5_k, 256, GK_HALF_MAX * 63, true, true)                                                              \
    FORMAT(Q6_K, q6_k, 256, GK_HALF_MAX * 127 * 31, true, true)                                                        \
    FORMAT(IQ4_NL, iq4_nl, 32, GK_HALF_MAX * 113, true, true)                                                          \
    FORMAT(IQ4_XS, iq4_xs, 256, GK_HALF_MAX * 31 * 113, true, true)                                                    \
    FORMAT(IQ1_S, iq1_s, 256, GK_HALF_MAX * 15, true, true)                                                            \
    FORMAT(IQ1_M, iq1_m, 256, GK_HALF_MAX * 15, true, true)                                                            \
    FORMAT(IQ2_XXS, iq2_xxs, 256, GK_HALF_MAX * 31 * 5, true, true)                                                    \
    FORMAT(IQ2_XS, iq2_xs, 256, GK_HALF_MAX * 31 * 5, true, true)                                                      \
    FORMAT(IQ2_S, iq2_s, 256, GK_HALF_MAX * 31 * 5, true, true)                                                        \
    FORMAT(IQ3_XXS, iq3_xxs, 256, GK_HALF_MAX * 31 * 15, true, true)                                                   \
    FORMAT(IQ3_S, iq3_s, 256, GK_HALF_MAX * 31 * 15, true, true)                                                       \
    FORMAT(TQ1_0, tq1_0, 256, GK_HALF_MAX, true, false)                                                                \
    FORMAT(TQ2_0, tq2_0, 256, GK_HALF_MAX, true, false)                                                                \
    FORMAT(Q2_0, q2_0, 64, GK_HALF_MAX, true, false)                                                                   \
    FORMAT(Q1_0, q1_0, 128, GK_HALF_MAX, true, false)                                                                  \
    FORMAT(MXFP4, mxfp4, 32, 0x1.8p127f, true, false)                                                                  \
    FORMAT(NVFP4, nvfp4, 64, GK_E4M3_MAX * 6, true, false)

#endif
