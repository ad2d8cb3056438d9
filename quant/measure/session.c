#include "quant/measure/session.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/clock.h"
#include "libgguf/base/options.h"
#include "libgguf/base/parallel.h"
#include "libgguf/container/model.h"
#include "libgguf/documents/textfile.h"
#include "quant/measure/runnable.h"

#include <inttypes.h>
#include <stdlib.h>

#define REPORT_SECONDS 0.1

enum {
    USUAL_CHUNK_TOKENS = 512, /* as in llama-imatrix and llama-perplexity */
    SPARE_TOKENS = 1024,      /* tokenized past the last chunk, so that cutting the text changes no token in use */
};

gk_status gk_session_read_options(gk_session *session, const gk_measure_options *options, uint64_t known_flags,
                                  gk_error *err)
{
    gk_measure_options *ours = &session->options;
    GK_TRY(gk_copy_options(ours, sizeof *ours, options, err));
    if (ours->flags & ~(known_flags | GK_MEASURE_PARSE_SPECIAL | GK_MEASURE_NO_CHECK))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "a flag is set that this function lacks");
    if (ours->memory && !(ours->flags & GK_MEASURE_COVARIANCE))
        return gk_fail(err, GK_ERR_ARGUMENT, "`memory` has no effect without `covariance`");
    ours->threads = gk_thread_count(ours->threads);
    return GK_OK;
}

/* ---- Hooks ---- */

static void report(gk_session *session)
{
    const gk_measure_options *options = &session->options;
    session->last_report = gk_now();
    if (options->progress && !options->progress(options->context, session->done, gk_max(session->total, 1)))
        gk_fail(&session->failure, GK_ERR_CANCELLED, "stopped on request");
}

static bool goes_on(void *context)
{
    gk_session *session = context;
    if (session->failure.status == GK_OK && gk_now() - session->last_report >= REPORT_SECONDS)
        report(session);
    return session->failure.status == GK_OK;
}

static bool wants(void *context, const char *weight)
{
    const gk_session *session = context;
    return session->wants && session->failure.status == GK_OK && session->wants(session->hook_context, weight);
}

static void take(void *context, const gk_product *product)
{
    gk_session *session = context;
    if (session->failure.status == GK_OK)
        session->take(session->hook_context, product, &session->failure);
}

/* Returns the status of a call to the runner. If a hook failed, that is why the runner did. */
static gk_status outcome(const gk_session *session, const gk_loaded_model *loaded, const char *cause, gk_error *err)
{
    if (session->failure.status != GK_OK && err)
        *err = session->failure;
    if (session->failure.status != GK_OK || !cause)
        return session->failure.status;
    return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: cannot run it: %s", gk_model_shard_path(loaded->model, 0), cause);
}

/* ---- Opening ---- */

static size_t count_models(const gk_session *session)
{
    size_t count = 0;
    while (count < GK_MOST_MODELS && session->loaded[count].model)
        count++;
    return count;
}

static gk_status load(gk_session *session, gk_loaded_model *loaded, const char *path, bool is_watched, gk_error *err)
{
    const gk_runner_hooks hooks = {session, goes_on, is_watched ? wants : NULL, take};
    GK_TRY(outcome(session, loaded, session->runner->open(path, &hooks, &loaded->running, &loaded->facts), err));

    const uint64_t trained = loaded->facts.trained_context;
    uint64_t *length = &session->options.chunk_tokens;
    *length = *length ? *length : gk_min(USUAL_CHUNK_TOKENS, trained);
    if (*length >= GK_LEAST_CHUNK_TOKENS && *length <= trained)
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT,
                   "%s: `chunk_tokens` runs from %d to the %" PRIu64 " tokens that it was trained on",
                   gk_model_shard_path(loaded->model, 0), GK_LEAST_CHUNK_TOKENS, trained);
}

/* Under a limit on chunks only the start of a text is tokenized, since some vocabularies take quadratic time. */
static gk_status tokenize(gk_session *session, const char *text, size_t length, size_t *n_tokens, gk_error *err)
{
    const gk_loaded_model *loaded = &session->loaded[0];
    const gk_measure_options *options = &session->options;
    const uint64_t wanted =
        options->max_chunks ? gk_min(options->max_chunks, length) * options->chunk_tokens + SPARE_TOKENS : length;
    for (uint64_t tried = 4 * wanted;; tried *= 2) {
        size_t end = gk_min(tried, length);
        while (end < length && (text[end] & 0xc0) == 0x80) /* inside a character */
            end++;
        GK_TRY(gk_check_spelling(loaded->model, text, end, err));
        const char *cause = session->runner->tokenize(
            loaded->running, text, end, options->flags & GK_MEASURE_PARSE_SPECIAL, &session->tokens, n_tokens);
        GK_TRY(outcome(session, loaded, cause, err));
        if (end == length || *n_tokens >= wanted)
            return GK_OK;
        free(session->tokens);
        session->tokens = NULL;
    }
}

static gk_status cut_text(gk_session *session, const char *text, gk_error *err)
{
    /* Reading adds a line end, and llama.cpp's tools drop one more. */
    size_t length = strlen(text) - 1;
    length -= length > 0 && text[length - 1] == '\n';

    const gk_loaded_model *loaded = &session->loaded[0];
    const gk_measure_options *options = &session->options;
    size_t n_tokens = 0;
    GK_TRY(tokenize(session, text, length, &n_tokens, err));
    if (n_tokens < options->chunk_tokens)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: the text is too short: one chunk takes %" PRIu64 " tokens (`chunk_tokens`), and it has %zu",
                       session->text_path, options->chunk_tokens, n_tokens);

    session->n_chunks = gk_min(n_tokens / options->chunk_tokens, options->max_chunks ? options->max_chunks : SIZE_MAX);
    for (size_t i = 0; loaded->facts.first_token >= 0 && i < session->n_chunks; i++)
        session->tokens[i * options->chunk_tokens] = loaded->facts.first_token;
    return GK_OK;
}

/* Only a regular file is opened here, since that would take bytes from a pipe. Reading the text reports any fault. */
static gk_status watch_text(gk_session *session, gk_error *err)
{
    struct stat file;
    if (stat(session->text_path, &file) != 0 || !S_ISREG(file.st_mode))
        return GK_OK;
    return gk_fail_in(err, gk_source_open(&session->text, session->text_path, NULL, err), "%s", session->text_path);
}

gk_status gk_session_open(gk_session *session, bool is_watched, gk_error *err)
{
    const gk_measure_options *options = &session->options;
    const size_t n_models = count_models(session);
    const char *paths[GK_MOST_MODELS];
    for (size_t i = 0; i < n_models; i++) {
        paths[i] = session->loaded[i].copy;
        GK_TRY(gk_check_runnable(session->loaded[i].model, !(options->flags & GK_MEASURE_NO_CHECK), &paths[i], err));
    }

    GK_TRY(watch_text(session, err));
    char *text;
    GK_TRY(gk_text_read(session->text_path, &(gk_text_kind){.name = "text", .most_mib = 120}, &text, NULL, err));
    gk_status status = GK_OK;
    for (size_t i = 0; status == GK_OK && i < n_models; i++)
        status = load(session, &session->loaded[i], paths[i], is_watched, err);
    if (status == GK_OK)
        status = cut_text(session, text, err);
    free(text);

    session->batch_tokens = gk_min(session->batch_tokens, options->chunk_tokens);
    for (const gk_loaded_model *s = session->loaded; status == GK_OK && s < session->loaded + n_models; s++) {
        const char *cause =
            session->runner->prepare(s->running, options->chunk_tokens, session->batch_tokens, options->threads);
        status = outcome(session, s, cause, err);
    }
    return status;
}

void gk_session_close(gk_session *session)
{
    for (size_t i = 0; i < GK_MOST_MODELS; i++)
        session->runner->close(session->loaded[i].running);
    gk_source_close(&session->text);
    free(session->tokens);
}

/* ---- Running ---- */

bool gk_session_next_batch(const gk_session *session, gk_batch *batch)
{
    batch->position += batch->n_tokens;
    if (batch->position == session->options.chunk_tokens)
        *batch = (gk_batch){.chunk = batch->chunk + 1};
    batch->n_tokens = gk_min(session->batch_tokens, session->options.chunk_tokens - batch->position);
    batch->n_outputs = batch->n_tokens;
    return batch->chunk < session->n_chunks;
}

gk_status gk_session_run(gk_session *session, size_t which, const gk_batch *batch, const float **logits, gk_error *err)
{
    const gk_loaded_model *s = &session->loaded[which];
    const int32_t *tokens = gk_session_chunk(session, batch->chunk) + batch->position;
    const char *cause =
        session->runner->run(s->running, tokens, batch->n_tokens, batch->position, batch->n_outputs, logits);
    return outcome(session, s, cause, err);
}

gk_status gk_session_survey(gk_session *session, gk_error *err)
{
    return outcome(session, session->loaded, session->runner->survey(session->loaded->running, session->tokens), err);
}

gk_status gk_session_run_parts(gk_session *session, const gk_batch *batch, gk_parts *parts, gk_error *err)
{
    const int32_t *tokens = gk_session_chunk(session, batch->chunk) + batch->position;
    const char *cause =
        session->runner->run_parts(session->loaded->running, tokens, batch->n_tokens, batch->position, parts);
    return outcome(session, session->loaded, cause, err);
}

gk_status gk_session_report(gk_session *session, gk_error *err)
{
    report(session);
    return outcome(session, NULL, NULL, err);
}

gk_status gk_session_finish(gk_session *session, gk_error *err)
{
    session->done = session->total;
    GK_TRY(gk_session_report(session, err));
    for (size_t i = 0; i < count_models(session); i++)
        GK_TRY(gk_model_check_files(session->loaded[i].model, err));
    return gk_fail_in(err, gk_source_check_file(&session->text, false, err), "%s", session->text_path);
}
