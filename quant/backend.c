/* Gives a backend with no devices its stations. */
#include "quant/backend.h"

#include "libgguf/error.h"

#include <stdlib.h>

typedef struct plain_station {
    gk_station base;
    const gk_backend *backend;
    max_align_t memory[];
} plain_station;

static gk_status encode(gk_station *station, const gk_tile *tile, float *peak, gk_error *err)
{
    const gk_backend *backend = ((plain_station *)station)->backend;
    return backend->encode(backend, tile, peak, err);
}

static void close_station(gk_station *station)
{
    free(station);
}

gk_status gk_station_open(const gk_backend *backend, size_t number, size_t n_stations, size_t n_bytes, gk_station **out,
                          gk_error *err)
{
    *out = NULL;
    if (backend->open_station)
        return backend->open_station(backend, number, n_stations, n_bytes, out, err);
    plain_station *station = malloc(sizeof *station + n_bytes);
    if (!station)
        return gk_fail_memory(err);
    station->base = (gk_station){.memory = station->memory, .encode = encode, .close = close_station};
    station->backend = backend;
    *out = &station->base;
    return GK_OK;
}
