/* Opens adapters, matches their tensors with a model's, and makes the model that has them merged. */
#include <ggufkit/merge.h>

#include "libgguf/arch/roles.h"
#include "libgguf/base/options.h"
#include "libgguf/container/container.h"
#include "libgguf/container/keys.h"
#include "quant/convert/conversion.h"
#include "quant/kernels/formats.h"
#include "quant/merge/merged.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Opening an adapter ---- */

static gk_status open_adapter(const gk_model *model, const char *name, const gk_adapter_options *options,
                              gk_model **out, gk_error *err)
{
    const gk_checkpoint_options how = {
        .size = sizeof how, .transport = options->transport, .warn = options->warn, .context = options->context};
    const gk_adapter_base base = {gk_model_import(model), model, options->base, .is_for_merging = true};
    if (gk_key_is_among(gk_path_base(name), GK_KEYS(GK_ADAPTER_WEIGHTS, GK_ADAPTER_FILE)))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: this is one file of an adapter; give its folder", gk_path_base(name));
    if (gk_names_gguf(name) || (gk_name_is_url(name) && !gk_is_adapter_folder(name, &how)))
        return gk_model_open_with(name, options->transport, out, err);
    return gk_adapter_open(name, &how, &base, out, err);
}

static gk_status check_keys(const gk_model *model, const gk_model *adapter, gk_error *err)
{
    gk_string ours = {"", 0};
    gk_string its = {"", 0};
    double alpha = 0;
    const gk_value *value = gk_model_find_value(adapter, GK_KEY_LORA_ALPHA);
    gk_value_string(gk_model_find_value(model, GK_KEY_ARCHITECTURE), &ours);
    gk_value_string(gk_model_find_value(adapter, GK_KEY_ARCHITECTURE), &its);
    if (!gk_value_is(gk_model_find_value(adapter, "general.type"), "adapter") ||
        !gk_value_is(gk_model_find_value(adapter, "adapter.type"), "lora") || gk_model_tensor_count(adapter) == 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "this is no LoRA adapter");
    if (!gk_same_text(ours, its))
        return gk_fail(err, GK_ERR_FORMAT, "it is for the architecture '%.*s', and the model's is '%.*s'",
                       (int)gk_min(its.length, 100), its.data, (int)gk_min(ours.length, 100), ours.data);
    if (value && (!gk_value_float(value, &alpha) || !isfinite(alpha)))
        return gk_fail(err, GK_ERR_FORMAT, "key '" GK_KEY_LORA_ALPHA "': it must be a finite float");
    if (gk_model_find_value(adapter, GK_KEY_INVOCATION))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "it applies only after certain tokens, so it cannot be merged");
    return GK_OK;
}

/* ---- Matching its tensors ---- */

/* Gemma 4 has a trained factor for each expert, which applies to the adapter's product too. */
static gk_status find_factors(const gk_model *base, gk_change *change, gk_error *err)
{
    const char *name = change->source->name;
    if (!gk_ends_with(name, ".weight"))
        return GK_OK;
    char stem[GK_NAME_BYTES];
    snprintf(stem, sizeof stem, "%.*s.scale", (int)(strlen(name) - strlen(".weight")), change->source->name);
    const gk_tensor *factors = gk_model_find_tensor(base, stem);
    if (!factors || factors->n_weights != change->source->shape[2] || !gk_format_of(factors->type))
        return GK_OK;
    if (!strstr(name, ".ffn_down_exps.") || !gk_find_in_layer(base, gk_layer_of(name), "ffn_gate_inp.scale"))
        change->factors = factors;
    else if (change->source->type == GK_TYPE_NVFP4 || change->source->type == GK_TYPE_F8_E4M3)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "the model's '%s' mixes two factors; convert its checkpoint to another type", stem);
    return GK_OK;
}

/* Finds the change to the tensor whose name is the first `length` bytes of `name`. */
static gk_status find_change(gk_merged *m, const char *name, size_t length, gk_change **out, gk_error *err)
{
    const gk_model *base = m->sources[0];
    char own[GK_NAME_BYTES];
    snprintf(own, sizeof own, "%.*s", (int)length, name);
    const gk_tensor *source = gk_model_find_tensor(base, own);
    gk_change *change = *out = &m->changes[source ? source->index : gk_model_tensor_count(base)];
    if (!change->source || (!source && strcmp(own, GK_OUTPUT_TENSOR) != 0)) {
        gk_fail(err, GK_ERR_FORMAT, "the model has no '%s': the adapter is of another model", own);
        return GK_ERR_FORMAT;
    }
    if (!gk_format_of(change->source->type))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "the model's '%s' has a type that this release cannot decode", own);
    return find_factors(base, change, err);
}

static gk_status fail_misfit(const gk_change *change, gk_error *err)
{
    return gk_fail(err, GK_ERR_FORMAT, "its shape does not fit the model's '%s': the adapter is of another model",
                   change->source->name);
}

/* llama.cpp lets one matrix of a factor serve all of a stack. */
static bool has_shape(const gk_tensor *factor, uint64_t length, uint64_t n_rows, uint64_t count)
{
    return factor->shape[0] == length && factor->shape[1] == n_rows && factor->n_weights > 0 &&
           (factor->shape[2] == count || factor->shape[2] == 1) && factor->shape[3] == 1;
}

static gk_status add_product(gk_change *change, const gk_model *adapter, const gk_tensor *a, const gk_tensor *b,
                             double scale, gk_error *err)
{
    const uint64_t *shape = change->source->shape;
    const uint64_t rank = b->shape[0];
    const bool is_embedding = gk_ends_with(a->name, GK_EMBEDDING_TENSOR ".lora_a");
    const bool fits = is_embedding ? has_shape(a, rank, shape[1], 1) && has_shape(b, rank, shape[0], 1)
                                   : has_shape(a, shape[0], rank, shape[2]) && has_shape(b, rank, shape[1], shape[2]);
    if (!fits || shape[3] > 1)
        return fail_misfit(change, err);
    double alpha = 0;
    gk_value_float(gk_model_find_value(adapter, GK_KEY_LORA_ALPHA), &alpha);
    gk_product **link = &change->products;
    while (*link)
        link = &(*link)->next;
    if (!(*link = malloc(sizeof **link)))
        return gk_fail_memory(err);
    **link = (gk_product){.adapter = adapter,
                          .for_rows = is_embedding ? a : b,
                          .for_columns = is_embedding ? b : a,
                          .is_embedding = is_embedding,
                          .scale = (float)(alpha != 0 ? scale * alpha / (double)rank : scale)};
    return GK_OK;
}

static gk_status match_tensor(gk_merged *m, const gk_model *adapter, const gk_tensor *tensor, double scale,
                              gk_error *err)
{
    const size_t length = strlen(tensor->name);
    const bool is_a = gk_ends_with(tensor->name, ".lora_a");
    const bool is_frozen = gk_ends_with(tensor->name, GK_FROZEN);
    gk_change *change;
    if (!gk_format_of(tensor->type))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "this release cannot decode its type");
    if (is_a || gk_ends_with(tensor->name, ".lora_b")) {
        char name[GK_NAME_BYTES];
        snprintf(name, sizeof name, "%.*s%c", (int)length - 1, tensor->name, is_a ? 'b' : 'a');
        const gk_tensor *other = gk_model_find_tensor(adapter, name);
        if (!other)
            return gk_fail(err, GK_ERR_FORMAT, "its other half, '%s', is missing", name);
        GK_TRY(find_change(m, tensor->name, length - strlen(".lora_a"), &change, err));
        return is_a ? add_product(change, adapter, tensor, other, scale, err) : GK_OK;
    }
    GK_TRY(find_change(m, tensor->name, length - (is_frozen ? strlen(GK_FROZEN) : 0), &change, err));
    if (memcmp(tensor->shape, change->source->shape, sizeof tensor->shape) != 0)
        return fail_misfit(change, err);
    if (!is_frozen && change->trained.adapter)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s replaces the same tensor",
                       gk_model_shard_path(change->trained.adapter, 0));
    *(is_frozen ? &change->frozen : &change->trained) = (gk_whole){adapter, tensor, is_frozen ? 1 : (float)scale};
    return GK_OK;
}

static gk_status add_adapter(gk_merged *m, const gk_merge_adapter *wanted, const gk_adapter_options *options,
                             gk_error *err)
{
    if (!(fabs(wanted->scale) <= 1e30))
        return gk_fail(err, GK_ERR_ARGUMENT, "the scale of an adapter must be a finite number");
    GK_TRY(open_adapter(m->sources[0], wanted->name, options, &m->sources[m->n_sources], err));
    m->scales[m->n_sources] = wanted->scale;
    const gk_model *adapter = m->sources[m->n_sources++];
    GK_TRY(gk_fail_in(err, check_keys(m->sources[0], adapter, err), "%s", gk_model_shard_path(adapter, 0)));
    for (size_t i = 0; i < gk_model_tensor_count(adapter); i++) {
        const gk_tensor *tensor = gk_model_tensor(adapter, i);
        GK_TRY(gk_fail_in_tensor(err, match_tensor(m, adapter, tensor, wanted->scale, err), adapter, tensor));
    }
    return GK_OK;
}

/* ---- The model ---- */

static gk_status note_output(void *context, const gk_wanted *wanted)
{
    *(int *)context |= strcmp(wanted->name, GK_OUTPUT_TENSOR) == 0 ? 2 : wanted->duplicate && wanted->layer < 0;
    return GK_OK;
}

/* An adapter that changes one of two tied matrices was trained with the other unchanged. */
static gk_status decide_untying(const gk_merged *m, const gk_adapter_options *options, bool *unties, gk_error *err)
{
    const gk_model *base = m->sources[0];
    const gk_change *output = &m->changes[gk_model_tensor_count(base)];
    *unties = output->source && (gk_is_changed(output) || gk_is_changed(&m->changes[output->source->index]));
    if (!*unties)
        return GK_OK;
    gk_hparams *hparams = malloc(sizeof *hparams);
    if (!hparams)
        return gk_fail_memory(err);
    int uses = 0; /* 2 if the architecture can have an output, and 1 if it can only use the embedding again */
    gk_hparams_of(&(gk_outline){.model = base}, hparams);
    gk_arch_walk(&(gk_outline){.model = base}, hparams, note_output, &uses);
    free(hparams);
    gk_error warning;
    *unties = uses >= 2;
    gk_fail(&warning, GK_ERR_UNSUPPORTED, "%s: its embedding is its output too, and an adapter makes the two differ%s",
            gk_model_shard_path(base, 0),
            *unties ? ", so the output becomes a tensor of its own"
                    : ", which llama.cpp cannot run in this architecture");
    if (*unties && options->warn)
        options->warn(options->context, warning.message);
    return *unties || (uses == 0 && !gk_is_changed(output)) ? GK_OK
                                                            : gk_fail(err, warning.status, "%s", warning.message);
}

static gk_status list_tensors(gk_model *model, const gk_merged *m, bool unties, gk_error *err)
{
    const gk_model *base = m->sources[0];
    if (!(model->tensors = calloc(base->n_tensors + 1, sizeof *model->tensors)))
        return gk_fail_memory(err);
    for (; model->n_tensors < base->n_tensors + unties; model->n_tensors++) {
        const gk_change *change = &m->changes[model->n_tensors];
        gk_tensor *tensor = &model->tensors[model->n_tensors];
        *tensor = *change->source;
        tensor->index = model->n_tensors;
        if (tensor->index == base->n_tensors) {
            tensor->name = GK_OUTPUT_TENSOR;
            tensor->shard = tensor[-1].shard;
        }
        if (gk_is_changed(change)) {
            tensor->type = GK_TYPE_F32;
            GK_TRY(gk_tensor_measure(tensor, err));
        }
        GK_TRY(gk_names_put(&model->tensor_index, tensor->name, strlen(tensor->name), tensor->index, err));
    }
    return GK_OK;
}

/* Takes the keys of the adapters that bring another tokenizer, which must agree. */
static gk_status choose_keys(gk_model *model, const gk_merged *m, gk_error *err)
{
    const gk_model *chosen = NULL;
    for (size_t i = 1; i < m->n_sources; i++) {
        const gk_import *import = gk_model_import(m->sources[i]);
        if (!import || !import->adapter->tuned)
            continue;
        const gk_header *keys = &import->adapter->tuned_keys, *earlier = model->backing.keys;
        bool is_same = !earlier || earlier->n_keys == keys->n_keys;
        for (size_t k = 0; earlier && k < keys->n_keys; k++)
            is_same &= gk_same_value(&keys->keys[k].value, gk_header_find(earlier, keys->keys[k].name));
        if (!is_same)
            return GK_FOLDER_FAIL(import->folder, "", err, GK_ERR_ARGUMENT,
                                  "it changes the chat template or the special tokens, and %s changes them otherwise; "
                                  "convert one of the two to a GGUF adapter, which has neither",
                                  gk_model_shard_path(chosen, 0));
        chosen = m->sources[i];
        model->backing.keys = keys;
    }
    return GK_OK;
}

static const gk_tensor *origin_of(void *merged, const gk_tensor *tensor)
{
    return ((const gk_merged *)merged)->changes[tensor->index].source;
}

/* Closes all but the base. */
static void close_merged(void *merged)
{
    gk_merged *m = merged;
    for (size_t i = 0; m->changes && i <= gk_model_tensor_count(m->sources[0]); i++) {
        for (gk_product *p = m->changes[i].products, *next; p; p = next) {
            next = p->next;
            free(p);
        }
    }
    for (gk_columns *columns = m->kept, *next; columns; columns = next) {
        next = columns->next;
        free(columns);
    }
    for (size_t i = 1; i < m->n_sources; i++)
        gk_model_close(m->sources[i]);
    pthread_mutex_destroy(&m->lock);
    free(m->changes);
    free(m->scales);
    free(m->sources);
    free(m);
}

static gk_status fill(gk_model *model, gk_merged *m, gk_model *base, const gk_adapter_options *options, gk_error *err)
{
    size_t count = 1;
    while (options->adapters[count - 1].name)
        count++;
    if (!(m->sources = calloc(count, sizeof(gk_model *))) || !(m->scales = calloc(count, sizeof *m->scales)))
        return gk_fail_memory(err);
    m->sources[m->n_sources++] = base;
    if (!(m->changes = calloc(base->n_tensors + 1, sizeof *m->changes)))
        return gk_fail_memory(err);
    for (size_t i = 0; i < base->n_tensors; i++)
        m->changes[i].source = &base->tensors[i];
    if (!gk_model_find_tensor(base, GK_OUTPUT_TENSOR))
        m->changes[base->n_tensors].source = gk_model_find_tensor(base, GK_EMBEDDING_TENSOR);
    for (const gk_merge_adapter *adapter = options->adapters; adapter->name; adapter++)
        GK_TRY(add_adapter(m, adapter, options, err));
    bool has_folder = false;
    for (size_t i = 1; i < m->n_sources; i++)
        has_folder |= gk_model_import(m->sources[i]) != NULL;
    if (options->base && !has_folder)
        return gk_fail(err, GK_ERR_ARGUMENT, "`base` has no effect on an adapter that is GGUF already");
    GK_TRY(choose_keys(model, m, err));
    bool unties;
    GK_TRY(decide_untying(m, options, &unties, err));
    return list_tensors(model, m, unties, err);
}

gk_status gk_model_merge(gk_model **model, const gk_adapter_options *options, gk_error *err)
{
    gk_adapter_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    gk_model *base = *model;
    if (!ours.adapters || !ours.adapters->name)
        return GK_OK;
    if (base->backing.n_sources || gk_model_find_value(base, "prism.hadamard.version"))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: no adapter can be merged into it, since %s",
                       gk_model_shard_path(base, 0),
                       base->backing.n_sources ? "some are merged already; give them all at once"
                                               : "its weights are stored rotated");
    gk_merged *m = calloc(1, sizeof *m);
    gk_model *merged = m ? calloc(1, sizeof *merged) : NULL;
    if (!merged) {
        free(m);
        return gk_fail_memory(err);
    }
    m->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    merged->backing = (gk_backing){.context = m, .read = gk_merged_read, .close = close_merged, .origin = origin_of};
    const gk_status status = fill(merged, m, base, &ours, err);
    if (status != GK_OK) {
        gk_model_close(merged);
        return status;
    }
    merged->shards = base->shards;
    merged->n_shards = base->n_shards;
    merged->condition = base->condition;
    merged->backing.sources = m->sources;
    merged->backing.scales = m->scales;
    merged->backing.n_sources = m->n_sources;
    *model = merged;
    return GK_OK;
}
