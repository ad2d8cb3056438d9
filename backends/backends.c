/* The table of backends. */
#include <ggufkit/backend.h>

#include "backends/cpu/cpu.h"
#include "libgguf/error.h"

#include <stdlib.h>
#include <strings.h>

static const struct {
    const char *name;
    gk_status (*open)(gk_backend **out, gk_error *err); /* NULL if this release lacks it */
} backends[] = {
    {"auto", gk_cpu_open},
    {"cpu", gk_cpu_open},
    {"cuda", NULL},
    {"vulkan", NULL},
};

gk_status gk_backend_open(const char *name, gk_backend **out, gk_error *err)
{
    *out = NULL;
    for (size_t i = 0; i < sizeof backends / sizeof *backends; i++) {
        if (strcasecmp(name ? name : "auto", backends[i].name) != 0)
            continue;
        if (!backends[i].open)
            return gk_fail(err, GK_ERR_UNSUPPORTED, "this build has no %s backend; use cpu", backends[i].name);
        return backends[i].open(out, err);
    }
    return gk_fail(err, GK_ERR_ARGUMENT, "unknown backend '%s'; use auto or cpu", name);
}

const char *gk_backend_name(const gk_backend *backend)
{
    return backend->name;
}

const char *gk_backend_device(const gk_backend *backend)
{
    return backend->device;
}

void gk_backend_close(gk_backend *backend)
{
    free(backend);
}
