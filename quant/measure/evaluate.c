/* Compares models' predictions with those of a base, on the tokens and by the sums that llama-perplexity uses. The base
 * runs once, and its predictions wait in a scratch file, so that only one model is loaded at a time. */
#include "quant/measure/evaluate.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/base/parallel.h"
#include "libgguf/container/model.h"
#include "libgguf/io/files.h"
#include "quant/measure/handover.h"
#include "quant/measure/runnable.h"
#include "quant/measure/session.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#define LEAST_LOG_PROBABILITY (-16.0) /* a token that the base finds less likely adds nothing to the divergence */

enum {
    BATCH_TOKENS = 512, /* llama-perplexity's; the logits depend a little on it */
};

typedef struct likely_token {
    uint32_t token;
    float logit;
} likely_token;

/* What a model predicts at one position. */
typedef struct prediction {
    double offset;                     /* what to subtract from a logit to get ln p */
    double surprise;                   /* -ln p of the token that does come next */
    uint64_t top;                      /* the likeliest token */
    uint64_t first_likely, end_likely; /* the base's only: its tokens in the batch's list */
} prediction;

/* The measures of each scored token. */
enum {
    KLD,
    AGREES,
    SURPRISE,
    BASE_SURPRISE,
    N_MEASURES
};

typedef struct comparison {
    gk_session session;
    gk_handover handover; /* for each batch, the base's predictions and then its likely tokens */
    const gk_model *base;
    gk_kept_predictions kept; /* or all zeros */
    uint64_t note;            /* a handover that is kept needs one */
    size_t n_scored, n_done;  /* in the whole text, and so far */
    double *measures[N_MEASURES];

    /* The present batch. */
    const float *logits;
    const int32_t *next_tokens; /* for each row of those */
    prediction ours[BATCH_TOKENS], theirs[BATCH_TOKENS];
    const likely_token *likely;
} comparison;

/* ---- One batch ---- */

static gk_status fail_not_finite(const comparison *c, gk_error *err)
{
    return gk_fail(err, GK_ERR_FORMAT, "%s: its predictions are not finite (`gk_check_weights` finds damaged weights)",
                   gk_model_shard_path(c->session.model, 0));
}

static gk_status predict(void *context, uint64_t index, size_t thread, gk_error *err)
{
    (void)thread;
    comparison *c = context;
    const size_t n = c->session.facts.n_vocabulary;
    const float *logits = c->logits + index * n;
    size_t top = 0;
    for (size_t i = 1; i < n; i++)
        top = logits[i] > logits[top] ? i : top;
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += expf(logits[i] - logits[top]);
    const double offset = logits[top] + log(sum);
    c->ours[index] = (prediction){offset, offset - logits[c->next_tokens[index]], .top = top};
    if (!isfinite(c->ours[index].surprise))
        return fail_not_finite(c, err);
    if (offset == log((double)n)) /* libllama gives zeros for a model that has no logits */
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: it does not predict the next token: its logits are all zero",
                       gk_model_shard_path(c->session.model, 0));
    return GK_OK;
}

/* Counts the likely tokens, and lists them too unless `list` is NULL. */
static size_t list_likely(comparison *c, size_t n_rows, likely_token *list)
{
    const size_t n = c->session.facts.n_vocabulary;
    size_t count = 0;
    for (size_t row = 0; row < n_rows; row++) {
        const float *logits = c->logits + row * n;
        c->ours[row].first_likely = count;
        for (size_t i = 0; i < n; i++) {
            if (list) /* if it is unlikely, the next one overwrites it */
                list[count] = (likely_token){(uint32_t)i, logits[i]};
            count += logits[i] - c->ours[row].offset > LEAST_LOG_PROBABILITY;
        }
        c->ours[row].end_likely = count;
    }
    return count;
}

static gk_status store_batch(comparison *c, size_t n_rows, gk_error *err)
{
    likely_token *list = malloc((list_likely(c, n_rows, NULL) + 1) * sizeof *list);
    if (!list)
        return gk_fail_memory(err);
    gk_status status = gk_handover_write(&c->handover, c->ours, n_rows * sizeof *c->ours, err);
    if (status == GK_OK)
        status = gk_handover_write(&c->handover, list, list_likely(c, n_rows, list) * sizeof *list, err);
    free(list);
    return status;
}

static gk_status score_token(void *context, uint64_t index, size_t thread, gk_error *err)
{
    (void)thread;
    comparison *c = context;
    const prediction *ours = &c->ours[index], *base = &c->theirs[index];
    const float *logits = c->logits + index * c->session.facts.n_vocabulary;
    double kld = 0;
    for (const likely_token *t = c->likely + base->first_likely; t < c->likely + base->end_likely; t++) {
        const double log_p = t->logit - base->offset;
        kld += expf((float)log_p) * (log_p - (logits[t->token] - ours->offset));
    }
    const double measures[] = {[KLD] = kld, ours->top == base->top, ours->surprise, base->surprise};
    for (size_t i = 0; i < N_MEASURES; i++)
        c->measures[i][c->n_done + index] = measures[i];
    return isfinite(kld) ? GK_OK : fail_not_finite(c, err);
}

static gk_status score_batch(comparison *c, size_t n_rows, gk_error *err)
{
    const void *bytes;
    size_t n_bytes;
    GK_TRY(gk_handover_read(&c->handover, &bytes, &n_bytes, err));
    memcpy(c->theirs, bytes, n_bytes);
    GK_TRY(gk_handover_read(&c->handover, &bytes, &n_bytes, err));
    c->likely = bytes;
    return gk_run_tasks(n_rows, c->session.options.threads, score_token, c, err);
}

/* ---- One model ---- */

/* The first half of a chunk is only context, and nothing follows its last token. */
static gk_status run_model(comparison *c, gk_status (*use)(comparison *, size_t, gk_error *), gk_error *err)
{
    gk_session *session = &c->session;
    const size_t length = session->options.chunk_tokens;
    c->n_done = 0;
    for (gk_batch batch = {0}; gk_session_next_batch(session, &batch);) {
        const size_t end = batch.position + batch.n_tokens;
        const size_t first = gk_min(gk_max(batch.position, length / 2), end);
        batch.n_outputs = end - first;
        GK_TRY(gk_session_run(session, &batch, batch.n_outputs ? &c->logits : NULL, err));
        session->done += batch.n_tokens;
        const size_t n_rows = batch.n_outputs - (end == length);
        c->next_tokens = gk_session_chunk(session, batch.chunk) + first + 1;
        GK_TRY(gk_run_tasks(n_rows, session->options.threads, predict, c, err));
        GK_TRY(n_rows ? use(c, n_rows, err) : GK_OK);
        c->n_done += n_rows;
    }
    return GK_OK;
}

static double average(const comparison *c, size_t measure, double *error)
{
    double sum = 0, sum_of_squares = 0;
    for (const double *value = c->measures[measure]; value < c->measures[measure] + c->n_scored; value++) {
        sum += *value;
        sum_of_squares += *value * *value;
    }
    const double n = (double)c->n_scored, mean = sum / n;
    *error = sqrt(fmax(sum_of_squares / n - mean * mean, 0) / (n - 1));
    return mean;
}

static double perplexity(const comparison *c, size_t measure, double *error)
{
    const double value = exp(average(c, measure, error));
    *error *= value;
    return value;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static gk_evaluation summarize(const comparison *c)
{
    gk_evaluation e = {
        .n_chunks = c->session.n_chunks, .chunk_tokens = c->session.options.chunk_tokens, .n_scored = c->n_scored};
    e.kld = average(c, KLD, &e.kld_error);
    e.top1_agreement = average(c, AGREES, &e.top1_agreement_error);
    e.perplexity = perplexity(c, SURPRISE, &e.perplexity_error);
    e.base_perplexity = perplexity(c, BASE_SURPRISE, &e.base_perplexity_error);

    double *sorted = c->measures[KLD];
    qsort(sorted, c->n_scored, sizeof *sorted, compare_doubles);
    const double place = 0.99 * (double)(c->n_scored - 1);
    const size_t below = (size_t)place;
    e.kld_99 = sorted[below] + (place - (double)below) * (sorted[below + 1] - sorted[below]);
    return e;
}

/* ---- The whole ---- */

static gk_status fail_vocabulary(const comparison *c, const gk_model *model, gk_error *err)
{
    return gk_fail(err, GK_ERR_ARGUMENT, "%s: its vocabulary is not that of %s, so the two cannot be compared",
                   gk_model_shard_path(model, 0), gk_model_shard_path(c->base, 0));
}

/* Makes the refusals that need no run, so that none comes after hours. */
static gk_status check_comparable(const comparison *c, const gk_model *model, gk_error *err)
{
    const gk_value *ours = gk_model_find_value(c->base, GK_KEY_TOKENS);
    const gk_value *theirs = gk_model_find_value(model, GK_KEY_TOKENS);
    /* Loading a model with no vocabulary gives a better message. */
    if (ours && theirs && (ours->n_bytes != theirs->n_bytes || memcmp(ours->bytes, theirs->bytes, ours->n_bytes) != 0))
        return fail_vocabulary(c, model, err);
    const char *path = NULL;
    return gk_check_runnable(model, !(c->session.options.flags & GK_MEASURE_NO_CHECK), &path, err);
}

static gk_status run_base(comparison *c, size_t n_models, gk_error *err)
{
    gk_session *session = &c->session;
    GK_TRY(gk_session_open(session, false, err));
    const size_t length = session->options.chunk_tokens;
    c->n_scored = session->n_chunks * (length - length / 2 - 1);
    for (size_t i = 0; i < N_MEASURES; i++) {
        if (!(c->measures[i] = malloc(c->n_scored * sizeof(double))))
            return gk_fail_memory(err);
    }
    const size_t n_tokens = session->n_chunks * length;
    const uint64_t job =
        XXH3_64bits_withSeed(session->tokens, n_tokens * sizeof *session->tokens, c->kept.key + length);
    bool unused;
    GK_TRY(c->kept.path ? gk_handover_resume(&c->handover, c->kept.path, job, &unused, err) : GK_OK);
    session->total = ((c->handover.stage == 0) + n_models) * n_tokens;
    GK_TRY(gk_session_report(session, err));
    if (c->handover.stage > 0)
        return GK_OK;
    GK_TRY(gk_handover_begin(&c->handover, c->kept.path, err));
    GK_TRY(run_model(c, store_batch, err));
    GK_TRY(gk_model_check_files(c->base, err));
    return gk_handover_end(&c->handover, c->kept.path != NULL, job, err);
}

static gk_status compare(comparison *c, const gk_model *const *models, size_t n_models, gk_evaluation *const *results,
                         gk_error *err)
{
    for (size_t i = 0; i < n_models; i++) {
        if (results[i]->size < sizeof results[i]->size)
            return gk_fail(err, GK_ERR_ARGUMENT, "the result's size field is not set");
        GK_TRY(check_comparable(c, models[i], err));
    }
    GK_TRY(run_base(c, n_models, err));
    const size_t n_vocabulary = c->session.facts.n_vocabulary;
    for (size_t i = 0; i < n_models; i++) {
        GK_TRY(gk_session_switch(&c->session, models[i], err));
        if (c->session.facts.n_vocabulary != n_vocabulary)
            return fail_vocabulary(c, models[i], err);
        gk_handover_rewind(&c->handover);
        GK_TRY(run_model(c, score_batch, err));
        gk_evaluation e = summarize(c);
        e.size = results[i]->size;
        memset(results[i], 0, e.size);
        memcpy(results[i], &e, gk_min(e.size, sizeof e));
        GK_TRY(c->kept.take ? c->kept.take(c->kept.context, i, err) : GK_OK);
    }
    return gk_session_finish(&c->session, err);
}

gk_status gk_evaluate_keeping(const gk_runner *runner, const gk_model *base, const gk_model *const *models,
                              size_t n_models, const char *text_path, const gk_measure_options *options,
                              gk_evaluation *const *results, const gk_kept_predictions *kept, gk_error *err)
{
    const char *temporary = getenv("TMPDIR");
    char *folder = kept ? gk_path_folder(kept->path) : gk_path_with(temporary && *temporary ? temporary : "/tmp", "/");
    comparison *c = folder ? calloc(1, sizeof *c) : NULL;
    if (!c) {
        free(folder);
        return gk_fail_memory(err);
    }
    c->base = base;
    c->kept = kept ? *kept : c->kept;
    c->handover = (gk_handover){.folder = folder, .note = &c->note, .note_bytes = sizeof c->note};
    c->session = (gk_session){.runner = runner, .model = base, .text_path = text_path, .batch_tokens = BATCH_TOKENS};
    gk_status status = gk_session_read_options(&c->session, options, 0, err);
    if (status == GK_OK)
        status = compare(c, models, n_models, results, err);
    gk_session_close(&c->session);
    gk_handover_close(&c->handover);
    for (size_t i = 0; i < N_MEASURES; i++)
        free(c->measures[i]);
    free(c);
    free(folder);
    return status;
}

gk_status gk_evaluate_each(const gk_runner *runner, const gk_model *base, const gk_model *const *models,
                           size_t n_models, const char *text_path, const gk_measure_options *options,
                           gk_evaluation *const *results, gk_error *err)
{
    return gk_evaluate_keeping(runner, base, models, n_models, text_path, options, results, NULL, err);
}

gk_status gk_evaluate(const gk_runner *runner, const gk_model *base, const gk_model *quantized, const char *text_path,
                      const gk_measure_options *options, gk_evaluation *out, gk_error *err)
{
    return gk_evaluate_each(runner, base, &quantized, 1, text_path, options, &out, err);
}
