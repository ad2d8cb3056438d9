/* Running models on a text: to calibrate one, or to compare two.
 *
 * The text is a file or a pipe of up to 120 MiB, in UTF-8 or in the UTF-16 or UTF-32 that its byte order mark names. It
 * is cut into chunks of tokens, each of which starts with an empty context, and a short last one is dropped. A model
 * must be uncompressed GGUF files on this machine. It runs in libllama, and unlike the rest of ggufkit that
 * library may abort on a bad model. */
#ifndef GGUFKIT_MEASURE_H
#define GGUFKIT_MEASURE_H

#include <ggufkit/findings.h>
#include <ggufkit/gguf.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gk_runner gk_runner;

/* Loads the optional module that holds libllama, and takes over that library's log. It stays for the life of the
 * process. GGUFKIT_LLAMA_MODULE in the environment names another file to load. Threads may call this at once. */
GK_API gk_status gk_runner_load(const gk_runner **out, gk_error *err);

/* Has libllama load a model and run a few tokens on the CPU, and adds a finding if it refuses, crashes or gives NaN.
 * That happens in a child process, made by fork(), so no other thread may be in libllama. The model must be in
 * uncompressed files on this machine. A file that goes with a model, such as a projector, only gets a note. */
GK_API gk_status gk_check_loading(const gk_runner *runner, const gk_model *model, gk_findings *findings, gk_error *err);

#define GK_LEAST_CHUNK_TOKENS 8

/* In place of a calibration text's path, this has the model write a text from built-in prompts and a fixed seed.
 * Without `max_chunks` it has four times as many tokens as the longest row has weights, and at least 32,768. */
#define GK_AUTO_TEXT "auto"

enum {
    GK_MEASURE_PARSE_SPECIAL = 1 << 0, /* chat markers in the text are special tokens */
    GK_MEASURE_NO_CHECK = 1 << 1,      /* run a model in which gk_check_headers() finds errors */

    /* Only for gk_calibrate(). */
    GK_MEASURE_COVARIANCE = 1 << 2, /* add what gk_plan_options.calibration needs; this sets OpenBLAS to one thread */
    GK_MEASURE_REPLACE = 1 << 3,    /* replace an output that is no input */
    GK_MEASURE_RESUME = 1 << 4,     /* go on from the last layer that an earlier run finished, if there is one */
};

/* Zero it, set `size`, and then set what is wanted. */
typedef struct gk_measure_options {
    size_t size;           /* sizeof(gk_measure_options) */
    uint64_t flags;        /* GK_MEASURE_... */
    uint64_t max_chunks;   /* 0 is all of the text */
    uint64_t chunk_tokens; /* from 8 to the model's trained context; 0 is 512, or that context if it is less */
    uint64_t memory;       /* bytes of covariance held at a time; 0 is half of the memory that this process may use */
    size_t threads;        /* 0 is one for each CPU that this process may use */

    /* Called on the caller's thread, up to ten times a second. Return false to stop, with GK_ERR_CANCELLED. */
    bool (*progress)(void *context, uint64_t done, uint64_t total);
    void *context;

    /* Only for calibrating: where products with weights and covariances are computed. These are as in
     * gk_backend_options, but a NULL `backend` is the CPU, the devices are libllama's, and of a list only the first is
     * used. The CPU checks every result of a GPU, and does what is wrong or does not fit. If a GPU that is named cannot
     * be used, gk_calibrate() fails, and a plan does without it. */
    const char *backend;
    const char *devices;
    uint64_t max_buffer;
} gk_measure_options;

typedef struct gk_device_use {
    char backend[16];   /* "cpu", "cuda" or "vulkan" */
    char device[128];   /* a GPU's description, or empty */
    char fallback[256]; /* the first reason why work for a GPU went to the CPU, or empty */
} gk_device_use;

typedef struct gk_unreached_expert {
    const gk_tensor *tensor; /* the model's */
    uint64_t expert;
} gk_unreached_expert;

/* Only the library makes these, so later releases may add fields at the end. */
typedef struct gk_calibration {
    uint64_t n_chunks;
    uint64_t chunk_tokens;
    uint64_t bytes;   /* of the file */
    size_t n_tensors; /* that have an entry */
    size_t n_groups;  /* the most passes over the text that a layer's covariances took */
    size_t n_unreached;
    const gk_unreached_expert *unreached; /* a tensor's are together, in rising order */
    size_t n_resumed_layers;              /* that an earlier run had finished */
    bool has_covariance;
    bool skips_prediction; /* the model has layers for multi-token prediction, which libllama could not run */
    gk_device_use ran_on;  /* empty after a merge */
} gk_calibration;

/* Writes an importance matrix, which appears whole or not at all. `options` and `out` may be NULL. On failure *out is
 * NULL. The text passes through one layer at a time, and its activations lie in files in the output's folder. Under
 * GK_MEASURE_RESUME, or once it has lasted ten seconds, a run keeps its work there if it is stopped. */
GK_API gk_status gk_calibrate(const gk_runner *runner, const gk_model *model, const char *text_path, const char *output,
                              const gk_measure_options *options, gk_calibration **out, gk_error *err);

/* Adds importance matrices of one model, in either form, as if one run had read all their texts. `paths` ends with
 * NULL. Covariances are kept if every file has them. Of `options`, only GK_MEASURE_REPLACE counts. */
GK_API gk_status gk_merge_calibrations(const char *const *paths, const char *output, const gk_measure_options *options,
                                       gk_calibration **out, gk_error *err);

/* Accepts NULL. */
GK_API void gk_calibration_free(gk_calibration *calibration);

/* Means over the tokens in the second half of each chunk, with the standard errors that they would have if tokens were
 * independent. The caller sets `size`, so that later releases may add fields at the end. */
typedef struct gk_evaluation {
    size_t size; /* sizeof(gk_evaluation) */
    uint64_t n_chunks;
    uint64_t chunk_tokens;
    uint64_t n_scored;
    double kld, kld_error;                       /* the KL divergence from the base, in nats */
    double top1_agreement, top1_agreement_error; /* the share of tokens where both find the same one likeliest */
    double perplexity, perplexity_error;
    double base_perplexity, base_perplexity_error;
    double kld_99; /* the 99th percentile of the tokens' divergences */
} gk_evaluation;

/* Compares two models that have the same vocabulary. The base's predictions wait in a file with no name in TMPDIR, at
 * up to 8 bytes for each scored token and each token of the vocabulary. `options` may be NULL. */
GK_API gk_status gk_evaluate(const gk_runner *runner, const gk_model *base, const gk_model *quantized,
                             const char *text_path, const gk_measure_options *options, gk_evaluation *out,
                             gk_error *err);

/* Does the same for several models, with one run of the base. Each result is set as soon as its model has run. */
GK_API gk_status gk_evaluate_each(const gk_runner *runner, const gk_model *base, const gk_model *const *models,
                                  size_t n_models, const char *text_path, const gk_measure_options *options,
                                  gk_evaluation *const *results, gk_error *err);

typedef struct gk_plot_point {
    const char *label;
    uint64_t bytes;
    double kld;
} gk_plot_point;

/* Draws divergence against size as SVG, and saves it as gk_output_save() does. */
GK_API gk_status gk_plot_divergence(const gk_plot_point *points, size_t count, const char *path,
                                    const gk_output_options *options, gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
