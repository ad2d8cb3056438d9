#include "quant/importance/blas.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/dynamic.h"
#include "libgguf/base/error.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const char *const library_names[] = {"libopenblas.so.0", "libopenblas.0.dylib"};

static gk_blas blas;
static gk_error failure;

static void find(void *library, const char *name, void *pointer)
{
    if (!gk_dynamic_find(library, name, pointer))
        gk_fail(&failure, GK_ERR_UNSUPPORTED, "error feedback needs OpenBLAS with LAPACK, and this one lacks %s", name);
}

static void load(void)
{
    const char *chosen = getenv("GGUFKIT_BLAS");
    const bool is_chosen = chosen && *chosen;
    void *library =
        is_chosen ? gk_dynamic_open(&chosen, 1) : gk_dynamic_open(library_names, GK_COUNT_OF(library_names));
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

    /* A build with 64-bit integers has the same names, and would read past each of our arguments. */
    const char *(*get_config)(void);
    find(library, "openblas_get_config", &get_config);
    if (get_config && strstr(get_config(), "USE64BITINT"))
        gk_fail(&failure, GK_ERR_UNSUPPORTED,
                "error feedback needs OpenBLAS with 32-bit integers, and %s has 64-bit ones; set GGUFKIT_BLAS to the "
                "usual build, such as Debian's libopenblas0",
                is_chosen ? chosen : library_names[0]);
}

gk_status gk_blas_load(const gk_blas **out, gk_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *out = &blas;
    return failure.status == GK_OK ? GK_OK : gk_fail(err, failure.status, "%s", failure.message);
}
