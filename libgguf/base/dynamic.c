#include "libgguf/base/dynamic.h"

#include <dlfcn.h>
#include <string.h>

void *gk_dynamic_open(const char *const *names, size_t n_names)
{
    void *library = NULL;
    for (size_t i = 0; !library && i < n_names; i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
    return library;
}

/* ISO C has no cast from an object's address to a function's. */
bool gk_dynamic_find(void *library, const char *name, void *pointer)
{
    void *address = dlsym(library, name);
    memcpy(pointer, &address, sizeof address);
    return address != NULL;
}
