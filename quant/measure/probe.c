#include "quant/measure/probe.h"

#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/parallel.h"
#include "quant/kernels/formats.h"
#include "quant/measure/device.h"
#include "quant/measure/noise.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SAMPLE_TOKENS = 256,
    N_PIECES = 2, /* from different parts of the text */
};

struct gk_probe {
    gk_session *text;
    gk_session sample; /* one chunk, which is one batch */
    gk_device_use ran_on;
    const gk_tensor *weight; /* whose products get noise; or NULL */

    void *before; /* what the parts up to `part` hand over */
    size_t before_bytes, part;

    const float *logits;
    float *source; /* ln p of each token, in a run without noise; NULL until the first stage */
    double divergences[SAMPLE_TOKENS];
};

static bool report_text(void *context, uint64_t done, uint64_t total)
{
    (void)done, (void)total;
    return gk_session_report(context, NULL) == GK_OK;
}

static bool is_probed(void *hook_context, const char *weight)
{
    const gk_probe *probe = hook_context;
    return probe->weight && strcmp(weight, probe->weight->name) == 0;
}

static gk_status disturb(void *hook_context, const gk_product *product, gk_error *err)
{
    const gk_probe *probe = hook_context;
    return gk_add_noise(probe->sample.model, probe->weight, product, err);
}

gk_status gk_probe_open(gk_session *text, gk_probe **out, gk_error *err)
{
    gk_probe *probe = *out = calloc(1, sizeof *probe);
    if (!probe)
        return gk_fail_memory(err);
    probe->text = text;
    gk_session *sample = &probe->sample;
    GK_TRY(gk_session_open_beside(sample, text, gk_min(SAMPLE_TOKENS, text->options.chunk_tokens), err));
    sample->options.progress = report_text;
    sample->options.context = text;
    sample->wants = is_probed;
    sample->take = disturb;
    sample->hook_context = probe;
    return gk_choose_device(sample, false, &probe->ran_on, err);
}

void gk_probe_close(gk_probe *probe)
{
    if (!probe)
        return;
    gk_session_close(&probe->sample);
    free(probe->before);
    free(probe->source);
    free(probe);
}

/* ---- One run ---- */

static gk_status run(gk_probe *probe, gk_parts *parts, gk_error *err)
{
    const size_t n_tokens = probe->sample.options.chunk_tokens;
    parts->first = probe->part;
    parts->before = probe->before;
    parts->before_bytes = probe->before_bytes;
    return gk_session_run_parts(&probe->sample, &(gk_batch){.n_tokens = n_tokens, .n_outputs = n_tokens}, parts, err);
}

static gk_status predict(gk_probe *probe, const gk_tensor *weight, gk_task *for_each_token, gk_error *err)
{
    gk_parts parts = {.end = UINT32_MAX, .logits = &probe->logits};
    probe->weight = weight;
    GK_TRY(run(probe, &parts, err));
    probe->weight = NULL;
    return gk_run_tasks(probe->sample.options.chunk_tokens, probe->sample.options.threads, for_each_token, probe, err);
}

static gk_status keep_source(void *context, uint64_t token, size_t thread, gk_error *err)
{
    (void)thread, (void)err;
    const gk_probe *probe = context;
    const size_t n = probe->sample.facts.n_vocabulary;
    const float *logits = probe->logits + token * n;
    const double offset = gk_log_sum_exp(logits, n, NULL);
    for (size_t i = 0; i < n; i++)
        probe->source[token * n + i] = (float)(logits[i] - offset);
    return GK_OK;
}

static gk_status compare(void *context, uint64_t token, size_t thread, gk_error *err)
{
    (void)thread, (void)err;
    gk_probe *probe = context;
    const size_t n = probe->sample.facts.n_vocabulary;
    const float *logits = probe->logits + token * n, *source = probe->source + token * n;
    const double offset = gk_log_sum_exp(logits, n, NULL);
    double sum = 0;
    for (size_t i = 0; i < n; i++) {
        const float ours = (float)(logits[i] - offset);
        sum += source[i] > -INFINITY ? (double)expf(source[i]) * (source[i] - ours) : 0;
    }
    probe->divergences[token] = sum;
    return GK_OK;
}

/* ---- Stages ---- */

static gk_status start(gk_probe *probe, gk_error *err)
{
    gk_session *sample = &probe->sample;
    const size_t n_tokens = sample->options.chunk_tokens;
    for (size_t i = 0; i < n_tokens; i++) {
        const size_t piece = i * N_PIECES / n_tokens;
        sample->tokens[i] = gk_session_chunk(probe->text, (2 * piece + 1) * probe->text->n_chunks / N_PIECES / 2)[i];
    }
    if (!(probe->source = calloc(SAMPLE_TOKENS, sample->facts.n_vocabulary * sizeof *probe->source)))
        return gk_fail_memory(err);
    GK_TRY(gk_session_survey(sample, err));
    return predict(probe, NULL, keep_source, err);
}

static gk_status advance(gk_probe *probe, size_t part, gk_error *err)
{
    gk_parts parts = {.end = part};
    GK_TRY(run(probe, &parts, err));
    void *before = realloc(probe->before, parts.after_bytes + 1);
    if (!before)
        return gk_fail_memory(err);
    probe->before = parts.after_bytes ? memcpy(before, parts.after, parts.after_bytes) : before;
    probe->before_bytes = parts.after_bytes;
    probe->part = part;
    return GK_OK;
}

static bool can_probe(const gk_input *input)
{
    return gk_layer_of(input->weight->name) >= 0 && gk_format_of(input->weight->type);
}

static uint64_t run_work(const gk_probe *probe, const gk_inputs *inputs, size_t stage)
{
    return gk_inputs_work(inputs, inputs->stages[stage].first_input, inputs->count, probe->sample.options.chunk_tokens);
}

uint64_t gk_probe_work(const gk_probe *probe, const gk_inputs *inputs, size_t stage)
{
    size_t count = 0;
    for (size_t i = inputs->stages[stage].first_input; i < inputs->stages[stage].end_input; i++)
        count += can_probe(&inputs->items[i]);
    return count * run_work(probe, inputs, stage);
}

gk_status gk_probe_stage(gk_probe *probe, gk_inputs *inputs, size_t stage, gk_error *err)
{
    const gk_stage *own = &inputs->stages[stage];
    const size_t n_tokens = probe->sample.options.chunk_tokens;
    GK_TRY(probe->source ? GK_OK : start(probe, err));
    GK_TRY(own->first_part > probe->part ? advance(probe, own->first_part, err) : GK_OK);
    for (gk_input *input = inputs->items + own->first_input; input < inputs->items + own->end_input; input++) {
        if (!can_probe(input))
            continue;
        GK_TRY(predict(probe, input->weight, compare, err));
        double sum = 0;
        for (size_t token = 0; token < n_tokens; token++)
            sum += probe->divergences[token];
        const float sensitivity = (float)(sum / (double)n_tokens / GK_NOISE_SHARE);
        input->sensitivity = isfinite(sensitivity) && sensitivity > 0 ? sensitivity : 0;
        probe->text->done += run_work(probe, inputs, stage);
    }
    probe->sample.runner->drop_weights(probe->sample.running);
    return GK_OK;
}
