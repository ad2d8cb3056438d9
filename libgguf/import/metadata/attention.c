/* Writes the keys of causality and of sliding windows. */
#include "libgguf/arch/arch.h"
#include "libgguf/base/checked.h"
#include "libgguf/documents/json.h"
#include "libgguf/import/metadata/metadata.h"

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

static gk_status find_period(const gk_metadata *m, uint32_t *period, gk_error *err)
{
    const uint32_t n_layers = m->hparams.n_layers;
    const json_t *layer_types = gk_config_get(m->config, "layer_types");
    *period = m->hparams.arch->sliding.period;
    gk_config_get(m->config, "sliding_window_pattern"); /* layer_types overrides it */
    if (!layer_types)
        return gk_config_count(m->config, "sliding_window_pattern", *period, period, err);
    if (has_period(layer_types, n_layers, *period))
        return GK_OK;
    for (*period = 1; *period <= n_layers + 1; ++*period) {
        if (has_period(layer_types, n_layers, *period))
            return GK_OK;
    }
    return gk_config_refuse("layer_types", layer_types, ", but llama.cpp needs full attention in every Nth layer", err);
}

/* Shortens the context to a window that the output cannot have. Within the window, full attention computes the same. */
static gk_status limit_context(gk_metadata *m, const char *cause, gk_error *err)
{
    const double window = json_number_value(gk_config_get(m->config, "sliding_window"));
    if (!(window >= 1 && window < m->hparams.context))
        return GK_OK;
    m->hparams.context = (uint32_t)window;
    gk_checkpoint_warn(
        m->checkpoint,
        "llama.cpp's %s %s, and past %.0f tokens would differ from the checkpoint, so that is the context "
        "length; `settings` sliding_window=null keeps the longer one",
        m->family->info.architecture, cause, window);
    return gk_metadata_set_count(m, "context_length", m->hparams.context, err);
}

static gk_status set_window(gk_metadata *m, gk_error *err)
{
    const gk_sliding usual = m->hparams.arch->sliding;
    uint32_t period;
    uint32_t window;
    GK_TRY(find_period(m, &period, err));
    m->all_layers_slide = period > m->hparams.n_layers;
    if (m->all_layers_slide)
        GK_TRY(limit_context(m, "cannot have a sliding window in every layer", err));
    if (period == 1 || m->all_layers_slide) /* if llama.cpp needs a window, it is the whole context */
        return usual.window ? gk_metadata_set_count(m, WINDOW, m->hparams.context, err) : GK_OK;
    GK_TRY(gk_config_count(m->config, "sliding_window", GK_REQUIRED_NUMBER, &window, err));
    GK_TRY(gk_metadata_set_count(m, WINDOW, window, err));
    return period == usual.period ? GK_OK : gk_metadata_set_count(m, WINDOW "_pattern", period, err);
}

static gk_status set_causality(gk_metadata *m, gk_error *err)
{
    static const struct {
        const char *key;
        bool if_causal;
    } switches[] = {{"is_causal", true}, {"use_bidirectional_attention", false}};
    for (size_t i = 0; i < GK_COUNT_OF(switches); i++) {
        const json_t *value = gk_config_get(m->config, switches[i].key);
        if (value && !json_is_boolean(value))
            return gk_config_refuse(switches[i].key, value, ", and must be true or false", err);
        m->states_causality |= value != NULL;
        if (!value || json_is_true(value) == switches[i].if_causal)
            continue;
        if (m->hparams.arch->sliding.period)
            return gk_config_refuse(switches[i].key, value,
                                    ", but llama.cpp's window for this architecture only limits earlier tokens", err);
        GK_TRY(gk_metadata_set(m, "attention.causal", GK_VALUE_BOOL, &(bool){false}, err));
    }
    return GK_OK;
}

/* Checks the configuration of an architecture in which llama.cpp gives every layer full attention. */
static gk_status check_full_attention(gk_metadata *m, gk_error *err)
{
    const json_t *layer_types = gk_config_get(m->config, "layer_types");
    for (size_t i = 0; i < json_array_size(layer_types); i++) {
        const json_t *type = json_array_get(layer_types, i);
        if (!gk_json_is(type, "full_attention") && !gk_json_is(type, "attention") &&
            !gk_json_is(type, "sliding_attention"))
            return gk_config_refuse("layer_types", type, " for a layer, but llama.cpp gives each full attention", err);
    }
    const bool opts_in = json_is_true(gk_config_get(m->config, "use_sliding_window"));
    if (opts_in || !m->family->window_is_opt_in)
        return limit_context(m, "has no sliding window", err);
    return GK_OK;
}

gk_status gk_metadata_attention(gk_metadata *m, gk_error *err)
{
    GK_TRY(set_causality(m, err));
    gk_config_get(m->config, "sliding_window"); /* it has no effect where no layer slides */
    return m->hparams.arch->sliding.period ? set_window(m, err) : check_full_attention(m, err);
}
