/* The compiled kernels, which embed.py puts in the library. */
#ifndef GK_BACKENDS_GPU_EMBEDDED_H
#define GK_BACKENDS_GPU_EMBEDDED_H

#include <stddef.h>

typedef struct gk_image {
    const char *name; /* NULL ends a list */
    const void *bytes;
    size_t n_bytes;
    size_t n_inflated; /* or 0, if the bytes are not a zlib stream */
} gk_image;

extern const gk_image gk_cuda_images[];   /* one fat binary */
extern const gk_image gk_vulkan_images[]; /* a SPIR-V module for each type, and "probe" */

#endif
