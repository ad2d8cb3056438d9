#include "quant/measure/writing.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/parallel.h"
#include "quant/measure/runnable.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* One chunk that is being written. When the model ends its turn, the chunk goes on with another prompt. */
typedef struct writer {
    size_t chunk;
    int32_t *prompt; /* its tokens */
    size_t n_prompt, n_given;
    int32_t sampled; /* to follow the last token */
} writer;

typedef struct writing {
    gk_session *session;
    writer writers[GK_WRITERS];
    size_t next_prompt, position;
    const float *logits;
} writing;

/* Takes the next prompt that the model's vocabulary can spell. */
static gk_status take_prompt(writing *all, writer *w, gk_error *err)
{
    gk_session *session = all->session;
    w->n_prompt = w->n_given = 0;
    for (size_t tries = 0; w->n_prompt == 0; tries++) {
        const gk_prompt *prompt = &gk_prompts[all->next_prompt++ % gk_n_prompts];
        const char *text = prompt->text;
        if (prompt->is_question)
            GK_TRY(gk_session_outcome(session, session->runner->ask(session->running, prompt->text, &text), err));
        const gk_status spelling = gk_check_spelling(session->model, text, strlen(text), err);
        if (spelling == GK_ERR_UNSUPPORTED && tries < gk_n_prompts)
            continue;
        GK_TRY(spelling);
        free(w->prompt);
        w->prompt = NULL;
        const char *cause =
            session->runner->tokenize(session->running, text, strlen(text), true, &w->prompt, &w->n_prompt);
        GK_TRY(gk_session_outcome(session, cause ? cause : w->n_prompt ? NULL : "it makes no tokens of a text", err));
    }
    return GK_OK;
}

/* Draws from the model's own distribution, so that the text is as varied as the model finds text to be. */
static gk_status sample(void *context, uint64_t index, size_t thread, gk_error *err)
{
    (void)thread;
    writing *all = context;
    writer *w = &all->writers[index];
    const size_t n = all->session->facts.n_vocabulary;
    const float *logits = all->logits + index * n;
    float highest = -INFINITY;
    for (size_t i = 0; i < n; i++)
        highest = logits[i] > highest ? logits[i] : highest;
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += expf(logits[i] - highest);
    if (!isfinite(sum))
        return gk_fail(err, GK_ERR_FORMAT,
                       "%s: its predictions are not finite (`gk_check_weights` finds damaged weights)",
                       gk_model_shard_path(all->session->model, 0));
    const uint64_t place[] = {w->chunk, all->position};
    double left = sum * (double)(XXH3_64bits(place, sizeof place) >> 11) * 0x1p-53;
    size_t token = 0;
    while (token + 1 < n && (left -= expf(logits[token] - highest)) >= 0)
        token++;
    w->sampled = (int32_t)token;
    return GK_OK;
}

static gk_status next_token(writing *all, writer *w, int32_t *token, gk_error *err)
{
    if (w->n_given == w->n_prompt &&
        (all->position == 0 || all->session->runner->ends_turn(all->session->running, *token)))
        GK_TRY(take_prompt(all, w, err));
    *token = w->n_given < w->n_prompt ? w->prompt[w->n_given++] : w->sampled;
    return GK_OK;
}

static gk_status write_chunks(writing *all, size_t first, size_t count, uint64_t chunk_work, gk_error *err)
{
    gk_session *session = all->session;
    const size_t length = session->options.chunk_tokens;
    int32_t tokens[GK_WRITERS] = {0};
    for (size_t i = 0; i < count; i++)
        all->writers[i] = (writer){.chunk = first + i, .prompt = all->writers[i].prompt};
    for (all->position = 0; all->position < length; all->position++) {
        for (size_t i = 0; i < count; i++) {
            GK_TRY(next_token(all, &all->writers[i], &tokens[i], err));
            session->tokens[(first + i) * length + all->position] = tokens[i];
        }
        const char *cause = session->runner->write(session->running, tokens, count, all->position, &all->logits);
        GK_TRY(gk_session_outcome(session, cause, err));
        GK_TRY(gk_run_tasks(count, session->options.threads, sample, all, err));
        session->done += count * (chunk_work / length);
    }
    return GK_OK;
}

gk_status gk_write_text(gk_session *session, uint64_t chunk_work, gk_error *err)
{
    writing all = {.session = session};
    gk_status status = GK_OK;
    for (size_t first = 0; first < session->n_chunks && status == GK_OK; first += GK_WRITERS)
        status = write_chunks(&all, first, gk_min(GK_WRITERS, session->n_chunks - first), chunk_work, err);
    session->runner->write(session->running, NULL, 0, 0, NULL);
    for (size_t i = 0; i < GK_WRITERS; i++)
        free(all.writers[i].prompt);
    return status;
}
