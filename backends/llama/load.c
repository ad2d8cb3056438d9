/* Loads the module that links libllama. This file is part of the library, and the others in this folder are the module.
 */
#include "backends/llama/module.h"
#include "backends/llama/places.h"
#include "libgguf/base/error.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MODULE_FILE "llama-module.so"
#define NEEDS "running a model needs the libllama module"

static const gk_runner *runner;
static gk_error failure;

/* AddressSanitizer wraps dlopen(), which then searches the sanitizer's run path and not ours. It leaves dlmopen()
 * alone. */
#ifdef LM_ID_BASE
#define dlopen(name, flags) dlmopen(LM_ID_BASE, name, flags)
#endif

/* The run path of the library and of the command leads to the module. Another program that links the library statically
 * has no such run path, and gets the module at the configured prefix. */
static gk_status open_module(gk_error *err)
{
    char path[PATH_MAX] = GK_MODULE_PATH;
    const char *chosen = getenv("GGUFKIT_LLAMA_MODULE");
    const bool is_chosen = chosen && *chosen;
    if (is_chosen) /* dlopen() would search for a name with no slash */
        snprintf(path, sizeof path, "%s%s", strchr(chosen, '/') ? "" : "./", chosen);
    else if (GK_MODULE_IS_BUILT && *GK_WHEEL_LIBRARY && !dlopen(GK_WHEEL_LIBRARY, RTLD_NOW | RTLD_GLOBAL))
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "running a model needs libllama, which the extra ggufkit[llama] installs (%s)", dlerror());
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!module && !is_chosen) {
        if (access(GK_MODULE_FOLDER "/" MODULE_FILE, F_OK) == 0)
            module = dlopen(GK_MODULE_FOLDER "/" MODULE_FILE, RTLD_NOW | RTLD_LOCAL);
        else if (!GK_MODULE_IS_BUILT)
            return gk_fail(err, GK_ERR_UNSUPPORTED,
                           NEEDS ", which this build lacks: install llama.cpp, and build with -Dllama=enabled");
    }
    if (!module)
        return gk_fail(err, GK_ERR_UNSUPPORTED, NEEDS ", which cannot be loaded: %s", dlerror());
    const gk_runner *table = dlsym(module, GK_MODULE_SYMBOL);
    if (!table || table->version != GK_RUNNER_VERSION) {
        dlclose(module);
        return gk_fail(err, GK_ERR_UNSUPPORTED, NEEDS ", and %s is not that of this release of ggufkit", path);
    }
    const char *cause = table->start();
    if (cause)
        return gk_fail(err, GK_ERR_UNSUPPORTED, NEEDS ", which cannot start: %s", cause);
    runner = table;
    return GK_OK;
}

static void load(void)
{
    open_module(&failure);
}

gk_status gk_runner_load(const gk_runner **out, gk_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *out = runner;
    if (!runner && err)
        *err = failure;
    return failure.status;
}
