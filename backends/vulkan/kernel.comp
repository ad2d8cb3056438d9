/* What a lowered kernel needs on Vulkan. Compile with -DONLY_NAME. It asks for nothing beyond Vulkan 1.0's core. */
#version 450

#include "backends/vulkan/arithmetic.glsl"
#include "backends/vulkan/bindings.glsl"

/* A compiler turns x + 0 into x, which is wrong for -0. It cannot know that the last parameter is always 0. */
#define FLOAT_ZERO uintBitsToFloat(device_parameters[7])

#define AT(array, index) array[index]
#define device_thread() gl_GlobalInvocationID.x
#define device_raise_peak(bits) atomicMax(device_peak, bits)
#define device_store_bits(word, mask, bits) atomicAnd(device_target[word], ~mask), atomicOr(device_target[word], bits)
#define SHORT_LOOP
#define LONG_LOOP
#define KERNEL(name) void main()

#include "backends/gpu/kernels.inc"
