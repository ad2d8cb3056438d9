/* Bytes of one file at a URL, through as many requests as it takes: it waits and tries again, goes on from where a
 * transfer broke, and sees that the file stays the same. */
#ifndef GK_TOOLS_SOURCES_STREAM_H
#define GK_TOOLS_SOURCES_STREAM_H

#include "libgguf/base/buffer.h"
#include "tools/sources/request.h"

#include <pthread.h>

/* What the streams of a file share. The first answer fills in the rest, so one stream must have it before others start.
 */
typedef struct cli_resource {
    cli_client client;
    atomic_bool is_stopped; /* the client's second stop */
    char *url;
    pthread_mutex_t lock;
    char *shortcut; /* where redirects last led, from malloc(), or NULL; under the lock */

    bool is_known;
    cli_response first; /* without its URL. Its `facts` are set even if the file could not be had */
    bool is_missing;
    bool may_be_missing; /* S3 answers 403 for what it lacks, unless the bucket may be listed */
    atomic_bool ignores_ranges;
    atomic_bool lacks_version; /* some answer had no ETag or date that would have shown a change */
    atomic_bool has_changed;

    /* For recheck.h */
    bool is_fixed;   /* nothing needs checking again, as when the URL names a commit */
    gk_buffer reads; /* under the lock */
    struct cli_resource *next;
} cli_resource;

/* The client is copied. Gives NULL if memory runs out. */
cli_resource *cli_resource_new(const cli_client *client, const char *url);
void cli_resource_free(cli_resource *resource);

/* Makes the next request start from the file's own URL. */
void cli_resource_forget_redirects(cli_resource *resource);

gk_status cli_resource_fail_changed(cli_resource *resource, gk_error *err);

/* Set `resource` and `end`, and zero the rest. One thread at a time may use it. */
typedef struct cli_stream {
    cli_resource *resource;
    uint64_t end; /* nothing is asked for from here on */
    cli_request *request;
    uint64_t at; /* the offset of the request's next byte */
} cli_stream;

/* Reads *n_bytes, or fewer if the file ends. Offsets must rise. GK_ERR_BUSY: the server has been down from the start.
 */
gk_status cli_stream_read(cli_stream *stream, uint64_t offset, void *buffer, size_t *n_bytes, gk_error *err);

/* It can be read again afterwards. */
void cli_stream_close(cli_stream *stream);

#endif
