/* What a context holds for an architecture, beyond each layer's K and V caches. The descriptions are in models/. */
#ifndef GK_LIBGGUF_ARCH_MEMORY_H
#define GK_LIBGGUF_ARCH_MEMORY_H

#include "libgguf/arch/arch.h"

typedef enum gk_memory_kind {
    GK_MEMORY_STATE,    /* floats for each sequence */
    GK_MEMORY_KEYS,     /* a row for each `ratio` tokens of the context, in the type of the K cache */
    GK_MEMORY_VALUES,   /* likewise, in the type of the V cache */
    GK_MEMORY_ROTATION, /* a square matrix of floats */

    /* The rest are bytes of a compute buffer: for each token of the micro-batch, or for each pair of such a token and
     * `ratio` tokens of the context. Work for tokens comes before the layer attends, and work for pairs while it does.
     * The largest layer's inputs last throughout. */
    GK_MEMORY_TOKEN_WORK,
    GK_MEMORY_PAIR_WORK,
    GK_MEMORY_TOKEN_INPUT,
    GK_MEMORY_PAIR_INPUT,
    GK_MEMORY_BATCH_WORK, /* for each pair of tokens of the micro-batch */
} gk_memory_kind;

/* A row applies to each layer that runs, where `when` is NULL or true. A row of zeros ends a list. */
typedef struct gk_memory_row {
    gk_memory_kind kind;
    const char *name; /* a tensor is "cache_NAME_lN" */
    gk_dim *length;
    gk_predicate *when;

    /* Where this is true, the layer reads the tensor of the last one before it, and has a copy only on another device.
     */
    gk_predicate *reuses;

    gk_dim *ratio; /* NULL means 1 */
    gk_dim *most;  /* if not NULL, a token has at most this many pairs */
} gk_memory_row;

enum {
    GK_MEMORY_KEYS_ONLY = 1 << 0,   /* there is no V cache, although the attention is not latent */
    GK_MEMORY_OWN_STREAMS = 1 << 1, /* each sequence has its own cells, even in a unified cache */
    GK_MEMORY_CACHES_MTP = 1 << 2,  /* the multi-token-prediction layers have a cache, although they do not run */
    GK_MEMORY_NO_FLASH = 1 << 3,    /* it never uses flash attention */
    GK_MEMORY_NO_FP8 = 1 << 4,      /* llama.cpp refuses a cache of FP8, as it does for all latent attention */
};

typedef struct gk_memory {
    unsigned traits;
    const gk_memory_row *rows; /* may be NULL */
} gk_memory;

static inline bool gk_memory_has(const gk_arch *arch, unsigned trait)
{
    return arch->memory && (arch->memory->traits & trait);
}

/* Returns the patches of the image for which llama.cpp reserves a projector's compute buffer. */
uint64_t gk_reserved_patches(const gk_model *projector);

#endif
