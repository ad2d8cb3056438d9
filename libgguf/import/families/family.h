/* A family says how checkpoints of one class of transformers become a GGUF model. Tables say most of it, and hooks do
 * the rest. The shapes of the tensors are not here, since libgguf/arch/ has them.
 *
 * The facts are those of transformers 5, and of llama.cpp at commit f5e6915. */
#ifndef GK_LIBGGUF_IMPORT_FAMILIES_FAMILY_H
#define GK_LIBGGUF_IMPORT_FAMILIES_FAMILY_H

#include "libgguf/import/tensors/transform.h"

#include <ggufkit/checkpoint.h>

#define GK_NAME_BYTES 256

typedef struct gk_rope gk_rope;

/* Gives tensors of the checkpoint their GGUF names. A table of these ends with {0}.
 *
 * `from` leaves out wrappers such as "model." and "transformer.". It may hold "{layer}", which puts "blk.N." before
 * `to`, and "{expert}", which stacks all the experts' tensors in one. Both names leave out ".weight" and ".bias", so
 * one row serves both. The first row that matches applies, and so do the rows just after it with the same `from`. */
typedef struct gk_tensor_map {
    const char *from;
    const char *to;                 /* if it holds "{layer}" too, it gets no "blk.N." */
    const gk_transform_step *steps; /* GK_STEPS(...), or NULL to copy the tensor */
    const char *default_suffix;     /* if not NULL, the stored name may have no suffix, and `to` then gets this one */
    uint8_t part, n_parts; /* `n_parts` consecutive rows, numbered by `part`, join their tensors before the steps */
} gk_tensor_map;

typedef enum gk_key_map_kind {
    GK_COPY_COUNT,         /* a u32 above 0 */
    GK_COPY_COUNT_OR_ZERO, /* a u32 */
    GK_COPY_REAL,          /* an f32 above 0 */
    GK_COPY_ANY_REAL,      /* a finite f32 */
    GK_COPY_BOOL,          /* true or false, which 1 and 0 may stand for */
    GK_COPY_STRING,
    GK_COPY_DENSE_LAYERS, /* a u32 that counts the "dense" layers of a list, after which all must be "sparse" */
} gk_key_map_kind;

/* Copies a member of config.json to the GGUF key ARCHITECTURE.`to`. A table of these ends with {0}. If several rows
 * have the same `to`, the first that writes it wins. */
typedef struct gk_key_map {
    const char *from;  /* or NULL, to write `constant` */
    const char *alias; /* another spelling of `from`, or NULL */
    const char *to;
    gk_key_map_kind kind;
    bool is_optional;     /* a missing member writes no key */
    bool is_per_layer;    /* the member may also be a list with an item for each layer, which becomes an array */
    uint8_t factor;       /* if not 0, a count is multiplied by this */
    const char *times;    /* if not NULL, a count is multiplied by this member */
    const char *constant; /* GK_JSON(): one value, or a list that becomes an array */
    const char *choices;  /* GK_JSON(): the strings that the member or its items may be, and what to write for each */
} gk_key_map;

/* A "rope_type" of config.json that llama.cpp can apply. import.h has the functions. */
typedef struct gk_rope_scaling {
    const char *name;
    gk_status (*write)(const gk_rope *rope, gk_error *err);
} gk_rope_scaling;

/* For an architecture that reads which layers slide from a list. "layer_types" gives the list. Without that, the last
 * layer of each period has full attention, where "sliding_window_pattern" overrides the period. */
typedef struct gk_sliding_list {
    bool is_written;
    bool is_needed;  /* llama.cpp cannot run the architecture unless a layer slides */
    bool full_first; /* the first layer of each period has full attention, and not the last */
    uint32_t period; /* 0 if there must be "layer_types" */
} gk_sliding_list;

#define GK_TENSOR_TABLES(...) ((const gk_tensor_map *const[]){__VA_ARGS__, NULL})
#define GK_KEY_TABLES(...) ((const gk_key_map *const[]){__VA_ARGS__, NULL})
#define GK_ROPE_SCALINGS(...) ((const gk_rope_scaling[]){__VA_ARGS__, {0}})

/* The members of a JSON object, without its braces. To join two, start the second with a comma. */
#define GK_JSON(...) #__VA_ARGS__

/* Only the first three fields are required. An array of families ends with {0}. */
typedef struct gk_family {
    const gk_tensor_map *const *tensors; /* earlier tables override later ones */
    const gk_key_map *const *keys;       /* the keys of the heads' sizes, of windows and of rope need no row */
    gk_family_info info;
    const char *const *other_classes; /* GK_KEYS(): more classes or model types that name the same computation */

    /* The configuration. Converting warns of any member that nothing reads, or refuses it. */
    const char *defaults;            /* GK_JSON(): the values that transformers takes for missing members */
    const char *fixed;               /* GK_JSON(): what llama.cpp has built in: a value, or a list of equivalent ones */
    const char *const *ignored_keys; /* GK_KEYS(): members that change nothing that the model computes */
    const char *spellings;           /* GK_JSON(): "own name": "usual name", for members that shared code reads */
    const char *const *sections;     /* GK_KEYS(): objects whose members are read, and named above, as "OUTER.INNER" */
    const char *tokenizer_class;     /* the class that transformers uses if the tokenizer's files name none */
    const char *adopted_code;        /* a class in "auto_map" that is known to compute what transformers' own does */

    /* What llama.cpp can do for this architecture. */
    const gk_rope_scaling *rope_scalings; /* NULL means linear and YaRN */
    gk_sliding_list sliding_list;
    bool has_sliding_rope;        /* sliding layers have a base of their own, and no scaling */
    bool has_sliding_rope_length; /* they also have their own "partial_rotary_factor" */
    bool window_is_opt_in;        /* "sliding_window" counts only if "use_sliding_window" is true */
    bool has_own_layers;          /* the family's rows or write_keys() deal with "layer_types" and "sliding_window" */
    bool has_own_rope;  /* they deal with all of rope, or these checkpoints have none though the architecture may */
    bool strips_blanks; /* llama.cpp strips the blanks after the added tokens of a SentencePiece vocabulary */

    bool is_foreign; /* transformers lacks the class, so any member that nothing reads is refused */

    /* Where one class needs several architectures or tables, this returns the family that suits the language model's
     * part of config.json, which need not be in any array, or NULL for this one. */
    const struct gk_family *(*variant)(const gk_checkpoint *checkpoint, const json_t *config);
    /* The variant that joins no matrices, for quantized or rotated ones, and to adapt a model that has them apart. */
    const struct gk_family *unjoined;
    /* Writes the keys that no table can. It is called just after the tables' keys are copied. What either has written
     * of the heads' sizes and rope.dimension_count stays, and only the rest comes from the usual members. */
    gk_status (*write_keys)(gk_import *job, gk_error *err);
    /* Writes the keys that depend on which tensors are stored, such as those of prediction layers. It is called before
     * the tensors are mapped, and job->hparams is read again after it. */
    gk_status (*write_stored_keys)(gk_import *job, gk_error *err);
    /* Returns the name by which the tables know a stored tensor: `name`, which has no prefixes, or else `buffer`. */
    const char *(*rename)(const gk_import *job, const char *name, char buffer[GK_NAME_BYTES]);
    /* Whether the model needs a tensor without which llama.cpp would load it, and then crash or compute wrongly. */
    bool (*needs)(const gk_import *job, const char *gguf_name);
    /* Adds keys or tensors, once all the others and the tokenizer are there. */
    gk_status (*finish)(gk_import *job, gk_error *err);
    /* Gives general.name its final form, in place of gk_metadata_hide_phi3(). */
    gk_status (*adjust_name)(gk_import *job, gk_error *err);
} gk_family;

/* Finds a family by its model type or its class, in any letter case. Returns NULL if there is none. */
const gk_family *gk_family_find(const char *name);

/* Returns the row that makes the GGUF tensor `to`, or NULL. */
const gk_tensor_map *gk_family_map_to(const gk_family *family, const char *to);

/* Gives all of Q, then of K and then of V, from rows that have each KV head's queries, key and value together. */
gk_selector gk_select_ungrouped;

/* Tables that many families share. */
extern const gk_tensor_map gk_decoder_tensors[];   /* Llama's names, without any steps */
extern const gk_tensor_map gk_expert_tensors[];    /* the router, the experts and the shared expert, under "mlp." */
extern const gk_tensor_map gk_interleaved_heads[]; /* Llama's Q and K, where llama.cpp's rope pairs neighbours */
extern const gk_tensor_map gk_mixtral_tensors[];   /* the router and the experts, under "block_sparse_moe." */
extern const gk_tensor_map gk_post_norms[];        /* the norms of what attention and the feed-forward block give */
extern const gk_key_map gk_size_keys[];            /* the numbers of layers and heads, the context and the width */
extern const gk_key_map gk_decoder_keys[];         /* the feed-forward length and the epsilon of RMS norms */
extern const gk_key_map gk_expert_keys[];          /* the numbers of experts, in all and in use */
extern const gk_key_map gk_layer_norm_keys[];      /* as gk_decoder_keys, for layer norms */
extern const gk_key_map gk_sigmoid_router_keys[];  /* dense layers, groups of experts, and how weights are scaled */
extern const gk_key_map gk_shared_expert_keys[];   /* the lengths of experts, and the number of shared ones */

extern const gk_tensor_map gk_prediction_tensors[]; /* what a prediction layer has beyond the others */

/* The rows for a block whose experts are stored as one tensor, with the gate's rows before the up projection's. */
// clang-format off
#define GK_STACKED_EXPERTS(block)                                                                            \
    {.from = block ".experts.gate_up_proj", .to = "ffn_gate_exps", GK_STEPS(GK_SLICE_ROWS(0, 2)), ".weight"}, \
    {.from = block ".experts.gate_up_proj", .to = "ffn_up_exps", GK_STEPS(GK_SLICE_ROWS(1, 2)), ".weight"},   \
    {.from = block ".experts.down_proj", .to = "ffn_down_exps", .default_suffix = ".weight"}

#define GK_SHARED_EXPERT(block)                           \
    {.from = block ".gate_proj", .to = "ffn_gate_shexp"}, \
    {.from = block ".up_proj", .to = "ffn_up_shexp"},     \
    {.from = block ".down_proj", .to = "ffn_down_shexp"}

#define GK_DENSE_LAYER_KEYS                                                                                            \
    {.from = "mlp_layer_types", .to = "leading_dense_block_count", .kind = GK_COPY_DENSE_LAYERS, .is_optional = true}, \
    {.from = "first_k_dense_replace", .to = "leading_dense_block_count", .kind = GK_COPY_COUNT_OR_ZERO}
// clang-format on

/* For `rope_scalings`, where the architecture has the tensors that the last two kinds need. */
#define GK_LLAMA3_SCALINGS                                                                                             \
    {"linear", gk_rope_linear}, {"yarn", gk_rope_yarn},                                                                \
    {                                                                                                                  \
        "llama3", gk_rope_llama3                                                                                       \
    }
#define GK_ALL_SCALINGS                                                                                                \
    GK_LLAMA3_SCALINGS,                                                                                                \
    {                                                                                                                  \
        "longrope", gk_rope_longrope                                                                                   \
    }

/* For `choices`: llama.cpp's numbers for expert_gating_func, and the items of attention.sliding_window_pattern. */
#define GK_GATING_FUNCTIONS GK_JSON("softmax" : 1, "sigmoid" : 2)
#define GK_SLIDING_LAYERS GK_JSON("sliding_attention" : true, "full_attention" : false)

/* For `ignored_keys`, where the stored tensors say how many prediction layers there are. */
#define GK_PREDICTION_KEYS "num_nextn_predict_layers", "num_mtp_layers"

/* For the `keys`, `fixed` and `ignored_keys` of an encoder. The last concern the caller, who applies the activation. */
extern const gk_key_map gk_encoder_keys[];
#define GK_ENCODER "\"is_causal\": false, \"is_decoder\": false"
#define GK_ENCODER_IGNORED "sentence_transformers", "sbert_ce_default_activation_function"

/* For `fixed`, where llama.cpp's activation is SiLU. */
#define GK_SILU "\"hidden_act\": [\"silu\", \"swish\"]"
/* Where it is GELU. llama.cpp's, which uses tanh, is within 0.0005 of the exact one. */
#define GK_GELU(member) "\"" member "\": [\"gelu_pytorch_tanh\", \"gelu_new\", \"gelu_fast\", \"gelu\"]"

#endif
