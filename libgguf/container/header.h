/* Parses the header of one file. It fails only where it cannot read on, and validate.h then checks what it read. Its
 * messages do not name the file, so the caller must. */
#ifndef GK_LIBGGUF_CONTAINER_HEADER_H
#define GK_LIBGGUF_CONTAINER_HEADER_H

#include "libgguf/base/names.h"
#include "libgguf/io/source.h"
#include "libgguf/rules/findings.h"

#include <ggufkit/gguf.h>

typedef struct gk_header {
    uint32_t version;
    uint64_t size; /* up to the end of the tensor table, without padding */
    uint64_t file_size;
    gk_key *keys;
    size_t n_keys;
    gk_tensor *tensors; /* until validated, they have no sizes, and offsets count from the start of the data */
    size_t n_tensors;
    uint32_t alignment; /* set by validation */
    gk_rule_id fault;   /* if it is damaged or unsupported, the rule that it breaks */

    gk_names key_index; /* finds the first key of each name */
    uint8_t *bytes;     /* the start of the file, which values point into */
    char *names;        /* every key's and tensor's name, with terminators */
} gk_header;

/* Free the header whether or not this succeeds. */
gk_status gk_header_read(gk_header *header, const gk_source *source, gk_error *err);
void gk_header_free(gk_header *header);

/* NULL if there is no such key. */
const gk_value *gk_header_find(const gk_header *header, const char *key);

#endif
