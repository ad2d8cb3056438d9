/* What the lowered kernels need on CUDA. Compile with -fmad=false: the rest of nvcc's default arithmetic is exact. */
#include "backends/cuda/launch.h"

#define uint uint32_t
#define exact_float float
#define FLOAT_ZERO 0.0f
#define to_uint(x) ((uint)(x))
#define to_float(x) ((float)(x))
#define gk_float_bits __float_as_uint
#define gk_float_from_bits __uint_as_float
#define element_fma __fmaf_rn
#define element_round rintf
#define divide __fdiv_rn

#ifdef __CUDACC__ /* a test compiles this file as C, with these three of its own */
/* Without the bound of 1 block, ptxas spills a few registers to fit more threads on a multiprocessor. */
#define ENTRY extern "C" __global__ __launch_bounds__(GK_CUDA_GROUP_THREADS, 1)
#define ELEMENT(array, index) (array)[index]
#define to_int(x) ((int)(x))
/* Every buffer is aligned, and saying so lets nvcc load four words at once. */
#define AT_device_source(index) ((const uint *)__builtin_assume_aligned(source, 16))[index]
#else
#define AT_device_source(index) ELEMENT(source, index)
#endif

/* Left to itself nvcc unrolls loops of 256 rounds, and then spills registers. */
#define SHORT_LOOP _Pragma("unroll 4")
#define LONG_LOOP _Pragma("unroll 1")

#define AT(array, index) AT_##array(index)
#define AT_device_importance(index) ELEMENT(importance, index)
#define AT_device_tables(index) ELEMENT(tables, index)
#define AT_device_target(index) ELEMENT(target, index)
#define AT_device_parameters(index) parameters.words[index]

#define device_thread() (blockIdx.x * GK_CUDA_GROUP_THREADS + threadIdx.x)
#define device_raise_peak(bits) atomicMax(&ELEMENT(peak, 0), bits)
#define device_store_bits(word, mask, bits)                                                                            \
    (atomicAnd(&ELEMENT(target, word), ~(mask)), atomicOr(&ELEMENT(target, word), bits))

#define KERNEL(name)                                                                                                   \
    ENTRY void gk_encode_##name(const uint *__restrict__ source, const float *__restrict__ importance,                 \
                                const uint *__restrict__ tables, uint *target, uint *peak,                             \
                                gk_cuda_parameters parameters)

#define ALL_KERNELS
#include "backends/gpu/kernels.inc"
