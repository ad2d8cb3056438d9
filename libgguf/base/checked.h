/* Arithmetic on sizes. A function returns false if its result would wrap, and *out is then meaningless. */
#ifndef GK_LIBGGUF_BASE_CHECKED_H
#define GK_LIBGGUF_BASE_CHECKED_H

#include <stdbool.h>
#include <stdint.h>

#define GK_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline bool gk_add(uint64_t a, uint64_t b, uint64_t *out)
{
    return !__builtin_add_overflow(a, b, out);
}

static inline bool gk_mul(uint64_t a, uint64_t b, uint64_t *out)
{
    return !__builtin_mul_overflow(a, b, out);
}

/* Gives UINT64_MAX in place of a product that would wrap. */
static inline uint64_t gk_mul_saturating(uint64_t a, uint64_t b)
{
    return gk_mul(a, b, &a) ? a : UINT64_MAX;
}

/* Rounds up to a multiple of `step`, which is not zero. */
static inline bool gk_round_up(uint64_t value, uint64_t step, uint64_t *out)
{
    return gk_add(value, (step - value % step) % step, out);
}

/* Whether `length` bytes from `offset` lie within `size`. */
static inline bool gk_range_fits(uint64_t offset, uint64_t length, uint64_t size)
{
    return offset <= size && length <= size - offset;
}

static inline uint64_t gk_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t gk_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

#endif
