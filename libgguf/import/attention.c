/* Causality, sliding windows and the scale of the queries, where llama.cpp has ways of its own. */
#include "libgguf/arch/arch.h"
#include "libgguf/base/checked.h"
#include "libgguf/documents/json.h"
#include "libgguf/import/checkpoint.h"

#include <math.h>

#define WINDOW "attention.sliding_window"

/* Whether the last layer of each period, and no other, has full attention. */
static bool has_period(const json_t *layer_types, uint32_t n_layers, uint32_t period)
{
    for (uint32_t i = 0; i < n_layers; i++) {
        if (!gk_json_is(json_array_get(layer_types, i), (i + 1) % period ? "sliding_attention" : "full_attention"))
            return false;
    }
    return true;
}

static gk_status find_period(const gk_checkpoint *c, uint32_t *period, gk_error *err)
{
    const uint32_t n_layers = c->hparams.n_layers;
    const json_t *layer_types = gk_config_get(&c->config, "layer_types");
    *period = c->hparams.arch->sliding.period;
    gk_config_get(&c->config, "sliding_window_pattern"); /* layer_types overrides it */
    if (!layer_types)
        return gk_config_count(&c->config, "sliding_window_pattern", *period, period, err);
    if (has_period(layer_types, n_layers, *period))
        return GK_OK;
    for (*period = 1; *period <= n_layers + 1; ++*period) {
        if (has_period(layer_types, n_layers, *period))
            return GK_OK;
    }
    return gk_config_refuse("layer_types", layer_types, ", but llama.cpp needs full attention in every Nth layer", err);
}

/* For a window that the output will not have. Within the window, full attention computes the same. */
static gk_status limit_context(gk_checkpoint *c, const char *cause, gk_error *err)
{
    const double window = json_number_value(gk_config_get(&c->config, "sliding_window"));
    if (!(window >= 1 && window < c->hparams.context))
        return GK_OK;
    c->hparams.context = (uint32_t)window;
    gk_import_warn(c,
                   "llama.cpp's %s %s, and past %.0f tokens would differ from the checkpoint, so that is the context "
                   "length; `settings` sliding_window=null keeps the longer one",
                   c->family->info.architecture, cause, window);
    return gk_import_set_count(c, "context_length", c->hparams.context, err);
}

static gk_status set_window(gk_checkpoint *c, gk_error *err)
{
    const gk_sliding usual = c->hparams.arch->sliding;
    uint32_t period;
    uint32_t window;
    GK_TRY(find_period(c, &period, err));
    c->all_layers_slide = period > c->hparams.n_layers;
    if (c->all_layers_slide)
        GK_TRY(limit_context(c, "cannot have a sliding window in every layer", err));
    if (period == 1 || c->all_layers_slide) /* where llama.cpp insists on a window, let it be the whole context */
        return usual.window ? gk_import_set_count(c, WINDOW, c->hparams.context, err) : GK_OK;
    GK_TRY(gk_config_count(&c->config, "sliding_window", GK_REQUIRED_NUMBER, &window, err));
    GK_TRY(gk_import_set_count(c, WINDOW, window, err));
    return period == usual.period ? GK_OK : gk_import_set_count(c, WINDOW "_pattern", period, err);
}

/* GGUF has no key for the scale, so where it is not the one that llama.cpp assumes, the weights make up for it. */
static gk_status scale_queries(gk_checkpoint *c, gk_error *err)
{
    const gk_hparams *h = &c->hparams;
    const bool by_width = h->n_layers == c->family->n_layers_scaled_by_width;
    const uint32_t assumed = by_width ? h->width / h->layers[0].n_heads : h->layers[0].key_length;
    double actual;
    GK_TRY(gk_config_real(&c->config, "query_pre_attn_scalar", GK_REQUIRED_NUMBER, &actual, err));
    c->query_factor = sqrt(assumed / actual);
    return GK_OK;
}

static gk_status set_causality(gk_checkpoint *c, gk_error *err)
{
    static const struct {
        const char *key;
        bool if_causal;
    } switches[] = {{"is_causal", true}, {"use_bidirectional_attention", false}};
    for (size_t i = 0; i < GK_COUNT_OF(switches); i++) {
        const json_t *value = gk_config_get(&c->config, switches[i].key);
        if (value && !json_is_boolean(value))
            return gk_config_refuse(switches[i].key, value, ", and must be true or false", err);
        c->states_causality |= value != NULL;
        if (!value || json_is_true(value) == switches[i].if_causal)
            continue;
        if (c->hparams.arch->sliding.period)
            return gk_config_refuse(switches[i].key, value,
                                    ", but llama.cpp's window for this architecture only limits earlier tokens", err);
        GK_TRY(gk_import_set(c, "attention.causal", GK_VALUE_BOOL, &(bool){false}, err));
    }
    return GK_OK;
}

/* For an architecture in which llama.cpp gives every layer full attention. */
static gk_status check_full_attention(gk_checkpoint *c, gk_error *err)
{
    const json_t *layer_types = gk_config_get(&c->config, "layer_types");
    for (size_t i = 0; i < json_array_size(layer_types); i++) {
        const json_t *type = json_array_get(layer_types, i);
        if (!gk_json_is(type, "full_attention") && !gk_json_is(type, "attention") &&
            !gk_json_is(type, "sliding_attention"))
            return gk_config_refuse("layer_types", type, " for a layer, but llama.cpp gives each full attention", err);
    }
    const bool opts_in = json_is_true(gk_config_get(&c->config, "use_sliding_window"));
    if (opts_in || !(c->family->traits & GK_FAMILY_OPT_IN_WINDOW))
        return limit_context(c, "has no sliding window", err);
    return GK_OK;
}

gk_status gk_import_attention(gk_checkpoint *c, gk_error *err)
{
    GK_TRY(set_causality(c, err));
    gk_config_get(&c->config, "sliding_window"); /* it has no effect where no layer slides */
    c->query_factor = 1;
    if (c->family->n_layers_scaled_by_width)
        GK_TRY(scale_queries(c, err));
    return c->hparams.arch->sliding.period ? set_window(c, err) : check_full_attention(c, err);
}
