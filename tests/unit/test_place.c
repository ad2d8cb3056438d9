/* The buffer planner, the cuts of a tensor split, and the public interface to placement. */
#include "libgguf/base/error.h"
#include "libgguf/layout/cuts.h"
#include "libgguf/place/buffers.h"
#include "tests/unit/harness.h"

#include <ggufkit/place.h>

#include <stdlib.h>

enum {
    MAX_ITEMS = 40
};

/* A device that keeps count, and runs out. */
typedef struct memory {
    uint64_t n_free;
    uint64_t n_given;
    size_t n_live;
} memory;

static gk_status allocate(void *context, uint64_t n_bytes, void **handle, gk_error *err)
{
    memory *m = context;
    if (n_bytes > m->n_free - m->n_given)
        return gk_fail(err, GK_ERR_MEMORY, "the device is full");
    m->n_given += n_bytes;
    m->n_live++;
    *handle = malloc(1);
    return GK_OK;
}

static void release(void *context, void *handle)
{
    ((memory *)context)->n_live--;
    free(handle);
}

static uint64_t a_tenth_more(void *context, const gk_buffer_item *item)
{
    (void)context;
    return item->n_bytes / 10;
}

static void assert_packed_greedily(const gk_buffer_device *device, const gk_buffer_item *items, size_t n_items,
                                   const gk_buffers *plan)
{
    size_t buffer = 0;
    uint64_t end = 0;
    for (const gk_buffer_item *item = items; item < items + n_items; item++) {
        assert_in_range(item->room - item->n_bytes - item->n_bytes / 10, 0, device->alignment - 1);
        assert_int_equal(item->room % device->alignment, 0);
        if (item->room == 0) {
            assert_int_equal(item->buffer, GK_NO_BUFFER);
            continue;
        }
        if (end > 0 && end + item->room > device->max_buffer) {
            assert_int_equal(plan->list[buffer++].n_bytes, end);
            end = 0;
        }
        assert_int_equal(item->buffer, buffer);
        assert_int_equal(item->offset, end);
        end += item->room;
    }
    assert_int_equal(plan->count, buffer + (end > 0));
    assert_int_equal(plan->list[buffer].n_bytes, end);
}

static void the_projection_is_what_is_allocated(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 500; round++) {
        memory m = {.n_free = UINT64_MAX};
        const uint64_t alignment = UINT64_C(1) << random_below(&seed, 8);
        const gk_buffer_device device = {
            "GPU", alignment, 1 + random_below(&seed, 2000), &m, a_tenth_more, NULL, allocate, release,
        };
        gk_buffer_item items[MAX_ITEMS];
        const size_t n_items = random_below(&seed, MAX_ITEMS);
        for (size_t i = 0; i < n_items; i++)
            items[i] = (gk_buffer_item){.name = "x", .n_bytes = random_below(&seed, 4) ? random_below(&seed, 900) : 0};

        gk_buffers plan;
        assert_ok(gk_buffers_plan(&device, items, n_items, &plan, &last_error));
        assert_packed_greedily(&device, items, n_items, &plan);
        assert_int_equal(m.n_given, 0);
        const uint64_t projected = plan.n_bytes;
        gk_buffers_free(&device, &plan);

        assert_ok(gk_buffers_allocate(&device, items, n_items, &plan, &last_error));
        assert_packed_greedily(&device, items, n_items, &plan);
        assert_int_equal(m.n_given, projected);
        assert_int_equal(m.n_live, plan.count);
        gk_buffers_free(&device, &plan);
        assert_int_equal(m.n_live, 0);
    }
}

static void a_failure_names_the_item_and_leaves_nothing(void **state)
{
    (void)state;
    memory m = {.n_free = 250};
    const gk_buffer_device device = {"GPU", 4, 100, &m, .allocate = allocate, .release = release};
    gk_buffer_item items[] = {{"a", .n_bytes = 100}, {"b", .n_bytes = 100}, {"c", .n_bytes = 60}};
    gk_buffers plan;
    assert_fails(gk_buffers_allocate(&device, items, 3, &plan, &last_error), GK_ERR_MEMORY,
                 "GPU: 'c': cannot allocate its buffer of 60 bytes: the device is full");
    assert_int_equal(m.n_given, 200);
    assert_int_equal(m.n_live, 0);
    assert_null(plan.list);

    items[1].n_bytes = UINT64_MAX - 1; /* padding would wrap it to 0 */
    assert_fails(gk_buffers_plan(&device, items, 3, &plan, &last_error), GK_ERR_UNSUPPORTED, "GPU: 'b'");
    items[1].n_bytes = UINT64_MAX - 103; /* and here the sum would wrap */
    assert_fails(gk_buffers_plan(&device, items, 3, &plan, &last_error), GK_ERR_UNSUPPORTED, "GPU: 'c'");
}

static size_t by_first_letter(void *context, const gk_buffers *so_far, const gk_buffer_item *item, size_t usual)
{
    (void)context, (void)so_far, (void)usual;
    return (size_t)(item->name[0] - 'a');
}

static void a_device_may_pack_in_its_own_way(void **state)
{
    (void)state;
    const gk_buffer_device device = {"GPU", .max_buffer = 100, .choose_buffer = by_first_letter};
    gk_buffer_item items[] = {{"a1", .n_bytes = 10}, {"b1", .n_bytes = 20}, {"a2", .n_bytes = 30}};
    gk_buffers plan;
    assert_ok(gk_buffers_plan(&device, items, 3, &plan, &last_error));
    assert_int_equal(plan.count, 2);
    assert_int_equal(plan.list[0].n_bytes, 40);
    assert_int_equal(items[2].offset, 10);
    gk_buffers_free(NULL, &plan);

    items[2].n_bytes = 91;
    assert_fails(gk_buffers_plan(&device, items, 3, &plan, &last_error), GK_ERR_ARGUMENT, "'a2': the device chose");
    items[2].name = "d";
    assert_fails(gk_buffers_plan(&device, items, 3, &plan, &last_error), GK_ERR_ARGUMENT, "does not exist");
}

static void cuts_cover_a_segment_in_whole_units(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int round = 0; round < 5000; round++) {
        const size_t n_devices = 1 + random_below(&seed, GK_MAX_GPUS);
        const uint64_t unit = 1 + random_below(&seed, 256);
        const uint64_t length = unit * random_below(&seed, UINT64_C(1) << random_below(&seed, 50));
        const gk_cut cut = {.n_segments = 1, .segments = {{length, unit, 0}}, .rotation = (uint32_t)round};
        float shares[GK_MAX_GPUS];
        uint64_t lengths[GK_MAX_GPUS];
        for (size_t i = 0; i < n_devices; i++)
            shares[i] = (float)random_below(&seed, 4) / 3;
        gk_cut_lengths(&cut, round % 5 ? shares : NULL, n_devices, lengths);
        uint64_t left = length;
        for (size_t i = 0; i < n_devices; i++) {
            assert_true(lengths[i] <= left && lengths[i] % unit == 0);
            left -= lengths[i];
        }
        assert_int_equal(left, 0);
    }
}

static gk_model *open_one_tensor(void)
{
    static const float values[8];
    gk_writer *writer;
    gk_model *model;
    assert_ok(gk_writer_new(&writer, &last_error));
    assert_ok(gk_writer_add_tensor(writer, "output.weight", GK_TYPE_F32, 2, (uint64_t[]){4, 2}, &last_error));
    assert_ok(gk_writer_open(writer, "m.gguf", NULL, &last_error));
    assert_ok(gk_writer_write(writer, 0, 0, values, sizeof values, &last_error));
    assert_ok(gk_writer_finish(writer, &last_error));
    gk_writer_free(writer);
    assert_ok(gk_model_open("m.gguf", &model, &last_error));
    return model;
}

static void the_library_places_with_and_without_options(void **state)
{
    (void)state;
    gk_model *model = open_one_tensor();
    gk_findings *findings;
    gk_placement *placement;
    assert_ok(gk_findings_new(&findings, &last_error));
    assert_ok(gk_place(model, NULL, findings, &placement, &last_error));
    assert_string_equal(gk_placement_tensor(placement, 0)->device, "CPU");
    assert_int_equal(gk_placement_part(placement, 0, 0)->device->weight_bytes, 32);
    assert_null(gk_placement_device(placement, 1));
    assert_null(gk_placement_tensor(placement, 1));
    assert_null(gk_placement_part(placement, 0, 1));
    assert_null(gk_placement_part(placement, 1, 0));
    gk_placement_free(placement);

    gk_place_options options = {.size = sizeof options, .devices = (const char *[]){"CUDA0=127", NULL}};
    assert_ok(gk_place(model, &options, findings, &placement, &last_error));
    assert_string_equal(gk_findings_get(findings, 0)->rule->id, "device-overflow");
    gk_placement_free(placement);

    options.flags = UINT64_C(1) << 40;
    assert_fails(gk_place(model, &options, findings, &placement, &last_error), GK_ERR_UNSUPPORTED, "flag");
    assert_null(placement);
    gk_findings_free(findings);
    gk_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_projection_is_what_is_allocated),
        cmocka_unit_test(a_failure_names_the_item_and_leaves_nothing),
        cmocka_unit_test(a_device_may_pack_in_its_own_way),
        cmocka_unit_test(cuts_cover_a_segment_in_whole_units),
        SCRATCH_TEST(the_library_places_with_and_without_options),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
