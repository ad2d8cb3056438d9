/* Compares two models' predictions, a batch at a time, on the tokens and by the sums that llama-perplexity uses. */
#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/base/parallel.h"
#include "quant/measure/runnable.h"
#include "quant/measure/session.h"

#include <math.h>
#include <stdlib.h>

#define LEAST_LOG_PROBABILITY (-16.0) /* a token that the base finds less likely adds nothing to the divergence */

enum {
    BATCH_TOKENS = 512, /* llama-perplexity's; the logits depend a little on it */
    BASE = 0,
    QUANTIZED = 1,
};

typedef struct score {
    double kld;
    double agrees;
    double surprise[GK_MOST_MODELS]; /* -ln p of the token that does come next */
} score;

typedef struct mean {
    double sum, sum_of_squares;
} mean;

typedef struct comparison {
    gk_session session;
    const float *logits[GK_MOST_MODELS];
    const int32_t *next_tokens; /* for each row of those */
    score scores[BATCH_TOKENS];

    uint64_t n_scored;
    mean kld, agreement, surprise[GK_MOST_MODELS];
} comparison;

/* Returns what to subtract from a logit to get ln p. */
static double normalize(const float *logits, size_t n, size_t *top)
{
    *top = 0;
    for (size_t i = 1; i < n; i++)
        *top = logits[i] > logits[*top] ? i : *top;
    const float highest = logits[*top];
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += expf(logits[i] - highest);
    return highest + log(sum);
}

static gk_status fail_not_finite(const comparison *c, size_t which, gk_error *err)
{
    return gk_fail(err, GK_ERR_FORMAT, "%s: its predictions are not finite (`gk_check_weights` finds damaged weights)",
                   gk_model_shard_path(c->session.loaded[which].model, 0));
}

static gk_status score_token(void *context, uint64_t index, size_t thread, gk_error *err)
{
    (void)thread;
    comparison *c = context;
    const size_t n = c->session.loaded[BASE].facts.n_vocabulary;
    const float *rows[] = {c->logits[BASE] + index * n, c->logits[QUANTIZED] + index * n};
    double offsets[GK_MOST_MODELS];
    size_t tops[GK_MOST_MODELS];
    score s = {0};
    for (size_t i = 0; i < GK_MOST_MODELS; i++) {
        offsets[i] = normalize(rows[i], n, &tops[i]);
        s.surprise[i] = offsets[i] - rows[i][c->next_tokens[index]];
        if (!isfinite(s.surprise[i]))
            return fail_not_finite(c, i, err);
        if (offsets[i] == log((double)n)) /* libllama gives zeros for a model that has no logits */
            return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: it does not predict the next token: its logits are all zero",
                           gk_model_shard_path(c->session.loaded[i].model, 0));
    }
    for (size_t i = 0; i < n; i++) {
        const double log_p = rows[BASE][i] - offsets[BASE];
        if (log_p > LEAST_LOG_PROBABILITY)
            s.kld += expf((float)log_p) * (log_p - (rows[QUANTIZED][i] - offsets[QUANTIZED]));
    }
    s.agrees = tops[BASE] == tops[QUANTIZED];
    c->scores[index] = s;
    return isfinite(s.kld) ? GK_OK : fail_not_finite(c, QUANTIZED, err);
}

static void add(mean *m, double value)
{
    m->sum += value;
    m->sum_of_squares += value * value;
}

/* The first half of a chunk is only context, and nothing follows its last token. */
static gk_status compare_batch(comparison *c, gk_batch batch, gk_error *err)
{
    const size_t length = c->session.options.chunk_tokens;
    const size_t end = batch.position + batch.n_tokens;
    const size_t first = gk_min(gk_max(batch.position, length / 2), end);
    batch.n_outputs = end - first;
    for (size_t i = 0; i < GK_MOST_MODELS; i++) {
        GK_TRY(gk_session_run(&c->session, i, &batch, batch.n_outputs ? &c->logits[i] : NULL, err));
        c->session.done += batch.n_tokens;
    }
    const size_t n_scored = batch.n_outputs - (end == length);
    c->next_tokens = gk_session_chunk(&c->session, batch.chunk) + first + 1;
    GK_TRY(gk_run_tasks(n_scored, c->session.options.threads, score_token, c, err));
    for (const score *s = c->scores; s < c->scores + n_scored; s++) {
        add(&c->kld, s->kld);
        add(&c->agreement, s->agrees);
        add(&c->surprise[BASE], s->surprise[BASE]);
        add(&c->surprise[QUANTIZED], s->surprise[QUANTIZED]);
    }
    c->n_scored += n_scored;
    return GK_OK;
}

static double average(const comparison *c, mean m, double *error)
{
    const double n = (double)c->n_scored;
    const double value = m.sum / n;
    *error = sqrt(fmax(m.sum_of_squares / n - value * value, 0) / (n - 1));
    return value;
}

static double perplexity(const comparison *c, size_t which, double *error)
{
    const double value = exp(average(c, c->surprise[which], error));
    *error *= value;
    return value;
}

static bool have_same_tokens(const gk_model *a, const gk_model *b)
{
    const gk_value *ours = gk_model_find_value(a, GK_KEY_TOKENS);
    const gk_value *theirs = gk_model_find_value(b, GK_KEY_TOKENS);
    if (!ours || !theirs) /* loading a model with no vocabulary gives a better message */
        return true;
    return ours->n_bytes == theirs->n_bytes && memcmp(ours->bytes, theirs->bytes, ours->n_bytes) == 0;
}

static gk_status compare(comparison *c, const gk_measure_options *options, gk_evaluation *out, gk_error *err)
{
    gk_session *session = &c->session;
    const gk_loaded_model *loaded = session->loaded;
    GK_TRY(gk_session_read_options(session, options, 0, err));
    const bool may_match = have_same_tokens(loaded[BASE].model, loaded[QUANTIZED].model);
    if (may_match)
        GK_TRY(gk_session_open(session, false, err));
    if (!may_match || loaded[BASE].facts.n_vocabulary != loaded[QUANTIZED].facts.n_vocabulary)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: its vocabulary is not that of %s, so the two cannot be compared",
                       gk_model_shard_path(loaded[QUANTIZED].model, 0), gk_model_shard_path(loaded[BASE].model, 0));

    session->total = GK_MOST_MODELS * session->n_chunks * session->options.chunk_tokens;
    GK_TRY(gk_session_report(session, err));
    for (gk_batch batch = {0}; gk_session_next_batch(session, &batch);)
        GK_TRY(compare_batch(c, batch, err));
    GK_TRY(gk_session_finish(session, err));

    gk_evaluation e = {.size = out->size,
                       .n_chunks = session->n_chunks,
                       .chunk_tokens = session->options.chunk_tokens,
                       .n_scored = c->n_scored};
    e.kld = average(c, c->kld, &e.kld_error);
    e.top1_agreement = average(c, c->agreement, &e.top1_agreement_error);
    e.perplexity = perplexity(c, QUANTIZED, &e.perplexity_error);
    e.base_perplexity = perplexity(c, BASE, &e.base_perplexity_error);
    memset(out, 0, e.size);
    memcpy(out, &e, gk_min(e.size, sizeof e));
    return GK_OK;
}

gk_status gk_evaluate(const gk_runner *runner, const gk_model *base, const gk_model *quantized, const char *text_path,
                      const gk_measure_options *options, gk_evaluation *out, gk_error *err)
{
    if (out->size < sizeof out->size)
        return gk_fail(err, GK_ERR_ARGUMENT, "the result's size field is not set");
    comparison *c = calloc(1, sizeof *c);
    if (!c)
        return gk_fail_memory(err);
    c->session = (gk_session){.runner = runner,
                              .loaded = {{.model = base}, {.model = quantized}},
                              .text_path = text_path,
                              .batch_tokens = BATCH_TOKENS};
    const gk_status status = compare(c, options, out, err);
    gk_session_close(&c->session);
    free(c);
    return status;
}
