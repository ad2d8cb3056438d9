#include "tools/sources/curl.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/dynamic.h"
#include "libgguf/base/error.h"

#include <pthread.h>

static const char *const library_names[] = {"libcurl.so.4", "libcurl-gnutls.so.4", "libcurl.4.dylib"};

static cli_curl curl;
static gk_error failure;

static void find(void *library, const char *name, void *pointer)
{
    if (!gk_dynamic_find(library, name, pointer))
        gk_fail(&failure, GK_ERR_UNSUPPORTED, "URLs need libcurl 7.66 or later, and this one lacks %s", name);
}

static void load(void)
{
    void *library = gk_dynamic_open(library_names, GK_COUNT_OF(library_names));
    if (!library) {
        gk_fail(&failure, GK_ERR_UNSUPPORTED, "URLs need libcurl, and %s cannot be loaded", library_names[0]);
        return;
    }
#define CALL(name) find(library, "curl_" #name, &curl.name);
    CLI_CURL_CALLS(CALL)
#undef CALL
    if (failure.status == GK_OK && curl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        gk_fail(&failure, GK_ERR_IO, "libcurl cannot start");
}

gk_status cli_curl_load(const cli_curl **out, gk_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *out = &curl;
    return failure.status == GK_OK ? GK_OK : gk_fail(err, failure.status, "%s", failure.message);
}
