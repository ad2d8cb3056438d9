/* Gathers the inputs of a model's matrices. The matrices whose sums fit in memory together form a group. Each group
 * takes one pass over the text, which stops after the group's last matrix. */
#include "quant/measure/calibrate.h"

#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/io/files.h"
#include "quant/measure/record.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* Only a chunk's last batch can be cut short, but libllama keeps a row of logits for each token of a batch. */
    BATCH_TOKENS = 2048,

    /* Every later token attends to a chunk's first, so an error there spoils them all. In the layers' covariances, that
     * token has the weight 1 + chunk_tokens / TOKENS_PER_FIRST. On SmolLM2, any number from 2 to 16 takes a sixth off
     * the divergence. */
    TOKENS_PER_FIRST = 8,
};

/* One matrix (one expert) of a weight. Of the weights that share an input, only the first has units. */
typedef struct unit {
    size_t input;
    uint64_t matrix;
    gk_input_sums sums;
    bool was_reached;
} unit;

typedef struct calibrator {
    gk_session session;
    gk_inputs inputs;
    gk_recorder record;
    const gk_blas *blas;
    uint64_t memory;

    unit *units; /* in the order of the inputs */
    size_t n_units;
    size_t *first_units; /* for each input that is its own owner, its first unit */

    size_t first, end;    /* the units of the present group */
    size_t products_left; /* that the group needs from this batch; SIZE_MAX if the batch must run to its end */
    bool starts_chunk;    /* this batch is the first of its chunk */
    size_t n_groups;
} calibrator;

static const gk_tensor *weight_of(const calibrator *g, size_t unit_index)
{
    return g->inputs.items[g->units[unit_index].input].weight;
}

static gk_status list_units(calibrator *g, gk_error *err)
{
    const gk_input *items = g->inputs.items;
    g->first_units = calloc(g->inputs.count + 1, sizeof *g->first_units);
    if (!g->first_units)
        return gk_fail_memory(err);
    for (size_t i = 0; i < g->inputs.count; i++) {
        g->first_units[i] = g->n_units;
        g->n_units += items[i].owner == i ? items[i].weight->shape[2] : 0;
    }
    g->units = calloc(g->n_units + 1, sizeof *g->units);
    if (!g->units)
        return gk_fail_memory(err);
    for (size_t i = 0; i < g->inputs.count; i++)
        for (uint64_t matrix = 0; items[i].owner == i && matrix < items[i].weight->shape[2]; matrix++)
            g->units[g->first_units[i] + matrix] = (unit){.input = i, .matrix = matrix};
    return GK_OK;
}

/* ---- Groups ---- */

static uint64_t unit_bytes(const calibrator *g, size_t index)
{
    return g->blas ? gk_input_sums_bytes(weight_of(g, index)->shape[0]) : 0;
}

static gk_status settle_memory(calibrator *g, gk_error *err)
{
    size_t largest = 0;
    for (size_t i = 0; i < g->n_units; i++)
        largest = unit_bytes(g, i) > unit_bytes(g, largest) ? i : largest;
    const uint64_t least = unit_bytes(g, largest);
    g->memory = g->session.options.memory ? g->session.options.memory : gk_max(gk_usable_memory() / 2, least);
    if (g->memory >= least)
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT, "%s: tensor '%s': its covariance needs `memory` %" PRIu64 " or more",
                   gk_model_shard_path(g->inputs.model, 0), weight_of(g, largest)->name, least);
}

static size_t group_end(const calibrator *g, size_t first)
{
    size_t end = first;
    for (uint64_t left = g->memory; end < g->n_units && unit_bytes(g, end) <= left; end++)
        left -= unit_bytes(g, end);
    return end;
}

/* A pass costs about as much as the share of the model that it runs. */
static uint64_t token_cost(const calibrator *g, size_t end)
{
    return g->units[end - 1].input + 1;
}

static bool is_in_group(const calibrator *g, size_t input)
{
    return input >= g->units[g->first].input && input <= g->units[g->end - 1].input &&
           g->inputs.items[input].owner == input;
}

/* ---- A pass ---- */

static gk_interest wants_group(void *hook_context, const char *weight)
{
    const calibrator *g = hook_context;
    if (!is_in_group(g, gk_inputs_index(&g->inputs, weight)))
        return GK_INTEREST_NONE;
    return g->products_left == 1 ? GK_INTEREST_LAST : GK_INTEREST_ROWS;
}

static gk_status add_rows(void *hook_context, const gk_product *product, gk_error *err)
{
    calibrator *g = hook_context;
    const size_t input = gk_inputs_index(&g->inputs, product->weight);
    const gk_tensor *weight = g->inputs.items[input].weight;
    if (product->length != weight->shape[0])
        return GK_OK;
    g->products_left--;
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

static gk_status gather_group(calibrator *g, gk_error *err)
{
    gk_session *session = &g->session;
    for (size_t i = g->first; i < g->end; i++) {
        g->units[i].sums =
            (gk_input_sums){.length = weight_of(g, i)->shape[0], .blas = g->blas, .threads = session->options.threads};
        GK_TRY(gk_input_sums_start(&g->units[i].sums, err));
    }
    size_t n_products = 0;
    for (size_t i = 0; i < g->inputs.count; i++)
        n_products += is_in_group(g, i) ? g->inputs.items[i].n_products : 0;

    for (gk_batch batch = {0}; gk_session_next_batch(session, &batch);) {
        g->products_left = batch.position + batch.n_tokens == session->options.chunk_tokens ? n_products : SIZE_MAX;
        g->starts_chunk = batch.position == 0;
        GK_TRY(gk_session_run(session, 0, &batch, NULL, err));
        session->done += batch.n_tokens * token_cost(g, g->end);
    }

    for (unit *u = g->units + g->first; u < g->units + g->end; u++) {
        GK_TRY(gk_record_put(&g->record, u->input, u->matrix, &u->sums, err));
        u->was_reached = u->sums.count > 0;
        gk_input_sums_free(&u->sums);
    }
    return GK_OK;
}

/* ---- The whole ---- */

/* Returns how many there are. `list` may be NULL. */
static size_t list_unreached(const calibrator *g, gk_unreached_expert *list)
{
    size_t count = 0;
    for (const gk_input *input = g->inputs.items; input < g->inputs.items + g->inputs.count; input++) {
        for (uint64_t matrix = 0; matrix < input->weight->shape[2]; matrix++) {
            if (list) /* if it was reached, the next one overwrites it */
                list[count] = (gk_unreached_expert){input->weight, matrix};
            count += !g->units[g->first_units[input->owner] + matrix].was_reached;
        }
    }
    return count;
}

static gk_status summarize(const calibrator *g, gk_calibration **out, gk_error *err)
{
    struct {
        gk_calibration summary;
        gk_unreached_expert list[];
    } *block = malloc(sizeof *block + (list_unreached(g, NULL) + 1) * sizeof *block->list);
    if (!block)
        return gk_fail_memory(err);
    block->summary = (gk_calibration){.n_chunks = g->session.n_chunks,
                                      .chunk_tokens = g->session.options.chunk_tokens,
                                      .bytes = g->record.bytes,
                                      .n_tensors = g->inputs.count,
                                      .n_groups = g->n_groups,
                                      .n_unreached = list_unreached(g, block->list),
                                      .unreached = block->list};
    *out = &block->summary;
    return GK_OK;
}

static gk_status gather(calibrator *g, const gk_measure_options *options, gk_calibration **out, gk_error *err)
{
    gk_session *session = &g->session;
    GK_TRY(gk_session_read_options(session, options, GK_MEASURE_COVARIANCE | GK_MEASURE_REPLACE, err));
    g->record.has_covariance = session->options.flags & GK_MEASURE_COVARIANCE;
    if (g->record.has_covariance) {
        GK_TRY(gk_blas_load(&g->blas, err));
        g->blas->openblas_set_num_threads(1); /* OpenBLAS's threads would spin while the model runs */
    }
    GK_TRY(gk_session_open(session, true, err));
    GK_TRY(gk_inputs_find(&g->inputs, session, err));
    GK_TRY(list_units(g, err));
    GK_TRY(settle_memory(g, err));

    for (size_t end = 0; end < g->n_units; g->n_groups++) {
        end = group_end(g, end);
        session->total += session->n_chunks * session->options.chunk_tokens * token_cost(g, end);
    }
    GK_TRY(gk_session_report(session, err));
    GK_TRY(gk_record_open(&g->record, session, err));
    session->interest = wants_group;
    session->take = add_rows;
    session->hook_context = g;
    for (; g->end < g->n_units; g->first = g->end) {
        g->end = group_end(g, g->first);
        GK_TRY(gather_group(g, err));
    }
    GK_TRY(summarize(g, out, err));
    GK_TRY(gk_session_finish(session, err));
    return gk_record_finish(&g->record, err);
}

static gk_status calibrate_to(const gk_runner *runner, const gk_model *model, const char *text_path,
                              const gk_record_target *target, const gk_measure_options *options, gk_calibration **out,
                              gk_error *err)
{
    calibrator g = {
        .session = {.runner = runner,
                    .loaded = {{.model = model}},
                    .text_path = text_path,
                    .batch_tokens = BATCH_TOKENS},
        .record = {.target = target, .inputs = &g.inputs},
    };
    gk_calibration *summary = NULL;
    const gk_status status = gather(&g, options, &summary, err);
    for (size_t i = g.first; i < g.end; i++)
        gk_input_sums_free(&g.units[i].sums);
    free(g.units);
    free(g.first_units);
    gk_writer_free(g.record.writer);
    gk_inputs_free(&g.inputs);
    gk_session_close(&g.session);
    if (out)
        *out = status == GK_OK ? summary : NULL;
    if (!out || status != GK_OK)
        gk_calibration_free(summary);
    return status;
}

gk_status gk_calibrate(const gk_runner *runner, const gk_model *model, const char *text_path, const char *output,
                       const gk_measure_options *options, gk_calibration **out, gk_error *err)
{
    if (out)
        *out = NULL;
    gk_measure_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    const char *const inputs[] = {text_path, NULL};
    const gk_record_target target = {
        .path = output, .options = {sizeof target.options, ours.flags & GK_MEASURE_REPLACE, model, inputs}};
    GK_TRY(gk_output_check(output, &target.options, err));
    return calibrate_to(runner, model, text_path, &target, options, out, err);
}

gk_status gk_calibrate_to_scratch(const gk_runner *runner, const gk_model *model, const char *text_path,
                                  const char *folder, const gk_measure_options *options, FILE **file,
                                  gk_calibration **out, gk_error *err)
{
    char *name = gk_path_with(folder, "ggufkit-XXXXXX");
    if (!name)
        return gk_fail_memory(err);
    const int fd = mkostemp(name, O_CLOEXEC);
    *file = fd >= 0 && unlink(name) == 0 ? fdopen(fd, "r+") : NULL;
    const int code = errno;
    free(name);
    if (*file)
        return calibrate_to(runner, model, text_path, &(gk_record_target){.scratch = fd, .scratch_folder = folder},
                            options, out, err);
    if (fd >= 0)
        close(fd);
    return gk_fail_system(err, code, GK_SCRATCH_NAME ": cannot create", folder);
}

void gk_calibration_free(gk_calibration *calibration)
{
    free(calibration);
}
