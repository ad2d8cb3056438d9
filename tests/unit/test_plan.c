/* The public quantize API, where the command does not reach: options, progress, cancelling and decoding. */
#include "quant/kernels/backend.h"

#include <ggufkit/backend.h>
#include <ggufkit/quantize.h>
#include <ggufkit/version.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME "blk.0.ffn_up_exps.weight"
#define OK(call) assert_int_equal((call), GK_OK)

enum {
    COLUMNS = 512,
    ROWS = 600,
    EXPERTS = 2,
    N_WEIGHTS = COLUMNS * ROWS * EXPERTS
};

static char folder[] = "/tmp/ggufkit-plan-XXXXXX";
static float weights[N_WEIGHTS];
static gk_model *model;
static gk_backend *cpu;

static int make_model(void **state)
{
    (void)state;
    assert_non_null(mkdtemp(folder));
    assert_int_equal(chdir(folder), 0);
    for (size_t i = 0; i < N_WEIGHTS; i++)
        weights[i] = sinf((float)i);

    gk_writer *writer;
    OK(gk_writer_new(&writer, NULL));
    OK(gk_writer_add_tensor(writer, NAME, GK_TYPE_F32, 3, (const uint64_t[]){COLUMNS, ROWS, EXPERTS}, NULL));
    OK(gk_writer_open(writer, "in.gguf", NULL, NULL));
    OK(gk_writer_write(writer, 0, 0, weights, sizeof weights, NULL));
    OK(gk_writer_finish(writer, NULL));
    gk_writer_free(writer);
    OK(gk_model_open("in.gguf", &model, NULL));
    OK(gk_backend_open("cpu", &cpu, NULL));
    return 0;
}

/* The folder can go only if no test left a file in it. */
static int remove_model(void **state)
{
    (void)state;
    gk_backend_close(cpu);
    gk_model_close(model);
    return unlink("in.gguf") || rmdir(folder);
}

static gk_plan *plan_q8_0(void)
{
    gk_plan *plan;
    OK(gk_plan_create(model, "out.gguf", &(gk_plan_options){.size = sizeof(gk_plan_options), .type = "q8_0"}, &plan,
                      NULL));
    return plan;
}

static void output_matches_the_plan_and_decodes(void **state)
{
    (void)state;
    gk_plan *plan = plan_q8_0();
    assert_string_equal(gk_plan_output(plan, 0)->type, "Q8_0");
    assert_null(gk_plan_tensor(plan, 0, 1));
    assert_null(gk_plan_warning(plan, 0));
    OK(gk_plan_run(plan, cpu, NULL, NULL));
    assert_int_equal(gk_plan_run(plan, cpu, NULL, NULL), GK_ERR_EXISTS);

    gk_model *output;
    OK(gk_model_open("out.gguf", &output, NULL));
    const gk_tensor *tensor = gk_model_tensor(output, 0);
    assert_int_equal(gk_plan_output(plan, 0)->bytes, gk_model_shard_size(output, 0));
    assert_int_equal(gk_plan_tensor(plan, 0, 0)->offset, tensor->offset);
    assert_int_equal(gk_plan_tensor(plan, 0, 0)->bytes, tensor->n_bytes);

    enum {
        FIRST = ROWS - 50,
        COUNT = 100
    }; /* from one expert into the next */
    static float rows[COUNT * COLUMNS];
    OK(gk_decode_rows(output, tensor, FIRST, COUNT, rows, NULL));
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        assert_true(fabsf(rows[i] - weights[(size_t)FIRST * COLUMNS + i]) < 0.005f);

    gk_error err;
    assert_int_equal(gk_decode_rows(output, tensor, (uint64_t)ROWS * EXPERTS - 1, 2, rows, &err), GK_ERR_ARGUMENT);
    assert_non_null(strstr(err.message, NAME));
    assert_int_equal(gk_decode_rows(output, tensor, UINT64_MAX, 2, rows, NULL), GK_ERR_ARGUMENT);
    gk_model_close(output);
    gk_plan_free(plan);
    assert_int_equal(unlink("out.gguf"), 0);
}

static void options_may_be_older_or_newer(void **state)
{
    (void)state;
    struct {
        gk_plan_options known;
        size_t future;
    } options = {.known = {.type = "F16", .imatrix = "absent"}};
    gk_plan *plan;
    assert_int_equal(gk_plan_create(model, "out.gguf", &options.known, &plan, NULL), GK_ERR_ARGUMENT);
    assert_null(plan);

    options.known.size = offsetof(gk_plan_options, imatrix);
    OK(gk_plan_create(model, "out.gguf", &options.known, &plan, NULL));
    gk_plan_free(plan);

    options.known = (gk_plan_options){.size = sizeof options, .type = "F16"};
    OK(gk_plan_create(model, "out.gguf", &options.known, &plan, NULL));
    gk_plan_free(plan);
    options.future = 1;
    assert_int_equal(gk_plan_create(model, "out.gguf", &options.known, &plan, NULL), GK_ERR_UNSUPPORTED);
    options.future = 0;
    options.known.flags = UINT64_C(1) << 63;
    assert_int_equal(gk_plan_create(model, "out.gguf", &options.known, &plan, NULL), GK_ERR_UNSUPPORTED);
}

static void plan_without_an_output_can_only_be_read(void **state)
{
    (void)state;
    gk_plan *plan;
    OK(gk_plan_create(model, NULL, &(gk_plan_options){.size = sizeof(gk_plan_options), .type = "Q8_0,Q2_K_S"}, &plan,
                      NULL));
    assert_null(gk_plan_output(plan, 1)->paths);
    assert_null(gk_plan_output(plan, 2));
    assert_null(gk_plan_tensor(plan, 2, 0));
    assert_int_equal(gk_plan_tensor(plan, 1, 0)->type, GK_TYPE_Q2_K);
    assert_non_null(strstr(gk_plan_warning(plan, 0), "Q2_K_S needs an importance matrix"));
    assert_int_equal(gk_plan_run(plan, cpu, NULL, NULL), GK_ERR_ARGUMENT);
    gk_plan_free(plan);
}

static bool cancel_at_the_end(void *context, uint64_t done, uint64_t total)
{
    uint64_t *last = context;
    assert_int_equal(total, N_WEIGHTS);
    assert_in_range(done, *last, total);
    *last = done;
    return done < total;
}

static void cancelling_at_the_last_moment_writes_nothing(void **state)
{
    (void)state;
    gk_plan *plan = plan_q8_0();
    uint64_t last = 0;
    const gk_run_options options = {.size = sizeof options, .progress = cancel_at_the_end, .context = &last};
    assert_int_equal(gk_plan_run(plan, cpu, &options, NULL), GK_ERR_CANCELLED);
    assert_int_equal(last, N_WEIGHTS);
    assert_int_not_equal(access("out.gguf", F_OK), 0);
    gk_plan_free(plan);
}

/* Every tile fails, and the first takes the longest to do so. */
static gk_status failing_encode(const gk_backend *backend, const gk_tile *tile, float *peak, gk_error *err)
{
    (void)backend;
    *peak = 0;
    const bool is_first = memcmp(tile->source, (const char *)weights, 64) == 0;
    if (is_first)
        usleep(50 * 1000);
    *err = (gk_error){.status = GK_ERR_IO};
    snprintf(err->message, sizeof err->message, "lost the %s tile", is_first ? "first" : "wrong");
    return GK_ERR_IO;
}

static void earliest_failure_of_a_backend_is_reported(void **state)
{
    (void)state;
    gk_plan *plan = plan_q8_0();
    const gk_backend failing = {.name = "failing", .encode = failing_encode};
    const gk_run_options options = {.size = sizeof options, .threads = 3};
    gk_error err;
    assert_int_equal(gk_plan_run(plan, &failing, &options, &err), GK_ERR_IO);
    assert_string_equal(err.message, "in.gguf: tensor '" NAME "': lost the first tile");
    assert_int_not_equal(access("out.gguf", F_OK), 0);
    gk_plan_free(plan);
}

static void running_needs_a_backend(void **state)
{
    (void)state;
    gk_plan *plan = plan_q8_0();
    assert_int_equal(gk_plan_run(plan, NULL, NULL, NULL), GK_ERR_ARGUMENT);
    assert_int_not_equal(access("out.gguf", F_OK), 0);
    gk_plan_free(plan);
}

static void backend_tells_its_name_and_device(void **state)
{
    (void)state;
    assert_string_equal(gk_backend_name(cpu), "cpu");
    assert_string_equal(gk_backend_device(cpu), cpu->device);
}

static void versions_are_mesons(void **state)
{
    (void)state;
    char header[32];
    snprintf(header, sizeof header, "%d.%d.%d", GK_VERSION_MAJOR, GK_VERSION_MINOR, GK_VERSION_PATCH);
    assert_string_equal(header, GGUFKIT_VERSION);
    assert_string_equal(gk_version(), GGUFKIT_VERSION);
}

static void a_text_needs_a_runner_only_if_a_tensor_would_gain(void **state)
{
    (void)state;
    gk_plan_options options = {.size = sizeof options, .type = "IQ2_XXS", .calibration_text = "text.txt"};
    gk_plan *plan;
    gk_error err;
    assert_int_equal(gk_plan_create(model, NULL, &options, &plan, &err), GK_ERR_ARGUMENT);
    assert_null(plan);
    assert_non_null(strstr(err.message, "needs a runner"));

    options.type = "BF16";
    OK(gk_plan_create(model, NULL, &options, &plan, &err));
    size_t last = 0;
    while (gk_plan_warning(plan, last + 1))
        last++;
    assert_non_null(strstr(gk_plan_warning(plan, last), "`calibration_text` has no effect"));
    gk_plan_free(plan);

    options.calibration = "saved.gguf";
    assert_int_equal(gk_plan_create(model, NULL, &options, &plan, &err), GK_ERR_ARGUMENT);
    assert_non_null(strstr(err.message, "not both"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_text_needs_a_runner_only_if_a_tensor_would_gain),
        cmocka_unit_test(output_matches_the_plan_and_decodes),
        cmocka_unit_test(options_may_be_older_or_newer),
        cmocka_unit_test(plan_without_an_output_can_only_be_read),
        cmocka_unit_test(cancelling_at_the_last_moment_writes_nothing),
        cmocka_unit_test(earliest_failure_of_a_backend_is_reported),
        cmocka_unit_test(running_needs_a_backend),
        cmocka_unit_test(backend_tells_its_name_and_device),
        cmocka_unit_test(versions_are_mesons),
    };
    return cmocka_run_group_tests(tests, make_model, remove_model);
}
