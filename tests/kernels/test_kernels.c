/* One suite for each build of the encoders, which the argument names. The scalar build is the reference. */
#include "quant/kernels/backend.h"
#include "quant/kernels/formats.h"
#include "quant/kernels/kernels.h"
#include "quant/kernels/lane/element.h"
#include "tests/kernels/samples.h"

#include <ggufkit/backend.h>

#include <float.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

/* The rows fill neither 8 nor 16 lanes evenly. */
enum {
    ROWS = 19,
    COLUMNS = 512,
    COUNT = ROWS * COLUMNS,
    EXIT_SKIP = 77
};

static gk_backend *backend; /* NULL for the generic build */
static gk_type types[64];
static size_t n_types;
static float weights[COUNT], decoded[COUNT], importance[COLUMNS];
static gk_effort effort; /* of round_trip() */
static uint8_t source[4 * COUNT], expected[4 * COUNT], blocks[4 * COUNT];

/* A GPU reaches only its queue's memory. */
static gk_queue *queue;
typedef struct staged {
    uint8_t source[4 * COUNT], target[4 * COUNT];
    float importance[COLUMNS];
} staged;

static float encode_on_device(gk_tile tile)
{
    staged *s = queue->memory;
    const size_t count = tile.n_rows * tile.row_length;
    gk_tile copy = tile;
    copy.source = memcpy(s->source, tile.source, gk_bytes_of(tile.source_type, count));
    copy.target = tile.target ? s->target : NULL;
    copy.importance = tile.importance ? memcpy(s->importance, tile.importance, 4 * tile.row_length) : NULL;
    float peak = 0.0f;
    gk_error err;
    if (backend->prepare(backend, tile.target_type, &err) != GK_OK || queue->encode(queue, &copy, &peak, &err))
        fail_msg("%s", err.message);
    if (tile.target)
        memcpy(tile.target, s->target, gk_bytes_of(tile.target_type, count));
    return peak;
}

static float encode(gk_tile tile)
{
    float peak = 0.0f;
    if (queue)
        return encode_on_device(tile);
    if (backend)
        assert_int_equal(backend->encode(backend, &tile, &peak, NULL), GK_OK);
    return backend ? peak : gk_kernel_generic(&tile);
}

static void round_trip(gk_type type, const float *columns)
{
    encode((gk_tile){GK_TYPE_F32, type, weights, blocks, ROWS, COLUMNS, columns, effort, NULL});
    gk_format_of(type)->decode(blocks, decoded, COUNT / gk_type_block_weights(type));
}

/* Vulkan's stand-in for a fused multiply-add is inexact where a product nears underflow. That may change the sign of a
 * zero in a block of weights that are all far too small for its scale, and nothing else. */
static bool differ_only_in_dust(gk_type type)
{
    const size_t n_weights = gk_type_block_weights(type), n_bytes = gk_type_block_bytes(type);
    for (size_t i = 0; i < COUNT; i++) {
        const size_t at = i / n_weights * n_bytes;
        if (memcmp(blocks + at, expected + at, n_bytes) == 0)
            continue;
        gk_format_of(type)->decode(blocks + at, decoded, 1);
        if (fabsf(weights[i]) > 0x1p-50f || decoded[i % n_weights] != 0.0f)
            return false;
    }
    return true;
}

static void bytes_equal_the_scalar_builds(void **state)
{
    (void)state;
    const gk_type halves[] = {GK_TYPE_F16, GK_TYPE_BF16};
    uint64_t seed = 1;
    for (size_t t = 0; t < n_types; t++) {
        for (size_t round = 0; round < 9; round++) {
            const gk_type from = round < 6 ? GK_TYPE_F32 : round < 8 ? halves[round - 6] : types[(t + 7) % n_types];
            if (round == 0 || round == 5) {
                fill_weights(&seed, weights, COUNT);
                fill_importance(&seed, importance, COLUMNS);
            } else {
                fill_awkward_weights(&seed, weights, COUNT, from == GK_TYPE_F32 ? FLT_MAX : GK_HALF_MAX);
                fill_awkward_importance(&seed, importance, COLUMNS);
            }
            gk_kernel_scalar(
                &(gk_tile){GK_TYPE_F32, from, weights, source, ROWS, COLUMNS, NULL, GK_EFFORT_DEFAULT, NULL});
            gk_tile tile = {
                from, types[t], source, expected, ROWS, COLUMNS, round % 2 ? importance : NULL, (gk_effort)(round % 3),
                NULL};
            const float peak = gk_kernel_scalar(&tile);
            tile.target = blocks;
            assert_true(encode(tile) == peak);
            if (backend && backend->may_differ ? !differ_only_in_dust(types[t])
                                               : memcmp(blocks, expected, gk_bytes_of(types[t], COUNT)) != 0)
                fail_msg("%s from %s differs in round %zu", gk_type_name(types[t]), gk_type_name(from), round);
        }
    }
}

static void bytes_do_not_depend_on_how_a_tensor_is_cut(void **state)
{
    (void)state;
    uint64_t seed = 2;
    fill_awkward_weights(&seed, weights, COUNT, FLT_MAX);
    fill_importance(&seed, importance, COLUMNS);
    for (size_t t = 0; t < n_types; t++) {
        encode((gk_tile){GK_TYPE_F32, types[t], weights, expected, ROWS, COLUMNS, importance, GK_EFFORT_DEFAULT, NULL});
        for (size_t at = 0, count = 0; at < COUNT; at += count) {
            count = gk_type_block_weights(types[t]) * (size_t)(1 + random_word(&seed) % 37);
            count = count < COLUMNS - at % COLUMNS ? count : COLUMNS - at % COLUMNS;
            uint8_t *out = blocks + gk_bytes_of(types[t], at);
            encode((gk_tile){GK_TYPE_F32, types[t], weights + at, out, 1, count, importance + at % COLUMNS,
                             GK_EFFORT_DEFAULT, NULL});
        }
        assert_memory_equal(blocks, expected, gk_bytes_of(types[t], COUNT));
    }
}

/* About the smallest size that a type's scales resolve. */
static float resolution(gk_type type)
{
    return type == GK_TYPE_NVFP4 || type == GK_TYPE_F8_E4M3 ? 0x1p-9f : 0x1p-24f * 127;
}

static bool is_small_float(gk_type type)
{
    return type == GK_TYPE_MXFP4 || type == GK_TYPE_NVFP4 || type == GK_TYPE_F8_E4M3;
}

/* However awkward a block and its importance, it stays finite, and of the size of its source. */
static void awkward_blocks_stay_finite(void **state)
{
    (void)state;
    uint64_t seed = 3;
    for (size_t t = 0; t < n_types; t++) {
        const size_t block = gk_type_block_weights(types[t]);
        for (int round = 0; round < 6; round++) {
            effort = (gk_effort)(2 - round % 3);
            fill_awkward_weights(&seed, weights, COUNT, block > 1 ? FLT_MAX : gk_type_describe(types[t])->limit);
            fill_awkward_importance(&seed, importance, COLUMNS);
            round_trip(types[t], round % 2 ? importance : NULL);
            for (size_t first = 0; first < COUNT; first += block) {
                double peak = resolution(types[t]);
                for (size_t i = first; i < first + block; i++)
                    peak = fabsf(weights[i]) > peak ? fabsf(weights[i]) : peak; /* fmax() crashes GCC 12 on Arm */
                for (size_t i = first; i < first + block; i++) {
                    if (!(fabs((double)decoded[i] - weights[i]) <= (has_codebook(types[t]) ? 8 : 2) * peak))
                        fail_msg("%s: %g became %g, beside %g", gk_type_name(types[t]), weights[i], decoded[i], peak);
                }
            }
        }
    }
}

static double error_of(gk_type type, const float *columns, const float *judged_by)
{
    round_trip(type, columns);
    return squared_error(type, blocks, weights, ROWS, COLUMNS, judged_by);
}

static void scale_all(float *values, size_t count, float factor)
{
    for (size_t i = 0; i < count; i++)
        values[i] *= factor;
}

static void importance_helps_at_any_scale(void **state)
{
    (void)state;
    uint64_t seed = 4;
    fill_weights(&seed, weights, COUNT);
    for (size_t t = 0; t < n_types; t++) {
        if (!gk_type_describe(types[t])->uses_importance)
            continue;
        fill_importance(&seed, importance, COLUMNS);
        const double unweighted = error_of(types[t], NULL, importance);
        assert_true(error_of(types[t], importance, importance) < unweighted);
        memcpy(expected, blocks, sizeof blocks);
        const float factors[] = {0x1p100f, 0x1p-100f, 0x1p-100f};
        for (size_t f = 0; f < 3; f++) {
            scale_all(importance, COLUMNS, factors[f]);
            round_trip(types[t], importance);
            assert_memory_equal(blocks, expected, gk_bytes_of(types[t], COUNT));
        }
        scale_all(importance, COLUMNS, 0.0f);
        assert_true(error_of(types[t], importance, NULL) < 1.05 * error_of(types[t], NULL, NULL));
    }
}

/* Weights of 1e-4 make the d of every K type subnormal in half precision. */
static void small_and_large_weights_keep_their_precision(void **state)
{
    (void)state;
    uint64_t seed = 5;
    for (size_t t = 0; t < n_types; t++) {
        if (!gk_type_describe(types[t])->uses_importance ||
            types[t] == GK_TYPE_NVFP4) /* whose scales have little range */
            continue;
        fill_weights(&seed, weights, COUNT);
        const double ordinary = error_of(types[t], NULL, NULL);
        scale_all(weights, COUNT, 0x1p-7f);
        assert_true(error_of(types[t], NULL, NULL) * 0x1p14 < 1.25 * ordinary);
        scale_all(weights, COUNT, 0x1p24f);
        assert_true(error_of(types[t], NULL, NULL) * 0x1p-34 < 1.05 * ordinary);
    }
}

static void more_effort_leaves_less_error(void **state)
{
    (void)state;
    uint64_t seed = 8;
    fill_weights(&seed, weights, COUNT);
    fill_importance(&seed, importance, COLUMNS);
    for (size_t t = 0; t < n_types; t++) {
        if (types[t] == GK_TYPE_TQ1_0 || types[t] == GK_TYPE_TQ2_0)
            continue; /* with so few levels, the weighing of large weights outdoes the search */
        double errors[3];
        for (int e = 2; e >= 0; e--) {
            effort = (gk_effort)e;
            errors[e] = error_of(types[t], importance, importance);
        }
        /* A search weighs large weights more than this sum does, so near its optimum the two can differ a little. */
        if (errors[GK_EFFORT_BEST] > 1.01 * errors[GK_EFFORT_DEFAULT] ||
            errors[GK_EFFORT_DEFAULT] > 1.01 * errors[GK_EFFORT_FAST])
            fail_msg("%s: fast %g, default %g, best %g", gk_type_name(types[t]), errors[GK_EFFORT_FAST],
                     errors[GK_EFFORT_DEFAULT], errors[GK_EFFORT_BEST]);
        if (types[t] == GK_TYPE_Q4_K || types[t] == GK_TYPE_Q6_K || types[t] == GK_TYPE_IQ3_S)
            assert_true(errors[GK_EFFORT_BEST] < errors[GK_EFFORT_DEFAULT] &&
                        errors[GK_EFFORT_DEFAULT] < errors[GK_EFFORT_FAST]);
    }
}

/* The rounds of a test of weights on a grid: each way to store them, with and without importance, at two efforts. */
enum {
    GRID_ROUNDS = 6
};

static gk_type storage_in(int round)
{
    return (gk_type[]){GK_TYPE_F32, GK_TYPE_F16, GK_TYPE_BF16}[round / 2];
}

/* The largest share of a number by which its storage rounds it. */
static double rounding_in(int round)
{
    return (double[]){0, 0x1p-11, 0x1p-8}[round / 2];
}

/* Stores and encodes the weights, and returns how many blocks miss them by more than `share` of their size. */
static size_t blocks_missed(gk_type type, int round, double share)
{
    gk_tile tile = {GK_TYPE_F32, storage_in(round), weights, source, ROWS, COLUMNS, NULL, GK_EFFORT_DEFAULT, NULL};
    gk_kernel_scalar(&tile);
    tile = (gk_tile){storage_in(round),      type, source, blocks, ROWS, COLUMNS, round % 2 ? importance : NULL,
                     (gk_effort)(round % 3), NULL};
    encode(tile);
    tile.target = expected;
    gk_kernel_scalar(&tile);
    assert_memory_equal(blocks, expected, gk_bytes_of(type, COUNT));

    const size_t n = gk_type_block_weights(type);
    size_t count = 0;
    for (size_t first = 0; first < COUNT; first += n) {
        double size = 0;
        for (size_t i = first; i < first + n; i++)
            size += (double)weights[i] * weights[i];
        count +=
            squared_error(type, blocks + gk_bytes_of(type, first), weights + first, 1, n, NULL) > share * share * size;
    }
    return count;
}

static void expect_missed(gk_type type, int round, double share, size_t at_most)
{
    const size_t count = blocks_missed(type, round, share);
    if (count > at_most)
        fail_msg("%s: %zu blocks are more than %g off in round %d", gk_type_name(type), count, share, round);
}

/* Q8_0 has ggml's bytes, and so no search. */
static bool finds_grids(gk_type type)
{
    return gk_type_block_weights(type) > 1 && type != GK_TYPE_Q8_0;
}

static void constant_blocks_keep_their_value(void **state)
{
    (void)state;
    for (size_t t = 0; t < n_types; t++) {
        const float values[] = {0.0f, 1.0f, -1.0f, 0.003f, -0.003f, 1e-4f, -1e-4f, 6e4f, -6e4f};
        const float tolerance = is_small_float(types[t]) ? 0.2f : finds_grids(types[t]) ? 0x1p-10f : 0.01f;
        const float least = finds_grids(types[t]) && !is_small_float(types[t]) ? 0.0f : resolution(types[t]);
        for (size_t v = 0; v < sizeof values / sizeof *values && fabsf(values[v]) < gk_type_describe(types[t])->limit;
             v++) {
            for (size_t i = 0; i < COUNT; i++)
                weights[i] = values[v];
            round_trip(types[t], NULL);
            for (size_t i = 0; i < COUNT; i++) {
                if (!(fabsf(decoded[i] - values[v]) <= tolerance * fabsf(values[v]) + least))
                    fail_msg("%s: %g became %g", gk_type_name(types[t]), values[v], decoded[i]);
            }
        }
    }
}

static void blocks_of_one_magnitude_come_back_exactly(void **state)
{
    (void)state;
    uint64_t seed = 9;
    for (size_t t = 0; t < n_types; t++) {
        const size_t n = gk_type_block_weights(types[t]);
        for (int round = 0; round < GRID_ROUNDS && finds_grids(types[t]); round++) {
            for (size_t first = 0; first < COUNT; first += n)
                fill_with_one_magnitude(&seed, types[t], weights + first);
            fill_awkward_importance(&seed, importance, COLUMNS);
            expect_missed(types[t], round, 0, 0);
        }
    }
}

static void weights_on_the_grid_come_back_to_within_their_storage(void **state)
{
    (void)state;
    const gk_type simple[] = {GK_TYPE_Q4_0,  GK_TYPE_Q4_1, GK_TYPE_Q5_0, GK_TYPE_Q5_1,  GK_TYPE_IQ4_NL, GK_TYPE_TQ1_0,
                              GK_TYPE_TQ2_0, GK_TYPE_Q2_0, GK_TYPE_Q1_0, GK_TYPE_MXFP4, GK_TYPE_NVFP4};
    uint64_t seed = 10;
    for (size_t t = 0; t < sizeof simple / sizeof *simple; t++) {
        for (int round = 0; round < GRID_ROUNDS; round++) {
            for (size_t first = 0; first < COUNT; first += gk_type_block_weights(simple[t]))
                fill_on_grid(&seed, simple[t], storage_in(round) == GK_TYPE_F32, weights + first);
            fill_awkward_importance(&seed, importance, COLUMNS);
            expect_missed(simple[t], round, 1.5 * rounding_in(round), 0);
        }
    }
}

/* A K or IQ type may miss a block in which a group fits several steps. docs/internals/kernels.md has the figures. */
static void decoded_weights_come_back_to_within_their_storage(void **state)
{
    (void)state;
    uint64_t seed = 11;
    for (size_t t = 0; t < n_types; t++) {
        if (!finds_grids(types[t]))
            continue;
        fill_weights(&seed, weights, COUNT);
        fill_importance(&seed, importance, COLUMNS);
        round_trip(types[t], importance);
        memcpy(weights, decoded, sizeof weights);
        fill_awkward_importance(&seed, importance, COLUMNS);
        for (int round = 0; round < GRID_ROUNDS; round++)
            expect_missed(types[t], round, 2 * rounding_in(round), gk_type_block_weights(types[t]) == 256);
    }
}

/* The groups of a K type share one d, so they hold a step for each row exactly, and one for each 32 weights nearly. */
static void a_four_bit_grid_survives_in_the_wider_types(void **state)
{
    (void)state;
    const gk_type wider[] = {GK_TYPE_Q4_1, GK_TYPE_Q5_0, GK_TYPE_Q5_1, GK_TYPE_Q4_K, GK_TYPE_Q5_K, GK_TYPE_Q6_K};
    uint64_t seed = 12;
    fill_importance(&seed, importance, COLUMNS);
    for (size_t t = 0; t < sizeof wider / sizeof *wider; t++) {
        for (int round = 0; round < GRID_ROUNDS; round++) {
            fill_four_bit_weights(&seed, weights, COUNT, COLUMNS);
            expect_missed(wider[t], round, 0x1p-11 + rounding_in(round), 0);
            fill_four_bit_weights(&seed, weights, COUNT, 32);
            expect_missed(wider[t], round, gk_type_block_weights(wider[t]) == 32 ? 0x1p-11 + rounding_in(round) : 0.01,
                          0);
        }
    }
}

static void the_peak_finds_any_bad_weight(void **state)
{
    (void)state;
    uint64_t seed = 6;
    const float values[] = {-4096.0f, INFINITY, -INFINITY, NAN};
    const gk_type sources[] = {GK_TYPE_F32, GK_TYPE_F16, GK_TYPE_BF16};
    fill_weights(&seed, weights, COUNT);
    for (size_t round = 0; round < 2 * n_types + 12; round++) {
        const size_t t = round / 2;
        const size_t at = round % 5 ? random_word(&seed) % COUNT : COUNT - 1;
        const gk_type from = sources[round % 3];
        weights[at] = values[round % 4];
        gk_kernel_scalar(&(gk_tile){GK_TYPE_F32, from, weights, source, ROWS, COLUMNS, NULL, GK_EFFORT_DEFAULT, NULL});
        const float peak = encode((gk_tile){from, types[t % n_types], source, t < n_types ? blocks : NULL, ROWS,
                                            COLUMNS, NULL, GK_EFFORT_DEFAULT, NULL});
        assert_true(isnan(weights[at]) ? isnan(peak) : peak == fabsf(weights[at]));
        weights[at] = 0.0f;
    }
}

/* The address at which `n_bytes` end against a page that faults. */
static void *before_guard(size_t n_bytes, int which)
{
    static uint8_t *regions[3];
    const size_t size = (size_t)1 << 17;
    if (!regions[which]) {
        regions[which] = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert_int_equal(mprotect(regions[which] + size, size, PROT_NONE), 0);
    }
    memset(regions[which], 0, size);
    return regions[which] + size - n_bytes;
}

static void short_tiles_stay_inside_their_buffers(void **state)
{
    (void)state;
    for (size_t pair = 0; pair < n_types * n_types; pair++) {
        const gk_type from = types[pair / n_types];
        const gk_type to = types[pair % n_types];
        const size_t from_block = gk_type_block_weights(from);
        const size_t block = from_block > gk_type_block_weights(to) ? from_block : gk_type_block_weights(to);
        const size_t n_rows = 1 + pair % 17;
        const size_t length = block * (block > 64 ? 1 : 1 + pair % 11);
        const size_t n_bytes = gk_bytes_of(to, n_rows * length);
        uint8_t *out = before_guard(n_bytes, 0);
        out[-1] = 0xa5;
        const float peak = encode((gk_tile){from, to, before_guard(gk_bytes_of(from, n_rows * length), 1), out, n_rows,
                                            length, before_guard(4 * length, 2), GK_EFFORT_DEFAULT, NULL});
        assert_true(peak == 0.0f);
        assert_int_equal(out[-1], 0xa5);
    }
}

/* Rounded first to a double, the first sum lands on a tie between two floats, and then goes the wrong way. */
static void the_software_fma_rounds_once(void **state)
{
    (void)state;
    assert_true(element_fma(0x1.000002p0f, 0x1.fffffcp-25f, 0x1.000002p0f) == 0x1.000002p0f);
    uint64_t seed = 7;
    for (int round = 0; round < 8; round++) {
        fill_awkward_weights(&seed, weights, COUNT, 1e18f);
        for (size_t i = 0; i < COUNT; i++) {
            const float b = weights[random_word(&seed) % COUNT];
            const float c = weights[random_word(&seed) % COUNT];
            assert_int_equal(gk_float_bits(element_fma(weights[i], b, c)), gk_float_bits(fmaf(weights[i], b, c)));
        }
    }
}

int main(int argc, char **argv)
{
    const char *build = argc > 1 ? argv[1] : "scalar";
    gk_error err;
    if (strcmp(build, "cuda") == 0 || strcmp(build, "vulkan") == 0) {
        if (gk_backend_open(build, &backend, &err) != GK_OK ||
            gk_queue_open(backend, 0, 1, sizeof(staged), &queue, &err) != GK_OK) {
            (void)fprintf(stderr, "%s\n", err.message);
            gk_backend_close(backend);
            return err.status == GK_ERR_UNSUPPORTED ? EXIT_SKIP : EXIT_FAILURE;
        }
        printf("On %s\n", backend->device);
    } else if (strcmp(build, "generic") != 0) {
        if (setenv("GGUFKIT_CPU", build, 1) != 0 || gk_backend_open("cpu", &backend, NULL) != GK_OK)
            return EXIT_FAILURE;
        if (strcmp(backend->device, build) != 0) {
            (void)fprintf(stderr, "this processor has no %s\n", build);
            gk_backend_close(backend);
            return EXIT_SKIP;
        }
    }
    n_types = encodable_types(types);
    if (strcmp(build, "scalar") == 0)
        cmocka_set_skip_filter("bytes_equal_the_scalar_builds");
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_equal_the_scalar_builds),
        cmocka_unit_test(bytes_do_not_depend_on_how_a_tensor_is_cut),
        cmocka_unit_test(awkward_blocks_stay_finite),
        cmocka_unit_test(constant_blocks_keep_their_value),
        cmocka_unit_test(importance_helps_at_any_scale),
        cmocka_unit_test(small_and_large_weights_keep_their_precision),
        cmocka_unit_test(more_effort_leaves_less_error),
        cmocka_unit_test(blocks_of_one_magnitude_come_back_exactly),
        cmocka_unit_test(weights_on_the_grid_come_back_to_within_their_storage),
        cmocka_unit_test(decoded_weights_come_back_to_within_their_storage),
        cmocka_unit_test(a_four_bit_grid_survives_in_the_wider_types),
        cmocka_unit_test(the_peak_finds_any_bad_weight),
        cmocka_unit_test(short_tiles_stay_inside_their_buffers),
        cmocka_unit_test(the_software_fma_rounds_once),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (queue)
        queue->close(queue);
    gk_backend_close(backend);
    return failures;
}
