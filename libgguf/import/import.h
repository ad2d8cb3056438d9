/* Describes a checkpoint's language model as a GGUF model: its keys, and how each of its tensors is made. Nothing here
 * reads a weight. The stages are in the folders checkpoint/, storage/, metadata/ and tensors/, and families/ tells them
 * what differs between models. A family's file includes this header. */
#ifndef GK_LIBGGUF_IMPORT_IMPORT_H
#define GK_LIBGGUF_IMPORT_IMPORT_H

#include "libgguf/arch/arch.h"
#include "libgguf/container/model.h"
#include "libgguf/import/checkpoint/checkpoint.h"

/* The numbers are llama.cpp's. */
typedef enum gk_pooling {
    GK_POOLING_NONE = 0,
    GK_POOLING_MEAN = 1,
    GK_POOLING_CLS = 2,
    GK_POOLING_LAST = 3,
    GK_POOLING_RANK = 4,
} gk_pooling;

typedef struct gk_adapter gk_adapter;

struct gk_import {
    gk_checkpoint *checkpoint;
    const gk_family *family; /* these five are the checkpoint's */
    const gk_config *config;
    gk_folder *folder;

    gk_adapter *adapter; /* NULL unless the store has an adapter's tensors; see adapter/adapter.h */
    gk_store store;
    gk_writer *writer; /* has the keys */
    gk_transforms transforms;
    const char *precision; /* the mix that changes no matrix's type */
    gk_type repacked;      /* the commonest type of the matrices that keep their quantization; F32 if none does */

    char name[256];     /* the model's, from its folder's */
    gk_hparams hparams; /* what llama.cpp will make of the keys; it is set after the family's write_keys() */

    /* Every layer of the checkpoint has a sliding window. llama.cpp aborts on that, so we write full attention. */
    bool all_layers_slide;
    bool states_causality; /* the configuration says whether attention is causal */
    gk_pooling pooling;
    int64_t answers[2]; /* with GK_POOLING_RANK, the tokens for yes and no */
};

/* `job` must be all zeros. Close it even if this fails. */
gk_status gk_import_text(gk_import *job, const char *source, const gk_checkpoint_options *options, gk_error *err);
gk_status gk_import_projector(gk_import *job, const char *source, const gk_checkpoint_options *options, gk_error *err);
void gk_import_close(gk_import *job);

/* Makes a model whose shards are the files of weights. The model borrows the keys, the tensors' names and the files, so
 * it needs `job` until it calls backing->close(), which a failure does at once. */
gk_status gk_import_assemble(const gk_import *job, const gk_backing *backing, gk_model **out, gk_error *err);

/* Fills a header of zeros with keys that stay the writer's. Free it even if this fails. */
gk_status gk_borrow_keys(gk_header *header, const gk_writer *writer, gk_error *err);

/* ---- The stages, in their order. An error from sizes, attention or rope leaves config.json to the caller. ---- */

/* import.c: loads the checkpoint, and makes the writer. */
gk_status gk_import_start(gk_import *job, const char *source, const gk_checkpoint_options *options, gk_error *err);

gk_status gk_metadata_identity(gk_import *job, const char *type, gk_error *err); /* the first part of the next */
gk_status gk_metadata_general(gk_import *job, gk_error *err);
gk_status gk_metadata_sizes(gk_import *job, gk_error *err);
gk_status gk_metadata_attention(gk_import *job, gk_error *err);
gk_status gk_metadata_rope(gk_import *job, gk_error *err);     /* may add tensors */
gk_status gk_metadata_embedder(gk_import *job, gk_error *err); /* may add a file to the store */

/* mapping.c: makes each stored tensor a part of a transform, by the family's tables. */
gk_status gk_tensors_map(gk_import *job, gk_error *err);

/* shapes.c: gives each transform the shape that the architecture needs, and checks its parts against that. */
gk_status gk_tensors_check(gk_import *job, gk_error *err);

/* hadamard.c: writes the keys for matrices that were rotated. */
gk_status gk_tensors_rotations(gk_import *job, gk_error *err);

/* repack.c: gives quantized matrices the types that hold them exactly, and adds the scales that go with those. */
gk_status gk_tensors_repack(gk_import *job, gk_error *err);

/* shapes.c: leaves out an output matrix that llama.cpp would not use, and then calls gk_transforms_order(). */
gk_status gk_tensors_finish(gk_import *job, gk_error *err);

/* general.c: writes the size and the file type, and sets `precision`. */
gk_status gk_metadata_summary(gk_import *job, gk_error *err);

/* ---- For the stages and the families' hooks ---- */

/* mapping.c: for an adapter. The first marks the tensors that the user leaves out. The second makes one tensor a part
 * of a transform as if it had this name, or else counts it as the projector's. */
gk_status gk_tensors_skip(gk_import *job, gk_error *err);
gk_status gk_tensors_place(gk_import *job, const gk_stored *stored, const char *name, size_t *n_vision, gk_error *err);

/* shapes.c: gives one transform a shape, and checks its parts against that. */
gk_status gk_tensor_give_shape(gk_import *job, gk_transform *t, const uint64_t *shape, gk_error *err);

gk_status gk_metadata_name(gk_import *job, gk_error *err);

/* gk_metadata_general() calls these. `base` names the base model if the card does not, or is NULL. */
gk_status gk_metadata_sampling(gk_import *job, gk_error *err);
gk_status gk_metadata_provenance(gk_import *job, const json_t *base, gk_error *err);

/* extras.c: calls `read` with a file's members, unless it is left out or absent, and refuses any that stay unread. */
typedef gk_status gk_extra_reader(gk_import *job, const gk_config *config, gk_error *err);
gk_status gk_checkpoint_extra(gk_import *job, const char *name, gk_need need, gk_extra_reader *read, gk_error *err);

/* mapping.c: a stored name without such as "model.", and whether a tensor is a cache or the like, and no weight. */
const char *gk_without_prefixes(const char *name);
bool gk_is_buffer(const char *name);

/* import.c: writes the tokenizer's keys, for a language model of `family` whose embedding has `n_rows`. */
gk_status gk_import_tokenizer(gk_import *job, const gk_family *family, uint64_t n_rows, gk_error *err);

/* shapes.c: describes the keys and the transforms so far. Free the outline even if this fails. */
gk_status gk_import_outline(const gk_import *job, gk_outline *out, gk_error *err);
void gk_import_outline_free(gk_outline *outline);

/* mapping.c: says what the checkpoint would call a GGUF tensor, or one expert of it. */
void gk_stored_name(gk_import *job, const char *gguf_name, size_t expert, char *name, size_t size);

/* mapping.c: whether a tensor that the user has not left out has such a name, where "*" stands for any text. */
bool gk_has_stored(const gk_import *job, const char *pattern);
gk_stored *gk_find_stored(const gk_import *job, const char *pattern); /* the first such one, or NULL */

/* mapping.c: leaves all such tensors out of the model, and returns how many they are. */
size_t gk_leave_out(gk_import *job, const char *pattern);

/* prediction.c: for a family's write_stored_keys(). The first adds the prediction layers that are stored after the
 * last layer to the model. The second leaves them out, with any named "mtp*", and warns of that. */
gk_status gk_keep_prediction_layers(gk_import *job, gk_error *err);
gk_status gk_drop_prediction_layers(gk_import *job, gk_error *err);

/* encoder.c: for an encoder's write_stored_keys(). The first sets rank pooling and the labels if the checkpoint
 * classifies texts. The second leaves out the tensors of heads that llama.cpp cannot run, and warns of that. */
gk_status gk_metadata_classifier(gk_import *job, gk_error *err);
void gk_leave_out_heads(gk_import *job, const char *const *patterns);

/* These write the key ARCHITECTURE.`suffix`. */
gk_status gk_metadata_set(gk_import *job, const char *suffix, gk_value_type type, const void *value, gk_error *err);
gk_status gk_metadata_set_count(gk_import *job, const char *suffix, uint32_t count, gk_error *err);
gk_status gk_metadata_set_real(gk_import *job, const char *suffix, double real, gk_error *err);
gk_status gk_metadata_copy(gk_import *job, const gk_key_map *row, gk_error *err);

bool gk_metadata_has(const gk_import *job, const char *suffix);

/* Returns the count that was written as ARCHITECTURE.`suffix`, or 0. */
uint32_t gk_metadata_count(const gk_import *job, const char *suffix);

/* Returns the id of a token, once the tokenizer is written, or -1 if there is no such token. */
int64_t gk_metadata_token(const gk_import *job, const char *text);

/* attention.c: says which layers slide, by the family's `sliding_list`. It needs job->hparams. */
gk_status gk_sliding_layers(const gk_import *job, bool slides[GK_MAX_LAYERS], gk_error *err);

/* Returns the length of an attention head, for a step. */
double gk_head_length(const gk_import *job);

/* If general.name holds "phi3" or "phi-3", llama.cpp treats the vocabulary as Phi-3's, and fails to load any other.
 * This respells those words as "phi 3". */
gk_status gk_metadata_hide_phi3(gk_import *job, gk_error *err);

/* The kinds of rope scaling, for a family's `rope_scalings`. */
gk_status gk_rope_linear(const gk_rope *r, gk_error *err);
gk_status gk_rope_yarn(const gk_rope *r, gk_error *err);
gk_status gk_rope_yarn_with_any_ramp(const gk_rope *r, gk_error *err); /* these three warn of an unusual ramp */
gk_status gk_rope_yarn_without_magnitude(const gk_rope *r, gk_error *err);
gk_status gk_rope_latent_yarn(const gk_rope *r, gk_error *err);
gk_status gk_rope_deepseek2_yarn(const gk_rope *r, gk_error *err);
gk_status gk_rope_mistral4_yarn(const gk_rope *r, gk_error *err);
gk_status gk_rope_proportional(const gk_rope *r, gk_error *err);
gk_status gk_rope_yarn_with_betas(const gk_rope *r, gk_error *err); /* where llama.cpp reads YaRN's betas */
gk_status gk_rope_mistral_yarn(const gk_rope *r, gk_error *err);    /* the same, and queries grow with the position */
gk_status gk_rope_alpha(const gk_rope *r, gk_error *err); /* "dynamic", where "alpha" raises the base for good */
gk_status gk_rope_llama3(const gk_rope *r, gk_error *err);
gk_status gk_rope_longrope(const gk_rope *r, gk_error *err);

#endif
