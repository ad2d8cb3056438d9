#include "quant/measure/session.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/clock.h"
#include "libgguf/base/options.h"
#include "libgguf/base/parallel.h"
#include "libgguf/container/model.h"
#include "quant/measure/runnable.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define REPORT_SECONDS 0.1

enum {
    SPARE_TOKENS = 1024, /* tokenized past the last chunk, so that cutting the text changes no token in use */
    WRITTEN_TOKENS_PER_COLUMN = 4,
};

const gk_text_kind gk_text_to_run = {.name = "text", .most_mib = 120};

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

gk_status gk_session_outcome(const gk_session *session, const char *cause, gk_error *err)
{
    if (session->failure.status != GK_OK && err)
        *err = session->failure;
    if (session->failure.status != GK_OK || !cause)
        return session->failure.status;
    return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: cannot run it: %s", gk_model_shard_path(session->model, 0), cause);
}

/* ---- Opening ---- */

static gk_status load(gk_session *session, const char *path, bool is_watched, gk_error *err)
{
    const gk_runner_hooks hooks = {session, goes_on, is_watched ? wants : NULL, take};
    GK_TRY(gk_session_outcome(session, session->runner->open(path, &hooks, &session->running, &session->facts), err));

    const uint64_t trained = session->facts.trained_context;
    uint64_t *length = &session->options.chunk_tokens;
    *length = *length ? *length : gk_min(GK_USUAL_CHUNK_TOKENS, trained);
    if (*length >= GK_LEAST_CHUNK_TOKENS && *length <= trained)
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT,
                   "%s: `chunk_tokens` runs from %d to the %" PRIu64 " tokens that it was trained on",
                   gk_model_shard_path(session->model, 0), GK_LEAST_CHUNK_TOKENS, trained);
}

/* Under a limit on chunks only the start of a text is tokenized, since some vocabularies take quadratic time. */
static gk_status tokenize(gk_session *session, const char *text, size_t length, size_t *n_tokens, gk_error *err)
{
    const gk_measure_options *options = &session->options;
    const uint64_t wanted =
        options->max_chunks ? gk_min(options->max_chunks, length) * options->chunk_tokens + SPARE_TOKENS : length;
    for (uint64_t tried = 4 * wanted;; tried *= 2) {
        size_t end = gk_min(tried, length);
        while (end < length && (text[end] & 0xc0) == 0x80) /* inside a character */
            end++;
        GK_TRY(gk_check_spelling(session->model, text, end, err));
        const char *cause = session->runner->tokenize(
            session->running, text, end, options->flags & GK_MEASURE_PARSE_SPECIAL, &session->tokens, n_tokens);
        GK_TRY(gk_session_outcome(session, cause, err));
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

    const gk_measure_options *options = &session->options;
    size_t n_tokens = 0;
    GK_TRY(tokenize(session, text, length, &n_tokens, err));
    if (n_tokens < options->chunk_tokens)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: the text is too short: one chunk takes %" PRIu64 " tokens (`chunk_tokens`), and it has %zu",
                       session->text_path, options->chunk_tokens, n_tokens);

    session->n_chunks = gk_min(n_tokens / options->chunk_tokens, options->max_chunks ? options->max_chunks : SIZE_MAX);
    for (size_t i = 0; session->facts.first_token >= 0 && i < session->n_chunks; i++)
        session->tokens[i * options->chunk_tokens] = session->facts.first_token;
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

static gk_status read_text(gk_session *session, const char *path, bool is_watched, gk_error *err)
{
    GK_TRY(watch_text(session, err));
    char *text;
    GK_TRY(gk_text_read(session->text_path, &gk_text_to_run, &text, NULL, err));
    gk_status status = load(session, path, is_watched, err);
    if (status == GK_OK)
        status = cut_text(session, text, err);
    free(text);
    return status;
}

/* A covariance needs several times as many tokens as it has rows. */
static gk_status make_room_to_write(gk_session *session, const char *path, gk_error *err)
{
    if (access(GK_AUTO_TEXT, F_OK) == 0)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "'" GK_AUTO_TEXT
                       "' has the model write the text, but a file here has that name: give ./" GK_AUTO_TEXT
                       " for the file, or rename it");
    GK_TRY(load(session, path, true, err));
    uint64_t longest = 0;
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(session->model, i)); i++)
        longest = tensor->n_weights > tensor->shape[0] ? gk_max(longest, tensor->shape[0]) : longest;
    const gk_measure_options *options = &session->options;
    const uint64_t n_tokens = gk_max(GK_LEAST_WRITTEN_TOKENS, WRITTEN_TOKENS_PER_COLUMN * longest);
    session->n_chunks = options->max_chunks ? options->max_chunks : (n_tokens - 1) / options->chunk_tokens + 1;
    session->is_unwritten = true;
    session->tokens = calloc(session->n_chunks, options->chunk_tokens * sizeof *session->tokens);
    return session->tokens ? GK_OK : gk_fail_memory(err);
}

static gk_status prepare(gk_session *session, gk_error *err)
{
    const gk_measure_options *options = &session->options;
    session->batch_tokens = gk_min(session->batch_tokens, options->chunk_tokens);
    return gk_session_outcome(
        session,
        session->runner->prepare(session->running, options->chunk_tokens, session->batch_tokens, options->threads),
        err);
}

gk_status gk_session_open(gk_session *session, bool is_watched, gk_error *err)
{
    const char *path = session->copy;
    GK_TRY(gk_check_runnable(session->model, !(session->options.flags & GK_MEASURE_NO_CHECK), &path, err));
    const bool writes = is_watched && strcmp(session->text_path, GK_AUTO_TEXT) == 0;
    GK_TRY(writes ? make_room_to_write(session, path, err) : read_text(session, path, is_watched, err));
    return prepare(session, err);
}

gk_status gk_session_switch(gk_session *session, const gk_model *model, gk_error *err)
{
    GK_TRY(gk_model_check_files(session->model, err));
    session->runner->close(session->running);
    session->running = NULL;
    session->model = model;
    const char *path;
    GK_TRY(gk_runnable_path(model, &path, err));
    GK_TRY(load(session, path, false, err));
    return prepare(session, err);
}

void gk_session_close(gk_session *session)
{
    session->runner->close(session->running);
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

gk_status gk_session_run(gk_session *session, const gk_batch *batch, const float **logits, gk_error *err)
{
    const int32_t *tokens = gk_session_chunk(session, batch->chunk) + batch->position;
    const char *cause =
        session->runner->run(session->running, tokens, batch->n_tokens, batch->position, batch->n_outputs, logits);
    return gk_session_outcome(session, cause, err);
}

gk_status gk_session_survey(gk_session *session, gk_error *err)
{
    return gk_session_outcome(session, session->runner->survey(session->running, session->tokens), err);
}

gk_status gk_session_run_parts(gk_session *session, const gk_batch *batch, gk_parts *parts, gk_error *err)
{
    const int32_t *tokens = gk_session_chunk(session, batch->chunk) + batch->position;
    const char *cause = session->runner->run_parts(session->running, tokens, batch->n_tokens, batch->position, parts);
    return gk_session_outcome(session, cause, err);
}

gk_status gk_session_report(gk_session *session, gk_error *err)
{
    report(session);
    return gk_session_outcome(session, NULL, err);
}

gk_status gk_session_finish(gk_session *session, gk_error *err)
{
    session->done = session->total;
    GK_TRY(gk_session_report(session, err));
    GK_TRY(gk_model_check_files(session->model, err));
    return gk_fail_in(err, gk_source_check_file(&session->text, false, err), "%s", session->text_path);
}
