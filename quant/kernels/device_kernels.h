/* What a GPU's host code must know of the kernels in device_kernels.c. */
#ifndef GK_QUANT_KERNELS_DEVICE_KERNELS_H
#define GK_QUANT_KERNELS_DEVICE_KERNELS_H

#include "quant/kernels/formats/list.h"

/* A launch's parameters, a word each. */
enum {
    GK_PARAMETER_N_WEIGHTS,
    GK_PARAMETER_ROW_LENGTH,
    GK_PARAMETER_SOURCE_TYPE, /* F32, F16 or BF16 */
    GK_PARAMETER_IS_WEIGHTED,
    GK_PARAMETER_EFFORT,
    GK_PARAMETER_COUNT
};

/* A thread encodes a block, or of a float type this many weights. It reads and writes whole words. */
#define GK_FLOATS_A_THREAD 16

/* There is a kernel for each row of GK_BLOCK_FORMATS, and for each of these. */
#define GK_FLOAT_FORMATS(FORMAT) FORMAT(F32, f32, ) FORMAT(F16, f16, ) FORMAT(BF16, bf16, ) FORMAT(F8_E4M3, f8_e4m3, )

#endif
