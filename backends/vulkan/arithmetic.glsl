/* Exactly rounded arithmetic from what every Vulkan device has. The API promises that only for sums and products: a
 * quotient may be off by 2.5 in its last place, and fma() may round twice. */

#define exact_float precise float
#define to_int int
#define to_uint uint
#define to_float float
#define gk_float_bits floatBitsToUint
#define gk_float_from_bits uintBitsToFloat
#define element_round roundEven

#ifndef rough_quotient /* a test makes it as rough as a device may */
#define rough_quotient(a, b) ((a) / (b))
#endif

/* Whether fma() rounds once on this device, which probe.comp finds out. */
layout(constant_id = 0) const bool FMA_IS_FUSED = false;

/* The rounding error of sum = a + b (Knuth). */
float sum_error(float a, float b, float sum)
{
    precise float b_part = sum - a;
    precise float error = (a - (sum - b_part)) + (b - b_part);
    return error;
}

float upper_half(float x)
{
    return uintBitsToFloat((floatBitsToUint(x) + 0x800u) & 0xfffff000u);
}

/* The rounding error of product = a * b (Dekker). */
float product_error(float a, float b, float product)
{
    precise float a1 = upper_half(a), b1 = upper_half(b);
    precise float a2 = a - a1, b2 = b - b1;
    precise float error = (((a1 * b1 - product) + a1 * b2) + a2 * b1) + a2 * b2;
    return error;
}

/* Boldo and Melquiond's method: the two errors are added with rounding to odd, which cannot fake a tie. It is exact
 * unless an error underflows, for a product below 2^-102. */
float element_fma(float a, float b, float c)
{
    if (FMA_IS_FUSED) {
        precise float fused = fma(a, b, c);
        return fused;
    }
    precise float product = a * b;
    precise float sum = c + product;
    precise float first = product_error(a, b, product), second = sum_error(c, product, sum);
    precise float low = first + second;
    precise float lost = sum_error(first, second, low);
    uint toward_zero = floatBitsToUint(low) - ((floatBitsToUint(low) ^ floatBitsToUint(lost)) >> 31);
    precise float whole = sum + (lost == 0.0 ? low : uintBitsToFloat(toward_zero | 1u));
    return abs(low) > 0.0 ? whole : sum;
}

/* Corrects the device's quotient of the mantissas by its remainder, which is small enough to be right modulo 2^32. No
 * quotient of two floats is a tie. Zeros, infinities and subnormal numbers are left to the device. */
float divide(float a, float b)
{
    uint x = floatBitsToUint(a), y = floatBitsToUint(b);
    uint x_exponent = x >> 23 & 0xffu, y_exponent = y >> 23 & 0xffu;
    int top = int(x & 0x7fffffu | 0x800000u), bottom = int(y & 0x7fffffu | 0x800000u);
    int shift = top < bottom ? 24 : 23;
    uint exponent = x_exponent - y_exponent + uint(150 - shift);

    int quotient = int(rough_quotient(float(top << (shift - 23)), float(bottom)) * 8388608.0);
    int remainder = (top << shift) - quotient * bottom;
    int steps = int(floor(rough_quotient(float(remainder), float(bottom))));
    remainder = 2 * (remainder - steps * bottom);
    quotient += steps + (remainder > bottom ? 1 : 0);

    bool is_ordinary = max(max(x_exponent - 1u, y_exponent - 1u), exponent - 1u) < 254u;
    precise float plain = a / b;
    return is_ordinary ? uintBitsToFloat((x ^ y) & 0x80000000u | ((exponent - 1u) << 23) + uint(quotient)) : plain;
}
