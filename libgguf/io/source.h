/* An input, read at offsets: a file, or what a transport opens. A file is never mapped, so one that shrinks gives an
 * error and not SIGBUS, and what has been read does not stay in the process's memory. A read fails if the file has been
 * written since it was opened, so all that a source gives is of one version.
 * A message leaves the path to the caller, who must show gk_name_shown() of it, since a URL may hold secrets. */
#ifndef GK_LIBGGUF_IO_SOURCE_H
#define GK_LIBGGUF_IO_SOURCE_H

#include "libgguf/base/paths.h"

#include <ggufkit/transport.h>

#include <sys/stat.h>

/* All zeros is a closed source. */
typedef struct gk_source {
    char *path;       /* fit to show */
    char *name;       /* fit to open */
    char *local_path; /* the file on this machine that holds it, perhaps compressed, or NULL */
    uint64_t size;
    bool is_missing;     /* after gk_source_open() has failed: there is no such file */
    bool may_be_missing; /* likewise: the transport cannot learn whether there is */

    struct stat facts; /* of the local file, when it was opened */
    int fd;
    bool has_fd;
    bool may_change; /* set this for a file that other processes are filling, so that reads do not fail for that */

    gk_transport transport;
    void *remote; /* the transport's handle */
    bool is_remote;
    uint64_t version; /* a digest of what the transport calls it, or 0 */

    struct gk_gzip *gzip; /* or NULL */
    uint64_t stored_size;
} gk_source;

/* Opens a path or, through `transport`, which may be NULL, a URL. Of paths it refuses anything but a regular file, and
 * never waits. The bytes are given as they are stored, until gk_gzip_unpack(). */
gk_status gk_source_open(gk_source *source, const char *name, const gk_transport *transport, gk_error *err);
void gk_source_close(gk_source *source);

/* Gives up the descriptor: from now on, each read opens the file anew. */
void gk_source_park(gk_source *source);

/* Reads exactly `n_bytes`. Any number of threads may call this at once. */
gk_status gk_source_read(const gk_source *source, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err);

/* Reads part of a header, with no reading ahead. Lessens *n_bytes if the source ends first. */
gk_status gk_source_peek(const gk_source *source, uint64_t offset, void *buffer, size_t *n_bytes, gk_error *err);

/* Reads what is stored, even if that is compressed. `is_bulk` is as for a transport. */
gk_status gk_source_read_stored(const gk_source *source, uint64_t offset, void *buffer, size_t n_bytes, bool is_bulk,
                                gk_error *err);

/* Whether `file` holds the source. */
bool gk_source_is(const gk_source *source, const struct stat *file);

/* Whether the source's bytes are those of the file `local_path`, offset for offset. That may be a cache's copy of a
 * URL, which must not be changed or deleted: ask gk_name_is_url() of `path`. Any other source is best read in order. */
bool gk_source_is_plain(const gk_source *source);

/* The descriptor of a plain source, which keeps it. -1 for any other, and for one that is parked. */
int gk_source_descriptor(const gk_source *source);

/* Fails if the local file has been written since it was opened, or if another file has taken its name. If the name has
 * only gone, that is a failure if it `needs_name`. This asks nothing of a server. */
gk_status gk_source_check_file(const gk_source *source, bool needs_name, gk_error *err);

/* Fails if a server now has another version. It may cost a request, so call it once, after the last read. */
gk_status gk_source_check_remote(const gk_source *source, gk_error *err);

/* A digest of the version that was opened, which any change to the source changes. If nothing would tell of a change,
 * it is new at each call. */
uint64_t gk_source_stamp(const gk_source *source);

#endif
