/* Finds the module, and loads it. This file is part of the library, and the others here are the module. */
#include "backends/llama/module.h"
#include "backends/llama/places.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/io/files.h"

#include <dlfcn.h>
#include <errno.h>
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

/* The folder of the shared library or, if this code is linked into it, of the program. From malloc(), or NULL. */
static char *own_folder(void)
{
    Dl_info info;
    char path[PATH_MAX];
    const bool is_shared = dladdr(&runner, &info) && info.dli_fname && strstr(gk_path_base(info.dli_fname), ".so");
    return realpath(is_shared ? info.dli_fname : "/proc/self/exe", path) ? gk_path_folder(path) : NULL;
}

static gk_status find_module(char *path, size_t size, bool *found, gk_error *err)
{
    /* From the command and from the library: as installed, and then as built. */
    static const char *const places[] = {GK_MODULE_FOLDER_FROM_BINDIR, "ggufkit", "../backends/llama",
                                         "backends/llama"};
    char *folder = own_folder();
    if (!folder && gk_is_no_answer(errno))
        return gk_fail_system(err, errno, "cannot look for it");
    gk_status status = GK_OK;
    for (size_t i = 0; folder && status == GK_OK && !*found && i < GK_COUNT_OF(places); i++) {
        snprintf(path, size, "%s%s/" MODULE_FILE, folder, places[i]);
        status = gk_path_allows(path, F_OK, found, err);
    }
    free(folder);
    if (status != GK_OK || *found)
        return status;
    snprintf(path, size, "%s", GK_MODULE_FOLDER "/" MODULE_FILE);
    return gk_path_allows(path, F_OK, found, err);
}

static gk_status open_module(gk_error *err)
{
    char found[2 * PATH_MAX];
    const char *chosen = getenv("GGUFKIT_LLAMA_MODULE");
    bool is_found = chosen && *chosen;
    if (is_found) /* dlopen() would search for a name with no slash */
        snprintf(found, sizeof found, "%s%s", strchr(chosen, '/') ? "" : "./", chosen);
    else if (find_module(found, sizeof found, &is_found, err) != GK_OK)
        return gk_fail_in(err, GK_ERR_IO, NEEDS);
    if (!is_found)
        return gk_fail(err, GK_ERR_UNSUPPORTED, NEEDS ", %s",
                       GK_MODULE_IS_BUILT
                           ? "and " GK_MODULE_FOLDER "/" MODULE_FILE " is missing"
                           : "which this build lacks: install llama.cpp, and build with -Dllama=enabled");

    void *module = dlopen(found, RTLD_NOW | RTLD_LOCAL);
    if (!module)
        return gk_fail(err, GK_ERR_UNSUPPORTED, NEEDS ", which cannot be loaded: %s", dlerror());
    const gk_runner *table = dlsym(module, GK_MODULE_SYMBOL);
    if (!table || table->version != GK_RUNNER_VERSION) {
        dlclose(module);
        return gk_fail(err, GK_ERR_UNSUPPORTED, NEEDS ", and %s is not that of this release of ggufkit", found);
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
