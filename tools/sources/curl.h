/* libcurl, loaded on first use: with the libraries that it needs, it takes longer to load than a header to read. */
#ifndef GK_TOOLS_SOURCES_CURL_H
#define GK_TOOLS_SOURCES_CURL_H

#include <ggufkit/base.h>

#include <curl/curl.h>

/* clang-format off */
#define CLI_CURL_CALLS(CALL) \
    CALL(global_init) CALL(easy_init) CALL(easy_reset) CALL(easy_cleanup) CALL(easy_setopt) CALL(easy_getinfo) \
    CALL(easy_strerror) CALL(multi_init) CALL(multi_cleanup) CALL(multi_add_handle) CALL(multi_remove_handle) \
    CALL(multi_perform) CALL(multi_poll) CALL(multi_info_read) CALL(slist_append) CALL(slist_free_all) CALL(url) \
    CALL(url_set) CALL(url_get) CALL(url_cleanup) CALL(free)
/* clang-format on */

typedef struct cli_curl {
#define CALL(name) __typeof__(curl_##name) *(name);
    CLI_CURL_CALLS(CALL)
#undef CALL
} cli_curl;

/* Any thread may call it. */
gk_status cli_curl_load(const cli_curl **out, gk_error *err);

#endif
