/* The product's CUDA kernels as plain C, with every access to a device's memory checked. */
#include "tests/gpu/cuda/fake_cuda.h"
#include "tests/gpu/faults.h"

#include <math.h>

enum {
    array_source,
    array_importance,
    array_tables,
    array_target,
    array_peak,
};

static _Thread_local const fake_array *arrays;
static _Thread_local struct {
    unsigned x;
} blockIdx, threadIdx;

static size_t checked(int which, size_t index)
{
    const fake_array *array = &arrays[which];
    fake_require(index < array->n_bytes / 4, "a kernel stays within its buffers");
    if (which == array_target)
        memset(array->is_set + 4 * index, true, 4);
    fake_require(array->is_set[4 * index], "a kernel reads only what was uploaded");
    return index;
}

static void atomicMax(uint32_t *word, uint32_t value)
{
    *word = *word > value ? *word : value;
}

/* Out of range, a GPU's result is not a CPU's. */
static int checked_int(float x)
{
    fake_require(fabsf(x) < 0x1p31f, "a float that becomes an integer fits one");
    return (int)x;
}

#define to_int(x) _Generic(x, float : checked_int(x), default : (int)(x))
#define atomicAnd(word, value) (*(word) &= (value))
#define atomicOr(word, value) (*(word) |= (value))
#define __float_as_uint gk_bits_of
#define __uint_as_float gk_float_of
#define __fmaf_rn fmaf
#define __fdiv_rn(a, b) ((a) / (b))
#define ENTRY static
#define ELEMENT(array, index) (array)[checked(array_##array, index)]

static uint32_t gk_bits_of(float x)
{
    return gk_float_bits(x);
}

static float gk_float_of(uint32_t bits)
{
    return gk_float_from_bits(bits);
}

#include "backends/cuda/kernels.cu"

#define ROW(TYPE, name, ...) {"gk_encode_" #name, gk_encode_##name},
const fake_kernel fake_kernels[] = {GK_BLOCK_FORMATS(ROW) GK_FLOAT_FORMATS(ROW){0}};

void fake_run_kernel(const fake_kernel *kernel, const fake_array *its_arrays, gk_cuda_parameters parameters,
                     unsigned n_groups)
{
    arrays = its_arrays;
    /* Backwards, since a GPU promises no order and forwards would hide a thread that writes past its block. */
    for (blockIdx.x = n_groups; blockIdx.x-- > 0;)
        for (threadIdx.x = GK_CUDA_GROUP_THREADS; threadIdx.x-- > 0;)
            kernel->run((void *)arrays[array_source].bytes, (void *)arrays[array_importance].bytes,
                        (void *)arrays[array_tables].bytes, (void *)arrays[array_target].bytes,
                        (void *)arrays[array_peak].bytes, parameters);
}
