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
#include <ggufkit/types.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gk_backend gk_backend; /* from <ggufkit/backend.h> */

/* The name, type, size and offset of every tensor in one output file. */
typedef struct gk_plan gk_plan;

/* The names that gk_plan_options.type takes, aliases aside. NULL past the last. */
GK_API const char *gk_mix_name(size_t index);

enum {
    GK_PLAN_PURE = 1 << 0,             /* the mix's main type throughout, with none of its rules */
    GK_PLAN_ALLOW_REQUANTIZE = 1 << 1, /* tensors that are already quantized may change type */
    GK_PLAN_REPLACE = 1 << 2,          /* the output may exist, as long as it is not an input */
    GK_PLAN_NO_CHECK = 1 << 3,         /* skip the refusals that rest on what models usually look like */
};

/* Type names take any letter case. The plan keeps no pointer into this struct. */
typedef struct gk_plan_options {
    size_t size;         /* sizeof(gk_plan_options) */
    uint64_t flags;      /* GK_PLAN_... */
    const char *type;    /* a mix, such as "Q4_K_M"; required */
    const char *imatrix; /* the path of an importance matrix, in either form */

    /* "REGEX=TYPE", with PCRE2 patterns that may match anywhere in a name. The first match wins. */
    const char *const *tensor_types;
    size_t n_tensor_types;

    const char *output_tensor_type;
    const char *token_embedding_type;
} gk_plan_options;

/* Plans `model` into a file at `output`, and makes every check that needs no pass over the weights.
 * Writes nothing. The model must outlive the plan. On failure *out is NULL. */
GK_API gk_status gk_plan_create(const gk_model *model, const char *output, const gk_plan_options *options,
                                gk_plan **out, gk_error *err);

/* Accepts NULL. */
GK_API void gk_plan_free(gk_plan *plan);

/* What becomes of one tensor. The plan owns it, and later releases may add fields at the end. */
typedef struct gk_planned_tensor {
    const gk_tensor *source;
    uint64_t offset; /* from the start of the output */
    uint64_t bytes;
    gk_type type;
    gk_type wanted_type; /* differs from `type` if its block did not divide the rows */
    bool weighted;       /* the importance matrix guides its encoding */
} gk_planned_tensor;

/* The mix's proper name, and the output's exact size. */
GK_API const char *gk_plan_type(const gk_plan *plan);
GK_API uint64_t gk_plan_bytes(const gk_plan *plan);

/* Tensors in the output's order. NULL past the last. */
GK_API const gk_planned_tensor *gk_plan_tensor(const gk_plan *plan, size_t index);

/* Warnings from planning, then those of the run. NULL past the last. They last as long as the plan.
 * Like error messages they hold no control character, and are UTF-8. */
GK_API const char *gk_plan_warning(const gk_plan *plan, size_t index);

typedef struct gk_run_options {
    size_t size;    /* sizeof(gk_run_options) */
    size_t threads; /* 0 is one for each CPU that this process may use */

    /* Called on the caller's thread: first with nothing done, then about ten times a second, and last with all done,
     * before the output takes its name. Return false to stop, with GK_ERR_CANCELLED. */
    bool (*progress)(void *context, uint64_t weights_done, uint64_t weights_total);
    void *context;
} gk_run_options;

/* Writes the output. `options` may be NULL. The bytes, and the error for a bad weight, are the same for any
 * number of threads. A failure leaves no new file and changes no old one. A process that may run under a file
 * size limit should ignore SIGXFSZ, to get an error instead. No other thread may use the plan meanwhile. */
GK_API gk_status gk_plan_run(gk_plan *plan, const gk_backend *backend, const gk_run_options *options, gk_error *err);

/* Decodes `n_rows` rows into `weights`, which has room for n_rows * shape[0] floats. Rows are numbered through
 * the whole tensor, expert after expert. The values are ggml's, bit for bit. Threads may share the model. */
GK_API gk_status gk_decode_rows(const gk_model *model, const gk_tensor *tensor, uint64_t first_row, size_t n_rows,
                                float *weights, gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
