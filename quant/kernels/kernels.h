/* The encoders, as compiled for each CPU instruction set from kernels.c. All give the same bytes. */
#ifndef GK_QUANT_KERNELS_KERNELS_H
#define GK_QUANT_KERNELS_KERNELS_H

#include "quant/kernels/tile.h"

/* Encodes a tile, and returns the largest magnitude in its source. See gk_backend.encode. */
typedef float gk_tile_kernel(const gk_tile *tile);

gk_tile_kernel gk_kernel_scalar;
gk_tile_kernel gk_kernel_avx2;    /* x86-64 only */
gk_tile_kernel gk_kernel_avx512;  /* x86-64 only */
gk_tile_kernel gk_kernel_neon;    /* AArch64 only */
gk_tile_kernel gk_kernel_generic; /* built for the tests only */

#endif
