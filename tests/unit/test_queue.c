/* How a GPU's queue plans its buffers, on a driver that only counts them. */
#include "backends/gpu/device.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    ALIGNMENT = 1 << 16,
    TILE_BYTES = 1 << 22,
};

static size_t n_buffers;
static uint64_t n_allocated;
static gk_region regions[GK_SLOT_COUNT];

static gk_status allocate(void *context, uint64_t n_bytes, void **handle, gk_error *err)
{
    (void)context, (void)err;
    n_buffers++;
    n_allocated += n_bytes;
    *handle = malloc(1);
    return GK_OK;
}

static void release(void *context, void *handle)
{
    (void)context;
    free(handle);
}

static gk_status open_queue(gk_gpu *gpu, const gk_region given[GK_SLOT_COUNT], size_t n_bytes, gk_gpu_queue **out,
                            void **staging, gk_error *err)
{
    (void)gpu, (void)err;
    memcpy(regions, given, sizeof regions);
    *out = *staging = malloc(n_bytes);
    return GK_OK;
}

static void close_queue(gk_gpu_queue *queue)
{
    free(queue);
}

static gk_status finish(gk_gpu_queue *queue, gk_error *err)
{
    (void)queue, (void)err;
    return GK_OK;
}

static gk_status upload(gk_gpu_queue *queue, gk_slot slot, const void *from, size_t n_bytes, gk_error *err)
{
    (void)from;
    assert_true(n_bytes <= regions[slot].n_bytes);
    return finish(queue, err);
}

static size_t each_alone(void *context, const gk_buffers *so_far, const gk_buffer_item *item, size_t usual)
{
    (void)context, (void)item, (void)usual;
    return so_far->count;
}

static gk_status try_queue(gk_buffer_device buffers, uint64_t free_bytes)
{
    static const gk_driver driver = {
        .open_queue = open_queue, .close_queue = close_queue, .upload = upload, .finish = finish};
    buffers.name = "counting";
    buffers.allocate = allocate;
    buffers.release = release;
    const gk_gpu_device device = {.driver = &driver, .buffers = buffers, .free_bytes = free_bytes};
    gk_queue *queue;
    n_buffers = n_allocated = 0;
    const gk_status status = gk_device_open_queue(&device, 1, TILE_BYTES, &queue, NULL);
    if (status == GK_OK)
        queue->close(queue);
    return status;
}

static void a_driver_may_override_the_packing(void **state)
{
    (void)state;
    assert_int_equal(try_queue((gk_buffer_device){.alignment = ALIGNMENT}, UINT64_MAX), GK_OK);
    assert_int_equal(n_buffers, 1);
    assert_true(regions[GK_SLOT_PEAK].offset > 0 && regions[GK_SLOT_PEAK].offset % ALIGNMENT == 0);
    assert_int_equal(try_queue((gk_buffer_device){.choose_buffer = each_alone}, UINT64_MAX), GK_OK);
    assert_int_equal(n_buffers, GK_SLOT_COUNT);
    assert_int_equal(regions[GK_SLOT_PEAK].offset, 0);
}

/* A queue may take half of what is free. So twice its allocation is just enough, if that is what was projected. */
static void the_projected_size_is_what_is_allocated(void **state)
{
    (void)state;
    const gk_buffer_device buffers = {.alignment = ALIGNMENT, .choose_buffer = each_alone};
    size_t n_sizes = 0;
    for (uint64_t room = UINT64_MAX; try_queue(buffers, room) == GK_OK; n_sizes++) {
        const uint64_t allocated = n_allocated;
        assert_true(allocated <= room / 2);
        assert_int_equal(try_queue(buffers, 2 * allocated), GK_OK);
        assert_int_equal(n_allocated, allocated);
        room = 2 * allocated - 1;
    }
    assert_int_equal(n_allocated, 0);
    assert_true(n_sizes >= 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_driver_may_override_the_packing),
        cmocka_unit_test(the_projected_size_is_what_is_allocated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
