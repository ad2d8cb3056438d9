/* The state that all the files of one HTTP transport share. */
#ifndef GK_LIBGGUF_REMOTE_SESSION_H
#define GK_LIBGGUF_REMOTE_SESSION_H

#include "libgguf/base/error.h"

#include <ggufkit/transport.h>

#include <pthread.h>

enum {
    GK_MAX_CONNECTIONS = 8
};

/* The Hugging Face hub's environment variables and token file, read as its own clients read them. */
typedef struct gk_hub_settings {
    char *endpoint; /* with no slash at its end */
    char *cache;
    char *token;    /* or NULL */
    double timeout; /* the seconds of silence that count as a stall */
    bool is_offline;
} gk_hub_settings;

/* Fills in zeroed settings, and leaves alone those that it has filled in before. A failure leaves them zeroed.
 * `token`, unless it is NULL, takes the place of the environment's. */
gk_status gk_hub_settings_read(gk_hub_settings *settings, const char *token, gk_error *err);
void gk_hub_settings_free(gk_hub_settings *settings);

typedef struct gk_session {
    gk_http_options options;
    gk_hub_settings settings; /* read when the first URL is opened, and constant afterwards */

    pthread_mutex_t lock; /* guards the reading of the settings, the idle requests and the pins */
    struct gk_request *idle[GK_MAX_CONNECTIONS]; /* ended requests, whose connections can be used again */
    size_t n_idle;
    struct json_t *pins; /* maps the path of a revision's ref in the cache to [commit, is_offline] */

    pthread_mutex_t closed_lock;
    struct gk_resource *closed; /* a list of the files that recheck.c has yet to ask about */
} gk_session;

/* Passes a warning to the caller's callback. */
GK_PRINTF(2, 3) static inline void gk_session_warn(const gk_session *session, const char *format, ...)
{
    gk_error warning;
    va_list args;
    va_start(args, format);
    gk_vfail(&warning, GK_ERR_IO, format, args);
    va_end(args);
    if (session->options.warn)
        session->options.warn(session->options.context, warning.message);
}

#endif
