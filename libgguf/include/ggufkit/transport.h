/* Reading models from elsewhere than the file system. The library has no network code: a caller that wants URLs
 * supplies a transport, which gets every name that starts with a scheme and "://". */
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
    bool may_be_missing; /* with a failure: whether there is one cannot be learnt, so an optional one is done without */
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

    /* Optional. Any thread may ask it during a long read, of a local gzip file too. True gives GK_ERR_CANCELLED. */
    bool (*is_cancelled)(void *context);

    /* Optional. Called after the last read and just before an output is published. It fails if the file has changed
     * since it was opened, and may vouch in the same way for files that are closed by now. */
    gk_status (*recheck)(void *handle, gk_error *err);
} gk_transport;

/* As gk_model_open(), which is this with a NULL `transport`. */
GK_API gk_status gk_model_open_with(const char *name, const gk_transport *transport, gk_model **out, gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
