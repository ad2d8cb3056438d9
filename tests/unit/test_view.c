/* What only a C caller of <ggufkit/layout.h> can see. The command's tests compare the results with NumPy and ggml. */
#include "tests/unit/harness.h"

#include "libgguf/layout/view.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static void a_failed_expression_leaves_the_view_alone(void **state)
{
    (void)state;
    gk_view *view;
    assert_ok(gk_view_new(GK_TYPE_Q8_0, 2, (uint64_t[]){8, 96}, &view, &last_error));
    assert_fails(gk_view_apply(view, "narrow(0,1,2).narrow(1,0,48)", &last_error), GK_ERR_ARGUMENT, "'narrow(1,0,48)'");
    assert_int_equal(view->shape[0], 8);
    assert_int_equal(view->offset, 0);

    assert_ok(gk_view_apply(view, "narrow(1,32,64)", &last_error));
    assert_int_equal(gk_view_copy_bytes(view), 8 * 2 * 34);
    assert_true(gk_view_suits(view, GK_CONSUMER_STRIDED_GEMM, NULL));
    assert_false(gk_view_suits(view, GK_CONSUMER_PACKED_GEMM, NULL));
    assert_false(gk_view_suits(view, (gk_consumer)99, &last_error));
    assert_non_null(strstr(last_error.message, "no consumer 99"));
    gk_view_free(view);
    gk_view_free(NULL);
}

static void a_bad_tensor_gives_no_view(void **state)
{
    (void)state;
    const uint64_t ones[GK_VIEW_MAX_DIMS + 1] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    gk_view *view = &(gk_view){0};
    assert_fails(gk_view_new(4, 1, ones, &view, &last_error), GK_ERR_UNSUPPORTED, "type id 4");
    assert_null(view);
    assert_fails(gk_view_new(GK_TYPE_F32, GK_COUNT_OF(ones), ones, &view, &last_error), GK_ERR_ARGUMENT, "limit of 8");
    assert_fails(gk_view_new(GK_TYPE_Q4_0, 0, NULL, &view, &last_error), GK_ERR_ARGUMENT, "block of 32");
}

static void copies_cannot_wrap_their_count(void **state)
{
    (void)state;
    gk_view view;
    assert_ok(gk_view_init(&view, GK_TYPE_F64, 2, (uint64_t[]){134217728, 67108864}, &last_error));
    for (int i = 0; i < 127; i++)
        assert_ok(gk_view_apply(&view, "transpose(0,1).contiguous()", &last_error));
    assert_true(view.copied_bytes == UINT64_C(127) << 56);
    assert_fails(gk_view_apply(&view, "transpose(0,1).contiguous()", &last_error), GK_ERR_ARGUMENT, "limit of 2^63");
}

static void the_router_view_is_contiguous_for_one_token_or_all_experts(void **state)
{
    (void)state;
    gk_view view;
    for (uint64_t n_tokens = 1; n_tokens <= 3; n_tokens++) {
        for (uint64_t n_used = 1; n_used <= 4; n_used++) {
            assert_ok(gk_view_init(&view, GK_TYPE_I32, 2, (uint64_t[]){n_tokens, 4}, &last_error));
            assert_ok(gk_view_narrow(&view, 1, 0, (int64_t)n_used, &last_error));
            assert_int_equal(gk_view_suits(&view, GK_CONSUMER_SPLIT_TRANSFER, NULL), n_tokens == 1 || n_used == 4);
            assert_true(gk_view_suits(&view, GK_CONSUMER_MIRRORED_TRANSFER, NULL));
        }
    }
    assert_fails(gk_view_narrow(&view, 1, 0, INT64_MAX, &last_error), GK_ERR_ARGUMENT, "outside");
}

static void assert_within_its_tensor(const gk_view *view, uint64_t n_elements)
{
    const uint64_t block = gk_type_block_weights(view->type);
    gk_view_details details = {.size = sizeof details};
    gk_view_describe(view, &details);
    const uint64_t extent = details.extent / gk_type_block_bytes(view->type) * block;
    assert_int_equal(view->offset % block, 0);
    assert_true(view->copied_bytes || gk_range_fits(view->offset, extent, n_elements));
    for (gk_consumer consumer = 0; consumer <= GK_CONSUMER_MIRRORED_TRANSFER; consumer++)
        assert_true(gk_view_suits(view, consumer, &last_error) || !gk_view_is_contiguous(view));
    assert_int_equal(details.fits_ggml, view->n_dims <= GK_MAX_DIMS);
}

/* Steps with careless arguments, and now and then a wrong byte. */
static void no_expression_leads_outside_the_tensor(void **state)
{
    (void)state;
    static const char *const names[] = {"narrow",  "select",    "transpose", "permute",
                                        "reshape", "broadcast", "contiguous"};
    static const char *const numbers[] = {"0", "0", "1", "1", "2", "-1", "-1", "-2", "3", "32", "64", "4294967296"};
    uint64_t seed = 1;
    size_t n_taken = 0;
    for (int round = 0; round < 2000; round++) {
        gk_view view;
        assert_ok(gk_view_init(&view, round % 2 ? GK_TYPE_Q4_0 : GK_TYPE_F16, 3, (uint64_t[]){2, 3, 64}, &last_error));
        for (int step = 0; step < 50; step++) {
            char text[128];
            int used = sprintf(text, "%s(", names[random_below(&seed, GK_COUNT_OF(names))]);
            for (uint64_t left = random_below(&seed, 5); left; left--)
                used += sprintf(text + used, "%s,", numbers[random_below(&seed, GK_COUNT_OF(numbers))]);
            used += sprintf(text + used, ")");
            if (random_below(&seed, 8) == 0)
                random_bytes(&seed, &text[random_below(&seed, (uint64_t)used)], 1);
            n_taken += gk_view_apply(&view, text, &last_error) == GK_OK;
            assert_within_its_tensor(&view, UINT64_C(2) * 3 * 64);
        }
    }
    assert_in_range(n_taken, 5000, 50000);
}

static void a_model_is_judged_through_the_public_function(void **state)
{
    (void)state;
    static const float router[4] = {0};
    gk_writer *writer;
    assert_ok(gk_writer_new(&writer, &last_error));
    assert_ok(gk_writer_set_string(writer, "general.architecture", "llama", &last_error));
    assert_ok(gk_writer_set_u32(writer, "llama.block_count", 1, &last_error));
    assert_ok(gk_writer_set_u32(writer, "llama.expert_used_count", 2, &last_error));
    assert_ok(gk_writer_add_tensor(writer, "blk.0.ffn_gate_inp.weight", GK_TYPE_F32, 2, (uint64_t[]){1, 4}, NULL));
    assert_ok(gk_writer_open(writer, "m.gguf", NULL, &last_error));
    assert_ok(gk_writer_write(writer, 0, 0, router, sizeof router, &last_error));
    assert_ok(gk_writer_finish(writer, &last_error));
    gk_writer_free(writer);

    gk_model *model;
    gk_findings *findings;
    assert_ok(gk_model_open("m.gguf", &model, &last_error));
    assert_ok(gk_findings_new(&findings, &last_error));
    gk_layout_options options = {.size = sizeof options, .n_devices = 17};
    assert_fails(gk_check_layout(model, &options, findings, &last_error), GK_ERR_ARGUMENT, "at most 16");
    options = (gk_layout_options){.size = sizeof options, .shares = (float[]){1, INFINITY}};
    assert_fails(gk_check_layout(model, &options, findings, &last_error), GK_ERR_ARGUMENT, "device 1");
    assert_ok(gk_check_layout(model, NULL, findings, &last_error));
    gk_model_close(model);
    assert_string_equal(gk_findings_get(findings, 0)->rule->id, "prefill-view");
    assert_null(gk_findings_get(findings, 1));
    gk_findings_free(findings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_expression_leaves_the_view_alone),
        cmocka_unit_test(a_bad_tensor_gives_no_view),
        cmocka_unit_test(copies_cannot_wrap_their_count),
        cmocka_unit_test(the_router_view_is_contiguous_for_one_token_or_all_experts),
        cmocka_unit_test(no_expression_leads_outside_the_tensor),
        SCRATCH_TEST(a_model_is_judged_through_the_public_function),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
