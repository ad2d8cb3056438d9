/* <ggufkit/diff.h>, as a C program uses it, and the sums behind it. */
#include "quant/diff/sums.h"
#include "tests/unit/harness.h"

#include <math.h>
#include <unistd.h>

/* Tensor "same" is [3, 4], and tensor "w" is [3, `last`]. */
static gk_model *two_tensors(const char *path, float last)
{
    const float weights[2][2] = {{3, 4}, {3, last}};
    gk_writer *writer;
    assert_ok(gk_writer_new(&writer, &last_error));
    assert_ok(gk_writer_set_u32(writer, "k", 1, &last_error));
    for (size_t i = 0; i < 2; i++)
        assert_ok(gk_writer_add_tensor(writer, i ? "w" : "same", GK_TYPE_F32, 1, &(uint64_t){2}, &last_error));
    assert_ok(gk_writer_open(writer, path, NULL, &last_error));
    for (size_t i = 0; i < 2; i++)
        assert_ok(gk_writer_write(writer, i, 0, weights[i], sizeof weights[i], &last_error));
    assert_ok(gk_writer_finish(writer, &last_error));
    gk_writer_free(writer);

    gk_model *model;
    assert_ok(gk_model_open(path, &model, &last_error));
    return model;
}

static void lists_what_is_the_same_too(void **state)
{
    (void)state;
    gk_model *a = two_tensors("a.gguf", 4);
    gk_model *b = two_tensors("b.gguf", 6.5F);
    gk_diff *diff;
    assert_ok(gk_diff_models(a, b, NULL, &diff, &last_error));
    assert_int_equal(gk_diff_key(diff, 0)->changes, 0);
    assert_null(gk_diff_key(diff, 1));
    assert_int_equal(gk_diff_tensor(diff, 0)->changes, 0);
    assert_null(gk_diff_tensor(diff, 0)->error);
    assert_ptr_equal(gk_diff_tensor(diff, 1)->b, gk_model_tensor(b, 1));
    assert_int_equal(gk_diff_tensor(diff, 1)->changes, GK_DIFF_BYTES | GK_DIFF_VALUES);
    assert_true(gk_diff_tensor(diff, 1)->error->relative == 0.5 && gk_diff_total(diff)->max == 2.5);
    assert_null(gk_diff_tensor(diff, 2));
    gk_diff_free(diff);

    assert_int_equal(truncate("b.gguf", (off_t)gk_model_tensor(b, 1)->offset), 0);
    assert_fails(gk_diff_models(a, b, NULL, &diff, &last_error), GK_ERR_IO,
                 "b.gguf: tensor 'same': the file was truncated");
    assert_null(diff);
    const gk_diff_options options = {.size = sizeof options, .headers_only = true};
    assert_ok(gk_diff_models(a, b, &options, &diff, &last_error));
    assert_null(gk_diff_total(diff));
    gk_diff_free(diff);
    gk_model_close(a);
    gk_model_close(b);
}

/* Any bits: every magnitude, subnormals, and now and then a NaN. */
static void the_vector_sums_agree_with_the_plain_ones(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 300; round++) {
        float weights[2][1100];
        random_bytes(&seed, weights, sizeof weights);
        const size_t n = 1 + random_below(&seed, 1100);
        gk_sums plain = {0};
        gk_sums fast = {0};
        for (size_t i = 0; i < n; i++) {
            const bool may_be_odd = round % 3 == 0;
            for (size_t side = 0; side < 2; side++)
                weights[side][i] = may_be_odd || isfinite(weights[side][i]) ? weights[side][i] : 0;
            weights[1][i] = random_below(&seed, 4) ? weights[1][i] : weights[0][i];
            gk_sums_add_pair(&plain, weights[0][i], weights[1][i]);
        }
        gk_sums_add_floats(&fast, weights[0], weights[1], n);
        assert_int_equal(fast.n_differing, plain.n_differing);
        assert_int_equal(fast.n_finite, plain.n_finite);
        assert_int_equal(fast.max_index, plain.max_index);
        assert_true(fabsl(fast.dd - plain.dd) <= 1e-13 * plain.dd && fabsl(fast.aa - plain.aa) <= 1e-13 * plain.aa);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(lists_what_is_the_same_too),
        cmocka_unit_test(the_vector_sums_agree_with_the_plain_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
