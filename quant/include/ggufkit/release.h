/* Making a folder that the Hugging Face hub can take as it is: models of many types, their projector and importance
 * matrix, checksums and a model card.
 *
 *     gk_release_options options = {.size = sizeof options, .backend = backend, .load_runner = gk_runner_load};
 *     gk_release *release;
 *     if (gk_release_open("my-model", "my-model-GGUF", &options, &release, &err) == GK_OK) {
 *         status = gk_release_run(release, &err);
 *         gk_release_free(release);
 *     }
 *
 * Unfinished work, and a ledger of what is finished, lie in FOLDER/.cache/huggingface/ggufkit, which the hub's tools do
 * not upload. A later release to the same folder does only what is missing. */
#ifndef GGUFKIT_RELEASE_H
#define GGUFKIT_RELEASE_H

#include <ggufkit/checkpoint.h>
#include <ggufkit/quantize.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    GK_RELEASE_REPLACE = 1 << 0,          /* replace what the folder has, where that would otherwise be refused */
    GK_RELEASE_NO_IMATRIX = 1 << 1,       /* go without importance, and without the usual types that need it */
    GK_RELEASE_ALLOW_REQUANTIZE = 1 << 2, /* the source may be a quantized GGUF */
};

/* Zero it, set `size`, `backend` and `load_runner`, and then set what is wanted. All that it points to must outlive the
 * release. */
typedef struct gk_release_options {
    size_t size;    /* sizeof(gk_release_options) */
    uint64_t flags; /* GK_RELEASE_... */

    /* Mixes, sizes and bit rates, as in "Q4_K_M,12GiB,3.5bpw", or NULL for the usual mixes. The types that the folder
     * holds already stay in the release too. */
    const char *types;

    const char *model_name; /* starts the files' names; by default it comes from the source's name */
    const char *repository; /* "OWNER/NAME" on the hub, for the commands in the card */
    const char *projector;  /* a GGUF projector, in place of a checkpoint's own */

    /* The second is a text, GK_AUTO_TEXT or a file with covariances, and adds error feedback. With neither, the
     * importance matrix comes from GK_AUTO_TEXT, and there is no feedback. */
    const char *imatrix;
    const char *calibration;
    const char *evaluation; /* a text on which to measure each model's divergence from the source */

    /* These are as in gk_plan_options, but only a model that passes `max_shard_bytes` (by default 50 GB) is split. */
    const char *effort;
    const char *const *tensor_types;
    const char *const *key_overrides;
    uint64_t max_shard_bytes;

    /* This process makes only its share of the models, counting from 1. The last part to finish writes the card. */
    uint32_t part, n_parts;

    const gk_checkpoint_options
        *checkpoint;                     /* may be NULL; its transport reads every URL, and its `warn` is not used */
    const gk_measure_options *measuring; /* may be NULL; its `progress` and `threads` are not used */
    const gk_backend *backend;
    size_t threads;

    /* Usually gk_runner_load. It is called only if a model has to run. */
    gk_status (*load_runner)(const gk_runner **out, gk_error *err);

    /* Either may be NULL. Both are called on the caller's thread. `progress` gets a word for the present work, such as
     * "Encoding", and the share of the whole run that is done. It returns false to stop, with GK_ERR_CANCELLED. */
    bool (*progress)(void *context, const char *stage, double fraction);
    void (*warn)(void *context, const char *message);
    void *context;
} gk_release_options;

typedef struct gk_release gk_release;

/* Opens a checkpoint or a GGUF, checks the request and finds what the folder lacks. It writes nothing. On failure *out
 * is NULL. */
GK_API gk_status gk_release_open(const char *source, const char *folder, const gk_release_options *options,
                                 gk_release **out, gk_error *err);

/* Makes what is missing. A model gets its name only once it has passed gk_check_headers() and gk_check_weights().
 * However a run ends, the next one goes on from its work. Call it once. */
GK_API gk_status gk_release_run(gk_release *release, gk_error *err);

/* Accepts NULL. */
GK_API void gk_release_free(gk_release *release);

/* The release owns these two structs, and later releases may add fields at their ends. */
typedef struct gk_released_model {
    const char *type; /* a mix's name, a size or a bit rate */
    const char *file; /* from the folder; the first shard, if there are several */
    size_t n_files;
    uint64_t bytes;                  /* of all its files; an estimate until it is done */
    bool is_done;                    /* it is in the folder, as the request wants it */
    bool is_reused;                  /* an earlier run made it, and it is unchanged */
    size_t n_encoded;                /* the tensors that this run encoded for it; the rest were copied */
    const gk_evaluation *evaluation; /* NULL unless it is measured */
} gk_released_model;

typedef struct gk_release_summary {
    /* Estimates, made by gk_release_open(), of what the run takes. The time is for a CPU, and is rough. */
    uint64_t disk_bytes;
    double seconds;
    uint64_t free_bytes; /* on the folder's disk */

    const char *imatrix, *projector; /* their files, or NULL if the release has none */
    bool is_finished;                /* the run found every model done, and wrote the checksums and the card */
} gk_release_summary;

GK_API const gk_release_summary *gk_release_summarize(const gk_release *release);

/* The models are in the order of `types`, and those that the folder had besides come last. NULL past the last. */
GK_API const gk_released_model *gk_release_model(const gk_release *release, size_t index);

#ifdef __cplusplus
}
#endif

#endif
