/* One row for each block format: FORMAT(TYPE, name, n_weights, limit, uses_importance). The row ties GK_TYPE_<TYPE> to
 * gk_decode_<name>() and to the kernel encode_<name>(). The limit is in units of the largest half-precision scale. */
#ifndef GK_QUANT_FORMATS_LIST_H
#define GK_QUANT_FORMATS_LIST_H

#define GK_BLOCK_FORMATS(FORMAT)                                                                                       \
    FORMAT(Q4_0, q4_0, 32, 7, true)                                                                                    \
    FORMAT(Q4_1, q4_1, 32, 1, true)                                                                                    \
    FORMAT(Q5_0, q5_0, 32, 15, true)                                                                                   \
    FORMAT(Q5_1, q5_1, 32, 1, true)                                                                                    \
    FORMAT(Q8_0, q8_0, 32, 127, false)                                                                                 \
    FORMAT(Q2_K, q2_k, 256, 15, true)                                                                                  \
    FORMAT(Q3_K, q3_k, 256, 31 * 3, true)                                                                              \
    FORMAT(Q4_K, q4_k, 256, 63, true)                                                                                  \
    FORMAT(Q5_K, q5_k, 256, 63, true)                                                                                  \
    FORMAT(Q6_K, q6_k, 256, 127 * 31, true)                                                                            \
    FORMAT(IQ4_NL, iq4_nl, 32, 113, true)                                                                              \
    FORMAT(IQ4_XS, iq4_xs, 256, 31 * 113, true)

#endif
