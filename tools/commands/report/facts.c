#include "tools/commands/report/facts.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "tools/cli/findings.h"
#include "tools/cli/input.h"

#include <ggufkit/check.h>

#include <math.h>
#include <stdlib.h>

/* ---- Opening ---- */

static gk_status refuse_broken(const report_facts *f, gk_error *err)
{
    const gk_finding *finding;
    for (size_t i = 0; (finding = gk_findings_get(f->findings, i)); i++)
        if (finding->severity == GK_SEVERITY_ERROR)
            return gk_fail(err, GK_ERR_FORMAT, "%s: %s", finding->file ? finding->file : "the model",
                           cli_describe_finding(finding).message);
    return gk_fail(err, GK_ERR_FORMAT, "the model is too damaged to open");
}

static bool shares_a_name(const gk_model *model, const gk_model *base)
{
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(model, i)); i++)
        if (gk_model_find_tensor(base, tensor->name))
            return true;
    return false;
}

gk_status report_open(report_facts *facts, const char *model, const char *base, gk_error *err)
{
    GK_TRY(gk_findings_new(&facts->findings, err));
    GK_TRY(gk_model_open_checked(model, cli_transport(), facts->findings, &facts->model, err));
    if (gk_model_condition(facts->model) == GK_CONDITION_BROKEN)
        return refuse_broken(facts, err);
    if (facts->request.projector)
        GK_TRY(cli_open_model(facts->request.projector, &facts->projector, err));
    facts->request.options.projector = facts->projector;
    if (!base)
        return GK_OK;
    GK_TRY(cli_open_model(base, &facts->base, err));
    if (!shares_a_name(facts->model, facts->base))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it has none of the tensors of %s, so it cannot be its base",
                       gk_model_shard_path(facts->base, 0), gk_model_shard_path(facts->model, 0));
    return GK_OK;
}

/* ---- Placing ---- */

static void choose_contexts(const gk_model *model, report_needs *needs)
{
    static const uint64_t usual[REPORT_CONTEXTS - 1] = {4096, 32768};
    const uint64_t trained = gk_min(gk_value_uint_or(gk_model_arch_value(model, "context_length"), 0), INT32_MAX);
    for (size_t i = 0; i < GK_COUNT_OF(usual); i++)
        if (trained == 0 || usual[i] < trained)
            needs->contexts[needs->n_contexts++] = usual[i];
    if (trained)
        needs->contexts[needs->n_contexts++] = trained;
}

static gk_status measure_needs(const gk_model *model, gk_place_options options, report_needs *needs, gk_error *err)
{
    const uint64_t n_layers = gk_min(gk_value_uint_or(gk_model_arch_value(model, "block_count"), 0), INT32_MAX);
    for (size_t share = REPORT_SHARES; n_layers > 0 && share > 0; share--) {
        options.gpu_layers = (n_layers + 1) * share / REPORT_SHARES; /* the output counts as one */
        if (options.gpu_layers == 0 ||
            (needs->n_shares && options.gpu_layers == needs->gpu_layers[needs->n_shares - 1]))
            continue;
        for (size_t i = 0; i < needs->n_contexts; i++) {
            options.context = needs->contexts[i];
            report_use uses[REPORT_DEVICES];
            GK_TRY(report_measure_uses(model, &options, uses, err));
            needs->bytes[needs->n_shares][i] = uses[1].total;
        }
        needs->gpu_layers[needs->n_shares++] = options.gpu_layers;
    }
    return GK_OK;
}

/* A wrong option is an error, but a model that cannot be placed still gets its page. */
static gk_status place(report_facts *f, gk_error *err)
{
    gk_place_options *options = &f->request.options;
    if (!f->request.is_given) {
        choose_contexts(f->model, &f->needs);
        options->flags = GK_PLACE_SET_GPU_LAYERS;
        options->gpu_layers = GK_PLACE_ALL;
        options->context = f->needs.contexts[0];
    }
    GK_TRY(gk_findings_new(&f->placement_findings, err));
    gk_status status = gk_place(f->model, options, f->placement_findings, &f->placement, &f->unplaced);
    if (status == GK_OK && !f->request.is_given)
        status = measure_needs(f->model, *options, &f->needs, &f->unplaced);
    if (status == GK_OK)
        status = report_measure_memory(f->model, options, f->placement, &f->memory, &f->unplaced);
    if (status == GK_OK || (f->placement && status != GK_ERR_MEMORY) ||
        (status != GK_ERR_MEMORY && (status == GK_ERR_FORMAT || !f->request.is_given)))
        return GK_OK;
    *err = f->unplaced;
    return status;
}

/* ---- Weights ---- */

static gk_status read_weights(report_facts *f, gk_error *err)
{
    const gk_deep_options deep = {.size = sizeof deep, .threads = f->threads};
    const bool is_sound = gk_model_condition(f->model) == GK_CONDITION_SOUND;
    const bool checks_all = f->is_deep && is_sound;
    const gk_status status = gk_sample_weights(f->model, &deep, f->histograms, checks_all ? NULL : f->findings, err);
    if (status == GK_ERR_FORMAT) /* Damaged gzip data. The deep check makes that a finding, and reads no weight. */
        return gk_check_weights(f->model, &deep, f->findings, err);
    f->is_intact = is_sound;
    return status == GK_OK && checks_all ? gk_check_weights(f->model, &deep, f->findings, err) : status;
}

static gk_status compare(report_facts *f, gk_error *err)
{
    const gk_diff_options options = {.size = sizeof options, .threads = f->threads};
    f->tensor_diffs = calloc(gk_model_tensor_count(f->model), sizeof(const gk_tensor_diff *));
    if (!f->tensor_diffs)
        return gk_fail_memory(err);
    GK_TRY(gk_diff_models(f->base, f->model, &options, &f->diff, err));
    const gk_tensor_diff *diff;
    for (size_t i = 0; (diff = gk_diff_tensor(f->diff, i)); i++)
        if (diff->b)
            f->tensor_diffs[diff->b->index] = diff;
    return GK_OK;
}

gk_status report_gather(report_facts *facts, gk_error *err)
{
    facts->histograms = calloc(gk_model_tensor_count(facts->model) + 1, sizeof *facts->histograms);
    if (!facts->histograms || !inspect_summarize(facts->model, &facts->summary) ||
        !report_find_roles(facts->model, &facts->roles))
        return gk_fail_memory(err);
    GK_TRY(place(facts, err));
    GK_TRY(read_weights(facts, err));
    return facts->base && facts->is_intact ? compare(facts, err) : GK_OK;
}

void report_free_facts(report_facts *facts)
{
    free(facts->tensor_diffs);
    gk_diff_free(facts->diff);
    free(facts->histograms);
    gk_placement_free(facts->placement);
    gk_findings_free(facts->placement_findings);
    report_free_roles(&facts->roles);
    free(facts->summary.types);
    gk_findings_free(facts->findings);
    gk_model_close(facts->projector);
    gk_model_close(facts->base);
    gk_model_close(facts->model);
    place_free_request(&facts->request);
}

const gk_weight_error *report_error_of(const report_facts *facts, const gk_tensor *tensor)
{
    static const gk_weight_error none = {.cosine = 1};
    const gk_tensor_diff *diff = facts->diff ? facts->tensor_diffs[tensor->index] : NULL;
    return !diff ? NULL : diff->changes ? diff->error : &none;
}

double report_worst_error(const report_facts *facts)
{
    double worst = 0;
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(facts->model, i)); i++) {
        const gk_weight_error *error = report_error_of(facts, tensor);
        if (error && isfinite(error->relative))
            worst = fmax(worst, error->relative);
    }
    return worst;
}
