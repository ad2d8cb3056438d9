// Compiles arithmetic.glsl as C++, with a division as rough as Vulkan allows, and prints how many results are wrong.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <random>

using std::abs, std::max;
using uint = unsigned;

static std::mt19937 next_word(1);

static uint floatBitsToUint(float x)
{
    return std::bit_cast<uint>(x);
}

static float uintBitsToFloat(uint bits)
{
    return std::bit_cast<float>(bits);
}

#define precise
#define layout(id)
#define rough_quotient(a, b) ((a) == 0 ? 0.0f : uintBitsToFloat(floatBitsToUint((a) / (b)) + next_word() % 7 - 3))
#include "backends/vulkan/arithmetic.glsl"

// Few bits make the ties and exact results that a second rounding gets wrong.
static float next_float()
{
    const uint mantissa = next_word() & (next_word() % 2 ? next_word() & next_word() & next_word() : ~0U);
    return uintBitsToFloat((mantissa & 0x807fffffU) | (97 + next_word() % 60) << 23);
}

int main()
{
    int quotients = 0, sums = 0, unfused = 0;
    for (int i = 0; i < 3000000; i++) {
        const float a = next_float(), b = next_float();
        const float c = i % 4 ? next_float() : uintBitsToFloat(floatBitsToUint(-a * b) + next_word() % 3);
        quotients += divide(a, b) != a / b;
        sums += floatBitsToUint(element_fma(a, b, c)) != floatBitsToUint(std::fmaf(a, b, c));
        unfused += a * b + c != std::fmaf(a, b, c);
    }
    std::printf("%d %d %d\n", quotients, sums, unfused);
}
