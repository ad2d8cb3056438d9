/* Backends: the devices that encoders run on.
 *
 * "cpu" uses the widest instruction set that the processor has, up to the one that the environment variable GGUFKIT_CPU
 * names: scalar, avx2, avx512 or neon. All of them give the same bytes, and so does "cuda". "vulkan" does too, but
 * cannot promise it, since a device may drop subnormal floats and the sign of zero. A GPU's driver is loaded only when
 * it is asked for, and a GPU that encodes some known blocks differently from the CPU is refused with GK_ERR_DEVICE. */
#ifndef GGUFKIT_BACKEND_H
#define GGUFKIT_BACKEND_H

#include <ggufkit/base.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gk_backend gk_backend;

/* Zero it, set `size`, and then set what is wanted. Names take any letter case. */
typedef struct gk_backend_options {
    size_t size; /* sizeof(gk_backend_options) */

    /* "cpu", "cuda" or "vulkan". "auto" or NULL is the CPU, and also a CUDA device for each run that a short trial
     * shows it to make quicker. gk_plan_backend() tells which a run took. */
    const char *name;

    /* "all", or numbers or names separated by commas: "0,1" or "CUDA0,CUDA1". NULL picks the best device. If devices
     * are given, "auto" takes the backend from their names, and does not fall back to the CPU. */
    const char *devices;

    uint64_t max_buffer; /* the largest buffer to make on a GPU, at least 1 KiB; or 0 for the GPU's own limit */
} gk_backend_options;

/* `options` may be NULL. Any number of threads may share a backend. On failure *out is NULL. */
GK_API gk_status gk_backend_open_with(const gk_backend_options *options, gk_backend **out, gk_error *err);

/* The same, with only a name. */
GK_API gk_status gk_backend_open(const char *name, gk_backend **out, gk_error *err);

/* The name is "cpu", for example, and the device "avx2". Both strings last as long as the backend.
 * "auto" gives those of its CUDA device if one works, and starts that device to find out. */
GK_API const char *gk_backend_name(const gk_backend *backend);
GK_API const char *gk_backend_device(const gk_backend *backend);

/* Accepts NULL. */
GK_API void gk_backend_close(gk_backend *backend);

/* Only the library makes these, so later releases may add fields at the end. */
typedef struct gk_device_info {
    const char *backend;
    const char *name;        /* "CUDA0"; or NULL, in the one entry of a backend that has no device */
    const char *description; /* NULL if `name` is */
    const char *problem;     /* why it cannot be used, or NULL */
    uint64_t memory;         /* in bytes, or 0 if it is not known */
    uint64_t max_buffer;     /* or 0 for no limit */
    bool is_software;        /* it imitates a GPU on the CPU, so "auto" never picks it */
} gk_device_info;

/* Tries every device of every backend, and calls `visit` for each. `info` lasts only for that call. */
GK_API void gk_backend_list_devices(void (*visit)(void *context, const gk_device_info *info), void *context);

/* Loads OpenBLAS, which calibration with covariances and error feedback need, or says why it cannot be used. Those load
 * it themselves, so this only serves to ask in advance. It stays for the life of the process. GGUFKIT_BLAS in the
 * environment names another file to load. Threads may call this at once. */
GK_API gk_status gk_openblas_load(gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
