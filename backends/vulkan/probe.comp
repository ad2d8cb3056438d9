/* Sets the peak to 1 if fma() rounds once. The operand is a parameter, so that no compiler can work the answer out. */
#version 450

#include "backends/vulkan/bindings.glsl"

void main()
{
    float x = uintBitsToFloat(device_parameters[0]); /* 1 + 2^-12 */
    precise float rest = fma(x, x, -1.00048828125);  /* 2^-24, or 0 if the square was rounded */
    atomicMax(device_peak, rest > 0.0 ? 1u : 0u);
}
