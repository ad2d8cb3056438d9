/* These functions read a public option struct, which a program built against another release may have filled in. */
#ifndef GK_LIBGGUF_BASE_OPTIONS_H
#define GK_LIBGGUF_BASE_OPTIONS_H

#include "libgguf/base/error.h"

#include <string.h>

/* Copies the fields that the caller's struct and ours both have. A field that this release lacks must be zero, since
 * ignoring a request would silently give a wrong result. */
static inline gk_status gk_copy_fields(void *ours, size_t our_size, const void *given, size_t size, gk_error *err)
{
    for (size_t i = our_size; i < size; i++)
        if (((const unsigned char *)given)[i])
            return gk_fail(err, GK_ERR_UNSUPPORTED, "an option is set that this release of ggufkit lacks");
    memcpy(ours, given, size < our_size ? size : our_size);
    return GK_OK;
}

/* Copies `given`, which starts with its size and may be NULL, into `ours`. Fields that it lacks are zero. */
static inline gk_status gk_copy_options(void *ours, size_t our_size, const void *given, gk_error *err)
{
    memset(ours, 0, our_size);
    if (!given)
        return GK_OK;
    const size_t size = *(const size_t *)given;
    if (size < sizeof size)
        return gk_fail(err, GK_ERR_ARGUMENT, "the options' size field is not set");
    return gk_copy_fields(ours, our_size, given, size, err);
}

#endif
