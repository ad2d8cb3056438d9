/* Describes a LoRA from PEFT as a GGUF adapter. PEFT adds `scale` times B times A to a matrix of the checkpoint. The
 * base's family moves that matrix's rows and columns, so the rows of B and the columns of A must move with them. The
 * facts are those of PEFT 0.21. */
#ifndef GK_LIBGGUF_IMPORT_ADAPTER_ADAPTER_H
#define GK_LIBGGUF_IMPORT_ADAPTER_ADAPTER_H

#include "libgguf/import/import.h"

#define GK_ADAPTER_WEIGHTS "adapter_model.safetensors"
#define GK_KEY_LORA_ALPHA "adapter.lora.alpha"
#define GK_KEY_INVOCATION "adapter.alora.invocation_tokens"
#define GK_BASE_HINT "`base` names the checkpoint that the adapter was trained on"
#define GK_PEFT_ADVICE "merge it with PEFT's merge_and_unload(), and convert the result"

/* Ends the name of a tensor that an adapter repeats from its base, untrained. */
#define GK_FROZEN ".frozen"

typedef struct gk_lora_pair {
    gk_stored matrix; /* first, so that a transform's part leads to the pair; it stands for the base's matrix */
    const gk_stored *a, *b;
    uint64_t rank;
    uint64_t n_experts; /* a pair for a stack has each expert's rows of A together, and their columns of B in turn */
    double scale;
    bool is_embedding; /* A has a column for each token */
} gk_lora_pair;

static inline bool gk_is_square(const gk_lora_pair *pair)
{
    return pair->a->shape[0] == pair->b->shape[1];
}

/* One of the stored matrices that make a GGUF tensor. */
typedef struct gk_lora_slot {
    const gk_lora_pair *pair; /* NULL if the adapter leaves it alone */
    uint64_t first_row;       /* among the stored rows of all of them */
    uint64_t first_rank;      /* joined matrices each take their own share of the rank */
} gk_lora_slot;

/* A tensor of the base that has lora_a and lora_b. */
typedef struct gk_lora_target {
    gk_transform *transform;
    gk_matrices shape;
    gk_lora_slot *slots; /* one for each part */
    uint64_t rank;
    bool is_flipped; /* A has a column for each stored row, and B a row for each stored column */
    double scale;    /* for B, besides its pair's: the steps', over what llama.cpp applies */
} gk_lora_target;

/* A lora_a or a lora_b, which reads as a stored tensor of F32. */
typedef struct gk_lora_factor {
    gk_stored stored;
    const gk_lora_target *target;
    bool is_for_rows; /* of the target; otherwise it is for its columns */
} gk_lora_factor;

struct gk_adapter {
    json_t *document; /* GK_ADAPTER_FILE */
    gk_config settings;
    bool is_rank_stabilized;
    double alpha; /* for GK_KEY_LORA_ALPHA */

    gk_lora_pair *pairs;
    size_t n_pairs;
    gk_transforms matrices; /* their parts are the pairs */
    gk_lora_target *targets;
    gk_lora_factor *factors;
    bool knows_stacks, has_flipped_stacks;

    /* For merging, the model's keys with the folder's tokenizer. The writer is NULL if that changes none. */
    gk_writer *tuned;
    gk_header tuned_keys;
};

/* What is known of the model that an adapter is for. Any of these may be NULL. */
typedef struct gk_adapter_base {
    const gk_import *import; /* the checkpoint that `model` was opened from */
    const gk_model *model;
    const char *source;  /* a checkpoint, of which only the configuration is read */
    bool is_for_merging; /* whole tensors may then replace the base's, under their own names */
} gk_adapter_base;

/* adapter.c: `job` must be all zeros. Close it even if this fails. */
gk_status gk_import_adapter(gk_import *job, const char *source, const gk_checkpoint_options *options,
                            const gk_adapter_base *base, gk_error *err);
void gk_adapter_free(gk_adapter *adapter);

/* Whether a folder has an adapter, and no model's weights. */
bool gk_is_adapter_folder(const char *source, const gk_checkpoint_options *options);

/* settings.c: reads GK_ADAPTER_FILE, and refuses what is not a plain LoRA. */
gk_status gk_adapter_read_settings(gk_import *job, gk_error *err);

/* Gives the rank and the scale of a module's pair. */
gk_status gk_adapter_module(const gk_adapter *adapter, const char *module, uint64_t *rank, double *scale,
                            gk_error *err);

/* pairs.c: finds the pairs among the stored tensors, and marks those. */
gk_status gk_adapter_find_pairs(gk_import *job, gk_error *err);

/* Writes the name of the base's tensor that a stored one, which is in no pair, replaces. Returns whether it was
 * trained. */
bool gk_adapter_replaced_name(const gk_adapter *adapter, const gk_stored *stored, char name[GK_NAME_BYTES]);

/* base.c: these fill in the family, the configuration, the keys and the hyperparameters of `base`, which must be all
 * zeros. Close it even if they fail. The first takes NULL for the base that the adapter itself names. */
gk_status gk_describe_checkpoint(gk_import *base, const char *source, gk_import *adapter, gk_error *err);
gk_status gk_describe_model(gk_import *base, const gk_model *model, gk_error *err);

/* factors.c: completes a target whose transform has its shape, with the base that `job` describes. */
gk_status gk_lora_target_start(const gk_import *job, gk_lora_target *target, gk_error *err);

/* Adds the target's lora_a and lora_b to the job's transforms. */
gk_status gk_lora_target_add(gk_import *job, const gk_lora_target *target, gk_lora_factor factors[2], gk_error *err);

#endif
