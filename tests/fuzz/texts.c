/* The targets that read what people type: recipes, policies, views, manifests, and the values of options. */
#include "libgguf/base/checked.h"
#include "libgguf/base/sizes.h"
#include "libgguf/remote/hub.h"
#include "tests/fuzz/bundle.h"
#include "tests/fuzz/targets.h"

#include <ggufkit/check.h>
#include <ggufkit/hash.h>
#include <ggufkit/layout.h>
#include <ggufkit/place.h>
#include <ggufkit/rewrite.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *text_of(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    REQUIRE(text);
    return text;
}

static bool finish_plan(gk_status status, gk_plan **plan, const gk_error *err)
{
    for (size_t i = 0; *plan && gk_plan_warning(*plan, i); i++)
        require_message(gk_plan_warning(*plan, i));
    gk_plan_free(*plan);
    return succeeded(status, err);
}

static bool plans(gk_plan_options options)
{
    gk_plan *plan;
    gk_error err;
    options.size = sizeof options;
    options.type = options.type ? options.type : "Q8_0";
    return finish_plan(gk_plan_create(fixed_model(), NULL, &options, &plan, &err), &plan, &err);
}

bool fuzz_recipe(const uint8_t *data, size_t size)
{
    char rule[64];
    snprintf(rule, sizeof rule, "@%s", bundle_path(data, size));
    return plans((gk_plan_options){.tensor_types = (const char *[]){rule, NULL}});
}

bool fuzz_policy(const uint8_t *data, size_t size)
{
    gk_policy *policy;
    gk_error err;
    if (!succeeded(gk_policy_read(bundle_path(data, size), &policy, &err), &err))
        return false;
    gk_findings *findings = new_findings();
    REQUIRE(gk_policy_apply(policy, fixed_model(), findings, NULL) == GK_OK);
    finish_findings(findings);
    gk_policy_free(policy);
    return true;
}

/* The first byte picks the type and the shape. */
bool fuzz_view(const uint8_t *data, size_t size)
{
    static const gk_type types[] = {GK_TYPE_F32, GK_TYPE_F16, GK_TYPE_Q8_0, GK_TYPE_Q4_K};
    static const uint64_t shapes[][4] = {
        {2, 3, 4, 512}, {1, 8, 1, 256}, {5, 0, 7, 256}, {1 << 13, 2, 1 << 19, 1 << 20}};
    if (size == 0)
        return false;
    const uint32_t n_dims = 1 + (data[0] >> 4 & 3);
    gk_view *view;
    gk_error err;
    REQUIRE(gk_view_new(types[data[0] & 3], n_dims, shapes[data[0] >> 2 & 3] + 4 - n_dims, &view, NULL) == GK_OK);
    const gk_view before = *view;
    char *expression = text_of(data + 1, size - 1);
    const bool is_sound = succeeded(gk_view_apply(view, expression, &err), &err);
    REQUIRE(is_sound || (view->n_dims == before.n_dims && view->offset == before.offset &&
                         memcmp(view->shape, before.shape, sizeof before.shape) == 0));
    for (gk_consumer consumer = 0; consumer <= GK_CONSUMER_MIRRORED_TRANSFER; consumer++)
        if (!gk_view_suits(view, consumer, &err))
            require_message(err.message);
    REQUIRE(gk_view_suits(view, GK_CONSUMER_CONTIGUOUS_OP, NULL) == (gk_view_copy_bytes(view) == 0));
    free(expression);
    gk_view_free(view);
    return is_sound;
}

static bool verifies(const uint8_t *data, size_t size)
{
    const gk_hash_options options = {.size = sizeof options, .threads = 1};
    gk_digests *digests;
    gk_error err;
    const gk_status status = gk_hash_verify(fixed_model(), bundle_path(data, size), &options, &digests, &err);
    gk_digests_free(digests);
    return succeeded(status, &err);
}

/* A line is a digit for the kind of change, and then "NAME=VALUE". For a file, the value is its text. */
static bool edits(char *lines)
{
    gk_change changes[4];
    gk_rewrite_options options = {.size = sizeof options, .changes = changes, .change_size = sizeof *changes};
    for (char *line; options.n_changes < GK_COUNT_OF(changes) && (line = strsep(&lines, "\n")) && *line;) {
        gk_change *change = &changes[options.n_changes++];
        change->kind = (gk_change_kind)(*line++ & 7);
        change->name = change->kind == GK_CHANGE_ALIGN ? NULL : strsep(&line, "=");
        change->value = line;
        if (line && change->kind == GK_CHANGE_SET_FILE)
            change->value = bundle_path((const uint8_t *)line, strlen(line));
    }
    gk_plan *plan;
    gk_error err;
    return finish_plan(gk_plan_rewrite(fixed_model(), NULL, &options, &plan, &err), &plan, &err);
}

/* A line each for a device, -ts, -ot and --role. */
static bool places(char *lines)
{
    const char *devices[] = {strsep(&lines, "\n"), "CUDA9=1G", NULL};
    const char *shares = strsep(&lines, "\n");
    const char *overrides[] = {strsep(&lines, "\n"), NULL};
    const char *roles[] = {lines, NULL};
    const gk_place_options options = {
        .size = sizeof options, .devices = devices, .tensor_split = shares, .overrides = overrides, .roles = roles};
    gk_findings *findings = new_findings();
    gk_placement *placement;
    gk_error err;
    const gk_status status = gk_place(fixed_model(), &options, findings, &placement, &err);
    gk_placement_free(placement);
    finish_findings(findings);
    return succeeded(status, &err);
}

/* No name may lead out of the cache's folder. */
static bool names_the_hub(const char *text)
{
    gk_hub_name name;
    gk_error err;
    if (strncmp(text, GK_HUB_SCHEME, strlen(GK_HUB_SCHEME)) != 0 ||
        !succeeded(gk_hub_name_parse(text, &name, &err), &err))
        return false;
    char path[sizeof name + 8];
    snprintf(path, sizeof path, "/%s/%s/%s/%s/", name.owner, name.repository, name.revision, name.file);
    REQUIRE(!strstr(path, "/../") && name.prefix_length <= strlen(text));
    return true;
}

static bool takes(char kind, char *text)
{
    uint64_t n_bytes;
    switch (kind) {
    case 'E':
        return edits(text);
    case 'P':
        return places(text);
    case 'K':
        return plans((gk_plan_options){.key_overrides = (const char *[]){text, NULL}});
    case 'L':
        return plans((gk_plan_options){.prune_layers = text});
    case 'T':
        return plans((gk_plan_options){.type = text});
    case 'S':
        return gk_parse_size(text, &n_bytes);
    default:
        return names_the_hub(text);
    }
}

/* The first byte picks the parser. */
bool fuzz_settings(const uint8_t *data, size_t size)
{
    if (size == 0)
        return false;
    if (data[0] == 'M')
        return verifies(data + 1, size - 1);
    char *text = text_of(data + 1, size - 1);
    const bool is_sound = takes((char)data[0], text);
    free(text);
    return is_sound;
}
