#include "quant/measure/gather.h"

#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "quant/measure/device.h"
#include "quant/measure/runnable.h"
#include "quant/measure/writing.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum {
    BATCH_TOKENS = 2048, /* libllama keeps a row of logits for each token of a batch */

    /* Every later token attends to a chunk's first, so an error there spoils them all. In the layers' covariances, that
     * token has the weight 1 + chunk_tokens / TOKENS_PER_FIRST. On SmolLM2, any number from 2 to 16 takes a sixth off
     * the divergence. */
    TOKENS_PER_FIRST = 8,

    TOKENS_PER_WORK = 128, /* that a weight multiplies in the time that rounding it takes */
};

static const gk_tensor *weight_of(const gk_gatherer *g, size_t unit)
{
    return g->inputs.items[g->units[unit].input].weight;
}

static gk_status list_units(gk_gatherer *g, gk_error *err)
{
    const gk_input *items = g->inputs.items;
    g->first_units = calloc(g->inputs.count + 1, sizeof *g->first_units);
    if (!g->first_units)
        return gk_fail_memory(err);
    for (size_t i = 0; i < g->inputs.count; i++)
        g->n_units = g->first_units[i + 1] = g->n_units + (items[i].owner == i ? items[i].weight->shape[2] : 0);
    g->units = calloc(g->n_units + 1, sizeof *g->units);
    if (!g->units)
        return gk_fail_memory(err);
    for (size_t i = 0; i < g->inputs.count; i++)
        for (size_t unit = g->first_units[i]; unit < g->first_units[i + 1]; unit++)
            g->units[unit] = (gk_unit){.input = i, .matrix = unit - g->first_units[i]};
    return GK_OK;
}

/* ---- Groups ---- */

static uint64_t unit_bytes(const gk_gatherer *g, size_t unit)
{
    return g->blas ? gk_input_sums_bytes(weight_of(g, unit)->shape[0]) : 0;
}

static size_t group_end(const gk_gatherer *g, const gk_stage *stage, size_t first)
{
    size_t end = first;
    for (uint64_t left = g->memory; end < g->first_units[stage->end_input] && unit_bytes(g, end) <= left; end++)
        left -= unit_bytes(g, end);
    return end;
}

static size_t count_groups(const gk_gatherer *g, const gk_stage *stage)
{
    size_t count = 0;
    for (size_t end = g->first_units[stage->first_input]; end < g->first_units[stage->end_input]; count++)
        end = group_end(g, stage, end);
    return count;
}

static gk_status settle_memory(gk_gatherer *g, gk_error *err)
{
    size_t largest = 0;
    for (size_t i = 0; i < g->n_units; i++)
        largest = unit_bytes(g, i) > unit_bytes(g, largest) ? i : largest;
    const uint64_t least = unit_bytes(g, largest);
    g->memory = g->session.options.memory ? g->session.options.memory : gk_max(gk_usable_memory() / 2, least);
    if (g->memory < least)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: tensor '%s': its covariance needs `memory` %" PRIu64 " or more",
                       gk_model_shard_path(g->inputs.model, 0), weight_of(g, largest)->name, least);
    for (size_t stage = 0; stage < g->inputs.n_stages; stage++)
        g->n_groups = gk_max(g->n_groups, count_groups(g, &g->inputs.stages[stage]));
    return GK_OK;
}

/* ---- Opening ---- */

static gk_status open_session(gk_gatherer *g, const gk_model *model, bool is_for_plan, gk_error *err)
{
    gk_session *session = &g->session;
    const char *unused;
    if (is_for_plan && gk_runnable_path(model, &unused, NULL) != GK_OK) {
        GK_TRY(gk_staging_open(&g->staging, model, err));
        session->copy = g->staging.file.path;
    }
    GK_TRY(gk_session_open(session, true, err));
    GK_TRY(gk_choose_device(session, !is_for_plan, &g->ran_on, err));
    g->n_chunks = session->n_chunks;
    g->writes = session->is_unwritten;
    GK_TRY(gk_inputs_find(&g->inputs, session, err));
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(model, i)); i++) /* no stage will ask for these */
        GK_TRY(g->inputs.positions[i] ? GK_OK : gk_staging_fill(&g->staging, tensor, err));
    return GK_OK;
}

gk_status gk_gatherer_open(const gk_runner *runner, const gk_model *model, const char *text_path, const char *folder,
                           const gk_measure_options *options, bool is_for_plan, gk_gatherer **out, gk_error *err)
{
    gk_gatherer *g = *out = calloc(1, sizeof *g);
    if (!g)
        return gk_fail_memory(err);
    g->text_path = strdup(text_path);
    g->staging.file.folder = g->folder = strdup(folder);
    g->session =
        (gk_session){.runner = runner, .model = model, .text_path = g->text_path, .batch_tokens = BATCH_TOKENS};
    if (!g->text_path || !g->folder)
        return gk_fail_memory(err);
    GK_TRY(gk_session_read_options(&g->session, options, GK_MEASURE_COVARIANCE | GK_MEASURE_REPLACE | GK_MEASURE_RESUME,
                                   err));
    if (g->session.options.flags & GK_MEASURE_COVARIANCE)
        GK_TRY(gk_blas_load(&g->blas, err));
    GK_TRY(open_session(g, model, is_for_plan, err));
    GK_TRY(list_units(g, err));
    return settle_memory(g, err);
}

static void free_group(gk_gatherer *g)
{
    for (; g->first < g->end; g->first++)
        gk_input_sums_free(&g->units[g->first].sums);
}

void gk_gatherer_free(gk_gatherer *g)
{
    if (!g)
        return;
    free_group(g);
    free(g->units);
    free(g->first_units);
    gk_inputs_free(&g->inputs);
    gk_session_close(&g->session);
    gk_staging_close(&g->staging);
    free(g->folder);
    free(g->text_path);
    free(g);
}

uint64_t gk_gatherer_digest(const gk_gatherer *g)
{
    const uint64_t chunk_tokens = g->session.options.chunk_tokens;
    const uint64_t request[] = {chunk_tokens, g->session.n_chunks, g->blas != NULL, g->writes ? GK_PROMPTS_VERSION : 0};
    const size_t n_bytes = g->writes ? 0 : g->session.n_chunks * chunk_tokens * sizeof *g->session.tokens;
    return XXH3_64bits_withSeed(g->session.tokens, n_bytes, XXH3_64bits(request, sizeof request));
}

static uint64_t chunk_work(const gk_gatherer *g, const gk_stage *stage)
{
    uint64_t n_weights = 0;
    for (size_t i = stage->first_input; i < stage->end_input; i++)
        n_weights += g->inputs.items[i].weight->n_weights;
    return 1 + n_weights * g->session.options.chunk_tokens / TOKENS_PER_WORK;
}

static uint64_t writing_work(const gk_gatherer *g)
{
    uint64_t work = 0;
    for (size_t stage = 0; stage < g->inputs.n_stages; stage++)
        work += chunk_work(g, &g->inputs.stages[stage]);
    return work;
}

uint64_t gk_gatherer_work(const gk_gatherer *g, size_t stage)
{
    return chunk_work(g, &g->inputs.stages[stage]) * g->n_chunks * count_groups(g, &g->inputs.stages[stage]) +
           (stage == 0 && g->writes ? writing_work(g) * g->session.n_chunks : 0);
}

/* Writing takes the whole model. Only the first stage reads the tokens, so a run that resumes after it writes none. */
static gk_status write_text(gk_gatherer *g, gk_error *err)
{
    for (size_t i = 0; i < g->inputs.count; i++)
        GK_TRY(gk_staging_fill(&g->staging, g->inputs.items[i].weight, err));
    GK_TRY(gk_write_text(&g->session, writing_work(g), err));
    g->session.is_unwritten = false;
    return GK_OK;
}

/* ---- A pass ---- */

static bool is_in_group(void *hook_context, const char *weight)
{
    const gk_gatherer *g = hook_context;
    const size_t input = gk_inputs_index(&g->inputs, weight);
    return input >= g->units[g->first].input && input <= g->units[g->end - 1].input &&
           g->inputs.items[input].owner == input;
}

static gk_status add_rows(void *hook_context, const gk_product *product, gk_error *err)
{
    gk_gatherer *g = hook_context;
    const size_t input = gk_inputs_index(&g->inputs, product->weight);
    const gk_tensor *weight = g->inputs.items[input].weight;
    if (product->length != weight->shape[0])
        return GK_OK;
    const size_t extra =
        g->starts_chunk && gk_layer_of(weight->name) >= 0 ? g->session.options.chunk_tokens / TOKENS_PER_FIRST : 0;
    for (size_t i = 0; i < product->n_rows; i++) {
        const size_t index = g->first_units[input] + product->matrices[i];
        const bool is_wanted = product->matrices[i] < weight->shape[2] && index >= g->first && index < g->end;
        if (is_wanted &&
            !gk_input_sums_add(&g->units[index].sums, product->rows[i], (float)(1 + (product->tokens[i] ? 0 : extra))))
            return gk_fail(err, GK_ERR_FORMAT,
                           "%s: tensor '%s': its input is not finite, or too large to square (`gk_check_weights` "
                           "finds damaged weights)",
                           gk_model_shard_path(g->inputs.model, weight->shard), weight->name);
    }
    return GK_OK;
}

static gk_status pass_chunk(gk_gatherer *g, const gk_stage *stage, size_t chunk, gk_handover *handover, gk_error *err)
{
    const bool hands_over = g->end == g->first_units[stage->end_input];
    for (gk_batch batch = {.chunk = chunk}; gk_session_next_batch(&g->session, &batch) && batch.chunk == chunk;) {
        gk_parts parts = {.first = stage->first_part, .end = stage->end_part};
        g->starts_chunk = batch.position == 0;
        GK_TRY(gk_handover_read(handover, &parts.before, &parts.before_bytes, err));
        GK_TRY(gk_session_run_parts(&g->session, &batch, &parts, err));
        GK_TRY(hands_over ? gk_handover_write(handover, parts.after, parts.after_bytes, err) : GK_OK);
    }
    g->session.done += chunk_work(g, stage);
    return GK_OK;
}

static gk_status pass_text(gk_gatherer *g, const gk_stage *stage, gk_handover *handover, bool *is_whole, gk_error *err)
{
    for (size_t i = g->first; i < g->end; i++)
        gk_input_sums_free(&g->units[i].sums);
    for (size_t i = g->first; i < g->end; i++) {
        g->units[i].sums = (gk_input_sums){.length = weight_of(g, i)->shape[0],
                                           .blas = g->blas,
                                           .threads = g->session.options.threads,
                                           .runner = g->session.runner,
                                           .running = g->session.running};
        GK_TRY(gk_input_sums_start(&g->units[i].sums, err));
    }
    gk_handover_rewind(handover);
    for (size_t i = 0; i < g->n_chunks; i++)
        GK_TRY(pass_chunk(g, stage, i * g->session.n_chunks / g->n_chunks, handover, err));
    *is_whole = true;
    for (size_t i = g->first; i < g->end; i++)
        *is_whole &= gk_input_sums_finish(&g->units[i].sums);
    return GK_OK;
}

/* If a GPU loses some sums, a second pass gathers them on the CPU. */
static gk_status gather_group(gk_gatherer *g, const gk_stage *stage, gk_handover *handover, gk_recorder *record,
                              gk_error *err)
{
    const uint64_t done = g->session.done;
    for (bool is_whole = false; !is_whole;) {
        g->session.done = done;
        GK_TRY(pass_text(g, stage, handover, &is_whole, err));
    }
    for (gk_unit *unit = g->units + g->first; unit < g->units + g->end; unit++) {
        GK_TRY(gk_record_put(record, unit->input, unit->matrix, &unit->sums, err));
        gk_input_sums_free(&unit->sums);
    }
    return GK_OK;
}

gk_status gk_gatherer_run(gk_gatherer *g, gk_handover *handover, gk_recorder *record, gk_error *err)
{
    const gk_stage *stage = &g->inputs.stages[handover->stage];
    GK_TRY(handover->stage == 0 && g->session.is_unwritten ? write_text(g, err) : GK_OK);
    if (g->blas)
        g->blas->openblas_set_num_threads(1); /* OpenBLAS's threads would spin while the model runs */
    g->session.wants = is_in_group;
    g->session.take = add_rows;
    g->session.hook_context = g;
    for (size_t i = stage->first_input; i < stage->end_input; i++)
        GK_TRY(gk_staging_fill(&g->staging, g->inputs.items[i].weight, err));
    free_group(g);
    for (g->first = g->first_units[stage->first_input]; g->first < g->first_units[stage->end_input]; free_group(g)) {
        g->end = group_end(g, stage, g->first);
        GK_TRY(gather_group(g, stage, handover, record, err));
    }
    g->session.runner->drop_weights(g->session.running);
    for (size_t i = stage->first_input; i < stage->end_input; i++)
        gk_staging_drop(&g->staging, g->inputs.items[i].weight);
    return GK_OK;
}
