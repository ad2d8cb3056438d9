/* Writes a plan's types as a recipe. */
#include "libgguf/base/buffer.h"
#include "libgguf/io/files.h"
#include "quant/plan/plan.h"
#include "quant/plan/recipe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void put_text(gk_buffer *recipe, const char *text)
{
    gk_put_bytes(recipe, text, strlen(text));
}

/* Escapes a name, so that no character of it can end the rule or act as a pattern. */
static void put_name(gk_buffer *recipe, const char *name)
{
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        const bool is_plain = (*c >= 'a' && *c <= 'z') || (*c >= '0' && *c <= '9') || *c == '_';
        char piece[sizeof "\\xff"];
        snprintf(piece, sizeof piece, is_plain ? "%c" : *c == '.' ? "\\%c" : "\\x%02x", *c);
        put_text(recipe, piece);
    }
}

static void put_recipe(gk_buffer *recipe, const gk_plan *plan, const gk_output *output)
{
    char heading[64];
    snprintf(heading, sizeof heading, GK_RECIPE_HEADING "%d\n# Planned as %s\n", GK_RECIPE_VERSION, output->mix->name);
    put_text(recipe, heading);
    if (plan->estimates_importance)
        put_text(recipe, GK_RECIPE_ESTIMATES "\n");
    for (size_t i = 0; i < plan->n_steps; i++) {
        if (!plan->steps[i].eligible)
            continue;
        put_text(recipe, "^");
        put_name(recipe, plan->steps[i].name);
        put_text(recipe, "$=");
        put_text(recipe, gk_type_name(output->tensors[i].type));
        put_text(recipe, "\n");
    }
}

static gk_status save(const gk_plan *plan, const gk_output *output, const char *path, gk_error *err)
{
    const gk_output_options options = gk_plan_output_options(plan);
    gk_buffer recipe = {0};
    put_recipe(&recipe, plan, output);
    gk_status status = gk_buffer_check(&recipe, err);
    if (status == GK_OK)
        status = gk_output_save(path, recipe.bytes, recipe.size, &options, err);
    free(recipe.bytes);
    return status;
}

static gk_status check_name(const gk_plan *plan, const char *path, gk_error *err)
{
    for (size_t i = 0; plan->paths && i < plan->n_files; i++) {
        if (gk_paths_collide(path, plan->paths[i]))
            return gk_fail(err, GK_ERR_ARGUMENT, "%s: the recipe is the same file as the output model", path);
    }
    const gk_output_options options = gk_plan_output_options(plan);
    return gk_output_check(path, &options, err);
}

static gk_status check_or_save(const gk_plan *plan, const char *pattern, bool saves, gk_error *err)
{
    for (size_t i = 0; i < plan->n_outputs; i++) {
        char *name;
        GK_TRY(gk_plan_fill_name(plan, i, pattern, &name, err));
        const gk_status status = saves ? save(plan, &plan->outputs[i], name, err) : check_name(plan, name, err);
        free(name);
        GK_TRY(status);
    }
    return GK_OK;
}

gk_status gk_plan_check_recipe(const gk_plan *plan, const char *pattern, gk_error *err)
{
    return check_or_save(plan, pattern, false, err);
}

/* Every name is checked before any file is written, so that a refusal leaves nothing behind. */
gk_status gk_plan_save_recipe(const gk_plan *plan, const char *path, gk_error *err)
{
    GK_TRY(gk_plan_check_recipe(plan, path, err));
    return check_or_save(plan, path, true, err);
}
