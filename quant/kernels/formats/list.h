/* The types that have a format, as FORMAT(TYPE, name, weights in a block). The tables and kernels are made from these
 * lists. format.h says what a format file must define for each entry. */
#ifndef GK_QUANT_KERNELS_FORMATS_LIST_H
#define GK_QUANT_KERNELS_FORMATS_LIST_H

#define GK_FLOAT_FORMATS(FORMAT)                                                                                       \
    FORMAT(F32, f32, 1) FORMAT(F16, f16, 1) FORMAT(BF16, bf16, 1) FORMAT(F8_E4M3, f8_e4m3, 1)

#define GK_BLOCK_FORMATS(FORMAT)                                                                                       \
    FORMAT(Q4_0, q4_0, 32)                                                                                             \
    FORMAT(Q4_1, q4_1, 32)                                                                                             \
    FORMAT(Q5_0, q5_0, 32)                                                                                             \
    FORMAT(Q5_1, q5_1, 32)                                                                                             \
    FORMAT(Q8_0, q8_0, 32)                                                                                             \
    FORMAT(Q2_K, q2_k, 256)                                                                                            \
    FORMAT(Q3_K, q3_k, 256)                                                                                            \
    FORMAT(Q4_K, q4_k, 256)                                                                                            \
    FORMAT(Q5_K, q5_k, 256)                                                                                            \
    FORMAT(Q6_K, q6_k, 256)                                                                                            \
    FORMAT(IQ4_NL, iq4_nl, 32)                                                                                         \
    FORMAT(IQ4_XS, iq4_xs, 256)                                                                                        \
    FORMAT(IQ1_S, iq1_s, 256)                                                                                          \
    FORMAT(IQ1_M, iq1_m, 256)                                                                                          \
    FORMAT(IQ2_XXS, iq2_xxs, 256)                                                                                      \
    FORMAT(IQ2_XS, iq2_xs, 256)                                                                                        \
    FORMAT(IQ2_S, iq2_s, 256)                                                                                          \
    FORMAT(IQ3_XXS, iq3_xxs, 256)                                                                                      \
    FORMAT(IQ3_S, iq3_s, 256)                                                                                          \
    FORMAT(TQ1_0, tq1_0, 256)                                                                                          \
    FORMAT(TQ2_0, tq2_0, 256)                                                                                          \
    FORMAT(Q2_0, q2_0, 64)                                                                                             \
    FORMAT(Q1_0, q1_0, 128)                                                                                            \
    FORMAT(MXFP4, mxfp4, 32)                                                                                           \
    FORMAT(NVFP4, nvfp4, 64)

#endif
