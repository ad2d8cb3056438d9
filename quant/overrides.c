#include "quant/overrides.h"

#include "libgguf/roles.h"
#include "libgguf/types.h"
#include "quant/formats.h"

#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* The best that an override has done so far */
typedef enum reach {
    NOTHING,
    INELIGIBLE_TENSOR,
    HIDDEN,
    APPLIED
} reach;

typedef struct override {
    const char *option; /* with `text`, what the user wrote */
    const char *text;
    pcre2_code *pattern; /* or NULL, to match by role */
    gk_role role;
    gk_type type;
    reach reach;
} override;

struct gk_overrides {
    pcre2_match_data *match;
    size_t count;
    override list[]; /* the first match wins */
};

static gk_status parse_type(override *item, const char *name, gk_error *err)
{
    if (!gk_type_from_name(name, &item->type))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s '%s': '%s' is not a tensor type, such as Q4_K or F16", item->option,
                       item->text, name);
    if (!gk_format_of(item->type))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s '%s': this release cannot encode %s", item->option, item->text,
                       gk_type_name(item->type));
    return GK_OK;
}

static gk_status add_role(gk_overrides *overrides, const char *option, const char *type, gk_role role, gk_error *err)
{
    if (!type)
        return GK_OK;
    override *item = &overrides->list[overrides->count++];
    *item = (override){.option = option, .text = type, .role = role};
    return parse_type(item, type, err);
}

static gk_status add_pattern(gk_overrides *overrides, const char *text, gk_error *err)
{
    override *item = &overrides->list[overrides->count++];
    *item = (override){.option = "--tensor-type", .text = text};
    const char *equals = strrchr(text, '='); /* the last, since a lookahead holds one too */
    if (!equals || equals == text)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s '%s': expected REGEX=TYPE", item->option, text);
    GK_TRY(parse_type(item, equals + 1, err));

    /* Caseless, because llama-quantize lowers the case of its patterns. */
    int code;
    PCRE2_SIZE offset;
    item->pattern = pcre2_compile((PCRE2_SPTR)text, (size_t)(equals - text), PCRE2_CASELESS, &code, &offset, NULL);
    if (item->pattern)
        return GK_OK;
    PCRE2_UCHAR reason[160];
    pcre2_get_error_message(code, reason, sizeof reason);
    return gk_fail(err, GK_ERR_ARGUMENT, "%s '%s': bad pattern at byte %zu: %s", item->option, text, (size_t)offset,
                   (const char *)reason);
}

/* In llama-quantize's order of precedence */
static gk_status add_all(gk_overrides *overrides, const gk_plan_options *options, bool tied, gk_error *err)
{
    GK_TRY(add_role(overrides, "--token-embedding-type", options->token_embedding_type, GK_ROLE_TOKEN_EMBEDDING, err));
    if (!tied)
        GK_TRY(add_role(overrides, "--output-tensor-type", options->output_tensor_type, GK_ROLE_OUTPUT, err));
    for (size_t i = 0; i < options->n_tensor_types; i++)
        GK_TRY(add_pattern(overrides, options->tensor_types[i], err));
    if (tied)
        GK_TRY(add_role(overrides, "--output-tensor-type", options->output_tensor_type, GK_ROLE_TOKEN_EMBEDDING, err));
    return GK_OK;
}

gk_status gk_overrides_new(const gk_plan_options *options, bool tied, gk_overrides **out, gk_error *err)
{
    *out = NULL;
    gk_overrides *overrides = calloc(1, sizeof *overrides + (options->n_tensor_types + 2) * sizeof(override));
    if (!overrides)
        return gk_fail_memory(err);
    overrides->match = pcre2_match_data_create(1, NULL);
    const gk_status status = overrides->match ? add_all(overrides, options, tied, err) : gk_fail_memory(err);
    if (status == GK_OK)
        *out = overrides;
    else
        gk_overrides_free(overrides);
    return status;
}

void gk_overrides_free(gk_overrides *overrides)
{
    if (!overrides)
        return;
    for (size_t i = 0; i < overrides->count; i++)
        pcre2_code_free(overrides->list[i].pattern);
    pcre2_match_data_free(overrides->match);
    free(overrides);
}

static gk_status test(const gk_overrides *overrides, const override *item, const char *name, bool *hit, gk_error *err)
{
    if (!item->pattern) {
        *hit = gk_role_of(name) == item->role;
        return GK_OK;
    }
    const int code = pcre2_match(item->pattern, (PCRE2_SPTR)name, strlen(name), 0, 0, overrides->match, NULL);
    *hit = code >= 0;
    if (code >= 0 || code == PCRE2_ERROR_NOMATCH)
        return GK_OK;
    PCRE2_UCHAR reason[160];
    pcre2_get_error_message(code, reason, sizeof reason);
    return gk_fail(err, GK_ERR_ARGUMENT, "%s '%s': tensor '%s': %s", item->option, item->text, name,
                   (const char *)reason);
}

gk_status gk_overrides_match(gk_overrides *overrides, const char *tensor_name, bool eligible, bool *found,
                             gk_type *type, gk_error *err)
{
    *found = false;
    for (override *item = overrides->list; item < overrides->list + overrides->count; item++) {
        bool hit;
        GK_TRY(test(overrides, item, tensor_name, &hit, err));
        if (!hit)
            continue;
        reach now = INELIGIBLE_TENSOR;
        if (eligible) {
            if (!*found)
                *type = item->type;
            *found = true;
            now = *type == item->type ? APPLIED : HIDDEN;
        }
        item->reach = now > item->reach ? now : item->reach;
    }
    return GK_OK;
}

gk_status gk_overrides_check_used(const gk_overrides *overrides, const char *model_path, gk_warnings *warnings,
                                  gk_error *err)
{
    for (const override *item = overrides->list; item < overrides->list + overrides->count; item++) {
        if (item->reach < HIDDEN)
            return gk_fail(err, GK_ERR_ARGUMENT, "%s: %s '%s' matches %s", model_path, item->option, item->text,
                           item->reach == NOTHING ? "no tensor"
                                                  : "only tensors that always keep their type, such as norms");
        if (item->reach == HIDDEN)
            GK_TRY(gk_warn(warnings, err, "%s '%s' has no effect: another override comes first for all it matches",
                           item->option, item->text));
    }
    return GK_OK;
}
