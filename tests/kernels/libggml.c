#include "tests/kernels/libggml.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

bool libggml_load(libggml *out)
{
    const char *prefix = getenv("GGUFKIT_PEER");
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/lib/libggml-base.so", prefix ? prefix : "$GGUFKIT_PEER");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library && find(library, "ggml_get_type_traits", &out->traits) &&
        find(library, "ggml_quantize_chunk", &out->encode) && find(library, "ggml_validate_row_data", &out->validate))
        return true;
    (void)fprintf(stderr, "no libggml (%s): install micromamba and run ./dev setup\n", dlerror());
    return false;
}
