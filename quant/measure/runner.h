/* What runs a model. It is built apart from the library and calls nothing in it, so a function that can fail returns
 * NULL, or else the cause, unescaped, which lasts until that thread's next call. */
#ifndef GK_QUANT_MEASURE_RUNNER_H
#define GK_QUANT_MEASURE_RUNNER_H

#include <ggufkit/measure.h>

/* Raise it with any change to this file. */
#define GK_RUNNER_VERSION 5

#define GK_WRITERS 16 /* the texts that a model writes at once */

typedef struct gk_running gk_running; /* a model that has been loaded */

/* What a weight is multiplied by in one product. It lasts for the call that is given it. */
typedef struct gk_product {
    const char *weight;
    const void *input, *routing; /* within a batch, products that agree in both have the same rows */
    size_t length;               /* of a row */
    size_t part;                 /* of the graph; only a survey sets it */
    size_t n_rows;               /* 0 in a survey */
    const float *const *rows;
    const uint32_t *matrices; /* for each row, its expert, or other index in the weight's third dimension */
    const uint32_t *tokens;   /* for each row, its token's place in the batch */
} gk_product;

/* Consecutive parts of a model's graph, which is cut at the end of each layer. */
typedef struct gk_parts {
    size_t first, end;
    const void *before; /* what a run of the same batch that ended at `first` left in `after` */
    size_t before_bytes;
    const void *after; /* the runner sets it, and it lasts until the next batch */
    size_t after_bytes;
} gk_parts;

/* All are called on the thread that called the runner. */
typedef struct gk_runner_hooks {
    void *context;
    bool (*goes_on)(void *context); /* called often; false makes the runner's call fail soon */

    /* NULL, or asked of each product in turn, and answered by a call of `take` before the next. A survey also asks it
     * whether the model has a weight. */
    bool (*wants)(void *context, const char *weight);
    void (*take)(void *context, const gk_product *product);
} gk_runner_hooks;

typedef struct gk_model_facts {
    uint64_t trained_context;
    size_t n_vocabulary;
    int32_t first_token; /* that every chunk starts with, or -1 */
} gk_model_facts;

#define GK_ANY_GPU SIZE_MAX
#define GK_NO_SUCH_GPU "libllama finds no such device, or was built without that backend"

typedef struct gk_gpu_request {
    const char *backend; /* "cuda" or "vulkan" */
    size_t number;       /* among that backend's devices in libllama, or GK_ANY_GPU */
    uint64_t max_buffer; /* or 0 */
} gk_gpu_request;

/* The sums of some rows' outer products. Their lower triangle lies in bands of this many rows, each as wide as its
 * last. */
#define GK_BAND_ROWS 256
typedef struct gk_gpu_sums gk_gpu_sums;

typedef enum gk_trial_stage {
    GK_TRIAL_LOADING,
    GK_TRIAL_PREPARING,
    GK_TRIAL_TOKENIZING,
    GK_TRIAL_RUNNING,
} gk_trial_stage;

/* The caller zeroes it, and sets the first field. */
typedef struct gk_trial {
    bool only_loads;
    gk_trial_stage stage; /* kept up to date, for a caller that outlives a crash */
    bool embeds;          /* the results are an embedding, and not logits */
    size_t n_results;
    size_t faulty; /* how many of those are NaN or infinite */
} gk_trial;

struct gk_runner {
    uint32_t version; /* stays first */

    const char *(*start)(void); /* once, before the rest */

    /* Close *out even after a failure. */
    const char *(*open)(const char *path, const gk_runner_hooks *hooks, gk_running **out, gk_model_facts *facts);
    void (*close)(gk_running *model); /* accepts NULL */

    /* *tokens is from malloc(), even after a failure. */
    const char *(*tokenize)(gk_running *model, const char *text, size_t length, bool parse_special, int32_t **tokens,
                            size_t *n_tokens);

    /* Once, before the first batch. */
    const char *(*prepare)(gk_running *model, size_t chunk_tokens, size_t batch_tokens, size_t threads);

    /* Runs the batch of a chunk that starts at `position`, in a model with no hook for products. Only its last
     * `n_outputs` tokens pass through the whole model. Unless `logits` is NULL, it gets a row for each, which lasts
     * until the next batch.
     */
    const char *(*run)(gk_running *model, const int32_t *tokens, size_t n_tokens, size_t position, size_t n_outputs,
                       const float **logits);

    /* These serve a model with hooks for its products. The first goes once through a chunk of those tokens, and
     * computes nothing. The hooks see the products of its first batch. The second runs some parts of the model on a
     * batch, after it has run them on the chunk's earlier batches. If libllama can run the model's layer for
     * multi-token prediction, that belongs to the last part. */
    const char *(*survey)(gk_running *model, const int32_t *tokens);
    const char *(*run_parts)(gk_running *model, const int32_t *tokens, size_t n_tokens, size_t position,
                             gk_parts *parts);

    /* The first, before a survey, has `run_parts` multiply by weights on a GPU, and keeps *use up to date from then on.
     * If it fails, the model goes on with the CPU. Each weight stays on the GPU until the second is called. */
    const char *(*use_gpu)(gk_running *model, const gk_gpu_request *request, gk_device_use *use);
    void (*drop_weights)(gk_running *model);

    /* Sums on that GPU. The first returns NULL if the CPU must do them. The second takes up to GK_BAND_ROWS rows. The
     * third stores them, unless `bands` is NULL, and frees them. If it returns false they are lost, and the first
     * returns NULL from then on. */
    gk_gpu_sums *(*start_sums)(gk_running *model, size_t length);
    void (*add_sums)(gk_gpu_sums *sums, const float *rows, size_t n_rows);
    bool (*end_sums)(gk_gpu_sums *sums, float *bands);

    /* These let a prepared model write. The first puts a question in the model's chat template, if libllama can apply
     * that, in a text that lasts until the next call. The third adds a token at `position` to each of `count` texts,
     * and gives a row of logits for each. With a `count` of 0 it frees the texts. */
    const char *(*ask)(gk_running *model, const char *question, const char **text);
    bool (*ends_turn)(const gk_running *model, int32_t token);
    const char *(*write)(gk_running *model, const int32_t *tokens, size_t count, size_t position, const float **logits);

    /* Loads a model of any kind, and runs a few tokens on one thread. It frees nothing: the process is to end. */
    const char *(*try_model)(const char *path, gk_trial *trial);
};

#endif
