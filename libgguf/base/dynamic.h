/* Libraries that are loaded at run time, so that a program starts quickly and runs without them. */
#ifndef GK_LIBGGUF_BASE_DYNAMIC_H
#define GK_LIBGGUF_BASE_DYNAMIC_H

#include <stdbool.h>
#include <stddef.h>

/* Loads the first library in `names` that can be loaded, and never unloads it. If none can, it returns NULL, and
 * dlerror() says why the last one failed. */
void *gk_dynamic_open(const char *const *names, size_t n_names);

/* Sets the function pointer at `pointer`, or makes it NULL and returns false. */
bool gk_dynamic_find(void *library, const char *name, void *pointer);

#endif
