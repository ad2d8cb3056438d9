/* What llama.cpp expects of an architecture: its keys, its tensors and their shapes. The entries are in models/. */
#ifndef GK_LIBGGUF_ARCH_ARCH_H
#define GK_LIBGGUF_ARCH_ARCH_H

#include "libgguf/arch/hparams.h"

#include <ggufkit/arch.h>

/* The model and the layer that a predicate or a dimension is asked about. */
typedef struct gk_scope {
    const gk_outline *outline;
    const gk_hparams *hparams;
    int64_t layer;                 /* -1 outside the layers */
    const gk_layer_hparams *sizes; /* the layer's own under GK_ARCH_LAYER_SIZES, and otherwise the first layer's */
    char prefix[sizeof "lilicorr.layers.4294967295."]; /* such as "blk.7."; it is empty outside the layers */
} gk_scope;

#define GK_MODEL_SCOPE(outline, hparams) ((gk_scope){outline, hparams, -1, (hparams)->layers, ""})

/* Returns the tensor "blk.LAYER.NAME", or "NAME" outside the layers, or NULL. */
const gk_tensor *gk_scope_tensor(const gk_scope *at, const char *name);

typedef struct gk_length {
    uint64_t value;      /* UINT64_MAX if it overflows */
    const char *meaning; /* the keys that it comes from, in words for a finding, or NULL */
    const char *key;     /* an optional key that becomes required if a tensor has this dimension, or NULL */
    bool counts_tokens;
} gk_length;

typedef gk_length gk_dim(const gk_scope *at);
typedef bool gk_predicate(const gk_scope *at);

/* A row is either one tensor or a group of rows. A row of zeros ends a list. */
typedef struct gk_tensor_row {
    const char *name;           /* without "blk.N." */
    gk_dim *shape[GK_MAX_DIMS]; /* the row length comes first, and NULL means 1 */
    bool optional;
    bool as_output;  /* the token embedding is loaded again, as the output */
    bool shared;     /* every layer loads the same tensor, whose name has no "blk.N." */
    bool in_layer_0; /* the name has no "blk.N.", but the tensor is placed with the first layer */
    bool needs_f32;  /* llama.cpp takes no other type, whatever its name suggests */
    bool any_shape;  /* only the number of weights must be right */

    bool negated;       /* the group applies where `when` is false */
    gk_predicate *when; /* NULL means always. An optional group always applies, and this says where it is optional */
    const struct gk_tensor_row *group;
    const char *stack; /* if not NULL, the group is repeated under STACK.N., for N from shape[0] to below shape[1] */
} gk_tensor_row;

/* What a key must hold. */
typedef enum gk_key_kind {
    GK_KIND_U32,
    GK_KIND_I32,
    GK_KIND_F32,
    GK_KIND_BOOL,
    GK_KIND_STRING,
    GK_KIND_PER_LAYER,      /* a u32, or an array with an integer for each layer */
    GK_KIND_PER_MAIN_LAYER, /* the same, without the multi-token-prediction layers */
    GK_KIND_REALS,          /* an f32, or an array with one for each layer */
    GK_KIND_ANY_LIST,       /* as GK_KIND_LIST, but anything but an array is ignored */
    GK_KIND_ANY_REALS,      /* an array of f32; anything but an array is ignored */
    GK_KIND_SECTIONS,       /* an array of four integers */
    GK_KIND_PERIOD,         /* a u32, or an array that says which layers slide */
    GK_KIND_LABELS,         /* an array of strings; anything but an array is ignored */
    GK_KIND_STRINGS,        /* the rest are arrays */
    GK_KIND_LIST,           /* of integers or booleans, with no more items than a model can have layers */
    GK_KIND_U64S,
    GK_KIND_SCORES,
    GK_KIND_F32S,
    GK_KIND_I32S,
    GK_KIND_U32S,
    GK_KIND_INTEGERS,
    GK_KIND_BOOLS,
    GK_KIND_BYTES,
} gk_key_kind;

/* A row of zeros ends a list. */
typedef struct gk_key_row {
    const char *name; /* a model's keys leave out "ARCHITECTURE.", and a companion's are whole */
    gk_key_kind kind;
    bool required;
    bool whole;          /* the name is whole, though it is a model's */
    const char *choices; /* if not NULL, the strings that the key may hold, separated by commas */
    gk_predicate *when;  /* if not NULL, llama.cpp reads the key only where this is true */

    /* If not NULL, the row is only a condition that llama.cpp sets on the key's value, and `must` says it in words. */
    gk_predicate *holds;
    const char *must;
} gk_key_row;

/* If the window is not 0, every layer slides except one in each period. A model's keys override the window and the
 * period. If an architecture has no period, a layer slides only if the model lists it in a key. */
typedef struct gk_sliding {
    uint32_t period;
    uint32_t window;
    uint32_t fixed;    /* if not 0, it replaces any window other than 0 */
    uint32_t n_layers; /* if not 0, only a model with this many layers slides */
    bool full_first;   /* the layer with full attention is the first of its period, and not the last */
} gk_sliding;

/* Where llama-quantize treats an architecture differently. A list is as gk_name_has_any() takes it. */
typedef struct gk_quant_rules {
    const char *const *kept;     /* these tensors keep their type, whatever is asked */
    const char *const *promoted; /* a mix or a target gives these tensors at least Q8_0 */
    uint32_t layers_of_70b;      /* a model with this many layers counts as a 70B one */
    bool has_65b;                /* such a model is a 65B one instead, if it has a KV head for each head */
    bool falcon_mixes;           /* the mixes apply their rules for Falcon */

    /* The mixes count a layer each time that it runs. These keys say how many times a range of layers runs, and where
     * the range starts and ends. Without the last two, the range is all the layers. */
    const char *loop_count, *loop_start, *loop_end;
    uint32_t extra_layers; /* the mixes count this many layers beyond block_count */
} gk_quant_rules;

/* Traits that several lineages have. What only one lineage does belongs in its `adjust` hook. */
enum {
    GK_ARCH_NO_KV = 1 << 0,           /* no layer has a KV cache */
    GK_ARCH_NO_TENSOR_SPLIT = 1 << 1, /* llama.cpp refuses `-sm tensor`, or aborts on it */
    GK_ARCH_STATE = 1 << 2,           /* the layers that have no KV cache are recurrent */
    GK_ARCH_SKIPS_MTP = 1 << 3,       /* the multi-token-prediction layers are not loaded */
    GK_ARCH_EXPERTS = 1 << 5,         /* a model must have experts */
    GK_ARCH_LAYER_SIZES = 1 << 6,     /* a layer's tensors are sized by its own items of the per-layer keys */
    GK_ARCH_NO_ROPE = 1 << 7,         /* the heads are not rotated */
    GK_ARCH_WHOLE_ROPE = 1 << 8,      /* all of each head must be rotated */
    GK_ARCH_MROPE = 1 << 9,           /* a position has four parts */
    GK_ARCH_HADAMARD = 1 << 10,       /* llama.cpp can run weights that were stored rotated */
    GK_ARCH_MASK_TOKEN = 1 << 11,     /* the vocabulary's rules for a mask token replace those for a model's name */
    GK_ARCH_NEEDS_MTP = 1 << 12,      /* a model that counts multi-token-prediction layers must have their tensors */
    GK_ARCH_ONLY_MTP = 1 << 13,       /* all its layers are for multi-token prediction, and are loaded */
    GK_ARCH_UNEQUAL_HEADS = 1 << 14,  /* a head's values need not be as long as its keys */
    GK_ARCH_NO_HEADS = 1 << 15,       /* its layers have no heads of attention */
    GK_ARCH_REUSES_LAYERS = 1 << 16,  /* later layers run the weights of earlier ones, and may have their own scales */
    GK_ARCH_MIRRORED = 1 << 28,       /* `-sm tensor` gives every device the whole model */
    GK_ARCH_SPLITS_LATENT = 1 << 29,  /* `-sm tensor` cuts the heads of its latent and its linear attention */
    GK_ARCH_DRAFT = 1 << 30,          /* it runs only beside the model that it drafts for */
};

typedef struct gk_arch {
    const char *name;      /* NULL if llama.cpp has no such architecture */
    const char *companion; /* for a file that goes with a model, what it is: "a projector" */
    unsigned traits;
    gk_sliding sliding;
    uint32_t n_cached_layers; /* if not 0, only this many layers have a KV cache, and the later ones reuse those */
    const struct gk_memory *memory; /* NULL if the layers have only K and V caches, and the usual graph */
    gk_quant_rules quant;

    /* If not NULL, this hook changes the hyperparameters after they have been read in the usual way. */
    void (*adjust)(const gk_outline *outline, gk_hparams *hparams);

    /* These lists are NULL for a name that llama.cpp cannot run. The order of the tensors is near to that in which
     * llama.cpp creates them, which decides only where it cuts a buffer that is too large for a device. */
    const gk_key_row *keys;     /* beyond the keys that every architecture reads */
    const gk_tensor_row *model; /* outside the layers */
    const gk_tensor_row *layer;
    const char *stack; /* what the names in a layer start with, if it is not "blk" */
} gk_arch;

/* These find an architecture by the value of general.architecture, which may be NULL. They never return NULL: an
 * unknown name gets an entry of zeros. */
const gk_arch *gk_arch_find(const gk_value *name);
const gk_arch *gk_arch_find_in_any_case(gk_string name);
const gk_arch *gk_arch_of(const gk_model *model);

/* Returns the entry for a file that goes with a model, such as a projector or an adapter, or NULL for other files. */
const gk_arch *gk_companion_of(const gk_outline *outline);
extern const gk_arch gk_arch_adapter;

/* llama.cpp looks these up in the vocabulary of any model whose name holds "phi3" or "phi-3". */
#define GK_PHI3_TOKENS "</s>", "<unk>", "<s>", "<|endoftext|>"

/* A tensor that llama.cpp asks for. */
typedef struct gk_wanted {
    const char *name;
    const gk_tensor *tensor; /* NULL if the model lacks it */
    int64_t layer;           /* the layer that asks for it, or -1 */
    uint64_t shape[GK_MAX_DIMS];
    gk_length lengths[GK_MAX_DIMS]; /* where the shape comes from */
    const gk_tensor_row *row;
    bool optional;
    bool duplicate; /* it was asked for before, so llama.cpp copies it unless the buffer type has it already */
} gk_wanted;

/* `wanted` is valid only during the call. Any status but GK_OK ends the walk, which returns that status. */
typedef gk_status gk_wanted_fn(void *context, const gk_wanted *wanted);

/* Visits the tensors in the order in which llama.cpp creates them. It visits none if they are not known. */
gk_status gk_arch_walk(const gk_outline *outline, const gk_hparams *hparams, gk_wanted_fn *visit, void *context);

#endif
