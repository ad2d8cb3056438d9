/* Writes the keys of causality and of sliding windows. */
#include "libgguf/import/import.h"

#include <string.h>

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

static gk_status find_period(const gk_import *job, uint32_t *period, gk_error *err)
{
    const uint32_t n_layers = job->hparams.n_layers;
    const json_t *layer_types = gk_config_get(job->config, "layer_types");
    *period = job->hparams.arch->sliding.period;
    gk_config_get(job->config, "sliding_window_pattern"); /* layer_types overrides it */
    if (!layer_types)
        return gk_config_count(job->config, "sliding_window_pattern", *period, period, err);
    if (has_period(layer_types, n_layers, *period))
        return GK_OK;
    for (*period = 1; *period <= n_layers + 1; ++*period) {
        if (has_period(layer_types, n_layers, *period))
            return GK_OK;
    }
    return gk_config_refuse("layer_types", layer_types, ", but llama.cpp needs full attention in every Nth layer", err);
}

/* Shortens the context to a window that the output cannot have. Within the window, full attention computes the same. */
static gk_status limit_context(gk_import *job, const char *cause, gk_error *err)
{
    const double window = json_number_value(gk_config_get(job->config, "sliding_window"));
    if (!(window >= 1 && window < job->hparams.context))
        return GK_OK;
    job->hparams.context = (uint32_t)window;
    gk_folder_warn(job->folder, "",
                   "llama.cpp's %s %s, and past %.0f tokens would differ from the checkpoint, so that is the context "
                   "length; `settings` sliding_window=null keeps the longer one",
                   job->family->info.architecture, cause, window);
    return gk_metadata_set_count(job, "context_length", job->hparams.context, err);
}

static gk_status set_window(gk_import *job, gk_error *err)
{
    const gk_sliding usual = job->hparams.arch->sliding;
    uint32_t period;
    uint32_t window;
    GK_TRY(find_period(job, &period, err));
    job->all_layers_slide = period > job->hparams.n_layers;
    if (job->all_layers_slide)
        GK_TRY(limit_context(job, "cannot have a sliding window in every layer", err));
    if (period == 1 || job->all_layers_slide) /* if llama.cpp needs a window, it is the whole context */
        return usual.window ? gk_metadata_set_count(job, WINDOW, job->hparams.context, err) : GK_OK;
    GK_TRY(gk_config_count(job->config, "sliding_window", GK_REQUIRED_NUMBER, &window, err));
    GK_TRY(gk_metadata_set_count(job, WINDOW, window, err));
    return period == usual.period ? GK_OK : gk_metadata_set_count(job, WINDOW "_pattern", period, err);
}

gk_status gk_sliding_layers(const gk_import *job, bool slides[GK_MAX_LAYERS], gk_error *err)
{
    const gk_sliding_list *usual = &job->family->sliding_list;
    const uint32_t n_layers = job->hparams.n_layers - job->hparams.n_mtp_layers;
    const json_t *types = gk_config_get(job->config, "layer_types");
    const bool has_window = gk_config_get(job->config, "sliding_window") != NULL;
    uint32_t period = 1;
    gk_config_get(job->config, "sliding_window_pattern"); /* layer_types overrides it */
    if (!types && has_window && usual->period)
        GK_TRY(gk_config_count(job->config, "sliding_window_pattern", usual->period, &period, err));
    else if (json_array_size(types) != n_layers && (types || has_window))
        return gk_config_refuse("layer_types", types, ", and must have one item for each layer", err);
    memset(slides, 0, GK_MAX_LAYERS * sizeof *slides);
    for (uint32_t i = 0; i < n_layers; i++) {
        const json_t *type = json_array_get(types, i);
        slides[i] = type ? gk_json_is(type, "sliding_attention") : (i + !usual->full_first) % period != 0;
        if (type && !slides[i] && !gk_json_is(type, "full_attention"))
            return gk_config_refuse("layer_types", type, " for a layer, which llama.cpp cannot run here", err);
    }
    return GK_OK;
}

static gk_status list_sliding_layers(gk_import *job, gk_error *err)
{
    bool slides[GK_MAX_LAYERS];
    GK_TRY(gk_sliding_layers(job, slides, err));
    if (!memchr(slides, true, sizeof slides) && !job->family->sliding_list.is_needed)
        return GK_OK;
    GK_TRY(gk_metadata_copy(job, &(gk_key_map){.from = "sliding_window", .to = WINDOW}, err));
    if (!memchr(slides, true, sizeof slides))
        return gk_config_refuse("layer_types", gk_config_get(job->config, "layer_types"),
                                ", but llama.cpp needs a sliding layer in this architecture", err);
    const gk_list list = {GK_VALUE_BOOL, job->hparams.n_layers, slides};
    return gk_metadata_set(job, WINDOW "_pattern", GK_VALUE_ARRAY, &list, err);
}

static gk_status set_causality(gk_import *job, gk_error *err)
{
    static const struct {
        const char *key;
        bool if_causal;
    } switches[] = {{"is_causal", true}, {"use_bidirectional_attention", false}};
    for (size_t i = 0; i < GK_COUNT_OF(switches); i++) {
        const json_t *value = gk_config_get(job->config, switches[i].key);
        if (value && !json_is_boolean(value))
            return gk_config_refuse(switches[i].key, value, ", and must be true or false", err);
        job->states_causality |= value != NULL;
        if (!value || json_is_true(value) == switches[i].if_causal)
            continue;
        if ((job->hparams.arch->sliding.period || job->family->sliding_list.is_written) &&
            !gk_metadata_has(job, "attention.causal"))
            return gk_config_refuse(switches[i].key, value,
                                    ", but llama.cpp's window for this architecture only limits earlier tokens", err);
        GK_TRY(gk_metadata_set(job, "attention.causal", GK_VALUE_BOOL, &(bool){false}, err));
    }
    return GK_OK;
}

/* Checks the configuration of an architecture in which llama.cpp gives every layer full attention. */
static gk_status check_full_attention(gk_import *job, gk_error *err)
{
    const json_t *layer_types = gk_config_get(job->config, "layer_types");
    bool may_slide = json_array_size(layer_types) == 0;
    for (size_t i = 0; i < json_array_size(layer_types); i++) {
        const json_t *type = json_array_get(layer_types, i);
        may_slide |= gk_json_is(type, "sliding_attention");
        if (!gk_json_is(type, "full_attention") && !gk_json_is(type, "attention") &&
            !gk_json_is(type, "sliding_attention"))
            return gk_config_refuse("layer_types", type, " for a layer, but llama.cpp gives each full attention", err);
    }
    const bool opts_in = json_is_true(gk_config_get(job->config, "use_sliding_window"));
    if (may_slide && (opts_in || !job->family->window_is_opt_in))
        return limit_context(job, "has no sliding window", err);
    return GK_OK;
}

gk_status gk_metadata_attention(gk_import *job, gk_error *err)
{
    GK_TRY(set_causality(job, err));
    if (job->family->has_own_layers)
        return GK_OK;
    if (job->family->sliding_list.is_written)
        return list_sliding_layers(job, err);
    gk_config_get(job->config, "sliding_window"); /* it has no effect where no layer slides */
    return job->hparams.arch->sliding.period ? set_window(job, err) : check_full_attention(job, err);
}
