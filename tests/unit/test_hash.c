/* <ggufkit/hash.h>, as a C program uses it. */
#include "tests/unit/harness.h"

#include <ggufkit/hash.h>

#include <stdlib.h>
#include <unistd.h>

/* One tensor holds `start` and then zeros. */
static gk_model *model_of(const char *path, const char start[3], uint64_t n_bytes)
{
    gk_writer *writer;
    gk_model *model;
    char *zeros = calloc(n_bytes, 1);
    assert_ok(gk_writer_new(&writer, &last_error));
    assert_ok(gk_writer_add_tensor(writer, "w", GK_TYPE_I8, 1, &n_bytes, &last_error));
    assert_ok(gk_writer_open(writer, path, NULL, &last_error));
    assert_ok(gk_writer_write(writer, 0, 0, start, 3, &last_error));
    assert_ok(gk_writer_write(writer, 0, 3, zeros, n_bytes - 3, &last_error));
    assert_ok(gk_writer_finish(writer, &last_error));
    gk_writer_free(writer);
    free(zeros);
    assert_ok(gk_model_open(path, &model, &last_error));
    return model;
}

/* The SHA digests of "abc" are the examples of FIPS 180. */
static void gives_the_known_answers(void **state)
{
    (void)state;
    static const char *const answers[] = {"a9993e364706816aba3e25717850c26c9cd0d89d",
                                          "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"};
    gk_model *model = model_of("m.gguf", "abc", 3);
    gk_digests *digests;
    const gk_hash_options options = {
        .size = sizeof options, .algorithms = GK_HASH_SHA1 | GK_HASH_SHA256, .skip_metadata = true};
    assert_ok(gk_hash_model(model, &options, &digests, &last_error));
    for (size_t i = 0; i < 4; i++) {
        assert_int_equal(gk_digests_get(digests, i)->scope, i < 2 ? GK_DIGEST_TENSOR : GK_DIGEST_MODEL);
        assert_string_equal(gk_digests_get(digests, i)->found, answers[i % 2]);
    }
    assert_null(gk_digests_get(digests, 4));
    assert_false(gk_digests_match(digests));
    gk_digests_free(digests);

    assert_fails(
        gk_hash_model(model, &(gk_hash_options){.size = sizeof options, .algorithms = 16}, &digests, &last_error),
        GK_ERR_UNSUPPORTED, "algorithm");
    assert_null(digests);
    gk_model_close(model);
}

static void saves_and_verifies_with_no_options(void **state)
{
    (void)state;
    gk_model *models[] = {model_of("m.gguf", "abc", 3), model_of("other.gguf", "abd", 3)};
    gk_digests *digests;
    assert_ok(gk_hash_model(models[0], NULL, &digests, &last_error));
    assert_ok(gk_digests_save(digests, "list", NULL, &last_error));
    assert_fails(gk_digests_save(digests, "list", NULL, &last_error), GK_ERR_EXISTS, "list");
    const gk_output_options force = {.size = sizeof force, .force = true};
    assert_fails(gk_digests_save(digests, "./m.gguf", &force, &last_error), GK_ERR_ARGUMENT, "same file");
    gk_digests_free(digests);

    for (size_t i = 0; i < 2; i++) {
        assert_ok(gk_hash_verify(models[i], "list", NULL, &digests, &last_error));
        assert_int_equal(gk_digests_match(digests), i == 0);
        assert_int_equal(gk_digests_get(digests, 0)->verdict, i == 0 ? GK_DIGEST_MATCHES : GK_DIGEST_DIFFERS);
        assert_fails(gk_digests_save(digests, "result", NULL, &last_error), GK_ERR_ARGUMENT, "no manifest");
        gk_digests_free(digests);
        gk_model_close(models[i]);
    }
}

static void a_failed_read_stops_every_thread(void **state)
{
    (void)state;
    gk_model *model = model_of("m.gguf", "abc", 12 << 20);
    assert_int_equal(truncate("m.gguf", 6 << 20), 0);
    for (size_t threads = 1; threads <= 8; threads++) {
        gk_digests *digests;
        const gk_hash_options options = {.size = sizeof options, .threads = threads, .algorithms = 15};
        assert_fails(gk_hash_model(model, &options, &digests, &last_error), GK_ERR_IO,
                     "tensor 'w': the file was truncated");
        assert_null(digests);
    }
    gk_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(gives_the_known_answers),
        SCRATCH_TEST(saves_and_verifies_with_no_options),
        SCRATCH_TEST(a_failed_read_stops_every_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
