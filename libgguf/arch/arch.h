/* What llama.cpp expects of each architecture: its keys, its tensors and their shapes. */
#ifndef GK_LIBGGUF_ARCH_ARCH_H
#define GK_LIBGGUF_ARCH_ARCH_H

#include "libgguf/arch/hparams.h"

/* ---- The table ---- */

/* A dimension of a tensor. dims.h has the formulas. */
typedef enum gk_dim {
    GK_DIM_NONE,
#define DIM(name, formula, meaning) GK_DIM_##name,
#include "libgguf/arch/dims.h"
#undef DIM
    GK_DIM_COUNT
} gk_dim;

/* A row applies where all of its GK_IF_ conditions hold. */
enum {
    GK_IF_TIED = 1 << 0, /* there is no output.weight */
    GK_IF_DENSE = 1 << 1,
    GK_IF_EXPERTS = 1 << 2,
    GK_IF_FUSED_QKV = 1 << 3,
    GK_IF_SPLIT_QKV = 1 << 4,
    GK_IF_FUSED_GATE = 1 << 5,
    GK_IF_SPLIT_GATE = 1 << 6,
    GK_IF_LONGROPE = 1 << 7,
    GK_IF_PLAIN_ROPE = 1 << 8,
    GK_IF_LOW_RANK_Q = 1 << 9,
    GK_IF_FULL_RANK_Q = 1 << 10,
    GK_IF_MLA = 1 << 11,
    GK_IF_NO_MLA = 1 << 12,
    GK_IF_WIDENED = 1 << 13, /* dense_3 takes another width than the layers give */
    GK_IF_UNWIDENED = 1 << 14,
    GK_IF_SPLIT_BIAS = 1 << 15, /* no attn_qkv.bias goes with an attn_qkv.weight */
    GK_IF_ADAPTIVE = 1 << 16,   /* the layer has ffn_norm_ada_down */
    GK_IF_MASK = (1 << 20) - 1,

    GK_ROW_OPTIONAL = 1 << 20,
    GK_ROW_AS_OUTPUT = 1 << 21, /* the token embedding, loaded again */
    GK_ROW_SHARED = 1 << 22,    /* every layer loads it, by a name without "blk.N." */
    GK_ROW_LAYER_0 = 1 << 23,   /* outside the layers by name, but placed with the first */
    GK_ROW_F32 = 1 << 24,       /* the loader refuses any other type */
};

#define GK_ROW_DIMS 3

typedef struct gk_tensor_row {
    const char *name; /* without "blk.N." */
    gk_dim shape[GK_ROW_DIMS];
    unsigned flags;
} gk_tensor_row;

/* What a key must hold. */
typedef enum gk_key_kind {
    GK_KIND_U32,
    GK_KIND_F32,
    GK_KIND_BOOL,
    GK_KIND_STRING,
    GK_KIND_PER_LAYER, /* a u32, or an array with an integer for each layer */
    GK_KIND_SECTIONS,  /* an array of four integers */
    GK_KIND_PERIOD,    /* a u32, or an array that says which layers slide */
    GK_KIND_LABELS,    /* an array of strings; anything but an array is ignored */
    GK_KIND_STRINGS,   /* the rest are arrays */
    GK_KIND_SCORES,
    GK_KIND_I32S,
    GK_KIND_U32S,
    GK_KIND_INTEGERS,
    GK_KIND_BOOLS,
    GK_KIND_BYTES,
} gk_key_kind;

typedef struct gk_key_row {
    const char *name; /* without "ARCHITECTURE." */
    gk_key_kind kind;
    bool required;
} gk_key_row;

/* Layers slide if the window is not 0, but for one in each period. Keys override the window and the period. With no
 * period here, they slide only if a key lists them. */
typedef struct gk_sliding {
    uint32_t period;
    uint32_t window;
    uint32_t fixed;  /* the window, whatever other than 0 the key says */
    bool full_first; /* the layer that does not slide starts its period, and does not end it */
} gk_sliding;

enum {
    GK_ARCH_NO_KV = 1 << 0,
    GK_ARCH_NO_TENSOR_SPLIT = 1 << 1,
    GK_ARCH_STATE = 1 << 2,        /* it has recurrent layers */
    GK_ARCH_INTERVAL = 1 << 3,     /* only one layer in each full_attention_interval has attention */
    GK_ARCH_SKIPS_MTP = 1 << 4,    /* multi-token-prediction layers are not loaded */
    GK_ARCH_UNCACHED_MTP = 1 << 5, /* and have no KV cache */
    GK_ARCH_EXPERTS = 1 << 6,      /* it cannot do without experts */
    GK_ARCH_DENSE_FIRST = 1 << 7,  /* it heeds leading_dense_block_count */
    GK_ARCH_ALTERNATES = 1 << 8,   /* it heeds moe_every_n_layers */
    GK_ARCH_LATENT = 1 << 9,       /* DeepSeek's low-rank attention */
    GK_ARCH_WHOLE_ROPE = 1 << 10,  /* all of each head must be rotated */
    GK_ARCH_TOKEN_TYPES = 1 << 11, /* it needs tokenizer.ggml.token_type_count */
    GK_ARCH_NO_ROPE = 1 << 12,
    GK_ARCH_DIVIDES_FFN = 1 << 13, /* unless a key says otherwise, the experts in use share feed_forward_length */
    GK_ARCH_MROPE = 1 << 14,       /* a position has four parts */
};

/* A list of rows ends with one that has no name, and a list of those lists with NULL. */
typedef struct gk_arch {
    const char *name; /* NULL for one that is not in the table */
    unsigned traits;
    gk_sliding sliding;
    uint32_t n_cached_layers; /* if not 0, later layers reuse the caches of the first so many */

    /* These are NULL unless the tensors are known. Tensors are in the order in which llama.cpp creates them. */
    const gk_key_row *const *keys; /* beyond those of every architecture */
    const gk_tensor_row *const *model;
    const gk_tensor_row *const *layer;
} gk_arch;

/* The architecture that `name`, which may be NULL, names. Never NULL: a stranger gets a row of zeros. */
const gk_arch *gk_arch_find(const gk_value *name);

/* NULL if there is none. */
const gk_arch *gk_arch_find_in_any_case(gk_string name);

/* Whether the table lists an architecture's tensors, so that they can be walked. */
static inline bool gk_arch_is_known(const gk_arch *arch)
{
    return arch->layer != NULL;
}

/* llama.cpp looks these up in the vocabulary of any model whose name holds "phi3" or "phi-3". */
#define GK_PHI3_TOKENS "</s>", "<unk>", "<s>", "<|endoftext|>"

/* ---- Shapes ---- */

/* Sets each dimension's length, or UINT64_MAX if that overflows. */
void gk_dims_of(const gk_outline *outline, const gk_hparams *hparams, uint64_t lengths[GK_DIM_COUNT]);

/* Whether llama.cpp takes a model with latent attention for a small one, whose queries have full rank. It goes by the
 * numbers of layers and tokens. */
bool gk_is_lite(const gk_outline *outline, const gk_hparams *hparams);

/* Says where a dimension's length comes from, in terms of keys. */
const char *gk_dim_meaning(gk_dim dim);

/* ---- Walking a model ---- */

bool gk_layer_has_experts(const gk_outline *outline, const gk_hparams *hparams, uint32_t layer);

/* A tensor that llama.cpp asks for. */
typedef struct gk_wanted {
    const char *name;
    const gk_tensor *tensor; /* NULL if the model lacks it, which is no fault if it is optional */
    int64_t layer;           /* the layer that asks, or -1 */
    uint64_t shape[GK_MAX_DIMS];
    const gk_tensor_row *row;
    bool optional;
    bool duplicate; /* asked for before; llama.cpp makes a copy unless the buffer type has one already */
    bool as_output; /* the duplicate is the token embedding, placed as output.weight would be */
} gk_wanted;

/* `wanted` lasts for the call. Any status but GK_OK ends the walk, which returns it. */
typedef gk_status gk_wanted_fn(void *context, const gk_wanted *wanted);

/* Visits the tensors in the order in which llama.cpp creates them, and none if the architecture is not known. For a
 * model as it stands, pass &(gk_outline){.model = model}. */
gk_status gk_arch_walk(const gk_outline *outline, const gk_hparams *hparams, gk_wanted_fn *visit, void *context);

#endif
