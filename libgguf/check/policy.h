/* What a policy file sets. policy_file.c reads it, and policy.c applies it. */
#ifndef GK_LIBGGUF_CHECK_POLICY_H
#define GK_LIBGGUF_CHECK_POLICY_H

#include "libgguf/container/types.h"
#include "libgguf/rules/findings.h"

#include <ggufkit/check.h>

/* A limit of 0 is not set. */
struct gk_policy {
    gk_grade grades[GK_RULE_COUNT];
    uint64_t max_size;
    uint64_t max_file_size;
    double min_bpw;
    double max_bpw;
    bool limits_types;
    bool allows_type[GK_TYPE_ID_LIMIT];
    const char **keys; /* the required ones, which point into `text` */
    size_t n_keys;
    char *text;
};

#endif
