/* The decoders and encoders, judged by libggml. */
#include "quant/kernels/formats.h"
#include "quant/kernels/formats/half.h"
#include "tests/kernels/libggml.h"
#include "tests/kernels/samples.h"

#include <ggufkit/backend.h>

#include "quant/kernels/backend.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    ROWS = 64,
    COLUMNS = 1024,
    COUNT = ROWS * COLUMNS,
    EXIT_SKIP = 77
};

static libggml ggml;
static gk_backend *backend;
static float weights[COUNT], importance[COLUMNS], ours[COUNT], theirs[COUNT];
static _Alignas(64) uint8_t our_blocks[4 * COUNT], their_blocks[4 * COUNT];

static void encode_both(gk_type type, const float *columns, gk_effort effort)
{
    const gk_tile tile = {GK_TYPE_F32, type, weights, our_blocks, ROWS, COLUMNS, columns, effort, NULL};
    float peak = 0.0f;
    assert_int_equal(backend->encode(backend, &tile, &peak, NULL), GK_OK);
    assert_int_equal(ggml.encode((int)type, weights, their_blocks, 0, ROWS, COLUMNS, columns),
                     gk_bytes_of(type, COUNT));
}

/* Which NaN an operation on two NaNs gives is up to the compiler, so block types need only agree that it is one. */
static void assert_same_decoding(gk_type type)
{
    gk_format_of(type)->decode(our_blocks, ours, COUNT / gk_type_block_weights(type));
    ggml.traits((int)type)->decode(our_blocks, theirs, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        const bool both_nan = gk_type_block_weights(type) > 1 && isnan(ours[i]) && isnan(theirs[i]);
        if (gk_float_bits(ours[i]) != gk_float_bits(theirs[i]) && !both_nan)
            fail_msg("%s weight %zu: %a, but ggml has %a", gk_type_name(type), i, ours[i], theirs[i]);
    }
}

static void any_bytes_decode_as_in_ggml(void **state)
{
    (void)state;
    uint64_t seed = 1;
    gk_type types[64];
    for (size_t t = 0, n_types = encodable_types(types); t < n_types && types[t] <= LIBGGML_LAST_TYPE; t++) {
        for (int round = 0; round < 8 && types[t] != GK_TYPE_F32; round++) {
            for (size_t i = 0; i < gk_bytes_of(types[t], COUNT); i++)
                our_blocks[i] = (uint8_t)(random_word(&seed) >> 24);
            assert_same_decoding(types[t]);
        }
    }
}

static void every_half_decodes_as_in_ggml(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT; i++)
        memcpy(our_blocks + 2 * i, &(uint16_t){(uint16_t)i}, 2);
    assert_same_decoding(GK_TYPE_F16);
    assert_same_decoding(GK_TYPE_BF16);
}

static void q8_0_has_ggmls_bytes(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int round = 0; round < 16; round++) {
        if (round % 2)
            fill_weights(&seed, weights, COUNT);
        else
            fill_awkward_weights(&seed, weights, COUNT, gk_type_describe(GK_TYPE_Q8_0)->limit);
        encode_both(GK_TYPE_Q8_0, NULL, GK_EFFORT_DEFAULT);
        assert_memory_equal(our_blocks, their_blocks, gk_bytes_of(GK_TYPE_Q8_0, COUNT));
    }
}

/* Every sign, exponent and leading mantissa, with low bits on and beside each rounding boundary. */
static void floats_have_ggmls_bytes(void **state)
{
    (void)state;
    for (uint32_t boundary = 0; boundary < 0x10000; boundary += 0x1000) {
        for (uint32_t nudge = 0; nudge < 3; nudge++) {
            for (uint32_t i = 0; i < COUNT; i++) {
                const float value = gk_float_from_bits((i << 16) + boundary + nudge - 1);
                weights[i] = isfinite(value) ? value : FLT_MAX;
            }
            encode_both(GK_TYPE_F16, NULL, GK_EFFORT_DEFAULT);
            assert_memory_equal(our_blocks, their_blocks, gk_bytes_of(GK_TYPE_F16, COUNT));
            encode_both(GK_TYPE_BF16, NULL, GK_EFFORT_DEFAULT);
            assert_memory_equal(our_blocks, their_blocks, gk_bytes_of(GK_TYPE_BF16, COUNT));
        }
    }
}

/* Every search must leave less than `limit` times ggml's error. */
static void assert_error_under(double limit, const float *columns, gk_effort effort)
{
    gk_type types[64];
    for (size_t t = 0, n_types = encodable_types(types); t < n_types && types[t] <= LIBGGML_LAST_TYPE; t++) {
        /* Without importance, ggml aborts on some codebook types, and Q1_0 has only one answer. */
        if (!gk_type_describe(types[t])->uses_importance ||
            (!columns && (has_codebook(types[t]) || types[t] == GK_TYPE_Q1_0)))
            continue;
        encode_both(types[t], columns, effort);
        assert_true(ggml.validate((int)types[t], our_blocks, gk_bytes_of(types[t], COUNT)));
        const double ratio = squared_error(types[t], our_blocks, weights, ROWS, COLUMNS, columns) /
                             squared_error(types[t], their_blocks, weights, ROWS, COLUMNS, columns);
        if (!(ratio < limit))
            fail_msg("%s at effort %d: %.3f of ggml's error", gk_type_name(types[t]), (int)effort, ratio);
    }
}

static void searches_leave_less_error_than_ggmls(void **state)
{
    (void)state;
    uint64_t seed = 3;
    fill_weights(&seed, weights, COUNT);
    fill_importance(&seed, importance, COLUMNS);
    assert_error_under(1.0, NULL, GK_EFFORT_DEFAULT);
    assert_error_under(1.0, importance, GK_EFFORT_DEFAULT);
    assert_error_under(1.15, importance, GK_EFFORT_FAST);
}

/* Trained models have a few weights that are tens of times their neighbours' size, and depend on them. */
static void searches_cope_with_outliers(void **state)
{
    (void)state;
    uint64_t seed = 4;
    fill_weights(&seed, weights, COUNT);
    fill_importance(&seed, importance, COLUMNS);
    for (size_t first = 0; first < COUNT; first += 256)
        weights[first + (random_word(&seed) >> 24)] = 0.2f * (float)((int)(random_word(&seed) >> 28) - 8);
    assert_error_under(1.1, importance, GK_EFFORT_DEFAULT); /* Q5_K comes closest: its other groups get coarse scales */
    assert_error_under(1.25, importance, GK_EFFORT_FAST);
}

int main(void)
{
    if (!libggml_load(&ggml))
        return getenv("CI") ? EXIT_FAILURE : EXIT_SKIP;
    if (gk_backend_open("cpu", &backend, NULL) != GK_OK)
        return EXIT_FAILURE;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_bytes_decode_as_in_ggml),
        cmocka_unit_test(every_half_decodes_as_in_ggml),
        cmocka_unit_test(q8_0_has_ggmls_bytes),
        cmocka_unit_test(floats_have_ggmls_bytes),
        cmocka_unit_test(searches_leave_less_error_than_ggmls),
        cmocka_unit_test(searches_cope_with_outliers),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    gk_backend_close(backend);
    return failures;
}
