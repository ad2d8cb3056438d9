/* What a tensor's name says about it. The names are llama.cpp's. */
#ifndef GK_LIBGGUF_ROLES_H
#define GK_LIBGGUF_ROLES_H

#include <stdbool.h>
#include <stdint.h>

typedef enum gk_role {
    GK_ROLE_OTHER,
    GK_ROLE_TOKEN_EMBEDDING,
    GK_ROLE_OUTPUT,
    GK_ROLE_ATTN_Q,
    GK_ROLE_ATTN_K,
    GK_ROLE_ATTN_V, /* and the fused projections that hold the values */
    GK_ROLE_ATTN_OUTPUT,
    GK_ROLE_FFN_UP, /* the three FFN roles take in experts, shared experts and biases */
    GK_ROLE_FFN_GATE,
    GK_ROLE_FFN_DOWN,
    GK_ROLE_NORM,
    GK_ROLE_DELICATE, /* too small to repay quantizing, or read by an operation that needs floats */
    GK_ROLE_COUNT,
} gk_role;

gk_role gk_role_of(const char *name);

/* False for biases, scales and other tensors that lie beside a weight. */
bool gk_is_weight(const char *name);

/* N for a name that starts with "blk.N", or else -1. */
int64_t gk_layer_of(const char *name);

/* The name without its "blk.N." */
const char *gk_name_in_layer(const char *name);

#endif
