/* The buffer planner: packs a list of items into a device's buffers, and may then allocate them. */
#ifndef GK_LIBGGUF_PLACE_BUFFERS_H
#define GK_LIBGGUF_PLACE_BUFFERS_H

#include <ggufkit/base.h>
#include <ggufkit/types.h>

#include <stddef.h>
#include <stdint.h>

#define GK_NO_BUFFER SIZE_MAX

typedef struct gk_buffer_item {
    const char *name;
    uint64_t n_bytes;
    gk_type type; /* these two are only for a device's size rule, and may be left zero */
    uint64_t row_length;

    /* Set by the planner */
    size_t buffer; /* GK_NO_BUFFER if the item takes no room */
    uint64_t offset;
    uint64_t room; /* with the device's extra bytes and its padding */
} gk_buffer_item;

typedef struct gk_planned_buffer {
    uint64_t n_bytes; /* never 0 */
    size_t first_item;
    void *handle; /* from the device, once allocated */
} gk_planned_buffer;

/* All zeros is an empty plan. */
typedef struct gk_buffers {
    gk_planned_buffer *list;
    size_t count;
    uint64_t n_bytes; /* of them all */
} gk_buffers;

/* Any callback may be NULL, but gk_buffers_allocate() needs the last two. */
typedef struct gk_buffer_device {
    const char *name;
    uint64_t alignment;  /* of every offset and size; 0 means 1 */
    uint64_t max_buffer; /* 0 for no limit */
    void *context;

    /* The bytes that an item needs beyond its own. */
    uint64_t (*extra_bytes)(void *context, const gk_buffer_item *item);

    /* Overrides the packing. Returns the buffer for an item, whose `room` is set: one of those planned so far, or
     * so_far->count for a new one. `usual` is the planner's own choice. */
    size_t (*choose_buffer)(void *context, const gk_buffers *so_far, const gk_buffer_item *item, size_t usual);

    /* On success *handle is not NULL. */
    gk_status (*allocate)(void *context, uint64_t n_bytes, void **handle, gk_error *err);
    void (*release)(void *context, void *handle);
} gk_buffer_device;

/* Packs the items in order, as ggml does. Each joins the last buffer unless that would pass the maximum, so an item
 * larger than the maximum gets a buffer of its own. It allocates nothing on the device, so it also serves to predict
 * sizes. On failure *out is empty, and the error names the item. */
gk_status gk_buffers_plan(const gk_buffer_device *device, gk_buffer_item *items, size_t n_items, gk_buffers *out,
                          gk_error *err);

/* Calls gk_buffers_plan(), and has the device allocate each buffer. On failure all are released, *out is empty, and the
 * error names the first item of the buffer that failed. */
gk_status gk_buffers_allocate(const gk_buffer_device *device, gk_buffer_item *items, size_t n_items, gk_buffers *out,
                              gk_error *err);

/* Releases whatever was allocated, and leaves an empty plan. `device` may be NULL if nothing was. */
void gk_buffers_free(const gk_buffer_device *device, gk_buffers *buffers);

#endif
