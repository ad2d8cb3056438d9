/* Parses the header of one file. It fails only where it cannot read on, and validation then checks what it read. Its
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

/* ---- Finding what is wrong with a header that could be parsed ---- */

typedef struct gk_problem {
    gk_rule_id id;
    const gk_key *key; /* where it is: one of these two is set */
    const gk_tensor *tensor;
    const char *cause;
} gk_problem;

/* A handler returns GK_OK to be told of further problems. Any other status ends the validation, which returns that
 * status. */
typedef gk_status gk_problem_handler(void *context, const gk_problem *problem);

/* Validates a header. It also sets the alignment and each tensor's size, and makes offsets count from the start of the
 * file. Gaps, and data in another order than the table's, are legal. It fills `err` only if memory runs out. */
gk_status gk_header_validate(gk_header *header, gk_problem_handler *handler, void *context, gk_error *err);

/* Where the data starts: at the end of the header's padding. This and the next need a validated header. */
uint64_t gk_header_data_offset(const gk_header *header);

/* The tensors that hold any weights, by offset, in an array from malloc(). NULL if memory ran out. */
gk_tensor **gk_header_sort_tensors(const gk_header *header, size_t *count);

#endif
