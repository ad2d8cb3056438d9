/* The devices that a model is placed on, and how each kind lays out its buffers. */
#ifndef GK_LIBGGUF_PLACE_DEVICES_H
#define GK_LIBGGUF_PLACE_DEVICES_H

#include "libgguf/place/buffers.h"

#include <ggufkit/place.h>

typedef struct gk_device_kind {
    const char *name;
    const char *prefixes[4]; /* of the names that llama.cpp gives such devices */
    uint64_t alignment;
    uint64_t max_buffer;   /* 0 for no limit */
    uint64_t row_multiple; /* a quantized tensor's last row is padded to a multiple of this many weights */
    bool cuts_rows;        /* without that, llama.cpp refuses -sm row */
    bool widens_cache;     /* flash attention works on an F16 copy of a layer's cache */
    gk_type lacks[2];      /* types that it cannot multiply; F32 means none */
} gk_device_kind;

typedef struct gk_device {
    gk_placed_device shown; /* it points to `name`, so a device must stay where it is */
    char name[64];
    const gk_device_kind *kind;
} gk_device;

/* Makes a device of unlimited size, and of the kind that its name suggests. The name must fit in `name`. */
void gk_device_init(gk_device *device, const char *name);

/* Reads "NAME=SIZE[:KIND]". An error gives only the cause. */
gk_status gk_device_parse(gk_device *device, const char *text, gk_error *err);

/* Whether a name, which need not be terminated, is the device's in any letter case. */
bool gk_device_is(const gk_device *device, const char *name, size_t length);

/* Returns the number in a name that llama.cpp gives, such as 1 for "CUDA1", or -1 for any other name. */
int gk_device_number(const gk_device *device);

bool gk_device_multiplies(const gk_device *device, gk_type type);

/* Describes the device to the buffer planner. A `max_buffer` other than 0 replaces the kind's own. */
gk_buffer_device gk_device_buffers(gk_device *device, uint64_t max_buffer);

/* Whether the device's memory and margin together exceed its size. */
bool gk_device_overflows(const gk_device *device);

#endif
