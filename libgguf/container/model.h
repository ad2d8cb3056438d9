/* What the rest of libgguf needs from a model, beyond <ggufkit/check.h>. */
#ifndef GK_LIBGGUF_CONTAINER_MODEL_H
#define GK_LIBGGUF_CONTAINER_MODEL_H

#include "libgguf/base/error.h"
#include "libgguf/container/header.h"
#include "libgguf/container/shards.h"
#include "libgguf/container/zeros.h"

#include <ggufkit/check.h>

#include <sys/stat.h>

/* Whether `file` is one of the model's shards. */
bool gk_model_has_file(const gk_model *model, const struct stat *file);

/* Fails if one of the model's local files has changed or been replaced since it was opened. A model of several files
 * also fails if one has lost its name, since that is how the replacement of a whole set begins. */
gk_status gk_model_check_files(const gk_model *model, gk_error *err);

/* Does what gk_model_check_files() does, and also asks the server of each remote file. Call it once, before publishing
 * what was made of the model. */
gk_status gk_model_check_unchanged(const gk_model *model, gk_error *err);

/* Fails with GK_ERR_CANCELLED if the transport that the model was opened with says to stop. */
gk_status gk_model_poll_cancellation(const gk_model *model, gk_error *err);

/* Reads as gk_model_read() does, and records in *zeros any suspicious zeros among the stored bytes. `zeros` may be
 * NULL. */
gk_status gk_model_read_checked(const gk_model *model, const gk_tensor *tensor, uint64_t offset, void *buffer,
                                size_t n_bytes, gk_zeros *zeros, gk_error *err);

/* These give the model, or the tensor, as it was before any adapter was merged into it. */
const gk_model *gk_model_unmerged(const gk_model *model);
const gk_tensor *gk_tensor_unmerged(const gk_model *model, const gk_tensor *tensor);

/* The tensors of one shard, which are consecutive in the model. */
typedef struct gk_span {
    size_t first, end;
} gk_span;

/* Moves on to the next shard that has tensors, or returns false. Start from all zeros. */
bool gk_next_shard(const gk_model *model, gk_span *shard);

typedef struct gk_model_audit {
    gk_findings *findings;
    gk_condition worst; /* a fault that leaves the model no worse than this is a finding, and not a failure */

    /* Adds the findings of each file whose header could be read. */
    gk_status (*check_file)(const gk_header *header, const char *path, gk_findings *findings, gk_error *err);

    const gk_transport *transport; /* or NULL */
} gk_model_audit;

/* Opens a model as gk_model_open() does, but goes on past faults, through every shard. */
gk_status gk_model_open_audited(const char *path, const gk_model_audit *audit, gk_model **out, gk_error *err);

/* Puts a tensor's file and name before the cause in `err`. */
static inline gk_status gk_fail_in_tensor(gk_error *err, gk_status status, const gk_model *model,
                                          const gk_tensor *tensor)
{
    gk_fail_in(err, status, "%s: tensor '%s'", gk_model_shard_path(model, tensor->shard), tensor->name);
    return status;
}

/* ---- The fields of a model, which only the code that builds one should need ---- */

typedef struct gk_model_file {
    gk_source source;
    gk_header header; /* of all but the first, only the names, the size and the alignment are kept */
    gk_split split;
    bool is_read; /* its header and its split keys */
} gk_model_file;

/* A backing reads the tensors of a model whose files are not GGUF, such as a checkpoint. */
typedef struct gk_backing {
    void *context;

    /* As gk_model_read_checked(), with the range checked. Its message names the file and the tensor. */
    gk_status (*read)(void *context, const gk_tensor *tensor, uint64_t offset, void *buffer, size_t n_bytes,
                      gk_zeros *zeros, gk_error *err);
    bool (*has_file)(void *context, const struct stat *file); /* beyond the shards */
    void (*close)(void *context);                             /* closes the shards' sources too */

    const gk_source *documents; /* the local files, other than the shards, that the model was made from */
    size_t n_documents;

    /* A model with adapters merged into it owns these: the base, whose shards it borrows, and then the adapters. */
    gk_model **sources;
    const double *scales; /* of each of those */
    size_t n_sources;
    const gk_header *keys; /* if not NULL, an adapter has changed the base's, and these take their place */
    const gk_tensor *(*origin)(void *context, const gk_tensor *tensor);
} gk_backing;

struct gk_model {
    gk_backing backing; /* all zeros for GGUF files */
    gk_model_file *shards;
    size_t n_shards;
    gk_tensor *tensors;
    size_t n_tensors;
    gk_names tensor_index;
    gk_condition condition;
};

void gk_model_file_close(gk_model_file *file);

#endif
