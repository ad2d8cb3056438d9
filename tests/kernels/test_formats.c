/* What libggml cannot judge: the generated searches, and the types that are newer than it. */
#define LANE_SCALAR
#include "quant/kernels/formats.h"
#include "quant/kernels/formats/codebook_points.h"
#include "quant/kernels/formats/codebook_search.h"
#include "quant/kernels/kernels.h"
#include "tests/kernels/samples.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define BOOK(name, n_weights, n_levels)                                                                                \
    {                                                                                                                  \
        name##_points, name##_index, name##_cheapest, sizeof name##_points / 2, n_weights, n_levels                    \
    }

static const struct book {
    const uint16_t *points, *index;
    vu (*cheapest)(const vu *costs);
    size_t n_points;
    uint32_t n_weights, n_levels;
} books[] = {BOOK(iq1, 8, 3),   BOOK(iq2_xxs, 8, 3), BOOK(iq2_xs, 8, 3),
             BOOK(iq2_s, 8, 3), BOOK(iq3_xxs, 4, 8), BOOK(iq3_s, 4, 8)};

static uint32_t level_of(const struct book *book, size_t point, uint32_t weight)
{
    const uint32_t bits = book->n_levels == 3 ? 2 : 3;
    return book->points[point] >> bits * weight & ((1U << bits) - 1U);
}

static void searches_reach_every_point(void **state)
{
    (void)state;
    for (const struct book *book = books; book < books + sizeof books / sizeof *books; book++) {
        for (size_t point = 0; point < book->n_points; point++) {
            vu costs[32] = {0};
            uint32_t number = 0;
            for (uint32_t i = book->n_weights; i-- > 0;) {
                costs[i * book->n_levels + level_of(book, point, i)] = (vu)-1;
                number = number * book->n_levels + level_of(book, point, i);
            }
            assert_int_equal(book->cheapest(costs), 0U - book->n_weights);
            assert_int_equal(book->index[number], point);
        }
    }
}

static void searches_agree_with_brute_force(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (size_t round = 0; round < 1200; round++) {
        const struct book *book = &books[round % (sizeof books / sizeof *books)];
        vu costs[32];
        for (size_t i = 0; i < 32; i++)
            costs[i] = (random_word(&seed) >> 12) - (1U << 19);
        int32_t least = INT32_MAX;
        for (size_t point = 0; point < book->n_points; point++) {
            int32_t sum = 0;
            for (uint32_t i = 0; i < book->n_weights; i++)
                sum += (int32_t)costs[i * book->n_levels + level_of(book, point, i)];
            least = sum < least ? sum : least;
        }
        assert_int_equal((int32_t)book->cheapest(costs), least);
    }
}

/* As ggml describes it: a half-precision d, then 2-bit codes from the low bits up, each worth (code - 1) * d. */
static void q2_0_follows_its_description(void **state)
{
    (void)state;
    uint8_t block[18] = {0x00, 0x38, 0xe4}; /* d is 0.5, and the codes are 0, 1, 2, 3, then 0 until the last */
    block[17] = 0xc0;
    float weights[64];
    gk_format_of(GK_TYPE_Q2_0)->decode(block, weights, 1);
    for (size_t i = 0; i < 64; i++)
        assert_true(weights[i] == (i == 1 ? 0.0f : i == 2 ? 0.5f : i == 3 || i == 63 ? 1.0f : -0.5f));

    uint8_t again[18];
    gk_kernel_scalar(&(gk_tile){GK_TYPE_F32, GK_TYPE_Q2_0, weights, again, 1, 64, NULL, GK_EFFORT_DEFAULT, NULL});
    assert_memory_equal(again, block, sizeof block);
}

static uint8_t to_e4m3(float value)
{
    uint8_t byte = 0;
    gk_kernel_scalar(&(gk_tile){GK_TYPE_F32, GK_TYPE_F8_E4M3, &value, &byte, 1, 1, NULL, GK_EFFORT_DEFAULT, NULL});
    return byte;
}

static float e4m3_by_formula(int code)
{
    return code < 8 ? ldexpf((float)code, -9) : ldexpf((float)(8 + code % 8), code / 8 - 10);
}

/* A sign, four bits of exponent with a bias of 7, and three of mantissa. All ones is NaN, and rounding is to even. */
static void e4m3_follows_its_description(void **state)
{
    (void)state;
    uint8_t bytes[256];
    float values[256];
    for (int i = 0; i < 256; i++)
        bytes[i] = (uint8_t)i;
    gk_format_of(GK_TYPE_F8_E4M3)->decode(bytes, values, 256);
    assert_true(values[0x38] == 1.0f && values[0x7e] == 448.0f && isnan(values[0x7f]) && isnan(values[0xff]));
    for (int code = 0; code < 127; code++) {
        assert_true(values[code] == e4m3_by_formula(code) && values[code + 128] == -values[code]);
        assert_int_equal(to_e4m3(values[code]), code);
        assert_int_equal(to_e4m3(-values[code]), code + 128);
        if (code == 0)
            continue;
        const float tie = 0.5f * (values[code - 1] + values[code]);
        assert_int_equal(to_e4m3(nextafterf(tie, 0.0f)), code - 1);
        assert_int_equal(to_e4m3(tie), code & ~1);
        assert_int_equal(to_e4m3(nextafterf(tie, INFINITY)), code);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(searches_reach_every_point),
        cmocka_unit_test(searches_agree_with_brute_force),
        cmocka_unit_test(q2_0_follows_its_description),
        cmocka_unit_test(e4m3_follows_its_description),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
