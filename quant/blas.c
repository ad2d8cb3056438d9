#include "quant/blas.h"

#include "libgguf/checked.h"
#include "libgguf/error.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const char *const library_names[] = {"libopenblas.so.0", "libopenblas.0.dylib"};

static gk_blas blas;
static gk_error failure;

static void find(void *library, const char *name, void *pointer)
{
    void *address = dlsym(library, name);
    if (!address)
        gk_fail(&failure, GK_ERR_UNSUPPORTED, "error feedback needs OpenBLAS with LAPACK, and this one lacks %s", name);
    memcpy(pointer, &address, sizeof address);
}

static void load(void)
{
    const char *chosen = getenv("GGUFKIT_BLAS");
    const bool is_chosen = chosen && *chosen;
    void *library = NULL;
    for (size_t i = 0; !library && i < GK_COUNT_OF(library_names); i++)
        library = dlopen(is_chosen ? chosen : library_names[i], RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        gk_fail(&failure, GK_ERR_UNSUPPORTED, "error feedback needs OpenBLAS, and %s cannot be loaded",
                is_chosen ? chosen : library_names[0]);
        return;
    }
#define FIND(name) find(library, #name, &blas.name)
    FIND(cblas_sgemm);
    FIND(cblas_ssyrk);
    FIND(cblas_strsm);
    FIND(spotrf_);
    FIND(strtri_);
    FIND(openblas_set_num_threads);
#undef FIND
}

gk_status gk_blas_load(const gk_blas **out, gk_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *out = &blas;
    return failure.status == GK_OK ? GK_OK : gk_fail(err, failure.status, "%s", failure.message);
}
