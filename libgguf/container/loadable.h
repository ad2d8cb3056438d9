/* These functions find what is valid GGUF, but makes ggml's reader fail or abort. */
#ifndef GK_LIBGGUF_CONTAINER_LOADABLE_H
#define GK_LIBGGUF_CONTAINER_LOADABLE_H

#include "libgguf/rules/findings.h"

typedef struct gk_refusal {
    gk_rule_id rule;
    const char *cause; /* NULL if ggml takes it */
} gk_refusal;

gk_refusal gk_key_refusal(const gk_key *key);
gk_refusal gk_tensor_refusal(const gk_tensor *tensor);

/* These report the same causes as an error, which names the key or the tensor. */
gk_status gk_key_check_loadable(const gk_key *key, gk_error *err);
gk_status gk_tensor_check_loadable(const gk_tensor *tensor, gk_error *err);

#endif
