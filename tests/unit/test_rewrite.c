/* The public rewrite API, where the command does not reach: options, progress, cancelling and a model that changes. */
#include <ggufkit/rewrite.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>
#include <unistd.h>

#define OK(call) assert_int_equal((call), GK_OK)

static char folder[] = "/tmp/ggufkit-rewrite-XXXXXX";
static const float weights[] = {1, 2, 3};
static gk_model *model;

static int open_model(void **state)
{
    (void)state;
    gk_writer *writer;
    OK(gk_writer_new(&writer, NULL));
    OK(gk_writer_set_u32(writer, "count", 1, NULL));
    OK(gk_writer_add_tensor(writer, "w", GK_TYPE_F32, 1, (const uint64_t[]){3}, NULL));
    OK(gk_writer_open(writer, "in.gguf", NULL, NULL));
    OK(gk_writer_write(writer, 0, 0, weights, sizeof weights, NULL));
    OK(gk_writer_finish(writer, NULL));
    gk_writer_free(writer);
    return gk_model_open("in.gguf", &model, NULL) != GK_OK;
}

static int remove_model(void **state)
{
    (void)state;
    gk_model_close(model);
    return unlink("in.gguf");
}

static gk_rewrite_options options_for(const gk_change *change)
{
    return (gk_rewrite_options){
        .size = sizeof(gk_rewrite_options), .changes = change, .n_changes = 1, .change_size = sizeof *change};
}

static void a_plan_with_no_output_is_only_read(void **state)
{
    (void)state;
    gk_plan *plan;
    const gk_rewrite_options options = options_for(&(gk_change){GK_CHANGE_RENAME_TENSOR, "w", "v"});
    OK(gk_plan_rewrite(model, NULL, &options, &plan, NULL));
    assert_string_equal(gk_plan_tensor(plan, 0, 0)->name, "v");
    assert_int_equal(gk_plan_output(plan, 0)->bytes, gk_model_shard_size(model, 0));
    assert_int_equal(gk_plan_run(plan, NULL, NULL, NULL), GK_ERR_ARGUMENT);
    gk_plan_free(plan);
}

static void what_this_release_lacks_is_refused(void **state)
{
    (void)state;
    gk_plan *plan;
    gk_rewrite_options options = options_for(&(gk_change){(gk_change_kind)99, "w", NULL});
    assert_int_equal(gk_plan_rewrite(model, "out.gguf", &options, &plan, NULL), GK_ERR_UNSUPPORTED);
    options = (gk_rewrite_options){.size = sizeof options, .flags = GK_PLAN_RESUME};
    assert_int_equal(gk_plan_rewrite(model, "out.gguf", &options, &plan, NULL), GK_ERR_UNSUPPORTED);
    options = (gk_rewrite_options){.size = sizeof options, .max_shard_tensors = 1};
    assert_int_equal(gk_plan_rewrite_in_place(model, &options, &plan, NULL), GK_ERR_ARGUMENT);
    assert_null(plan);
}

static void changes_may_be_of_a_later_release_and_names_may_hold_any_sign(void **state)
{
    (void)state;
    struct {
        gk_change change;
        uint64_t later;
    } changes[] = {{{GK_CHANGE_RENAME_TENSOR, "w", "a=b"}, 0}, {{GK_CHANGE_RENAME_TENSOR, "a=b", "c=d"}, 0}};
    gk_rewrite_options options = {.size = sizeof options, .changes = &changes[0].change, .n_changes = 2};
    gk_plan *plan;
    assert_int_equal(gk_plan_rewrite(model, NULL, &options, &plan, NULL), GK_ERR_ARGUMENT);
    options.change_size = sizeof *changes;
    OK(gk_plan_rewrite(model, NULL, &options, &plan, NULL));
    assert_string_equal(gk_plan_tensor(plan, 0, 0)->name, "c=d");
    gk_plan_free(plan);
    changes[1].later = 1;
    assert_int_equal(gk_plan_rewrite(model, NULL, &options, &plan, NULL), GK_ERR_UNSUPPORTED);
    options = options_for(&(gk_change){GK_CHANGE_DELETE, "count", "1"});
    assert_int_equal(gk_plan_rewrite(model, NULL, &options, &plan, NULL), GK_ERR_ARGUMENT);
}

static bool stop_at_the_end(void *context, uint64_t done, uint64_t total)
{
    *(uint64_t *)context = done;
    return done < total;
}

static void a_cancelled_run_leaves_nothing_and_can_be_repeated(void **state)
{
    (void)state;
    gk_plan *plan;
    OK(gk_plan_rewrite(model, "out.gguf", NULL, &plan, NULL));
    uint64_t done = 0;
    const gk_run_options how = {.size = sizeof how, .progress = stop_at_the_end, .context = &done};
    assert_int_equal(gk_plan_run(plan, NULL, &how, NULL), GK_ERR_CANCELLED);
    assert_int_equal(done, sizeof weights);
    assert_int_not_equal(access("out.gguf", F_OK), 0);
    OK(gk_plan_run(plan, NULL, NULL, NULL));
    gk_plan_free(plan);
    assert_int_equal(unlink("out.gguf"), 0);
}

static void a_plan_does_not_patch_a_file_that_has_changed(void **state)
{
    (void)state;
    const gk_rewrite_options patch = options_for(&(gk_change){GK_CHANGE_SET, "count", "2"});
    const gk_rewrite_options replace = options_for(&(gk_change){GK_CHANGE_DELETE, "count", NULL});
    gk_plan *late;
    gk_plan *early;
    OK(gk_plan_rewrite_in_place(model, &patch, &late, NULL));
    OK(gk_plan_rewrite_in_place(model, &replace, &early, NULL));
    OK(gk_plan_run(early, NULL, NULL, NULL));
    assert_int_equal(gk_plan_run(late, NULL, NULL, NULL), GK_ERR_BUSY);
    gk_plan_free(early);
    gk_plan_free(late);
}

static void a_model_that_was_read_before_a_patch_does_not_undo_it(void **state)
{
    (void)state;
    const gk_change changes[] = {{GK_CHANGE_SET, "count", "2"}, {GK_CHANGE_SET, "other", "u8:1"}};
    for (size_t i = 0; i < 2; i++) {
        gk_plan *plan;
        const gk_rewrite_options options = options_for(&changes[i]);
        const gk_status status = gk_plan_rewrite_in_place(model, &options, &plan, NULL);
        assert_int_equal(status == GK_OK ? gk_plan_run(plan, NULL, NULL, NULL) : status, i == 0 ? GK_OK : GK_ERR_BUSY);
        gk_plan_free(plan);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_plan_with_no_output_is_only_read, open_model, remove_model),
        cmocka_unit_test_setup_teardown(what_this_release_lacks_is_refused, open_model, remove_model),
        cmocka_unit_test_setup_teardown(changes_may_be_of_a_later_release_and_names_may_hold_any_sign, open_model,
                                        remove_model),
        cmocka_unit_test_setup_teardown(a_cancelled_run_leaves_nothing_and_can_be_repeated, open_model, remove_model),
        cmocka_unit_test_setup_teardown(a_plan_does_not_patch_a_file_that_has_changed, open_model, remove_model),
        cmocka_unit_test_setup_teardown(a_model_that_was_read_before_a_patch_does_not_undo_it, open_model,
                                        remove_model),
    };
    if (!mkdtemp(folder) || chdir(folder) != 0)
        return 1;
    const int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    return n_failed + (rmdir(folder) != 0); /* it can go only if no test left a file in it */
}
