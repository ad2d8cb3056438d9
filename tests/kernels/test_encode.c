/* <ggufkit/encode.h>, against what a plan writes. The arguments are a backend, which is the CPU by default, and a
 * pattern of tests to skip. */
#include <ggufkit/backend.h>
#include <ggufkit/encode.h>
#include <ggufkit/quantize.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME "blk.0.ffn_up.weight"
#define OK(call) assert_int_equal((call), GK_OK)

enum {
    COLUMNS = 512,
    ROWS = 19,
    COUNT = COLUMNS * ROWS,
    MANY_ROWS = 4100, /* more than a device takes at once */
};

static char folder[] = "/tmp/ggufkit-encode-XXXXXX";
static float weights[MANY_ROWS * COLUMNS], importance[COLUMNS];
static uint8_t blocks[2 * MANY_ROWS * COLUMNS], expected[sizeof blocks];
static gk_model *model;
static gk_backend *cpu, *backend;

/* In llama-imatrix's older form: one entry, its name, one call, and its values. */
static void write_importance(void)
{
    FILE *file = fopen("imatrix.dat", "wb");
    assert_non_null(file);
    fwrite((const int32_t[]){1, sizeof NAME - 1}, 4, 2, file);
    fputs(NAME, file);
    fwrite((const int32_t[]){1, COLUMNS}, 4, 2, file);
    fwrite(importance, sizeof importance, 1, file);
    assert_int_equal(fclose(file), 0);
}

static int make_files(void **state)
{
    (void)state;
    assert_non_null(mkdtemp(folder));
    assert_int_equal(chdir(folder), 0);
    for (size_t i = 0; i < sizeof weights / sizeof *weights; i++)
        weights[i] = sinf((float)i) * cosf((float)(i % 1000));
    for (size_t i = 0; i < COLUMNS; i++)
        importance[i] = (float)(i * i % 37);
    write_importance();

    gk_writer *writer;
    OK(gk_writer_new(&writer, NULL));
    OK(gk_writer_add_tensor(writer, NAME, GK_TYPE_F32, 2, (const uint64_t[]){COLUMNS, ROWS}, NULL));
    OK(gk_writer_open(writer, "in.gguf", NULL, NULL));
    OK(gk_writer_write(writer, 0, 0, weights, COUNT * sizeof(float), NULL));
    OK(gk_writer_finish(writer, NULL));
    gk_writer_free(writer);
    OK(gk_model_open("in.gguf", &model, NULL));
    return 0;
}

static int remove_files(void **state)
{
    (void)state;
    gk_model_close(model);
    return unlink("in.gguf") || unlink("imatrix.dat") || rmdir(folder);
}

static gk_encode_options options_for(gk_type type, const float *columns)
{
    return (gk_encode_options){.size = sizeof(gk_encode_options), .type = type, .importance = columns};
}

static void compare_with_a_plan(gk_type type, gk_effort effort, bool weighted)
{
    char rule[32];
    snprintf(rule, sizeof rule, "ffn_up=%s", gk_type_name(type));
    const gk_plan_options options = {.size = sizeof options,
                                     .type = "Q8_0",
                                     .tensor_types = (const char *const[]){rule, NULL},
                                     .effort = (const char *const[]){"default", "fast", "best"}[effort],
                                     .imatrix = weighted ? "imatrix.dat" : NULL};
    gk_plan *plan;
    const gk_status status = gk_plan_create(model, "out.gguf", &options, &plan, NULL);
    assert_int_equal(status != GK_OK, !weighted && gk_type_describe(type)->needs_importance);
    if (status != GK_OK)
        return;
    assert_int_equal(gk_plan_tensor(plan, 0, 0)->weighted, weighted && gk_type_describe(type)->uses_importance);
    OK(gk_plan_run(plan, cpu, NULL, NULL));
    gk_plan_free(plan);

    gk_model *output;
    OK(gk_model_open("out.gguf", &output, NULL));
    const gk_tensor *tensor = gk_model_tensor(output, 0);
    assert_int_equal(tensor->type, type);
    OK(gk_model_read(output, tensor, 0, expected, tensor->n_bytes, NULL));
    gk_encode_options how = options_for(type, weighted ? importance : NULL);
    how.effort = effort;
    OK(gk_encode_rows(backend, weights, ROWS, COLUMNS, &how, blocks + 1, NULL));
    assert_memory_equal(blocks + 1, expected, tensor->n_bytes);

    static float from_file[COUNT], from_memory[COUNT];
    OK(gk_decode_rows(output, tensor, 0, ROWS, from_file, NULL));
    OK(gk_decode_blocks(type, blocks + 1, tensor->n_bytes, from_memory, NULL));
    assert_memory_equal(from_file, from_memory, sizeof from_file);
    gk_model_close(output);
    assert_int_equal(unlink("out.gguf"), 0);
}

static void every_type_gives_the_bytes_of_a_plan(void **state)
{
    (void)state;
    size_t n_types = 0;
    for (gk_type type = 0; type < gk_type_id_limit(); type++) {
        for (int i = 0; gk_type_describe(type) && i < 6; i++)
            compare_with_a_plan(type, (gk_effort)(i / 2), i % 2);
        n_types += gk_type_describe(type) != NULL;
    }
    assert_int_equal(n_types, 29);
}

static void zero_importance_is_none(void **state)
{
    (void)state;
    static const float zeros[COLUMNS];
    gk_encode_options how = options_for(GK_TYPE_Q4_0, NULL);
    OK(gk_encode_rows(backend, weights, ROWS, COLUMNS, &how, expected, NULL));
    how.importance = zeros;
    OK(gk_encode_rows(backend, weights, ROWS, COLUMNS, &how, blocks, NULL));
    assert_memory_equal(blocks, expected, (size_t)COUNT / 32 * 18);
}

/* Encodes the rows before or from number 2, which makes one share small and the other more than one batch. */
static void *encode_share(void *is_second)
{
    const gk_encode_options how = options_for(GK_TYPE_Q8_0, NULL);
    const size_t first = is_second ? 2 * COLUMNS : 0;
    const gk_status status = gk_encode_rows(backend, weights + first, is_second ? MANY_ROWS - 2 : 2, COLUMNS, &how,
                                            blocks + first / 32 * 34, NULL);
    return status == GK_OK ? blocks : NULL;
}

static void threads_share_a_backend(void **state)
{
    const gk_encode_options how = options_for(GK_TYPE_Q8_0, NULL);
    OK(gk_encode_rows(cpu, weights, MANY_ROWS, COLUMNS, &how, expected, NULL));
    pthread_t thread;
    void *result;
    assert_int_equal(pthread_create(&thread, NULL, encode_share, state), 0);
    assert_non_null(encode_share(NULL));
    assert_int_equal(pthread_join(thread, &result), 0);
    assert_non_null(result);
    assert_memory_equal(blocks, expected, (size_t)MANY_ROWS * COLUMNS / 32 * 34);
}

static void assert_refused(gk_encode_options how, size_t n_rows, size_t row_length, gk_status status, const char *words)
{
    gk_error err;
    assert_int_equal(gk_encode_rows(backend, weights, n_rows, row_length, &how, blocks, &err), status);
    if (!strstr(err.message, words))
        fail_msg("%s", err.message);
}

static void bad_weights_are_named(void **state)
{
    (void)state;
    const gk_encode_options how = options_for(GK_TYPE_Q8_0, NULL);
    float *weight = &weights[3 * COLUMNS + 5];
    const float kept = *weight;
    *weight = NAN;
    assert_refused(how, MANY_ROWS, COLUMNS, GK_ERR_ARGUMENT, "row 3, column 5 is nan");
    *weight = -INFINITY;
    assert_refused(options_for(GK_TYPE_F32, NULL), ROWS, COLUMNS, GK_ERR_ARGUMENT, "row 3, column 5 is -inf");
    *weight = 1e30f;
    assert_refused(options_for(GK_TYPE_F16, NULL), ROWS, COLUMNS, GK_ERR_ARGUMENT, "1e+30, which F16 cannot hold");
    OK(gk_encode_rows(backend, weights, ROWS, COLUMNS, &how, blocks, NULL));
    *weight = kept;
}

static void bad_requests_are_refused(void **state)
{
    (void)state;
    gk_encode_options how = options_for(GK_TYPE_Q4_K, NULL);
    OK(gk_encode_rows(backend, NULL, 0, COLUMNS, &how, NULL, NULL));
    assert_int_equal(gk_encode_rows(backend, weights, 1, COLUMNS, NULL, blocks, NULL), GK_ERR_ARGUMENT);
    assert_refused(how, 8, 32, GK_ERR_ARGUMENT, "rows of 32 weights are not whole blocks of Q4_K");
    assert_refused(how, SIZE_MAX / 256, COLUMNS, GK_ERR_ARGUMENT, "cannot fit");
    assert_refused(options_for(GK_TYPE_Q8_K, NULL), 1, COLUMNS, GK_ERR_UNSUPPORTED, "cannot encode Q8_K");
    assert_refused(options_for(1000, NULL), 1, COLUMNS, GK_ERR_UNSUPPORTED, "id 1000");
    assert_refused(options_for(GK_TYPE_Q4_0, (const float[32]){1, -1}), 1, 32, GK_ERR_ARGUMENT, "column 1 is -1");
    assert_refused(options_for(GK_TYPE_Q4_0, (const float[32]){NAN}), 1, 32, GK_ERR_ARGUMENT, "column 0 is nan");
    how.effort = (gk_effort)3;
    assert_refused(how, 1, COLUMNS, GK_ERR_ARGUMENT, "3 is not an effort");

    assert_int_equal(gk_decode_blocks(GK_TYPE_Q4_0, blocks, 17, weights, NULL), GK_ERR_ARGUMENT);
    assert_int_equal(gk_decode_blocks(GK_TYPE_I8, blocks, 1, weights, NULL), GK_ERR_UNSUPPORTED);
}

int main(int argc, char **argv)
{
    gk_error err;
    if (gk_backend_open("cpu", &cpu, &err) != GK_OK ||
        gk_backend_open(argc > 1 ? argv[1] : "cpu", &backend, &err) != GK_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    if (argc > 2)
        cmocka_set_skip_filter(argv[2]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_gives_the_bytes_of_a_plan),
        cmocka_unit_test(zero_importance_is_none),
        cmocka_unit_test(threads_share_a_backend),
        cmocka_unit_test(bad_weights_are_named),
        cmocka_unit_test(bad_requests_are_refused),
    };
    const int n_failed = cmocka_run_group_tests(tests, make_files, remove_files);
    gk_backend_close(backend);
    gk_backend_close(cpu);
    return n_failed;
}
