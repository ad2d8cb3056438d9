/* The checks as a C program calls them, and on files with random damage. */
#include "libgguf/container/model.h"
#include "tests/unit/harness.h"

#include <ggufkit/check.h>
#include <ggufkit/deep.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    N_WEIGHTS = 64,
    TENSOR_BYTES = N_WEIGHTS * sizeof(float),
};

/* Two tensors, of which the second holds a NaN. Returns the file's size. */
static size_t write_sample(void)
{
    float weights[N_WEIGHTS];
    uint64_t size;
    gk_writer *writer;
    assert_ok(gk_writer_new(&writer, &last_error));
    assert_ok(gk_writer_set_string(writer, "general.type", "imatrix", &last_error));
    assert_ok(gk_writer_set_u32(writer, "general.alignment", 32, &last_error));
    assert_ok(gk_writer_add_tensor(writer, "a.weight", GK_TYPE_F32, 2, (uint64_t[]){N_WEIGHTS / 2, 2}, &last_error));
    assert_ok(gk_writer_add_tensor(writer, "b.weight", GK_TYPE_F32, 1, (uint64_t[]){N_WEIGHTS}, &last_error));
    assert_ok(gk_writer_layout(writer, &size, &last_error));
    assert_ok(gk_writer_open(writer, "sample.gguf", NULL, &last_error));
    for (size_t i = 0; i < 2; i++) {
        for (size_t j = 0; j < N_WEIGHTS; j++)
            weights[j] = i == 1 && j == 7 ? NAN : 1.1F;
        assert_ok(gk_writer_write(writer, i, 0, weights, sizeof weights, &last_error));
    }
    assert_ok(gk_writer_finish(writer, &last_error));
    gk_writer_free(writer);
    return size;
}

static const gk_finding *find(const gk_findings *findings, const char *id)
{
    const gk_finding *finding;
    size_t i = 0;
    while ((finding = gk_findings_get(findings, i)) && strcmp(finding->rule->id, id) != 0)
        i++;
    return finding;
}

static void headers_weights_and_a_policy_add_to_one_list(void **state)
{
    (void)state;
    static const char text[] = "version = 1\nmax-bpw = 8\nrule.non-finite = warning\nrule.trailing-bytes = off\n";
    write_file("policy", text, strlen(text));
    assert_int_equal(truncate("sample.gguf", (off_t)write_sample() + 1), 0);

    gk_findings *findings;
    gk_model *model;
    gk_policy *policy;
    assert_ok(gk_findings_new(&findings, &last_error));
    assert_ok(gk_check_headers("sample.gguf", findings, &model, &last_error));
    assert_non_null(find(findings, "trailing-bytes"));
    assert_null(find(findings, "non-finite"));
    assert_fails(gk_check_weights(model, &(gk_deep_options){0}, findings, &last_error), GK_ERR_ARGUMENT, "size");
    assert_ok(gk_check_weights(model, NULL, findings, &last_error));
    assert_ok(gk_policy_read("policy", &policy, &last_error));
    assert_ok(gk_policy_apply(policy, model, findings, &last_error));
    gk_policy_free(policy);
    gk_model_close(model);

    assert_null(find(findings, "trailing-bytes"));
    assert_non_null(find(findings, "policy-bpw"));
    assert_string_equal(find(findings, "non-finite")->tensor, "b.weight");
    assert_int_equal(find(findings, "non-finite")->severity, GK_SEVERITY_WARNING);
    assert_int_equal(find(findings, "non-finite")->rule->severity, GK_SEVERITY_ERROR);
    gk_findings_free(findings);
}

static void damage_is_a_finding_and_a_failed_read_is_an_error(void **state)
{
    (void)state;
    gk_findings *findings;
    gk_model *model;
    gk_policy *policy;
    const size_t size = write_sample();
    assert_ok(gk_findings_new(&findings, &last_error));
    assert_ok(gk_check_headers("sample.gguf", findings, &model, &last_error));
    assert_int_equal(truncate("sample.gguf", (off_t)size - 1), 0);
    assert_fails(gk_check_weights(model, NULL, findings, &last_error), GK_ERR_IO, "tensor 'b.weight'");
    gk_model_close(model);

    assert_ok(gk_check_headers("sample.gguf", findings, NULL, NULL));
    assert_non_null(find(findings, "truncated"));
    assert_fails(gk_check_headers("absent.gguf", findings, &model, &last_error), GK_ERR_IO, "absent.gguf: ");
    assert_null(model);
    assert_fails(gk_policy_read("sample.gguf", &policy, &last_error), GK_ERR_FORMAT, "not text");
    assert_null(policy);
    gk_findings_free(findings);
}

/* Returns whether the file opens. */
static bool check_mutant(void)
{
    gk_findings *findings;
    gk_model *checked;
    gk_model *opened;
    gk_model *listed;
    assert_ok(gk_findings_new(&findings, &last_error));
    assert_ok(gk_check_headers("mutant.gguf", findings, &checked, &last_error));
    const bool opens = gk_model_open("mutant.gguf", &opened, NULL) == GK_OK;
    assert_int_equal(checked != NULL, opens);
    if (opens)
        assert_ok(gk_check_weights(checked, &(gk_deep_options){sizeof(gk_deep_options), 1}, findings, &last_error));
    else
        assert_true(gk_findings_count(findings, GK_SEVERITY_ERROR) > 0);

    gk_model_open_extents("mutant.gguf", NULL, findings, &listed, NULL);
    assert_int_equal(listed && gk_model_condition(listed) == GK_CONDITION_SOUND, opens);
    gk_model_close(listed);
    gk_model_close(opened);
    gk_model_close(checked);
    gk_findings_free(findings);
    return opens;
}

static void whatever_does_not_open_has_an_error_among_its_findings(void **state)
{
    (void)state;
    const size_t n_rounds = 3000;
    size_t size = write_sample();
    size_t n_opened = 0;
    uint64_t seed = 4;
    for (size_t round = 0; round < n_rounds; round++) {
        uint8_t *bytes = read_file("sample.gguf", &size);
        for (uint64_t n = 1 + random_below(&seed, 2); n > 0; n--)
            bytes[random_below(&seed, size - 2 * (size_t)TENSOR_BYTES)] =
                (uint8_t)random_below(&seed, round % 2 ? 256 : 45);
        unlink("mutant.gguf");
        write_file("mutant.gguf", bytes, size);
        free(bytes);
        n_opened += check_mutant();
    }
    assert_in_range(n_opened, n_rounds / 20, n_rounds - n_rounds / 20); /* both outcomes were tried */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(headers_weights_and_a_policy_add_to_one_list),
        SCRATCH_TEST(damage_is_a_finding_and_a_failed_read_is_an_error),
        SCRATCH_TEST(whatever_does_not_open_has_an_error_among_its_findings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
