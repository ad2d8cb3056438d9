/* The part of the lane dialect that the compiler's vector extension gives for any LANES. */
#ifndef GK_QUANT_KERNELS_LANE_VECTOR_H
#define GK_QUANT_KERNELS_LANE_VECTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef int32_t vmask __attribute__((vector_size(4 * LANES)));
typedef uint16_t vshort __attribute__((vector_size(2 * LANES)));

LANE_FN vf lane_splat(float x)
{
    return x - (vf){0}; /* adding zero would lose the sign of -0 */
}

LANE_FN vu lane_splat_word(uint32_t u)
{
    return u + (vu){0};
}

LANE_FN vmask lane_less(vf a, vf b)
{
    return a < b;
}

LANE_FN vf lane_select(vmask mask, vf if_true, vf if_false)
{
    return (vf)((mask & (vmask)if_true) | (~mask & (vmask)if_false));
}

LANE_FN vu lane_to_word(vf x)
{
    return (vu) __builtin_convertvector(x, vmask);
}

LANE_FN vf lane_from_word(vu u)
{
    return __builtin_convertvector((vmask)u, vf);
}

LANE_FN vu lane_bits(vf x)
{
    return (vu)x;
}

LANE_FN vf lane_from_bits(vu u)
{
    return (vf)u;
}

LANE_FN vu lane_load_shorts(const uint8_t *bytes)
{
    vshort shorts;
    memcpy(&shorts, bytes, sizeof shorts);
    return __builtin_convertvector(shorts, vu);
}

LANE_FN void lane_store_shorts(uint8_t *bytes, vu u)
{
    const vshort shorts = __builtin_convertvector(u, vshort);
    memcpy(bytes, &shorts, sizeof shorts);
}

LANE_FN vu lane_gather(const uint16_t *table, vu u)
{
    vu values = {0};
    for (int i = 0; i < LANES; i++)
        values[i] = table[u[i]];
    return values;
}

#endif
