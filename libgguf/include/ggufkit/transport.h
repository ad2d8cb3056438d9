/* Reading models from elsewhere than the file system. A transport opens every name that starts with a scheme and "://".
 * gk_transport_http() makes one for web servers and the Hugging Face hub, and a program can also write its own. */
#ifndef GGUFKIT_TRANSPORT_H
#define GGUFKIT_TRANSPORT_H

#include <ggufkit/gguf.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What `open` fills in. The library zeroes it first, and copies the strings before its next call on the handle.
 * Later releases may add fields at its end. */
typedef struct gk_transport_file {
    void *handle; /* for `read` and `close` */
    uint64_t size;
    const char *version;    /* text that changes whenever the bytes do, or NULL if there is none to rely on */
    const char *name;       /* if not NULL, the file's full name, beside which other shards are sought */
    const char *local_path; /* if not NULL, a copy on this machine: the library closes the handle and reads that */
    bool is_missing;        /* with a failure: there is no such file */
    bool may_be_missing;    /* with a failure: the file's existence is unknown, so skip it if it is optional */
    const char *commit;     /* if not NULL, the 40 digits of the commit on the hub that the file belongs to */
} gk_transport_file;

/* The library copies this struct, but `context` must outlive what is opened with it. `err` is never NULL, and a
 * message leaves the file's name to the library, which shows a URL without its credentials and its query. */
typedef struct gk_transport {
    size_t size; /* sizeof(gk_transport) */
    void *context;

    gk_status (*open)(void *context, const char *name, gk_transport_file *file, gk_error *err);

    /* Reads exactly `n_bytes`, which lie within the file. Many threads call it at once, mostly for rising offsets.
     * `is_bulk` is false for a header, when what follows may never be wanted. */
    gk_status (*read)(void *handle, uint64_t offset, void *buffer, size_t n_bytes, bool is_bulk, gk_error *err);

    /* Called once for each `open` that succeeded. */
    void (*close)(void *handle);

    /* Optional. Any thread may call it during a long read, even of a local gzip file, and during a check of weights or
     * the planning of a target. True gives GK_ERR_CANCELLED. */
    bool (*is_cancelled)(void *context);

    /* Optional. Called after the last read and just before an output is published. It fails if the file has changed
     * since it was opened, and may also check files that have been closed. */
    gk_status (*recheck)(void *handle, gk_error *err);
} gk_transport;

/* As gk_model_open(), which is this with a NULL `transport`. */
GK_API gk_status gk_model_open_with(const char *name, const gk_transport *transport, gk_model **out, gk_error *err);

/* Zero it, set `size`, and then set what is wanted. `token` and `context` must outlive the transport. Any thread may
 * call the callbacks, several at once. */
typedef struct gk_http_options {
    size_t size;       /* sizeof(gk_http_options) */
    const char *token; /* for the hub; "" sends none, and NULL uses HF_TOKEN or the one that `hf auth login` saved */
    void (*warn)(void *context, const char *message); /* reports long waits, and the use of the cache when offline */
    bool (*is_cancelled)(void *context); /* polled during reads and waits; true ends them with GK_ERR_CANCELLED */
    void *context;
} gk_http_options;

/* Makes a transport for https://, http:// and hf:// names, which any number of threads may share. It reads the hub's
 * environment variables, such as HF_ENDPOINT, and loads libcurl only when they are first needed.
 *
 * A transport sees one version of each input: it pins a revision on the hub to one commit, and `recheck` covers every
 * file that it has opened. So make a new one for each job. `options` may be NULL. On failure *out is NULL. */
GK_API gk_status gk_transport_http(const gk_http_options *options, gk_transport **out, gk_error *err);

/* Frees what gk_transport_http() made, once everything that was opened with it is closed. Accepts NULL. */
GK_API void gk_transport_http_free(gk_transport *transport);

#ifdef __cplusplus
}
#endif

#endif
