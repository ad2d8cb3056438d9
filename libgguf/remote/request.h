/* One HTTP GET with its redirects. The caller reads the body at its own pace.
 * A failure that may go away on another try is GK_ERR_BUSY. No message holds a URL or the token. */
#ifndef GK_LIBGGUF_REMOTE_REQUEST_H
#define GK_LIBGGUF_REMOTE_REQUEST_H

#include "libgguf/remote/session.h"

#include <stdatomic.h>
#include <string.h>
#include <strings.h>

#define GK_UNKNOWN_SIZE UINT64_MAX

enum {
    GK_COMMIT_DIGITS = 40
};

/* The maker of a file's requests, which must outlive them. */
typedef struct gk_client {
    gk_session *session;
    atomic_bool is_stopped; /* setting it cancels this client's requests, but no others */
} gk_client;

static inline bool gk_client_is_cancelled(const gk_client *client)
{
    const gk_http_options *options = &client->session->options;
    return client->is_stopped || (options->is_cancelled && options->is_cancelled(options->context));
}

static inline bool gk_has_scheme(const char *url, const char *scheme)
{
    return strncasecmp(url, scheme, strlen(scheme)) == 0;
}

/* The hub's headers about a file, which are kept across redirects. */
typedef struct gk_hub_headers {
    char commit[GK_COMMIT_DIGITS + 2];
    char linked_etag[80]; /* a large file's name in the hub's cache, in quotes */
} gk_hub_headers;

/* A header that the server did not send is "". */
typedef struct gk_response {
    const char *url; /* after redirects */
    long code;
    uint64_t first;     /* the offset of the body in the file, or GK_UNKNOWN_SIZE */
    uint64_t size;      /* of the whole file, or GK_UNKNOWN_SIZE */
    double retry_after; /* in seconds, or negative */
    char etag[256];
    char modified[64];
    char date[64];

    bool is_from_hub;
    char hub_error[32];
    gk_hub_headers hub;
} gk_response;

typedef struct gk_request gk_request;

/* Asks for the bytes from `first` to before `end`, and waits for a response that is not a redirect. Call
 * gk_request_end() on *out even after a failure. */
gk_status gk_request_start(const gk_client *client, const char *url, uint64_t first, uint64_t end, gk_request **out,
                           gk_error *err);
const gk_response *gk_request_response(const gk_request *request);

/* Reads from 1 to *n_bytes of the body, or 0 at its end. A NULL `buffer` discards the bytes. */
gk_status gk_request_read(gk_request *request, void *buffer, size_t *n_bytes, gk_error *err);

/* Returns the request's connection to the session. Accepts NULL. */
void gk_request_end(gk_request *request);

/* Closes the connections that the session keeps for later requests. */
void gk_request_free_idle(gk_session *session);

#endif
