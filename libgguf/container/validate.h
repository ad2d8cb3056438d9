/* Finds what is wrong with a header that could be parsed. */
#ifndef GK_LIBGGUF_CONTAINER_VALIDATE_H
#define GK_LIBGGUF_CONTAINER_VALIDATE_H

#include "libgguf/container/header.h"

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
