/* A test double of NVIDIA's driver. It runs the product's kernels.cu on the CPU, and aborts when it is misused.
 *
 *   FAKE_CUDA_DEVICES   how many there are (1)
 *   FAKE_CUDA_MEMORY    the bytes that each has (1 GiB)
 *   FAKE_CUDA_VERSION   of the driver (that of cuda.h)
 *   FAKE_CUDA_OLD_PTX   1: the devices need the PTX, and the driver is too old to compile it
 *   FAKE_CUDA_DELAY     microseconds that each kernel takes beyond its work
 *   FAKE_CUDA_CLOCK     if the double is preloaded: each reading of the monotonic clock is a second after the last, and
 *                       each launch adds this many more
 *   FAKE_CUDA_WRONG     the name of a kernel that gives wrong bytes on the last device
 *
 * faults.h has more. At exit it adds to the report how it was used, and what was left allocated. */
#ifndef GK_TESTS_GPU_CUDA_FAKE_CUDA_H
#define GK_TESTS_GPU_CUDA_FAKE_CUDA_H

#include "backends/cuda/launch.h"

#include <stdbool.h>
#include <stddef.h>

/* From a kernel's pointer to the end of its allocation. */
typedef struct fake_array {
    uint8_t *bytes;
    bool *is_set; /* for each byte, whether an upload or a kernel has written it */
    size_t n_bytes;
} fake_array;

typedef struct fake_kernel {
    const char *name; /* NULL ends the list */
    void (*run)(const uint32_t *source, const float *importance, const uint32_t *tables, uint32_t *target,
                uint32_t *peak, gk_cuda_parameters parameters);
} fake_kernel;

extern const fake_kernel fake_kernels[];

/* `arrays` has one for each of the kernel's pointers. */
void fake_run_kernel(const fake_kernel *kernel, const fake_array *arrays, gk_cuda_parameters parameters,
                     unsigned n_groups);

#endif
