/* Backends: the devices that encoders run on. */
#ifndef GGUFKIT_BACKEND_H
#define GGUFKIT_BACKEND_H

#include <ggufkit/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gk_backend gk_backend;

/* Opens the backend called `name`, in any letter case: "cpu", or "auto" (as NULL is) for the fastest one.
 *
 * The CPU backend uses the widest instruction set that the processor has, up to the one that the environment variable
 * GGUFKIT_CPU names: scalar, avx2, avx512 or neon. All of them give the same bytes.
 *
 * Any number of threads may share a backend. On failure *out is NULL. */
GK_API gk_status gk_backend_open(const char *name, gk_backend **out, gk_error *err);

/* Such as "cpu", and for people "avx2". Both last as long as the backend. */
GK_API const char *gk_backend_name(const gk_backend *backend);
GK_API const char *gk_backend_device(const gk_backend *backend);

/* Accepts NULL. */
GK_API void gk_backend_close(gk_backend *backend);

#ifdef __cplusplus
}
#endif

#endif
