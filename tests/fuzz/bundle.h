/* An input as files in memory. A line "@@@ NAME FILLER" starts each, and what comes before the first is a file named
 * "file". FILLER bytes follow a file's own, so that an input need hold no weights. A file "*.safetensors" that starts
 * with its JSON gets the length put before it. */
#ifndef GK_TESTS_FUZZ_BUNDLE_H
#define GK_TESTS_FUZZ_BUNDLE_H

#include <ggufkit/transport.h>

#define BUNDLE_FOLDER "bundle://folder"

typedef struct bundle_file {
    char url[sizeof BUNDLE_FOLDER + 80];
    const uint8_t *bytes;
    uint64_t n_bytes;
    size_t n_prefixed; /* 8 if n_bytes comes first, or 0 */
    size_t n_filler;
} bundle_file;

typedef struct bundle {
    bundle_file files[12];
    size_t count;           /* at least 1 */
    gk_transport transport; /* serves the files' URLs */
} bundle;

void bundle_open(bundle *files, const uint8_t *data, size_t size);

/* The path of a file in memory, which holds those bytes until the next call. */
const char *bundle_path(const uint8_t *data, size_t size);

#endif
