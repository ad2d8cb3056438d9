#ifndef GK_LIBGGUF_BASE_CLOCK_H
#define GK_LIBGGUF_BASE_CLOCK_H

#include <time.h>

/* Returns the seconds since an arbitrary moment, on a clock that never goes back. */
static inline double gk_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

#endif
