/* The stages that write a model's keys from a checkpoint's configuration. */
#ifndef GK_LIBGGUF_IMPORT_METADATA_METADATA_H
#define GK_LIBGGUF_IMPORT_METADATA_METADATA_H

#include "libgguf/arch/hparams.h"
#include "libgguf/import/checkpoint/checkpoint.h"

/* The numbers are llama.cpp's. */
typedef enum gk_pooling {
    GK_POOLING_NONE = 0,
    GK_POOLING_MEAN = 1,
    GK_POOLING_CLS = 2,
    GK_POOLING_LAST = 3,
    GK_POOLING_RANK = 4,
} gk_pooling;

/* Set the first four fields, and zero the rest. */
struct gk_metadata {
    gk_checkpoint *checkpoint;
    const gk_family *family;
    const gk_config *config;
    gk_writer *writer;

    char name[256];     /* the model's, from its folder's */
    gk_hparams hparams; /* what llama.cpp will make of the keys; it is set after the family's write_keys() */

    /* Every layer of the checkpoint has a sliding window. llama.cpp aborts on that, so we write full attention. */
    bool all_layers_slide;
    bool states_causality; /* the configuration says whether attention is causal */
    gk_pooling pooling;
    int64_t answers[2]; /* with GK_POOLING_RANK, the tokens for yes and no */
};

/* ---- The stages, in their order. An error from sizes, attention or rope leaves config.json to the caller. ---- */

gk_status gk_metadata_general(gk_metadata *m, gk_error *err);
gk_status gk_metadata_sizes(gk_metadata *m, gk_error *err);
gk_status gk_metadata_attention(gk_metadata *m, gk_error *err);
gk_status gk_metadata_rope(gk_metadata *m, gk_transforms *transforms, gk_error *err); /* may add tensors */
gk_status gk_metadata_embedder(gk_metadata *m, gk_store *store, gk_error *err);       /* may add a file to the store */

/* general.c: writes the size and the file type, and names the mix that changes no matrix's type. */
gk_status gk_metadata_summary(gk_metadata *m, const gk_transforms *transforms, const char **precision, gk_error *err);

/* ---- For the stages and the families' hooks ---- */

/* These write the key ARCHITECTURE.`suffix`. */
gk_status gk_metadata_set(gk_metadata *m, const char *suffix, gk_value_type type, const void *value, gk_error *err);
gk_status gk_metadata_set_count(gk_metadata *m, const char *suffix, uint32_t count, gk_error *err);
gk_status gk_metadata_set_real(gk_metadata *m, const char *suffix, double real, gk_error *err);
gk_status gk_metadata_copy(gk_metadata *m, const gk_key_map *row, gk_error *err);

/* Returns the count that was written as ARCHITECTURE.`suffix`, or 0. */
uint32_t gk_metadata_count(const gk_metadata *m, const char *suffix);

/* Returns the length of an attention head, for a step. */
double gk_head_length(const gk_metadata *m);

/* If general.name holds "phi3" or "phi-3", llama.cpp treats the vocabulary as Phi-3's, and fails to load any other.
 * This respells those words as "phi 3". */
gk_status gk_metadata_hide_phi3(gk_metadata *m, gk_error *err);

/* The kinds of rope scaling, for a family's `rope_scalings`. */
gk_status gk_rope_linear(const gk_rope *r, gk_error *err);
gk_status gk_rope_yarn(const gk_rope *r, gk_error *err);
gk_status gk_rope_llama3(const gk_rope *r, gk_error *err);
gk_status gk_rope_longrope(const gk_rope *r, gk_error *err);

#endif
