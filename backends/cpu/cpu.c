#include "backends/cpu/cpu.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "quant/kernels/kernels.h"

#include <stdbool.h>
#include <stdlib.h>
#include <strings.h>

#ifdef __x86_64__
#include <cpuid.h>

/* The compiler's checks include the operating system's support for the registers. */
static gk_tile_kernel *find_avx2(void)
{
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? gk_kernel_avx2 : NULL;
}

static gk_tile_kernel *find_avx512(void)
{
    const bool present = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return present && find_avx2() ? gk_kernel_avx512 : NULL;
}
#else
#define find_avx2() NULL
#define find_avx512() NULL
#endif

#ifdef __aarch64__
#define find_neon() gk_kernel_neon /* every AArch64 processor has NEON */
#else
#define find_neon() NULL
#endif

typedef struct cpu_backend {
    gk_backend base;
    gk_tile_kernel *kernel;
} cpu_backend;

static gk_status encode(const gk_backend *backend, const gk_tile *tile, float *peak, gk_error *err)
{
    (void)err;
    *peak = ((const cpu_backend *)backend)->kernel(tile);
    return GK_OK;
}

static void close_backend(gk_backend *backend)
{
    free(backend);
}

gk_status gk_cpu_open(gk_backend **out, gk_error *err)
{
    /* The narrowest comes first. The kernel is NULL if this processor cannot run it. */
    const struct {
        const char *name;
        gk_tile_kernel *kernel;
    } sets[] = {{"scalar", gk_kernel_scalar}, {"neon", find_neon()}, {"avx2", find_avx2()}, {"avx512", find_avx512()}};
    const char *cap = getenv("GGUFKIT_CPU");
    const bool capped = cap && *cap;
    bool reached = false;
    cpu_backend best = {.base = {.name = "cpu", .encode = encode, .close = close_backend}};
    for (size_t i = 0; i < GK_COUNT_OF(sets) && !reached; i++) {
        if (sets[i].kernel) {
            best.kernel = sets[i].kernel;
            best.base.device = sets[i].name;
        }
        reached = capped && strcasecmp(cap, sets[i].name) == 0;
    }
    if (capped && !reached)
        return gk_fail(err, GK_ERR_ARGUMENT, "GGUFKIT_CPU is '%s', and must be scalar, avx2, avx512 or neon", cap);

    cpu_backend *backend = malloc(sizeof *backend);
    if (!backend)
        return gk_fail_memory(err);
    *backend = best;
    *out = &backend->base;
    return GK_OK;
}
