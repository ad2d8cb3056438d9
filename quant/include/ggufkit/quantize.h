/* Quantizing a model: make a plan, read it if you like, and run it.
 *
 *     gk_plan_options options = {.size = sizeof options, .type = "Q4_K_M"};
 *     gk_plan *plan;
 *     if (gk_plan_create(model, "out.gguf", &options, &plan, &err) == GK_OK) {
 *         status = gk_plan_run(plan, backend, NULL, &err);
 *         gk_plan_free(plan);
 *     }
 *
 * Option structs start with their own size, so that later releases can add fields. Zero every field that
 * you do not set: zero is always the default. */
#ifndef GGUFKIT_QUANTIZE_H
#define GGUFKIT_QUANTIZE_H

#include <ggufkit/gguf.h>
#include <ggufkit/measure.h>
#include <ggufkit/transport.h>
#include <ggufkit/types.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gk_backend gk_backend; /* from <ggufkit/backend.h> */

/* The name, type, size and offset of every tensor in one or more outputs. */
typedef struct gk_plan gk_plan;

/* The names that gk_plan_options.type takes, aliases aside. NULL past the last. */
GK_API const char *gk_mix_name(size_t index);

/* Returns the name of the mix that a value of general.file_type stands for, or NULL if this release knows none. */
GK_API const char *gk_file_type_name(uint64_t file_type);

/* One of llama.cpp's mixes, which are constant. Later releases may add fields at the end. */
typedef struct gk_mix {
    const char *name;
    const char *alias;  /* or NULL */
    uint32_t file_type; /* the value of general.file_type, which is not a tensor type */
    gk_type type;       /* for the tensors that no rule of the mix names */
    bool copies;        /* the mix is COPY, which keeps every type; the two fields above then mean nothing */

    /* The embedding and the output are Q8_0. All else, and the file type, are those of another mix. */
    bool has_large_ends;
} gk_mix;

/* Finds a mix by its name or alias, in any letter case. Returns NULL if there is none. */
GK_API const gk_mix *gk_mix_find(const char *name);

enum {
    GK_PLAN_PURE = 1 << 0,             /* the mix's main type throughout, with none of its rules */
    GK_PLAN_ALLOW_REQUANTIZE = 1 << 1, /* tensors that are already quantized may change type */
    GK_PLAN_REPLACE = 1 << 2,          /* replace an output that is no input, or an earlier run's work */
    GK_PLAN_NO_CHECK = 1 << 3,         /* skip the refusals that rest on what models usually look like */
    GK_PLAN_NO_FALLBACK = 1 << 4,      /* fail if a tensor cannot have the type that is wanted for it */
    GK_PLAN_LEAVE_OUTPUT = 1 << 5,     /* output.weight keeps its type */
    GK_PLAN_KEEP_SPLIT = 1 << 6,       /* write the input's shards, as OUTPUT-00001-of-0000N.gguf */
    GK_PLAN_RESUME = 1 << 7,           /* go on with what an earlier run left, if anything; see gk_plan_run() */

    /* Behave as llama-quantize does: a request that it ignores, such as a pattern that matches nothing, only warns, and
     * an output that is a symbolic link is written through. */
    GK_PLAN_LLAMA_QUANTIZE = 1 << 8,

    GK_PLAN_METADATA_SHARD = 1 << 9, /* write shards, with no tensor in the first */
};

/* Names of types take any letter case. A list ends with NULL, or is NULL. The plan keeps no pointer into this.
 * The context of `transport` must outlive the plan, but `backend` and `measuring` are used only while planning. */
typedef struct gk_plan_options {
    size_t size;        /* sizeof(gk_plan_options) */
    uint64_t flags;     /* GK_PLAN_... */
    const char *type;   /* a mix, such as "Q4_K_M", or several with commas between; required without a target */
    const char *effort; /* "fast", "default" or "best" */

    /* The path of an importance matrix, in either form. Either list selects its entries by parts of their names. */
    const char *imatrix;
    const char *const *include_weights;
    const char *const *exclude_weights;

    /* Each is "REGEX=TYPE", with a PCRE2 pattern that may match anywhere in a name, or "@PATH" for a recipe: a file of
     * such rules, or a model whose types are copied. The first match wins. */
    const char *const *tensor_types;
    const char *output_tensor_type;
    const char *token_embedding_type;

    const char *prune_layers;         /* the layers to drop: "20,21,22" */
    const char *const *key_overrides; /* each is "KEY=TYPE:VALUE", where TYPE is int, float, bool or str */

    /* With either limit, the output is shards named OUTPUT-00001-of-0000N.gguf. The size counts a whole file. A tensor,
     * or the metadata, that is larger on its own gets a larger shard, with a warning. Shards of an earlier set with the
     * same prefix count as an output that exists, and GK_PLAN_REPLACE removes them. */
    uint64_t max_shard_bytes;
    uint64_t max_shard_tensors;

    const gk_transport *transport; /* for an importance matrix or a model of types that is a URL */

    /* The path of a file that gk_calibrate() wrote with covariances. Weights are then rounded with error feedback, on
     * the CPU and through OpenBLAS, so the bytes may differ from machine to machine, and the run cannot be
     * split into parts. It also serves as the importance matrix, if none is given. Planning and running set
     * OpenBLAS's thread count, for the whole process. */
    const char *calibration;

    /* Either target replaces `type`: each tensor gets the type that does the least harm within that size, which counts
     * whole files. Planning then encodes sampled rows, on `backend` (which it needs) with `threads` threads. */
    uint64_t target_bytes;
    double target_bits_per_weight;
    const gk_backend *backend;
    size_t threads;

    /* This process does only its share of the work, counting from 1. See gk_plan_run(). */
    uint32_t part, n_parts;

    /* The path of a text or GK_AUTO_TEXT, in place of `calibration`. Planning checks the whole request first. If any
     * tensor would gain, it then loads the model, which needs `runner`. Running the plan passes the text through one
     * layer at a time, and rounds that layer, which may take hours. Files in the output's folder (or the working one)
     * hold one layer's covariances, the text's activations and, unless the model is uncompressed GGUF files on this
     * machine, a copy of one layer. `measuring` may be NULL. With a target, planning itself runs the model on a sample
     * of the text; its `progress` follows that run, and can cancel the planning. */
    const char *calibration_text;
    const gk_runner *runner;
    const gk_measure_options *measuring;

    /* The path that you will give to gk_plan_save_recipe(), if a bad one should be refused before calibrating. */
    const char *recipe_path;
} gk_plan_options;

/* Plans one output for each mix, and makes every check that needs no pass over the weights. Writes nothing.
 * "{type}" in `output` stands for the mix's name, and several mixes need it. With a NULL `output` the plan can only
 * be read, and the lack of an importance matrix is just a warning.
 * The model must outlive the plan. On failure *out is NULL. */
GK_API gk_status gk_plan_create(const gk_model *model, const char *output, const gk_plan_options *options,
                                gk_plan **out, gk_error *err);

/* Accepts NULL. */
GK_API void gk_plan_free(gk_plan *plan);

/* The plan owns these two structs, and later releases may add fields at their ends. */
typedef struct gk_planned_output {
    const char *type; /* the mix's proper name */
    uint64_t bytes;   /* the exact size of all its files */
    size_t n_files;
    const char *const *paths;   /* NULL in a plan with no `output` */
    const uint64_t *file_bytes; /* the size of each file */
} gk_planned_output;

typedef struct gk_planned_tensor {
    const gk_tensor *source;
    const char *name; /* the source's, unless it is renamed, or pruning renumbers its layer */
    size_t file;      /* which of its output's files holds it, from 0 */
    uint64_t offset;  /* from the start of that file */
    uint64_t bytes;
    gk_type type;
    gk_type wanted_type;   /* differs from `type` in a fallback */
    bool lacks_importance; /* the cause of a fallback; if false, the block does not divide the rows */
    bool weighted;         /* the importance matrix guides its encoding */
    bool feedback;         /* it is rounded with error feedback; a run clears this if it has to fall back */
} gk_planned_tensor;

/* Outputs are in the order of gk_plan_options.type, and tensors in that of the files. NULL past the last. */
GK_API const gk_planned_output *gk_plan_output(const gk_plan *plan, size_t output);
GK_API const gk_planned_tensor *gk_plan_tensor(const gk_plan *plan, size_t output, size_t index);

/* Warnings from planning, then those of the run. NULL past the last. They last as long as the plan.
 * Like error messages they hold no control character, and are UTF-8. */
GK_API const char *gk_plan_warning(const gk_plan *plan, size_t index);

/* Writes a recipe for each output, which gives every tensor the type that it has there. `path` is treated as an
 * output's is: it may hold "{type}", and replaces a file only under GK_PLAN_REPLACE. It may never be an input or one of
 * the plan's outputs. */
GK_API gk_status gk_plan_save_recipe(const gk_plan *plan, const char *path, gk_error *err);

typedef struct gk_run_options {
    size_t size;    /* sizeof(gk_run_options) */
    size_t threads; /* 0 is one for each CPU that this process may use */

    /* Called on the caller's thread, and may read the plan: first with what an earlier run did, then about ten times a
     * second, and last with all done, before any output takes its name. It falls back to 0 if the earlier work
     * proves to be damaged. Return false to stop, with GK_ERR_CANCELLED. */
    bool (*progress)(void *context, uint64_t weights_done, uint64_t weights_total);
    void *context;
} gk_run_options;

/* Writes the outputs, reading each weight once. `options` may be NULL, but not `backend`. The bytes, and the error for
 * a bad weight, are the same for any number of threads. No file takes its name until all are whole, and none
 * does if the model, the importance matrix or the calibration file has changed since it was opened.
 *
 * Under GK_PLAN_RESUME, or else once it has lasted two seconds, a run keeps its work in files beside the outputs. They
 * stay if it is killed or cancelled, or meets an error that may pass, such as a full disk. A plan with GK_PLAN_RESUME
 * goes on from them, or fails if they are of another input or request; any other plan fails with GK_ERR_EXISTS, or
 * under GK_PLAN_REPLACE discards them.
 *
 * A plan with `n_parts` writes only its share, and GK_OK means that the share is done. The run that completes the last
 * share verifies the files and names them. Every part needs the same request, and a file system that all can reach.
 *
 * It holds every output file open. A process that may run under a file size limit should ignore SIGXFSZ, to get an
 * error instead. No other thread may use the plan meanwhile. */
GK_API gk_status gk_plan_run(gk_plan *plan, const gk_backend *backend, const gk_run_options *options, gk_error *err);

/* Returns the backend that the last run used: the one that it was given or, for "auto", the CPU or the GPU that it
 * chose. It lasts as long as the given backend. It is NULL before a run. */
GK_API const gk_backend *gk_plan_backend(const gk_plan *plan);

/* Returns where the plan runs the model on its `calibration_text`, or NULL if it does not. A run updates it. */
GK_API const gk_device_use *gk_plan_calibration_device(const gk_plan *plan);

/* Whether the last run gave the outputs their names. Of several parts, only the last to finish does. */
GK_API bool gk_plan_is_published(const gk_plan *plan);

/* How far the work on a plan's outputs has come. The caller sets `size`, so that later releases may add fields. */
typedef struct gk_work_state {
    size_t size;              /* sizeof(gk_work_state) */
    uint64_t resumed_weights; /* under GK_PLAN_RESUME, the weights that an earlier run had done */

    /* Only a plan with `n_parts` sets the rest. */
    bool is_published;  /* some part has given the outputs their names */
    uint32_t publisher; /* the part that is publishing, or was stopped while it did; or 0 */

    /* For each part, indexed from 1 (item 0 is unused). It lasts until the next call, or until the plan is freed. */
    const bool *is_awaited;
} gk_work_state;

/* Reads what runs have left beside the outputs, and changes no file. Before the plan has run, this fails if what it
 * finds would stop the run. No other thread may use the plan meanwhile. */
GK_API gk_status gk_plan_work_state(gk_plan *plan, gk_work_state *state, gk_error *err);

/* Decodes `n_rows` rows into `weights`, which has room for n_rows * shape[0] floats. Rows are numbered through
 * the whole tensor, expert after expert. The values are ggml's, bit for bit. Threads may share the model. */
GK_API gk_status gk_decode_rows(const gk_model *model, const gk_tensor *tensor, uint64_t first_row, size_t n_rows,
                                float *weights, gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
