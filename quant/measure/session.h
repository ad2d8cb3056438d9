/* What calibrating and evaluating share: loading models, cutting the text into chunks, and reporting progress. */
#ifndef GK_QUANT_MEASURE_SESSION_H
#define GK_QUANT_MEASURE_SESSION_H

#include "libgguf/base/error.h"
#include "libgguf/documents/textfile.h"
#include "libgguf/io/source.h"
#include "quant/measure/runner.h"

enum {
    GK_USUAL_CHUNK_TOKENS = 512, /* as in llama-imatrix and llama-perplexity */
    GK_LEAST_WRITTEN_TOKENS = 1 << 15,
};

extern const gk_text_kind gk_text_to_run;

/* Set the first five fields, and zero the rest. It must then stay where it is. */
typedef struct gk_session {
    const gk_runner *runner;
    const gk_model *model;
    const char *copy; /* the path of a file to run in its place, or NULL */
    const char *text_path;
    size_t batch_tokens; /* the most to run at once */

    gk_running *running;
    gk_model_facts facts;
    gk_measure_options options; /* with its threads and its chunks' length settled */
    gk_source text;             /* open only to tell whether the file changes, and closed for a pipe */
    int32_t *tokens;
    size_t n_chunks;
    bool is_unwritten; /* the model is to write the text, and the tokens are zeros until it has */

    /* The runner's hooks of the same names call these, which may change between batches. */
    bool (*wants)(void *hook_context, const char *weight);
    gk_status (*take)(void *hook_context, const gk_product *product, gk_error *err);
    void *hook_context;

    uint64_t done, total; /* for the caller's progress */
    double last_report;
    gk_error failure; /* of a hook */
} gk_session;

gk_status gk_session_read_options(gk_session *session, const gk_measure_options *options, uint64_t known_flags,
                                  gk_error *err);

/* Loads the model, with hooks for its products if `is_watched`, and has it tokenize the text. */
gk_status gk_session_open(gk_session *session, bool is_watched, gk_error *err);

/* Goes on with another model, of the same vocabulary and with no hooks, once it finds that the last has not changed. */
gk_status gk_session_switch(gk_session *session, const gk_model *model, gk_error *err);

/* Returns the status of a call to the runner that gave `cause`. If a hook failed, that is why the runner did. */
gk_status gk_session_outcome(const gk_session *session, const char *cause, gk_error *err);

/* Accepts any session, however far it got. */
void gk_session_close(gk_session *session);

static inline const int32_t *gk_session_chunk(const gk_session *session, size_t chunk)
{
    return session->tokens + chunk * session->options.chunk_tokens;
}

typedef struct gk_batch {
    size_t chunk;
    size_t position, n_tokens; /* within the chunk */
    size_t n_outputs;
} gk_batch;

/* Moves on to the next batch of the text, all of whose tokens are outputs, or returns false. Start from all zeros. */
bool gk_session_next_batch(const gk_session *session, gk_batch *batch);

/* These do what the runner's `run`, `survey` and `run_parts` do. */
gk_status gk_session_run(gk_session *session, const gk_batch *batch, const float **logits, gk_error *err);
gk_status gk_session_survey(gk_session *session, gk_error *err);
gk_status gk_session_run_parts(gk_session *session, const gk_batch *batch, gk_parts *parts, gk_error *err);

/* Tells the caller how far the work is. Call it once `total` is set, and before any file is made. */
gk_status gk_session_report(gk_session *session, gk_error *err);

/* Tells the caller that all is done, which is its last chance to stop, and fails if the model or the text has changed.
 */
gk_status gk_session_finish(gk_session *session, gk_error *err);

#endif
