/* Overrides are applied in their order of precedence, and each takes the tensors that none before it took. */
#include "quant/quantize/stages.h"

#include "libgguf/base/name_search.h"
#include "quant/budget/budget.h"
#include "quant/kernels/formats.h"
#include "quant/plan/recipe.h"

#include <string.h>

typedef struct search {
    gk_plan *plan;
    const gk_transport *transport;
    gk_type *types; /* of each step */
    size_t n_rules; /* of the current recipe */
    gk_name_search names;
} search;

/* The greatest effect that an override has on any tensor. */
typedef enum reach {
    NOTHING,
    INELIGIBLE_TENSOR,
    HIDDEN,
    APPLIED
} reach;

typedef struct override {
    const char *origin; /* with `text`, what the user wrote: an option, or a recipe's line */
    const char *text;
    bool optional; /* it may match nothing, as one recipe serves many models */
    gk_type type;
    reach reach;
} override;

static reach give(const search *s, size_t index, gk_type type)
{
    const gk_step *step = &s->plan->steps[index];
    if (!step->eligible)
        return type == step->source->type ? APPLIED : INELIGIBLE_TENSOR;
    if (s->types[index] == GK_NO_OVERRIDE)
        s->types[index] = type;
    return s->types[index] == type ? APPLIED : HIDDEN;
}

static void apply(const search *s, override *item, size_t index)
{
    const reach now = give(s, index, item->type);
    item->reach = now > item->reach ? now : item->reach;
}

static gk_status check_used(const search *s, const override *item, gk_error *err)
{
    gk_plan *plan = s->plan;
    if (item->reach < HIDDEN)
        return gk_warn_or_fail(
            item->optional || gk_plan_is_drop_in(plan), &plan->warnings, err, "%s '%s' matches %s in %s", item->origin,
            item->text, item->reach == NOTHING ? "no tensor" : "only tensors that keep their type, such as norms,",
            gk_model_shard_path(plan->model, 0));
    if (item->reach == HIDDEN)
        return gk_warn(&plan->warnings, err, "%s '%s' has no effect: another override comes first for all it matches",
                       item->origin, item->text);
    return GK_OK;
}

static gk_status parse_type(override *item, const char *name, gk_error *err)
{
    if (!gk_type_from_name(name, &item->type))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s '%s': '%s' is not a tensor type, such as Q4_K or F16", item->origin,
                       item->text, name);
    if (!gk_format_of(item->type))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s '%s': this release cannot encode %s", item->origin, item->text,
                       gk_type_name(item->type));
    return GK_OK;
}

/* ---- By role ---- */

/* An option that was not given has no text. `spared` names a tensor to skip, or is "". */
static gk_status give_role(const search *s, override *item, gk_role role, const char *spared, gk_error *err)
{
    if (!item->text)
        return GK_OK;
    GK_TRY(parse_type(item, item->text, err));
    for (size_t i = 0; i < s->plan->n_steps; i++) {
        if (gk_role_of(s->plan->steps[i].name) == role && strcmp(s->plan->steps[i].name, spared) != 0)
            apply(s, item, i);
    }
    return GK_OK;
}

static gk_status apply_role(const search *s, override item, gk_role role, gk_error *err)
{
    GK_TRY(give_role(s, &item, role, "", err));
    return item.text ? check_used(s, &item, err) : GK_OK;
}

static gk_status leave_output(const search *s, gk_error *err)
{
    gk_plan *plan = s->plan;
    for (size_t i = 0; i < plan->n_steps; i++) {
        if (gk_role_of(plan->steps[i].name) == GK_ROLE_OUTPUT) {
            give(s, i, gk_kept_type(plan, &plan->steps[i]));
            return GK_OK;
        }
    }
    return gk_warn(&plan->warnings, err, "`leave_output` has no effect: %s has no output.weight",
                   gk_model_shard_path(plan->model, 0));
}

/* ---- By pattern ---- */

typedef struct match {
    const search *search;
    override *item;
} match;

static void take_match(void *context, size_t index)
{
    const match *m = context;
    apply(m->search, m->item, index);
}

static const char *name_at(const void *plan, size_t index)
{
    return ((const gk_plan *)plan)->steps[index].name;
}

static gk_status apply_pattern(search *s, override item, gk_error *err)
{
    const char *equals = strrchr(item.text, '='); /* the last, since a lookahead holds one too */
    if (!equals || equals == item.text)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s '%s': expected REGEX=TYPE", item.origin, item.text);
    GK_TRY(parse_type(&item, equals + 1, err));

    const gk_status status =
        gk_search_names(&s->names, item.text, (size_t)(equals - item.text), take_match, &(match){s, &item}, err);
    return status == GK_OK ? check_used(s, &item, err) : gk_fail_in(err, status, "%s '%s'", item.origin, item.text);
}

/* ---- By recipe ---- */

static gk_status apply_rule(void *context, const char *origin, const char *rule, gk_error *err)
{
    search *s = context;
    s->n_rules++;
    return apply_pattern(s, (override){.origin = origin, .text = rule, .optional = true}, err);
}

static gk_status copy_types(const search *s, const gk_model *donor, gk_error *err)
{
    gk_plan *plan = s->plan;
    const char *path = gk_model_shard_path(donor, 0);
    for (size_t i = 0; i < gk_model_shard_count(donor); i++)
        if (donor->shards[i].source.local_path)
            GK_TRY(gk_plan_add_input(plan, donor->shards[i].source.local_path, err));

    bool estimates;
    plan->estimates_importance |= gk_value_bool(gk_model_find_value(donor, GK_KEY_ESTIMATED), &estimates) && estimates;

    const char *first_missed = NULL;
    size_t n_missed = 0;
    size_t n_found = 0;
    for (size_t i = 0; i < plan->n_steps; i++) {
        const gk_step *step = &plan->steps[i];
        const gk_tensor *like = gk_model_find_tensor(donor, step->name);
        n_found += like != NULL;
        const bool is_open = step->eligible && s->types[i] == GK_NO_OVERRIDE;
        if (like && is_open && like->type != step->source->type && !gk_format_of(like->type))
            return gk_fail(err, GK_ERR_UNSUPPORTED,
                           "%s: tensor '%s': this release cannot encode its type, number %u; give it another with "
                           "`tensor_types`",
                           path, like->name, (unsigned)like->type);
        const bool missed = like ? give(s, i, like->type) == INELIGIBLE_TENSOR : is_open;
        if (missed && n_missed++ == 0)
            first_missed = step->name;
    }
    if (n_found == 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it is no recipe for %s: the two have no tensor's name in common",
                       path, gk_model_shard_path(plan->model, 0));
    if (n_found < gk_model_tensor_count(donor))
        GK_TRY(gk_warn(&plan->warnings, err, "%s: tensors of it that the output lacks: %zu", path,
                       gk_model_tensor_count(donor) - n_found));
    if (n_missed == 0)
        return GK_OK;
    return gk_warn(&plan->warnings, err,
                   "%s: tensors that it lacks, or that must keep another type than it has: %zu, starting with '%s'",
                   path, n_missed, first_missed);
}

static gk_status apply_recipe(search *s, const char *path, gk_error *err)
{
    gk_model *donor;
    s->n_rules = 0;
    GK_TRY(gk_plan_add_input(s->plan, path, err));
    GK_TRY(gk_recipe_read(path, s->transport, apply_rule, s, &donor, &s->plan->estimates_importance, err));
    if (!donor && s->n_rules == 0)
        return gk_warn_or_fail(gk_plan_is_drop_in(s->plan), &s->plan->warnings, err, "%s: this recipe has no rules",
                               path);
    const gk_status status = donor ? copy_types(s, donor, err) : GK_OK;
    gk_model_close(donor);
    return status;
}

/* Applies the overrides in llama-quantize's order of precedence. */
static gk_status apply_all(search *s, const gk_plan_options *options, gk_error *err)
{
    const bool tied = gk_is_tied(s->plan->model);
    if (s->plan->flags & GK_PLAN_LEAVE_OUTPUT)
        GK_TRY(leave_output(s, err));
    override embedding = {.origin = "`token_embedding_type`", .text = options->token_embedding_type};
    const override output = {.origin = "`output_tensor_type`", .text = options->output_tensor_type};
    GK_TRY(give_role(s, &embedding, GK_ROLE_TOKEN_EMBEDDING, GK_PER_LAYER_EMBEDDING, err));
    if (!tied)
        GK_TRY(apply_role(s, output, GK_ROLE_OUTPUT, err));
    for (const char *const *item = options->tensor_types; item && *item; item++) {
        const bool is_recipe = **item == '@';
        GK_TRY(is_recipe ? apply_recipe(s, *item + 1, err)
                         : apply_pattern(s, (override){.origin = "`tensor_types`", .text = *item}, err));
    }
    GK_TRY(apply_role(s, embedding, GK_ROLE_TOKEN_EMBEDDING, err)); /* a pattern beats it for the per-layer table */
    return tied ? apply_role(s, output, GK_ROLE_TOKEN_EMBEDDING, err) : GK_OK;
}

gk_status gk_find_overrides(gk_plan *plan, const gk_plan_options *options, gk_type *types, gk_error *err)
{
    search s = {.plan = plan, .transport = options->transport, .types = types};
    /* Caseless, because llama-quantize lowers the case of its patterns. */
    s.names = (gk_name_search){.owner = plan, .name_at = name_at, .n_names = plan->n_steps, .any_case = true};
    for (size_t i = 0; i < plan->n_steps; i++)
        types[i] = GK_NO_OVERRIDE;
    const gk_status status = apply_all(&s, options, err);
    gk_name_search_free(&s.names);
    return status;
}
