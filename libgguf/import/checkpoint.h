/* A Hugging Face checkpoint, described as a GGUF model: its keys, and where each tensor's weights come from. Nothing
 * here reads a weight. */
#ifndef GK_LIBGGUF_IMPORT_CHECKPOINT_H
#define GK_LIBGGUF_IMPORT_CHECKPOINT_H

#include "libgguf/arch/hparams.h"
#include "libgguf/base/error.h"
#include "libgguf/container/model_parts.h"
#include "libgguf/import/config.h"
#include "libgguf/import/families.h"
#include "libgguf/import/store.h"

/* One matrix or vector of a GGUF tensor: consecutive values of a stored one. */
typedef struct gk_part {
    const gk_stored *stored;
    uint64_t first;
} gk_part;

/* How a GGUF tensor is made. */
typedef struct gk_transform {
    gk_tensor tensor; /* F32, or else the type of all its parts; `index` is set once the order is final */
    float *values;    /* all of it, if it is computed from the configuration; otherwise NULL */
    gk_part *parts;   /* of equal size: one for each expert, or for each row of a reranker's head */
    size_t n_parts;
    const gk_name_row *row;

    float shift, factor; /* each value becomes (value + shift) * factor */
    bool transposed;
    uint64_t head_rows; /* if not 0, in each run of so many rows, row 2i + j is the stored row j * head_rows / 2 + i */
} gk_transform;

typedef struct gk_file_id {
    dev_t device;
    ino_t inode;
} gk_file_id;

/* The numbers are llama.cpp's. */
typedef enum gk_pooling {
    GK_POOLING_NONE = 0,
    GK_POOLING_MEAN = 1,
    GK_POOLING_CLS = 2,
    GK_POOLING_LAST = 3,
    GK_POOLING_RANK = 4,
} gk_pooling;

typedef struct gk_checkpoint {
    gk_checkpoint_options request; /* of use only while it is being opened, as is `folder` */
    gk_folder folder;
    json_t *document;  /* config.json */
    gk_config config;  /* its language model's part, with the family's defaults */
    json_t *settings;  /* the user's changes to it that something must read, by their keys */
    bool has_own_code; /* the checkpoint brings a Python class of its own for the model */
    bool states_causality;
    const gk_family *family;
    gk_store store;
    bool is_fp8;                        /* by the configuration, so that FP8 weights must have scales */
    uint64_t block_rows, block_columns; /* that one scale serves, or 0 for a whole matrix */

    gk_writer *header;
    gk_hparams hparams;
    bool all_layers_slide; /* which llama.cpp aborts on, so none will */
    double query_factor;   /* what the queries must be multiplied by, for llama.cpp's scale to give the checkpoint's */
    gk_pooling pooling;
    int64_t answers[2];       /* with GK_POOLING_RANK, the tokens for yes and no */
    gk_transform *transforms; /* in the end, one for each of the model's tensors, in their order */
    size_t n_transforms;
    gk_names positions;    /* in `transforms`, until they are put in order */
    const char *precision; /* the mix that changes no matrix's type */

    gk_file_id *inputs;
    size_t n_inputs;
} gk_checkpoint;

/* Start from all zeros, and close it even if this fails. */
gk_status gk_checkpoint_describe(gk_checkpoint *c, const char *source, const gk_checkpoint_options *request,
                                 gk_error *err);
void gk_checkpoint_close(gk_checkpoint *c);

/* assemble.c: makes a model whose shards are the files of weights. It needs the checkpoint until backing->close(),
 * which a failure calls at once. */
gk_status gk_checkpoint_assemble(const gk_checkpoint *c, const gk_backing *backing, gk_model **out, gk_error *err);

/* inputs.c */
bool gk_checkpoint_has_file(const gk_checkpoint *c, const struct stat *file);

/* ---- The stages of describing, in order ---- */

gk_status gk_import_check_source(const char *source, gk_error *err);            /* inputs.c */
gk_status gk_import_check_skipped_files(const gk_checkpoint *c, gk_error *err); /* extras.c */
gk_status gk_import_config(gk_checkpoint *c, gk_error *err);                    /* identify.c: also finds the family */
gk_status gk_import_refuse_adapter(gk_checkpoint *c, gk_error *err);            /* extras.c */
gk_status gk_import_general(gk_checkpoint *c, gk_error *err);                   /* general.c: the name and the like */

/* A message from these four leaves config.json to the caller. */
gk_status gk_import_quantization(gk_checkpoint *c, gk_error *err); /* scales.c: refuses all but FP8 */
gk_status gk_import_hparams(gk_checkpoint *c, gk_error *err);      /* hyper.c */
gk_status gk_import_attention(gk_checkpoint *c,
                              gk_error *err);              /* attention.c: causality, windows and the queries' scale */
gk_status gk_import_rope(gk_checkpoint *c, gk_error *err); /* rope.c */

gk_status gk_import_embedder(gk_checkpoint *c, gk_error *err); /* embedder.c: pooling, and what follows it */
gk_status gk_import_scales(gk_checkpoint *c, gk_error *err);   /* scales.c: ties FP8 weights to their scales */
gk_status gk_import_names(gk_checkpoint *c, gk_error *err);    /* mapping.c: gives each stored tensor its place */
gk_status gk_import_shapes(gk_checkpoint *c, gk_error *err);   /* shapes.c: holds them to the architecture */
gk_status gk_import_unread(gk_checkpoint *c, gk_error *err);   /* identify.c: judges the rest of config.json */
gk_status gk_import_hadamard(gk_checkpoint *c, gk_error *err); /* hadamard.c */
gk_status gk_import_reranker(gk_checkpoint *c, gk_error *err); /* reranker.c: needs the tokenizer's keys */
gk_status gk_import_order(gk_checkpoint *c, gk_error *err); /* shapes.c: puts the tensors in order, and measures them */
gk_status gk_import_summary(gk_checkpoint *c, gk_error *err); /* general.c: the size and the precision */
gk_status gk_import_inputs(gk_checkpoint *c, gk_error *err);  /* inputs.c */

/* ---- What the stages share ---- */

#define GK_CONFIG_FILE "config.json"
#define GK_MODULES_FILE "modules.json"
#define GK_TRANSFORMER_FILE "sentence_bert_config.json"
#define GK_SENTENCE_FILE "config_sentence_transformers.json"
#define GK_EMBEDDING_FILE "embedding_config.json"
#define GK_CARD_FILE "README.md"
#define GK_MERGE_ADVICE "merge it into its base model first, with PEFT's merge_and_unload()"
#define GK_SKIP_HINT " (`skipped_tensors` REGEX leaves it out)"

void gk_import_warn(const gk_checkpoint *c, const char *format, ...) GK_PRINTF(2, 3);

/* unread.c: fails for the unread members of `file` that are known to change the computation. For those that are not
 * known to be harmless either, it fails if `is_strict`, and warns if not. An error leaves the file to the caller. */
gk_status gk_import_judge_unread(const gk_checkpoint *c, const char *file, const gk_config *config, bool is_strict,
                                 gk_error *err);

/* extras.c: whether the user has left a file out. */
bool gk_import_skips(const gk_checkpoint *c, const char *name);

/* Unless the file is left out or absent, calls `read` with its members, and then judges the unread ones strictly. */
typedef gk_status gk_extra_reader(gk_checkpoint *c, const gk_config *config, gk_error *err);
gk_status gk_import_extra(gk_checkpoint *c, const char *name, gk_need need, gk_extra_reader *read, gk_error *err);

/* Like gk_folder_blame(), and also says how to do without the file. */
gk_status gk_import_blame_extra(const gk_checkpoint *c, const char *name, gk_status status, gk_error *err);

/* These set ARCHITECTURE.`suffix`. */
gk_status gk_import_set(gk_checkpoint *c, const char *suffix, gk_value_type type, const void *value, gk_error *err);
gk_status gk_import_set_count(gk_checkpoint *c, const char *suffix, uint32_t count, gk_error *err);
gk_status gk_import_set_real(gk_checkpoint *c, const char *suffix, double real, gk_error *err);

/* NULL if there is none. Adding one moves the others. */
gk_transform *gk_transform_find(const gk_checkpoint *c, const char *name);
gk_status gk_transform_add(gk_checkpoint *c, const char *name, gk_transform **out, gk_error *err);

/* mapping.c: what the checkpoint would call a GGUF tensor, or one expert of it. */
void gk_stored_name(const gk_checkpoint *c, const char *gguf_name, size_t expert, char *name, size_t size);

#endif
