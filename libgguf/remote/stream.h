/* Reading the bytes of one file at a URL, through as many requests as that takes. A stream tries again after a failure,
 * continues where a transfer broke off, and fails if the file changes. */
#ifndef GK_LIBGGUF_REMOTE_STREAM_H
#define GK_LIBGGUF_REMOTE_STREAM_H

#include "libgguf/base/buffer.h"
#include "libgguf/remote/request.h"

/* What the streams of one file share. No second stream may start until the first has set `is_known`. */
typedef struct gk_resource {
    gk_client client;
    char *url;
    pthread_mutex_t lock;
    char *final_url; /* where redirects last led, or NULL; guarded by the lock */

    bool is_known;     /* a response has brought the file */
    gk_response first; /* that response, without its URL. Its `hub` is set even if the request failed */
    bool is_missing;
    bool may_be_missing; /* S3 answers 403 for a missing file, unless the bucket may be listed */
    atomic_bool ignores_ranges;
    atomic_bool lacks_version; /* some response had no ETag or date that would have shown a change */
    atomic_bool has_changed;

    /* recheck.c uses these. */
    bool is_immutable; /* the file needs no second check, as when the URL names a commit */
    gk_buffer reads;   /* digests of what was read; guarded by the lock */
    struct gk_resource *next;
} gk_resource;

/* Returns NULL if memory runs out. */
gk_resource *gk_resource_new(gk_session *session, const char *url);
void gk_resource_free(gk_resource *resource);

/* Sends later requests straight to `url`, where a redirect led. With NULL they start from the file's own URL again. */
void gk_resource_set_final_url(gk_resource *resource, const char *url);

gk_status gk_resource_fail_changed(gk_resource *resource, gk_error *err);

/* Set `resource` and `end`, and zero the rest. One thread at a time may use a stream. */
typedef struct gk_stream {
    gk_resource *resource;
    uint64_t end; /* no byte from here on is requested */
    gk_request *request;
    uint64_t at; /* the offset of the request's next byte */
} gk_stream;

/* Reads *n_bytes, or fewer if the file ends. Offsets must rise. Fails with GK_ERR_BUSY only if the server has never
 * sent the file. */
gk_status gk_stream_read(gk_stream *stream, uint64_t offset, void *buffer, size_t *n_bytes, gk_error *err);

/* Ends the current request. The stream can be read again afterwards. */
void gk_stream_close(gk_stream *stream);

/* ---- Confirming, before an output is published, that the files read from URLs have not changed on their servers.
 * A stream notices a change only while it reads, which is not enough for a set of files, or for a server that names no
 * version. ---- */

/* Keeps a digest of bytes that were read. Any number of threads may call this at once. */
gk_status gk_recheck_note(gk_resource *resource, uint64_t offset, const void *bytes, size_t n_bytes, gk_error *err);

/* Takes ownership of the resource of a closed or missing file, so that the session's next gk_recheck() covers it. */
void gk_recheck_later(gk_resource *resource);

/* Fails if this file, or one that was passed to gk_recheck_later(), has changed. */
gk_status gk_recheck(gk_resource *resource, gk_error *err);

void gk_recheck_free_closed(gk_session *session);

#endif
