/* Takes an adapter through the stages that describe it. */
#include "libgguf/import/adapter/adapter.h"

#include "libgguf/arch/products.h"
#include "libgguf/arch/roles.h"
#include "libgguf/container/keys.h"
#include "libgguf/tokenizer/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>

#define BARE "llama.cpp cannot apply an adapter to this matrix of such a model"

/* The stored tensors by their GGUF names: those in pairs, and whole ones that were trained, or were not. */
enum {
    PAIRS,
    TRAINED,
    FROZEN,
    N_KINDS,
};

/* What a base's family makes of the adapter. */
typedef struct mapping {
    gk_import job; /* the base's description, with the adapter's store; it owns nothing */
    gk_transforms sets[N_KINDS];
    size_t n_encoder_tensors;
} mapping;

static void clear(mapping *m)
{
    for (size_t kind = 0; kind < N_KINDS; kind++)
        gk_transforms_free(&m->sets[kind]);
    memset(m, 0, sizeof *m);
}

/* ---- Names ---- */

static gk_status place(mapping *m, size_t kind, const gk_stored *stored, const char *name, gk_error *err)
{
    m->job.transforms = m->sets[kind];
    const gk_status status = gk_tensors_place(&m->job, stored, name, &m->n_encoder_tensors, err);
    m->sets[kind] = m->job.transforms;
    return status;
}

static gk_status map_with(mapping *m, const gk_import *job, const gk_import *base, const gk_family *family,
                          gk_error *err)
{
    const gk_store *store = &job->store;
    clear(m);
    m->job = *base;
    m->job.family = family;
    m->job.store = *store;
    m->job.adapter = job->adapter;
    m->job.folder = job->folder;
    for (const gk_lora_pair *pair = job->adapter->pairs; pair < job->adapter->pairs + job->adapter->n_pairs; pair++)
        GK_TRY(gk_store_blame(store, pair->a, place(m, PAIRS, &pair->matrix, pair->matrix.name, err), err));
    for (const gk_stored *stored = store->tensors; stored < store->tensors + store->n_tensors; stored++) {
        char name[GK_NAME_BYTES];
        const size_t kind = gk_adapter_replaced_name(job->adapter, stored, name) ? TRAINED : FROZEN;
        GK_TRY(gk_store_blame(store, stored, place(m, kind, stored, name, err), err));
    }
    return GK_OK;
}

/* A model may have been converted with its matrices apart, where the family joins them. `model` may be NULL. */
static gk_status map_names(mapping *m, const gk_import *job, const gk_import *base, const gk_model *model,
                           gk_error *err)
{
    GK_TRY(map_with(m, job, base, base->family, err));
    for (size_t i = 0; model && base->family->unjoined && i < m->sets[PAIRS].count; i++) {
        const gk_transform *t = &m->sets[PAIRS].items[i];
        if (t->is_joined && !gk_model_find_tensor(model, t->tensor.name))
            return map_with(m, job, base, base->family->unjoined, err);
    }
    return GK_OK;
}

static bool is_same_step(const gk_transform_step *a, const gk_transform_step *b)
{
    return a->kind == b->kind && a->slice == b->slice && a->n_slices == b->n_slices && a->number == b->number &&
           a->number_of == b->number_of && a->selector == b->selector && a->bands_of == b->bands_of;
}

static bool is_same_mapping(const mapping *a, const mapping *b)
{
    bool is_same = true;
    for (size_t kind = 0; kind < N_KINDS; kind++) {
        is_same &= a->sets[kind].count == b->sets[kind].count;
        for (size_t i = 0; is_same && i < a->sets[kind].count; i++) {
            const gk_transform *x = &a->sets[kind].items[i];
            const gk_transform *y = &b->sets[kind].items[i];
            is_same = strcmp(x->tensor.name, y->tensor.name) == 0;
            for (size_t k = 0; k < GK_MAX_STEPS; k++)
                is_same &= is_same_step(&x->steps[k], &y->steps[k]);
        }
    }
    return is_same;
}

/* A GGUF does not say which family it came from. This maps the names if all the families of its architecture that know
 * them agree, and otherwise leaves `m` empty. `other` is room to work in. */
static gk_status map_by_architecture(mapping *m, mapping *other, const gk_import *job, gk_import *base,
                                     const gk_model *model, gk_error *err)
{
    gk_error first = {0};
    for (size_t i = 0; gk_family_at(i); i++) {
        if (gk_arch_find_in_any_case(gk_text_of(gk_family_at(i)->architecture)) != base->hparams.arch)
            continue;
        base->family = (const gk_family *)((const char *)gk_family_at(i) - offsetof(gk_family, info));
        mapping *trial = m->job.family ? other : m;
        gk_error cause;
        const gk_status status = map_names(trial, job, base, model, &cause);
        if (status != GK_OK) {
            first = first.status == GK_OK ? cause : first;
            clear(trial);
        }
        if (status == GK_ERR_MEMORY)
            return gk_fail_memory(err);
        if (other->job.family && !is_same_mapping(m, other)) {
            clear(m);
            return GK_OK;
        }
    }
    return m->job.family || first.status == GK_OK ? GK_OK : gk_fail(err, first.status, "%s", first.message);
}

/* ---- Shapes ---- */

static void give_shape(mapping *m, const char *name, const uint64_t *shape)
{
    for (size_t kind = 0; kind < N_KINDS; kind++) {
        gk_transform *t = gk_transform_find(&m->sets[kind], name);
        if (t) {
            memcpy(t->tensor.shape, shape, sizeof t->tensor.shape);
            t->tensor.n_dims = shape[3] > 1 ? 4 : shape[2] > 1 ? 3 : 2;
        }
    }
}

static gk_status visit(void *m, const gk_wanted *wanted)
{
    give_shape(m, wanted->name, wanted->shape);
    return GK_OK;
}

/* Without a model the architecture gives the shapes, as for a model that has the tensors that the adapter names. In
 * some architectures it is the router that says whether a layer has experts. */
static gk_status walk_shapes(mapping *m, gk_error *err)
{
    const gk_transforms *all = &m->sets[PAIRS];
    struct {
        char text[48];
    } *routers = calloc(all->count + 1, sizeof *routers);
    gk_tensor *tensors = calloc(2 * all->count + 1, sizeof *tensors);
    gk_outline outline = {.keys = m->job.writer, .tensors = tensors};
    gk_status status = routers && tensors ? GK_OK : gk_fail_memory(err);
    for (size_t i = 0; routers && tensors && i < all->count; i++) {
        const char *name = all->items[i].tensor.name;
        tensors[outline.n_tensors++].name = name;
        snprintf(routers[i].text, sizeof routers[i].text, "blk.%d.ffn_gate_inp.weight", (int)gk_layer_of(name));
        if (gk_key_is_among(name, GK_KEYS("*_exps.*", "*_shexp.*")))
            tensors[outline.n_tensors++].name = routers[i].text;
    }
    for (size_t i = 0; status == GK_OK && i < outline.n_tensors; i++)
        status = gk_names_put(&outline.positions, tensors[i].name, strlen(tensors[i].name), i, err);
    if (status == GK_OK)
        status = gk_arch_walk(&outline, &m->job.hparams, visit, m);
    gk_names_free(&outline.positions);
    free(routers);
    free(tensors);
    return status;
}

static gk_status find_shapes(mapping *m, const gk_model *model, gk_error *err)
{
    const gk_tensor *embedding = model ? gk_model_find_tensor(model, GK_EMBEDDING_TENSOR) : NULL;
    if (!model)
        GK_TRY(walk_shapes(m, err));
    if (embedding) /* for a model that has no output of its own */
        give_shape(m, GK_OUTPUT_TENSOR, embedding->shape);
    for (size_t i = 0; model && i < gk_model_tensor_count(model); i++)
        give_shape(m, gk_model_tensor(model, i)->name, gk_model_tensor(model, i)->shape);
    for (const gk_transforms *all = m->sets; all < m->sets + N_KINDS; all++) {
        for (const gk_transform *t = all->items; t < all->items + all->count; t++) {
            if (t->tensor.n_dims > 0)
                continue;
            if (!model && gk_is_used_bare(&(gk_outline){.keys = m->job.writer}, t->tensor.name))
                gk_fail(err, GK_ERR_FORMAT, BARE "; `adapters` merges it into the base");
            else
                gk_fail(err, GK_ERR_FORMAT, "the base has no '%s'" GK_SKIP_HINT, t->tensor.name);
            return gk_store_blame(&m->job.store, gk_transform_any_stored(t), GK_ERR_FORMAT, err);
        }
    }
    return GK_OK;
}

static void free_targets(gk_adapter *adapter, size_t count)
{
    for (size_t i = 0; adapter->targets && i < count; i++)
        free(adapter->targets[i].slots);
    free(adapter->targets);
    adapter->targets = NULL;
}

static gk_status fit(mapping *m, const gk_model *model, gk_error *err)
{
    gk_adapter *adapter = m->job.adapter;
    GK_TRY(find_shapes(m, model, err));
    for (size_t kind = TRAINED; kind < N_KINDS; kind++) {
        for (gk_transform *t = m->sets[kind].items; t < m->sets[kind].items + m->sets[kind].count; t++) {
            uint64_t shape[GK_MAX_DIMS];
            memcpy(shape, t->tensor.shape, sizeof shape);
            GK_TRY(gk_advise(gk_tensor_give_shape(&m->job, t, shape, err), "or " GK_PEFT_ADVICE, err));
        }
    }
    free_targets(adapter, adapter->matrices.count);
    gk_transforms_free(&adapter->matrices);
    adapter->matrices = m->sets[PAIRS];
    m->sets[PAIRS] = (gk_transforms){0};
    if (!(adapter->targets = calloc(adapter->matrices.count + 1, sizeof *adapter->targets)))
        return gk_fail_memory(err);
    for (int takes_squares = 0; takes_squares < 2; takes_squares++) {
        for (size_t i = 0; i < adapter->matrices.count; i++) {
            gk_transform *t = adapter->targets[i].transform = &adapter->matrices.items[i];
            if (!adapter->targets[i].slots &&
                gk_is_square((const gk_lora_pair *)gk_transform_any_stored(t)) == takes_squares)
                GK_TRY(gk_lora_target_start(&m->job, &adapter->targets[i], err));
        }
    }
    return GK_OK;
}

/* ---- The result ---- */

static bool is_tied(const mapping *m, const gk_model *model)
{
    return model ? !gk_model_find_tensor(model, GK_OUTPUT_TENSOR)
                 : json_is_true(gk_config_get(m->job.config, "tie_word_embeddings"));
}

/* Refuses what llama.cpp would abort on or leave out, if it were given the adapter. */
static gk_status check_runnable(const mapping *m, const gk_model *model, gk_error *err)
{
    const gk_transforms *all = &m->job.adapter->matrices;
    const gk_transform *t = m->sets[TRAINED].items;
    const char *cause = "it is a whole tensor, which llama.cpp takes from no adapter";
    for (size_t i = 0; !t && i < all->count; i++) {
        const char *name = all->items[i].tensor.name;
        const bool is_shared =
            gk_key_is_among(name, GK_KEYS(GK_EMBEDDING_TENSOR, GK_OUTPUT_TENSOR)) && is_tied(m, model);
        if (is_shared || gk_is_used_bare(&(gk_outline){.keys = m->job.writer}, name))
            t = &all->items[i];
        cause = is_shared ? "the base's embedding is its output too, and llama.cpp cannot adapt such a matrix" : BARE;
    }
    if (t) {
        gk_fail(err, GK_ERR_UNSUPPORTED, "%s; `adapters` merges it into the base", cause);
        return gk_store_blame(&m->job.store, gk_transform_any_stored(t), GK_ERR_UNSUPPORTED, err);
    }
    if (m->sets[FROZEN].count > 0)
        gk_folder_warn(m->job.folder, "", "'%.200s' is left out, as a copy of the base's own tensor",
                       gk_transform_any_stored(m->sets[FROZEN].items)->name);
    return GK_OK;
}

static gk_status move_whole_tensors(gk_import *job, gk_transforms *all, const char *suffix, gk_error *err)
{
    for (gk_transform *from = all->items; from < all->items + all->count; from++) {
        char name[96];
        snprintf(name, sizeof name, "%s%s", from->tensor.name, suffix);
        gk_transform *to;
        GK_TRY(gk_transform_add(&job->transforms, name, 0, &to, err));
        const gk_transform empty = *to;
        *to = *from;
        to->tensor.name = empty.tensor.name;
        from->parts = empty.parts;
    }
    return GK_OK;
}

/* Fine-tuners save their tokenizer beside an adapter, often with another chat template or EOS. */
static gk_status read_tokenizer(gk_import *job, const gk_adapter_base *base, gk_error *err)
{
    gk_adapter *adapter = job->adapter;
    if (!base->is_for_merging) {
        if (gk_has_tokenizer_settings(job->folder))
            gk_folder_warn(job->folder, "",
                           "its chat template and special tokens are not carried, since llama.cpp takes the base's; "
                           "if training changed them, merge this folder with `adapters`");
        return GK_OK;
    }
    GK_TRY(gk_tokenizer_tune(job->folder, base->model, &adapter->tuned, err));
    if (job->folder->unsought[0])
        gk_folder_warn(job->folder, "",
                       "going on without %s, which the adapter may have, but which could not be looked for: %s",
                       job->folder->unsought, job->folder->obstacle.message);
    return adapter->tuned ? gk_borrow_keys(&adapter->tuned_keys, adapter->tuned, err) : GK_OK;
}

static gk_status finish(gk_import *job, mapping *m, const gk_adapter_base *base, gk_error *err)
{
    gk_adapter *adapter = job->adapter;
    const char *architecture = m->job.family->info.architecture;
    if (base->model && gk_arch_of(base->model) != m->job.hparams.arch)
        return GK_FOLDER_FAIL(job->folder, "", err, GK_ERR_FORMAT,
                              "its base's architecture is %s, and that of %s is not", architecture,
                              gk_model_shard_path(base->model, 0));
    GK_TRY(base->is_for_merging ? move_whole_tensors(job, &m->sets[TRAINED], "", err)
                                : check_runnable(m, base->model, err));
    if (base->is_for_merging)
        GK_TRY(move_whole_tensors(job, &m->sets[FROZEN], GK_FROZEN, err));
    if (!(adapter->factors = calloc(2 * adapter->matrices.count + 1, sizeof *adapter->factors)))
        return gk_fail_memory(err);
    for (size_t i = 0; i < adapter->matrices.count; i++)
        GK_TRY(gk_lora_target_add(job, &adapter->targets[i], &adapter->factors[2 * i], err));
    if (job->transforms.count == 0)
        return GK_FOLDER_FAIL(job->folder, "", err, GK_ERR_FORMAT, "it changes nothing in the language model");
    if (m->n_encoder_tensors > 0)
        gk_folder_warn(job->folder, "", "its changes to %zu tensor%s of the projector are left out",
                       GK_COUNTED(m->n_encoder_tensors));
    job->family = m->job.family;
    job->precision = "F32";
    GK_TRY(gk_writer_set_string(job->writer, GK_KEY_ARCHITECTURE, architecture, err));
    GK_TRY(gk_writer_set_u32(job->writer, "general.file_type", 0, err));
    GK_TRY(gk_metadata_name(job, err));
    if (!base->is_for_merging)
        GK_TRY(gk_metadata_provenance(job, gk_config_get(&adapter->settings, "base_model_name_or_path"), err));
    GK_TRY(read_tokenizer(job, base, err));
    return gk_transforms_order(&job->transforms, err);
}

/* What an adapter is mapped with. It is too large for a thread's stack. */
typedef struct work {
    mapping mappings[2];
    gk_import from_model, from_checkpoint;
    gk_config no_config; /* which a model has */
    bool needs_config;
} work;

/* Sets *is_done unless the model's keys leave its family in doubt, or a step asks for something in the configuration.
 */
static gk_status map_for_model(gk_import *job, work *w, const gk_model *model, bool *is_done, gk_error *err)
{
    mapping *m = w->mappings;
    GK_TRY(gk_describe_model(&w->from_model, model, err));
    w->no_config.was_asked = &w->needs_config;
    w->from_model.config = &w->no_config;
    GK_TRY(map_by_architecture(m, m + 1, job, &w->from_model, model, err));
    if (m->job.family)
        GK_TRY(fit(m, model, err));
    *is_done = m->job.family && !w->needs_config;
    return GK_OK;
}

/* A family's variant may know names that the family does not, so a failure is final only without a configuration. */
static gk_status map_for_base(gk_import *job, work *w, const gk_adapter_base *base, gk_error *err)
{
    const gk_checkpoint_options *options = &job->checkpoint->options;
    bool is_done = false;
    gk_error first = {0};
    if (base->model && !base->import && !base->source && !options->architecture && !*options->settings &&
        (first.status = map_for_model(job, w, base->model, &is_done, &first)) == GK_ERR_MEMORY)
        return gk_fail_memory(err);
    const gk_status status =
        is_done || base->import ? GK_OK : gk_describe_checkpoint(&w->from_checkpoint, base->source, job, err);
    if (status != GK_OK && status != GK_ERR_MEMORY && first.status != GK_OK && !w->needs_config)
        return gk_advise(gk_fail(err, first.status, "%s", first.message), GK_BASE_HINT, err);
    GK_TRY(status);
    if (!is_done) {
        GK_TRY(map_names(w->mappings, job, base->import ? base->import : &w->from_checkpoint, base->model, err));
        GK_TRY(fit(w->mappings, base->model, err));
    }
    return finish(job, w->mappings, base, err);
}

/* No output may replace one of the base's files either. */
static gk_status protect_base(gk_checkpoint *adapter, gk_checkpoint *base, gk_error *err)
{
    GK_TRY(gk_checkpoint_list_inputs(base, NULL, err));
    if (base->inputs.size > 0)
        gk_put_bytes(&adapter->inputs, base->inputs.bytes, base->inputs.size);
    return GK_OK;
}

gk_status gk_import_adapter(gk_import *job, const char *source, const gk_checkpoint_options *options,
                            const gk_adapter_base *base, gk_error *err)
{
    GK_TRY(gk_checkpoint_start(source, options, &job->checkpoint, err));
    job->folder = &job->checkpoint->folder;
    if (job->checkpoint->options.pre_tokenizer)
        return GK_FOLDER_FAIL(job->folder, "", err, GK_ERR_ARGUMENT, "`pre_tokenizer` has no effect on an adapter");
    if (!(job->adapter = calloc(1, sizeof *job->adapter)))
        return gk_fail_memory(err);
    GK_TRY(gk_writer_new(&job->writer, err));
    GK_TRY(gk_writer_set_string(job->writer, GK_KEY_ARCHITECTURE, "", err)); /* this reserves the key's place */
    GK_TRY(gk_writer_set_string(job->writer, "general.type", "adapter", err));
    GK_TRY(gk_writer_set_string(job->writer, "adapter.type", "lora", err));
    GK_TRY(gk_adapter_read_settings(job, err));
    GK_TRY(gk_store_open_one(&job->store, job->folder, GK_ADAPTER_WEIGHTS, "adapter_model.bin", err));
    GK_TRY(gk_codecs_assign(&job->store, &(gk_config){0}, err));
    GK_TRY(gk_tensors_skip(job, err));
    GK_TRY(gk_adapter_find_pairs(job, err));

    work *w = calloc(1, sizeof *w);
    if (!w)
        return gk_fail_memory(err);
    gk_status status = map_for_base(job, w, base, err);
    if (status == GK_OK && w->from_checkpoint.checkpoint)
        status = protect_base(job->checkpoint, w->from_checkpoint.checkpoint, err);
    clear(&w->mappings[0]);
    clear(&w->mappings[1]);
    gk_import_close(&w->from_model);
    gk_import_close(&w->from_checkpoint);
    free(w);
    GK_TRY(status);
    GK_TRY(gk_checkpoint_list_inputs(job->checkpoint, NULL, err));
    return gk_writer_layout(job->writer, NULL, err);
}

void gk_adapter_free(gk_adapter *adapter)
{
    if (!adapter)
        return;
    for (size_t i = 0; i < adapter->n_pairs; i++)
        free(adapter->pairs[i].matrix.name);
    free_targets(adapter, adapter->matrices.count);
    gk_transforms_free(&adapter->matrices);
    gk_config_free(&adapter->settings);
    json_decref(adapter->document);
    gk_header_free(&adapter->tuned_keys);
    gk_writer_free(adapter->tuned);
    free(adapter->factors);
    free(adapter->pairs);
    free(adapter);
}

bool gk_is_adapter_folder(const char *source, const gk_checkpoint_options *options)
{
    gk_checkpoint *c;
    const bool is_adapter = gk_checkpoint_start(source, options, &c, NULL) == GK_OK &&
                            !gk_checkpoint_skips(c, GK_ADAPTER_FILE) && gk_folder_has(&c->folder, GK_ADAPTER_FILE) &&
                            !gk_folder_has(&c->folder, "model.safetensors") &&
                            !gk_folder_has(&c->folder, "model.safetensors.index.json");
    gk_checkpoint_free(c);
    return is_adapter;
}
