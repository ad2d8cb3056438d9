/* The CPU backend. */
#ifndef GK_BACKENDS_CPU_CPU_H
#define GK_BACKENDS_CPU_CPU_H

#include "quant/kernels/backend.h"

gk_status gk_cpu_open(gk_backend **out, gk_error *err);

#endif
