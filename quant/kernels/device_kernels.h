/* What a GPU's host code must know of the kernels in device_kernels.c. Each type in formats/list.h has one. */
#ifndef GK_QUANT_KERNELS_DEVICE_KERNELS_H
#define GK_QUANT_KERNELS_DEVICE_KERNELS_H

#include "quant/kernels/formats/half.h"
#include "quant/kernels/formats/list.h"

/* The parameters of a launch. Each is one 32-bit word. */
enum {
    GK_PARAMETER_N_WEIGHTS,
    GK_PARAMETER_ROW_LENGTH,
    GK_PARAMETER_SOURCE_TYPE, /* F32, F16 or BF16 */
    GK_PARAMETER_IS_WEIGHTED,
    GK_PARAMETER_EFFORT,
    GK_PARAMETER_COUNT
};

/* A thread encodes one block, or this many weights of a float type. It reads and writes whole words. */
#define GK_FLOATS_A_THREAD 16

#endif
