/* An input that is read at offsets: a file, or something that a transport opens. A file is never mapped, so one that
 * shrinks gives an error and not SIGBUS, and bytes that were read do not stay in the process's memory. A read fails if
 * the file has been written since it was opened, so all the bytes that a source gives belong to one version.
 * Error messages do not name the file. The caller adds gk_name_shown() of its name, because a URL may hold secrets. */
#ifndef GK_LIBGGUF_IO_SOURCE_H
#define GK_LIBGGUF_IO_SOURCE_H

#include "libgguf/base/paths.h"

#include <ggufkit/transport.h>

#include <sys/stat.h>

typedef struct gk_source gk_source;

/* The functions that read a compressed source. gk_gzip_unpack() installs those for gzip. */
typedef struct gk_source_reader {
    /* A bulk read gives exactly *n_bytes. Any other reduces *n_bytes if the source ends first. */
    gk_status (*read)(const gk_source *source, uint64_t offset, void *buffer, size_t *n_bytes, bool is_bulk,
                      gk_error *err);
    void (*close)(gk_source *source);
} gk_source_reader;

/* All zeros is a closed source. */
struct gk_source {
    char *path;       /* the name to show, without secrets */
    char *name;       /* the name to open */
    char *local_path; /* the file on this machine that holds it, perhaps compressed, or NULL */
    uint64_t size;
    bool is_missing;     /* after gk_source_open() has failed: there is no such file */
    bool may_be_missing; /* after a failure too: the transport cannot tell whether the file exists */

    struct stat facts; /* of the local file, when it was opened */
    int fd;
    bool has_fd;
    bool may_change; /* set this for a file that other processes are filling, so that reads do not fail for that */

    gk_transport transport;
    void *remote; /* the transport's handle */
    bool is_remote;
    uint64_t version; /* a digest of the version that the transport reported, or 0 */
    char commit[41];  /* on the hub, or "" */

    const gk_source_reader *reader; /* NULL if the bytes are read as they are stored */
    struct gk_gzip *gzip;           /* the gzip reader's state, or NULL */
    uint64_t stored_size;
};

/* Opens a path, or a URL through `transport`, which may be NULL. A path must lead to a regular file, and opening it
 * never blocks. Reads give the bytes as they are stored, until gk_gzip_unpack() is called. */
gk_status gk_source_open(gk_source *source, const char *name, const gk_transport *transport, gk_error *err);
void gk_source_close(gk_source *source);

/* Closes the descriptor. From now on, each read opens the file again. */
void gk_source_park(gk_source *source);

/* Reads exactly `n_bytes`. Any number of threads may call this at once. */
gk_status gk_source_read(const gk_source *source, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err);

/* Reads part of a header, with no reading ahead. Reduces *n_bytes if the source ends first. */
gk_status gk_source_peek(const gk_source *source, uint64_t offset, void *buffer, size_t *n_bytes, gk_error *err);

/* Reads what is stored, even if that is compressed. `is_bulk` is as for a transport. */
gk_status gk_source_read_stored(const gk_source *source, uint64_t offset, void *buffer, size_t n_bytes, bool is_bulk,
                                gk_error *err);

/* Whether `file` holds the source. */
bool gk_source_is(const gk_source *source, const struct stat *file);

/* Whether the source's bytes are those of the file `local_path`, at the same offsets. Any other source is best read in
 * order. If gk_name_is_url(path), that file is a cache's copy, and must not be changed or deleted. */
bool gk_source_is_plain(const gk_source *source);

/* Returns the descriptor of a plain source, which still owns it. Returns -1 for a parked source or any other. */
int gk_source_descriptor(const gk_source *source);

/* Fails if the local file has been written since it was opened, or if another file has taken its name. With
 * `needs_name` it also fails if the file was moved or deleted. It makes no request to a server. */
gk_status gk_source_check_file(const gk_source *source, bool needs_name, gk_error *err);

/* Fails if a server now has another version. It may cost a request, so call it once, after the last read. */
gk_status gk_source_check_remote(const gk_source *source, gk_error *err);

/* Returns a digest that identifies the version that was opened. If the source has no version that would show a change,
 * every call returns a different value. */
uint64_t gk_source_stamp(const gk_source *source);

#endif
