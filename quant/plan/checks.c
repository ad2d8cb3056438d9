/* Applies the rules of `check` to a plan: to the input's files as they are, and to the model as it will be written. */
#include "libgguf/check/check.h"
#include "quant/plan/plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static gk_status list_tensors(const gk_plan *plan, gk_tensor *tensors, gk_names *positions, gk_error *err)
{
    for (size_t i = 0; i < plan->n_steps; i++) {
        tensors[i] = *plan->steps[i].source;
        tensors[i].name = plan->steps[i].name;
        GK_TRY(gk_names_put(positions, tensors[i].name, strlen(tensors[i].name), i, err));
    }
    return GK_OK;
}

/* The outputs differ only in their types, which the model rules do not look at. */
static gk_status check_result(const gk_plan *plan, gk_findings *findings, gk_error *err)
{
    gk_writer *keys;
    GK_TRY(gk_writer_new(&keys, err));
    gk_tensor *tensors = calloc(plan->n_steps + 1, sizeof *tensors);
    gk_outline outline = {.model = plan->model, .keys = keys, .tensors = tensors, .n_tensors = plan->n_steps};
    gk_status status = tensors ? list_tensors(plan, tensors, &outline.positions, err) : gk_fail_memory(err);
    if (status == GK_OK)
        status = plan->kind->declare_keys(plan, plan->outputs[0].mix, 0, keys, err);
    if (status == GK_OK)
        status = gk_check_outline(&outline, findings, err);
    else
        gk_fail_in(err, status, "%s", gk_model_shard_path(plan->model, 0));
    gk_names_free(&outline.positions);
    free(tensors);
    gk_writer_free(keys);
    return status;
}

static bool is_rule(const gk_finding *finding, gk_rule_id rule)
{
    return finding->rule == gk_rule_get(rule);
}

static int compare_names(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) : !b - !a;
}

/* A note's message says why rules were skipped, so notes with different messages are different findings. */
static int compare_findings(const void *first, const void *second)
{
    const gk_finding *a = first;
    const gk_finding *b = second;
    int order = (a->rule > b->rule) - (a->rule < b->rule);
    order = order ? order : compare_names(a->tensor, b->tensor);
    order = order ? order : compare_names(a->key, b->key);
    return order || a->rule->severity != GK_SEVERITY_NOTE ? order : strcmp(a->message, b->message);
}

/* One check, and how the plan treats its findings. */
typedef struct check_pass {
    gk_status (*check)(const gk_model *input, gk_findings *findings, gk_error *err); /* NULL checks the result */
    const char *when;                                                                /* goes before the message */
    bool only_warns;          /* an error that the input had already is only a warning */
    const gk_finding *before; /* the input's own findings, sorted; or NULL. The user's changes added any other */
    size_t n_before;
} check_pass;

static bool is_added(const check_pass *pass, const gk_finding *finding)
{
    return pass->before && !bsearch(finding, pass->before, pass->n_before, sizeof *finding, compare_findings);
}

/* The plan stops at an error that the user's changes add, and at a change that makes the file no model, since no rule
 * would then apply. It also stops at an error of the input's, unless the output may load anyway: llama.cpp replaces a
 * special token that is out of range, and a script that calls llama-quantize may be for a build that uses extra
 * tensors. */
static bool is_refusal(const gk_plan *plan, const check_pass *pass, const gk_finding *finding)
{
    const bool is_error = finding->severity == GK_SEVERITY_ERROR;
    if ((is_error || is_rule(finding, GK_RULE_NOT_A_MODEL)) && is_added(pass, finding) && !gk_plan_is_drop_in(plan))
        return true;
    if (!is_error || pass->only_warns)
        return false;
    if (is_rule(finding, GK_RULE_SPECIAL_TOKEN))
        return false;
    return !gk_plan_is_drop_in(plan) || (plan->can_run && !is_rule(finding, GK_RULE_EXTRA_TENSOR));
}

/* Sets *text to the finding's message, with the number of other findings of its rule. */
static void describe(const gk_findings *findings, const gk_finding *finding, gk_error *text)
{
    size_t n_others = 0;
    const gk_finding *other;
    for (size_t i = 0; (other = gk_findings_get(findings, i)); i++)
        n_others += other != finding && other->rule == finding->rule;
    char more[64] = "";
    if (n_others > 0)
        snprintf(more, sizeof more, "; and %zu more like it", n_others);
    gk_fail(text, GK_ERR_FORMAT, "%s%s", finding->message, more);
    if (finding->tensor || finding->key)
        gk_fail_in(text, GK_ERR_FORMAT, "%s '%s'", finding->key ? "key" : "tensor",
                   finding->key ? finding->key : finding->tensor);
}

/* Fails at the first refusal. Otherwise each rule's first finding becomes a warning, except for the input's notes. */
static gk_status apply_findings(gk_plan *plan, const check_pass *pass, const gk_findings *findings, gk_error *err)
{
    bool warned[GK_RULE_COUNT] = {0};
    const gk_finding *finding;
    for (size_t i = 0; (finding = gk_findings_get(findings, i)); i++) {
        const size_t rule = (size_t)(finding->rule - gk_rule_get(0));
        const bool refuses = is_refusal(plan, pass, finding);
        if ((finding->severity == GK_SEVERITY_NOTE && !is_added(pass, finding)) || (warned[rule] && !refuses))
            continue;
        const char *when = pass->before && !is_added(pass, finding) ? "" : pass->when;
        gk_error text;
        describe(findings, finding, &text);
        if (refuses)
            return gk_fail(err, GK_ERR_FORMAT, "%s: %s%s" GK_NO_CHECK_HINT, finding->file, when, text.message);
        GK_TRY(gk_warn(&plan->warnings, err, "%s: %s%s", finding->file, when, text.message));
        warned[rule] = true;
    }
    return GK_OK;
}

static gk_status apply(gk_plan *plan, check_pass pass, gk_error *err)
{
    gk_findings *findings;
    GK_TRY(gk_findings_new(&findings, err));
    gk_status status =
        pass.check ? pass.check(gk_model_unmerged(plan->model), findings, err) : check_result(plan, findings, err);
    if (status == GK_OK)
        status = apply_findings(plan, &pass, findings, err);
    gk_findings_free(findings);
    return status;
}

/* Checks the result, and separates the findings that the user's changes add from those that the input had. */
static gk_status compare(gk_plan *plan, const char *when, bool only_warns, gk_error *err)
{
    gk_findings *before;
    GK_TRY(gk_findings_new(&before, err));
    gk_status status = gk_check_outline(&(gk_outline){.model = plan->model}, before, err);
    const size_t count = gk_findings_total(before);
    gk_finding *sorted = calloc(count + 1, sizeof *sorted);
    if (status == GK_OK && !sorted)
        status = gk_fail_memory(err);
    if (status == GK_OK) {
        for (size_t i = 0; i < count; i++)
            sorted[i] = *gk_findings_get(before, i);
        qsort(sorted, count, sizeof *sorted, compare_findings);
        status = apply(plan, (check_pass){NULL, when, only_warns, sorted, count}, err);
    }
    free(sorted);
    gk_findings_free(before);
    return status;
}

gk_status gk_plan_check_model(gk_plan *plan, gk_error *err)
{
    static const char *const changes[2][2] = {
        {"", "after `key_overrides`: "},
        {"after `prune_layers`: ", "after `prune_layers` and `key_overrides`: "},
    };
    GK_TRY(apply(plan, (check_pass){.check = gk_check_foreign_shards, .when = ""}, err));
    GK_TRY(apply(plan, (check_pass){.check = gk_check_tails, .when = ""}, err));
    const char *when = changes[plan->pruning.count > 0][plan->edits.count > 0];
    return plan->edits.count > 0 ? compare(plan, when, false, err) : apply(plan, (check_pass){.when = when}, err);
}

gk_status gk_plan_check_rewrite(gk_plan *plan, bool deletes_input, gk_error *err)
{
    GK_TRY(apply(plan, (check_pass){.check = gk_check_foreign_shards, .when = ""}, err));
    GK_TRY(apply(plan, (check_pass){.check = gk_check_tails, .when = "", .only_warns = !deletes_input}, err));
    return compare(plan, "after the edit: ", true, err);
}
