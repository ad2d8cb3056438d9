#include "libgguf/place/buffers.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

static bool has_room(const gk_buffer_device *device, const gk_planned_buffer *buffer, uint64_t room)
{
    return !device->max_buffer || gk_range_fits(buffer->n_bytes, room, device->max_buffer);
}

static gk_status add_item(const gk_buffer_device *device, gk_buffer_item *items, size_t index, gk_buffers *plan,
                          gk_error *err)
{
    gk_buffer_item *item = &items[index];
    const uint64_t extra = device->extra_bytes ? device->extra_bytes(device->context, item) : 0;
    item->buffer = GK_NO_BUFFER;
    item->offset = 0;
    if (!gk_add(item->n_bytes, extra, &item->room) ||
        !gk_round_up(item->room, gk_max(device->alignment, 1), &item->room) ||
        !gk_add(plan->n_bytes, item->room, &(uint64_t){0}))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "with it, the buffers' size passes 64 bits");
    if (item->room == 0)
        return GK_OK;

    size_t at = plan->count;
    if (at > 0 && has_room(device, &plan->list[at - 1], item->room))
        at--;
    if (device->choose_buffer)
        at = device->choose_buffer(device->context, plan, item, at);
    if (at > plan->count || (at < plan->count && !has_room(device, &plan->list[at], item->room)))
        return gk_fail(err, GK_ERR_ARGUMENT, "the device chose buffer %zu, which %s", at,
                       at > plan->count ? "does not exist" : "has no room for it");
    if (at == plan->count)
        plan->list[plan->count++] = (gk_planned_buffer){.first_item = index};

    item->buffer = at;
    item->offset = plan->list[at].n_bytes;
    plan->list[at].n_bytes += item->room;
    plan->n_bytes += item->room;
    return GK_OK;
}

gk_status gk_buffers_plan(const gk_buffer_device *device, gk_buffer_item *items, size_t n_items, gk_buffers *out,
                          gk_error *err)
{
    *out = (gk_buffers){.list = calloc(n_items + 1, sizeof *out->list)};
    if (!out->list)
        return gk_fail_memory(err);
    for (size_t i = 0; i < n_items; i++) {
        const gk_status status = add_item(device, items, i, out, err);
        if (status != GK_OK) {
            gk_buffers_free(device, out);
            return gk_fail_in(err, status, "%s: '%s'", device->name, items[i].name);
        }
    }
    return GK_OK;
}

gk_status gk_buffers_allocate(const gk_buffer_device *device, gk_buffer_item *items, size_t n_items, gk_buffers *out,
                              gk_error *err)
{
    assert(device->allocate && device->release);
    GK_TRY(gk_buffers_plan(device, items, n_items, out, err));
    for (size_t i = 0; i < out->count; i++) {
        gk_planned_buffer *buffer = &out->list[i];
        void *handle = NULL;
        gk_status status = device->allocate(device->context, buffer->n_bytes, &handle, err);
        if (status == GK_OK && !handle)
            status = gk_fail_memory(err);
        if (status != GK_OK) {
            gk_fail_in(err, status, "%s: '%s': cannot allocate its buffer of %" PRIu64 " bytes", device->name,
                       items[buffer->first_item].name, buffer->n_bytes);
            gk_buffers_free(device, out);
            return status;
        }
        buffer->handle = handle;
    }
    return GK_OK;
}

void gk_buffers_free(const gk_buffer_device *device, gk_buffers *buffers)
{
    for (size_t i = 0; i < buffers->count; i++)
        if (buffers->list[i].handle)
            device->release(device->context, buffers->list[i].handle);
    free(buffers->list);
    *buffers = (gk_buffers){0};
}
