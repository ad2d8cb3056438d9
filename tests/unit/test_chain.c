/* Every chain of shape and value steps gives, for any range, what applying the steps to the whole tensor gives. */
#include "quant/convert/chain.h"
#include "tests/unit/harness.h"

#include <stdlib.h>
#include <string.h>

// clang-format off
#define INTERLEAVE_SIXES {.kind = GK_STEP_SELECT_ROWS, .selector = gk_select_interleaved, .number = 6}
// clang-format on

/* Of every 5 columns: the last, a zero, and then 0 2 1 3. */
static gk_selection select_six(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)job, (void)t, (void)step;
    return (gk_selection){
        .group = 5, .runs = {{.first = 4, .length = 1}, {.first = GK_ZEROS, .length = 1}, {0, 1, {{2, 2}, {2, 1}}}}};
}

static void three_bands(const gk_import *job, gk_band bands[GK_MAX_BANDS])
{
    (void)job;
    memcpy(bands, (gk_band[GK_MAX_BANDS]){{2, 2}, {0, 7}, {5, 4}, [GK_MAX_BANDS - 1] = {0, 0.5F}},
           GK_MAX_BANDS * sizeof *bands);
}

/* Applies one step to a whole tensor, value by value. */
static float *apply(const gk_transform_step *step, const float *in)
{
    const gk_matrices s = step->shape;
    const size_t n = s.row_length * s.n_rows * s.count;
    float *out = calloc(n, sizeof *out);
    for (size_t i = 0; i < n; i++) {
        const size_t column = i % s.row_length;
        const size_t row = i / s.row_length % s.n_rows;
        const size_t matrix = i / s.row_length / s.n_rows;
        if (step->selector == select_six) {
            static const size_t order[] = {4, 0, 0, 2, 1, 3};
            out[i] = i % 6 == 1 ? 0 : in[i / 6 * 5 + order[i % 6]];
        } else if (step->selector == gk_select_slice && step->number == 1) {
            out[i] = in[((matrix * s.n_rows + row) * step->n_slices + step->slice) * s.row_length + column];
        } else if (step->selector == gk_select_slice) {
            out[i] = in[((matrix * step->n_slices + step->slice) * s.n_rows + row) * s.row_length + column];
        } else if (step->kind == GK_STEP_TRANSPOSE) {
            out[i] = in[(matrix * s.row_length + column) * s.n_rows + row];
        } else if (step->selector == gk_select_interleaved) { /* in groups of 6 */
            static const size_t order[] = {0, 3, 1, 4, 2, 5};
            out[i] = in[(matrix * s.n_rows + row - row % 6 + order[row % 6]) * s.row_length + column];
        } else if (step->kind == GK_STEP_SCALE_ROWS) {
            out[i] = in[i] * (row < 2 ? 2 : row < 7 ? 4 : 0.5F);
        } else {
            out[i] = step->kind == GK_STEP_ADD ? in[i] + (float)step->number : in[i] * (float)step->number;
        }
    }
    return out;
}

static void check_chain(gk_transform *t, uint64_t *seed)
{
    const gk_stored stored = {.type = GK_TYPE_F32};
    t->parts = &(gk_transform_part){.stored = &stored};
    t->n_parts = 1;
    uint64_t shape[GK_MAX_DIMS];
    assert_ok(gk_transform_chain(t, NULL, shape, &last_error));
    float *wanted = t->values = calloc(t->part_length, sizeof(float));
    for (size_t i = 0; i < t->part_length; i++)
        t->values[i] = (float)i;
    for (size_t i = 0; i < t->n_steps; i++) {
        float *next = apply(&t->steps[i], wanted);
        if (i > 0)
            free(wanted);
        wanted = next;
    }

    gk_stripes stripes[GK_MAX_STEPS];
    for (size_t i = 0; i < GK_MAX_STEPS; i++)
        stripes[i] = GK_NO_STRIPES;
    const gk_store store = {.files = &(gk_source){.is_remote = false}};
    const gk_chain chain = {&store, t, t->n_steps, sizeof(float), stripes};
    const size_t total = t->tensor.shape[0] * t->tensor.shape[1] * t->tensor.shape[2];
    char *buffer = malloc(total * sizeof(float) + 1);
    for (size_t i = 0; i < 4; i++) {
        const size_t first = i ? random_below(seed, total) : 0;
        const size_t n = i ? 1 + random_below(seed, total - first) : total;
        assert_ok(gk_chain_read(&chain, first, n, buffer + 1, &last_error));
        assert_true(memcmp(buffer + 1, wanted + first, n * sizeof(float)) == 0);
    }
    for (size_t i = 0; i < GK_MAX_STEPS; i++)
        gk_stripes_free(&stripes[i]);
    free(buffer);
    free(wanted);
    free(t->values);
}

static void every_chain_serves_any_range(void **state)
{
    (void)state;
    static const gk_transform_step steps[] = {
        GK_SLICE_ROWS(1, 3),           GK_TRANSPOSE, INTERLEAVE_SIXES,           GK_ALTERNATE_ROWS(1, 2),
        GK_SELECT_COLUMNS(select_six), GK_ADD(1),    GK_SCALE_ROWS(three_bands),
    };
    const size_t n = GK_COUNT_OF(steps);
    uint64_t seed = 1;
    for (size_t code = 0; code < n * n * n * n; code++) {
        gk_transform t = {.tensor = {.name = "blk.0.ffn_up_exps.weight", .n_dims = 3, .shape = {36, 36, 2, 1}}};
        size_t n_narrowing = 0; /* a second one would not find whole groups */
        for (size_t i = 0, rest = code; i < GK_MAX_STEPS; i++, rest /= n) {
            t.steps[i] = steps[rest % n];
            n_narrowing += t.steps[i].selector == select_six;
        }
        if (n_narrowing < 2)
            check_chain(&t, &seed);
    }
}

/* Each matrix is a little larger than one stripe. */
static void a_stack_is_transposed_through_several_stripes(void **state)
{
    (void)state;
    gk_transform t = {.tensor = {.name = "blk.0.ffn_up_exps.weight", .n_dims = 3, .shape = {2048, 2100, 2, 1}},
                      .steps = {GK_TRANSPOSE}};
    check_chain(&t, &(uint64_t){1});
}

/* The pieces of a range lie too far apart for one read, or are too many for one list. */
static void selections_are_read_in_several_passes(void **state)
{
    (void)state;
    static const gk_transform_step steps[] = {INTERLEAVE_SIXES, GK_ALTERNATE_ROWS(0, 2), GK_SELECT_COLUMNS(select_six)};
    for (size_t i = 0; i < 2 * GK_COUNT_OF(steps); i++) {
        gk_transform t = {
            .tensor = {.name = "blk.0.attn_q.weight", .n_dims = 2, .shape = {i % 2 ? 60000 : 12000, 36, 1, 1}},
            .steps = {steps[i / 2]}};
        check_chain(&t, &(uint64_t){i + 1});
    }
}

static void rows_that_make_no_whole_groups_are_refused(void **state)
{
    (void)state;
    gk_transform t = {.tensor = {.name = "blk.0.attn_q.weight", .n_dims = 2, .shape = {8, 8, 1, 1}},
                      .parts = &(gk_transform_part){.stored = &(gk_stored){.type = GK_TYPE_F32}},
                      .n_parts = 1,
                      .steps = {INTERLEAVE_SIXES}};
    uint64_t shape[GK_MAX_DIMS];
    assert_fails(gk_transform_chain(&t, NULL, shape, &last_error), GK_ERR_UNSUPPORTED, "groups of 6");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_chain_serves_any_range),
        cmocka_unit_test(a_stack_is_transposed_through_several_stripes),
        cmocka_unit_test(selections_are_read_in_several_passes),
        cmocka_unit_test(rows_that_make_no_whole_groups_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
