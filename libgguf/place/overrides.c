/* Applies what a user asks for single tensors: other roles, and other devices. */
#include "libgguf/base/error.h"
#include "libgguf/base/name_search.h"
#include "libgguf/base/text.h"
#include "libgguf/place/placement.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static gk_status fail_unmatched(const gk_placement *p, gk_error *err)
{
    return gk_fail(err, GK_ERR_ARGUMENT, "it matches no tensor in %s", gk_model_shard_path(p->model, 0));
}

/* ---- Roles ---- */

/* If `word` is the next field, moves past it and its colon. */
static bool take_word(const char **text, const char *word)
{
    const size_t length = strcspn(*text, ":");
    if (length != strlen(word) || strncasecmp(*text, word, length) != 0)
        return false;
    *text += length + ((*text)[length] == ':');
    return true;
}

/* Parses CLASS[:LAYER][:OP]. A missing layer becomes GK_NO_LAYER, and a missing operation GK_OP_COUNT. */
static gk_status parse_use(const gk_placement *p, const char *text, gk_use *use, gk_error *err)
{
    *use = (gk_use){GK_CLASS_INPUT, GK_NO_LAYER, GK_OP_NONE, false};
    while (use->tensor_class < GK_CLASS_COUNT && !take_word(&text, gk_class_name(use->tensor_class)))
        use->tensor_class++;
    if (use->tensor_class == GK_CLASS_COUNT)
        return gk_fail(err, GK_ERR_ARGUMENT, "the class must be input, repeating or output");

    const size_t n_digits = strspn(text, "0123456789");
    if (n_digits > 0 && n_digits == strcspn(text, ":")) {
        use->layer = strtoll(text, NULL, 10);
        text += n_digits;
    }
    take_word(&text, "");
    if (use->layer != GK_NO_LAYER && use->tensor_class != GK_CLASS_REPEATING)
        return gk_fail(err, GK_ERR_ARGUMENT, "only a repeating tensor has a layer");
    if (use->tensor_class == GK_CLASS_REPEATING && (use->layer >= p->n_layers || p->n_layers == 0))
        return gk_fail(err, GK_ERR_ARGUMENT, "the model has %" PRIu32 " layer%s, numbered from 0",
                       GK_COUNTED(p->n_layers));

    while (use->op < GK_OP_COUNT && !take_word(&text, gk_op_name(use->op)))
        use->op++;
    if (*text)
        return gk_fail(err, GK_ERR_ARGUMENT, "'%s' is not an operation, such as get_rows, add, mul or mul_mat", text);
    return GK_OK;
}

static bool is_named(const char *name, const char *wanted, size_t length)
{
    return strncmp(name, wanted, length) == 0 && (!name[length] || strcmp(name + length, ".weight") == 0);
}

/* Adds a tensor that the file lacks. Its role must give the operation too, or else the name is taken for a typing
 * error. */
static gk_status add_absent(gk_placement *p, const char *name, size_t length, gk_use use, gk_error *err)
{
    if (use.op == GK_OP_COUNT)
        return gk_fail(err, GK_ERR_ARGUMENT, "it matches no tensor in %s; to try a new one, give its operation too",
                       gk_model_shard_path(p->model, 0));
    gk_absent *absent = realloc(p->absent, (p->n_absent + 1) * sizeof *absent);
    if (!absent)
        return gk_fail_memory(err);
    p->absent = absent;
    absent += p->n_absent++;
    absent->use = use;
    snprintf(absent->name, sizeof absent->name, "%.*s", (int)length, name);
    p->caveats[GK_CAVEAT_ABSENT] = true;
    return GK_OK;
}

static gk_status apply_role(gk_placement *p, const char *text, gk_error *err)
{
    const char *equals = strrchr(text, '=');
    if (!equals || equals == text)
        return gk_fail(err, GK_ERR_ARGUMENT, "expected NAME=CLASS[:LAYER][:OP]");
    const size_t length = (size_t)(equals - text);
    gk_use given;
    GK_TRY(parse_use(p, equals + 1, &given, err));

    bool matched = false;
    for (gk_load *load = p->loads; load < p->loads + p->n_loads; load++) {
        const char *name = load->tensor->name;
        const bool is_tied_output = load->is_copy && load->use.tensor_class == GK_CLASS_OUTPUT;
        if (is_tied_output || !(is_named(name, text, length) || is_named(gk_name_in_layer(name), text, length)))
            continue;
        gk_use use = given;
        if (use.tensor_class == GK_CLASS_REPEATING && use.layer == GK_NO_LAYER)
            use.layer = load->use.layer < 0 ? 0 : load->use.layer;
        use.op = use.op == GK_OP_COUNT ? load->use.op : use.op;
        load->use = use;
        matched = true;
    }
    return matched ? GK_OK : add_absent(p, text, length, given, err);
}

gk_status gk_apply_roles(gk_placement *p, gk_error *err)
{
    for (const char *const *text = p->options.roles; text && *text; text++) {
        const gk_status status = apply_role(p, *text, err);
        if (status != GK_OK)
            return gk_fail_in(err, status, "`roles` '%s'", *text);
    }
    return GK_OK;
}

/* ---- Overrides ---- */

typedef struct override {
    gk_placement *placement;
    uint8_t device;
    bool first, matched, applied;
} override;

static void force(void *context, size_t index)
{
    override *o = context;
    gk_load *load = &o->placement->loads[index];
    o->matched = true;
    if (load->forced == GK_ON_NONE) {
        load->forced = o->device;
        load->forced_first = o->first;
        o->applied = true;
    }
}

static const char *name_at(const void *placement, size_t index)
{
    return ((const gk_placement *)placement)->loads[index].tensor->name;
}

static bool is_exactly(const char *name, const char *text, size_t length)
{
    return strncmp(name, text, length) == 0 && !name[length];
}

/* Applies one REGEX=DEVICE as llama.cpp reads it: letter case matters, and a pattern holds no comma or equals sign. */
static gk_status apply_override(gk_placement *p, gk_name_search *names, const char *text, size_t length, bool first,
                                gk_error *err)
{
    const char *equals = memchr(text, '=', length);
    if (!equals || equals == text)
        return gk_fail(err, GK_ERR_ARGUMENT, "expected REGEX=DEVICE, with commas only between overrides");
    const size_t pattern_length = (size_t)(equals - text);
    uint8_t device = GK_ON_CPU;
    while (device <= p->n_gpus && !is_exactly(p->devices[device].name, equals + 1, length - pattern_length - 1))
        device++;
    if (device > p->n_gpus)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "the device is neither CPU nor, letter for letter, one that `devices` gives");

    override o = {.placement = p, .device = device, .first = first};
    GK_TRY(gk_search_names(names, text, pattern_length, force, &o, err));
    p->caveats[GK_CAVEAT_IDLE_OVERRIDE] |= !o.applied;
    return o.matched ? GK_OK : fail_unmatched(p, err);
}

/* -ncffn counts as one more pattern. */
static void move_dense_ffn(gk_placement *p)
{
    static const char *const stems[] = {"^ffn_up.", "^ffn_down.", "^ffn_gate.", NULL};
    override o = {.placement = p, .device = GK_ON_CPU};
    for (size_t i = 0; i < p->n_loads; i++) {
        const char *name = p->loads[i].tensor->name;
        if ((uint64_t)gk_layer_of(name) < p->options.cpu_ffn && gk_name_has_any(gk_name_in_layer(name), stems))
            force(&o, i);
    }
    p->caveats[GK_CAVEAT_IDLE_CPU_FFN] = p->options.cpu_ffn > 0 && !o.applied;
}

static gk_status apply_overrides(gk_placement *p, gk_name_search *names, gk_error *err)
{
    const gk_place_options *options = &p->options;
    size_t i = 0;
    for (; options->overrides && options->overrides[i]; i++) {
        if (i == options->cpu_ffn_after)
            move_dense_ffn(p);
        const bool first = !(options->flags & GK_PLACE_SET_CPU_MOE) || i < options->cpu_moe_after;
        for (const char *text = options->overrides[i]; text;) {
            const size_t length = strcspn(text, ",");
            const gk_status status = apply_override(p, names, text, length, first, err);
            if (status != GK_OK)
                return gk_fail_in(err, status, "-ot '%.*s'", (int)length, text);
            text = text[length] ? text + length + 1 : NULL;
        }
    }
    if (i <= options->cpu_ffn_after)
        move_dense_ffn(p);
    return GK_OK;
}

gk_status gk_apply_overrides(gk_placement *p, gk_error *err)
{
    gk_name_search names = {.owner = p, .name_at = name_at, .n_names = p->n_loads};
    const gk_status status = apply_overrides(p, &names, err);
    gk_name_search_free(&names);
    return status;
}
