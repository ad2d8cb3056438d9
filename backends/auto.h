/* The backend "auto": the CPU, and a GPU that is started only once somebody asks for it. */
#ifndef GK_BACKENDS_AUTO_H
#define GK_BACKENDS_AUTO_H

#include "backends/gpu/gpu.h"

/* `driver` must promise the CPU's bytes, since the two share a run's tiles. */
gk_status gk_auto_open(const gk_driver *driver, uint64_t max_buffer, gk_backend **out, gk_error *err);

#endif
