/* Makes each stored tensor a part of a GGUF tensor, by its name and the family's tables. */
#include "libgguf/arch/roles.h"
#include "libgguf/base/pattern.h"
#include "libgguf/base/text.h"
#include "libgguf/import/import.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define WEIGHT ".weight"
#define LAYER "{layer}"
#define EXPERT "{expert}"

/* A language model's tensors may have these prefixes, in any order. The last two are PEFT's and torch.compile's. */
static const char *const prefixes[] = {"model.",       "backbone.",   "language_model.", "text_model.",
                                       "transformer.", "base_model.", "_orig_mod."};

/* These are not weights: they are caches, masks, and the scales of FP8 activations. */
static const char *const buffers[] = {
    "*rotary_emb.inv_freq",    "*.attn.bias",
    "*.attn.masked_bias",      "*.attention.bias",
    "*.attention.masked_bias", "*.input_scale",
    "*activation_scale",       "*.input_global_scale",
    "*.input_zero_point",      "*.slope_rate",
    "*.query_decay",           "*.key_decay",
    "*.diagonal_decay",        NULL,
};

#define QUANTIZED(method) "the checkpoint is quantized already, by " method "; " GK_ORIGINAL_ADVICE
#define UNDESCRIBED(method) "it is quantized by " method ", in a way that '" GK_QUANTIZATION "' does not describe"

/* A tensor with one of these names shows that the checkpoint cannot be converted, whatever its configuration says. */
static const struct {
    const char *const *names;
    const char *cause;
} refusals[] = {
    {GK_KEYS("*.lora_*", "*.base_layer.*", "*.modules_to_save.*", "*.ia3_l*"),
     "the checkpoint was saved with a PEFT adapter, such as a LoRA, unmerged; " GK_MERGE_ADVICE},
    {GK_KEYS("*.qweight"), UNDESCRIBED("GPTQ or AWQ")},
    {GK_KEYS("*.biases"), QUANTIZED("MLX")},
    {GK_KEYS("*.absmax", "*.SCB"), QUANTIZED("bitsandbytes")},
    {GK_KEYS("*.weight_packed"), UNDESCRIBED("compressed-tensors")},
    {GK_KEYS("*.q_weight", "*.trellis"), QUANTIZED("ExLlama")},
    {GK_KEYS("*.W_q"), QUANTIZED("HQQ")},
    {GK_KEYS("*.weight._data*"), QUANTIZED("Quanto")},
    {GK_KEYS("score.*", "classifier.*", "v_head.*"),
     "the checkpoint is a classifier or a reward model, whose head cannot be converted" GK_SKIP_HINT},
};

/* ---- Parts of names ---- */

/* If *wanted starts with `placeholder` and *text with a number, reads the number and moves both on. */
static bool take_number(const char **wanted, const char *placeholder, const char **text, uint32_t *number)
{
    if (**wanted != '{' || **text < '0' || **text > '9' || !gk_skip_prefix(wanted, placeholder))
        return false;
    for (size_t n_digits = 0; n_digits < 9 && **text >= '0' && **text <= '9'; n_digits++)
        *number = 10 * *number + (uint32_t)(*(*text)++ - '0');
    return true;
}

const char *gk_without_prefixes(const char *name)
{
    for (size_t i = 0; i < GK_COUNT_OF(prefixes);)
        i = gk_skip_prefix(&name, prefixes[i]) ? 0 : i + 1;
    return name;
}

bool gk_is_buffer(const char *name)
{
    return gk_key_is_among(name, buffers);
}

/* Where a stored tensor goes. */
typedef struct place {
    const gk_tensor_map *row;
    uint32_t layer;
    uint32_t expert;
    const char *suffix;
} place;

static bool matches(const gk_tensor_map *row, const char *name, place *at)
{
    *at = (place){.row = row};
    for (const char *wanted = row->from; *wanted;) {
        if (!take_number(&wanted, LAYER, &name, &at->layer) && !take_number(&wanted, EXPERT, &name, &at->expert) &&
            *wanted++ != *name++)
            return false;
    }
    at->suffix = *name ? name : row->default_suffix;
    return *name ? strcmp(name, WEIGHT) == 0 || strcmp(name, ".bias") == 0 : at->suffix != NULL;
}

static bool find_place(const gk_family *family, const char *name, place *at)
{
    for (const gk_tensor_map *const *table = family->tensors; *table; table++) {
        for (const gk_tensor_map *row = *table; row->from; row++) {
            if (matches(row, name, at))
                return true;
        }
    }
    return false;
}

/* Returns the prefixes of the layers' tensors, such as "model.", if any tensor shows them. */
static gk_string layer_prefixes(gk_import *job)
{
    for (size_t i = 0; i < job->store.n_tensors; i++) {
        const char *name = job->store.tensors[i].name;
        place at;
        if (find_place(job->family, gk_without_prefixes(name), &at) && strstr(at.row->from, LAYER))
            return (gk_string){name, (size_t)(gk_without_prefixes(name) - name)};
    }
    return (gk_string){"", 0};
}

static void fill_in(char *name, size_t size, const char *placeholder, int64_t number)
{
    char *at = strstr(name, placeholder);
    if (!at)
        return;
    char rest[128];
    snprintf(rest, sizeof rest, "%s", at + strlen(placeholder));
    snprintf(at, size - (size_t)(at - name), "%" PRId64 "%s", number, rest);
}

/* Several rows may make `stem`. Prefers one that the checkpoint uses for this suffix, then one that is for this suffix
 * alone, and then one that the checkpoint uses for another. */
static const gk_tensor_map *row_in_use(const gk_import *job, const char *stem, const char *suffix)
{
    const gk_tensor_map *other = gk_family_map_to(job->family, stem);
    for (size_t i = 0; i < job->store.n_tensors; i++) {
        place at;
        if (!find_place(job->family, gk_without_prefixes(job->store.tensors[i].name), &at) ||
            strcmp(at.row->to, stem) != 0)
            continue;
        other = at.row - at.row->part;
        if (strcmp(at.suffix, suffix) == 0)
            return other;
    }
    for (const gk_tensor_map *const *table = job->family->tensors; *table; table++) {
        for (const gk_tensor_map *row = *table; row->from; row++) {
            if (strcmp(row->to, stem) == 0 && row->default_suffix && strcmp(row->default_suffix, suffix) == 0)
                return row;
        }
    }
    return other;
}

void gk_stored_name(gk_import *job, const char *gguf_name, size_t expert, char *name, size_t size)
{
    const char *block = strstr(gguf_name, ".blk."); /* as in "enc.blk.0" */
    const char *in_stack = block ? block + 1 : gguf_name;
    const char *rest = gk_name_in_layer(in_stack);
    const char *suffix = strrchr(rest, '.') ? strrchr(rest, '.') : "";
    char stem[64];
    snprintf(stem, sizeof stem, "%.*s%s%.*s", (int)(in_stack - gguf_name), gguf_name, block ? "blk." LAYER "." : "",
             (int)(strlen(rest) - strlen(suffix)), rest);
    const gk_tensor_map *row = row_in_use(job, stem, suffix);
    if (row && expert < row->n_parts)
        row += expert;
    const gk_string prefix = row && strstr(row->from, LAYER) ? layer_prefixes(job) : (gk_string){"", 0};
    const bool is_bare = !row || (row->default_suffix && strcmp(row->default_suffix, suffix) == 0);
    snprintf(name, size, "%.*s%s%s", (int)prefix.length, prefix.data, row ? row->from : gguf_name,
             is_bare ? "" : suffix);
    fill_in(name, size, LAYER, gk_layer_of(in_stack));
    fill_in(name, size, EXPERT, (int64_t)expert);
}

/* ---- Placing ---- */

static gk_status put(gk_import *job, const gk_stored *stored, const place *at, gk_error *err)
{
    const gk_hparams *hparams = &job->hparams;
    const size_t n_parts = strstr(at->row->from, EXPERT) ? hparams->n_experts : gk_max(at->row->n_parts, 1);
    const size_t part = at->expert + at->row->part;
    if (at->layer >= hparams->n_layers)
        return gk_fail(err, GK_ERR_FORMAT, GK_CONFIG_FILE " gives only %u layer%s" GK_SKIP_HINT,
                       GK_COUNTED(hparams->n_layers));
    if (at->expert >= n_parts)
        return gk_fail(err, GK_ERR_FORMAT, GK_CONFIG_FILE " gives only %zu expert%s" GK_SKIP_HINT, GK_COUNTED(n_parts));
    if (!stored->codec)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "its type is %s, and it has no scales of a known kind; if the checkpoint is quantized "
                       "already, start from the original model",
                       stored->dtype);

    char name[64];
    if (strstr(at->row->from, LAYER) && !strstr(at->row->to, LAYER))
        snprintf(name, sizeof name, "blk.%u.%s%s", at->layer, at->row->to, at->suffix);
    else
        snprintf(name, sizeof name, "%s%s", at->row->to, at->suffix);
    fill_in(name, sizeof name, LAYER, at->layer);
    gk_transform *t = gk_transform_find(&job->transforms, name);
    if (!t) {
        GK_TRY(gk_transform_add(&job->transforms, name, n_parts, &t, err));
        t->is_joined = at->row->n_parts > 0;
        if (at->row->steps)
            memcpy(t->steps, at->row->steps, sizeof t->steps);
    }
    /* One tensor that holds all the experts conflicts with that of any single expert. */
    const gk_stored *earlier = t->n_parts == n_parts ? t->parts[part].stored : gk_transform_any_stored(t);
    if (earlier)
        return gk_fail(err, GK_ERR_FORMAT, "'%.200s' is the same weight by another name" GK_SKIP_HINT, earlier->name);
    t->parts[part].stored = stored;
    return GK_OK;
}

/* safetensors saves only one of two tied tensors. If that is the output matrix, it serves as the embedding. */
static void use_as_embedding(gk_import *job, place *at)
{
    if (job->adapter || strcmp(at->row->to, "output") != 0 || strcmp(at->suffix, WEIGHT) != 0 ||
        !json_is_true(gk_config_get(job->config, "tie_word_embeddings")))
        return;
    const gk_tensor_map *embedding = gk_family_map_to(job->family, "token_embd");
    for (size_t i = 0; embedding && i < job->store.n_tensors; i++) {
        if (matches(embedding, gk_without_prefixes(job->store.tensors[i].name), &(place){0}))
            return;
    }
    if (embedding)
        at->row = embedding;
}

gk_status gk_tensors_place(gk_import *job, const gk_stored *stored, const char *name, size_t *n_vision, gk_error *err)
{
    name = gk_without_prefixes(name);
    place at = {0};
    if (stored->is_skipped || stored->is_scales || gk_is_buffer(name))
        return GK_OK;
    if (gk_is_encoder_tensor(name)) {
        ++*n_vision;
        return GK_OK;
    }
    char renamed[GK_NAME_BYTES];
    if (!find_place(job->family, job->family->rename ? job->family->rename(job, name, renamed) : name, &at))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "unknown tensor for %s" GK_SKIP_HINT, job->family->info.model_type);
    use_as_embedding(job, &at);
    GK_TRY(put(job, stored, &at, err));
    for (const char *from = at.row++->from; at.row->from && strcmp(at.row->from, from) == 0; at.row++)
        GK_TRY(put(job, stored, &at, err));
    return GK_OK;
}

static gk_status check_name(const gk_import *job, const gk_stored *stored, gk_error *err)
{
    if (gk_starts_with(stored->name, "classifier.") && gk_family_map_to(job->family, "cls.output"))
        return GK_OK;
    for (size_t i = 0; !stored->is_skipped && i < GK_COUNT_OF(refusals); i++) {
        if (gk_key_is_among(stored->name, refusals[i].names))
            return gk_fail(err, GK_ERR_UNSUPPORTED, "%s", refusals[i].cause);
    }
    return GK_OK;
}

static bool is_named(const gk_stored *stored, const char *pattern)
{
    return !stored->is_skipped && gk_key_is_among(gk_without_prefixes(stored->name), GK_KEYS(pattern));
}

gk_stored *gk_find_stored(const gk_import *job, const char *pattern)
{
    for (gk_stored *stored = job->store.tensors; stored < job->store.tensors + job->store.n_tensors; stored++) {
        if (is_named(stored, pattern))
            return stored;
    }
    return NULL;
}

bool gk_has_stored(const gk_import *job, const char *pattern)
{
    return gk_find_stored(job, pattern) != NULL;
}

size_t gk_leave_out(gk_import *job, const char *pattern)
{
    size_t count = 0;
    for (gk_stored *stored = job->store.tensors; stored < job->store.tensors + job->store.n_tensors; stored++) {
        if (is_named(stored, pattern)) {
            stored->is_skipped = true;
            count += !stored->is_scales;
        }
    }
    return count;
}

/* Marks the tensors that a pattern matches. */
static gk_status skip(const gk_store *store, const char *text, gk_error *err)
{
    gk_pattern *pattern = NULL;
    bool is_used = false;
    gk_status status = gk_pattern_new(text, strlen(text), false, &pattern, err);
    for (size_t i = 0; status == GK_OK && i < store->n_tensors; i++) {
        bool found = false;
        status = gk_pattern_search(pattern, store->tensors[i].name, &found, err);
        store->tensors[i].is_skipped |= found;
        is_used |= found;
    }
    gk_pattern_free(pattern);
    if (status == GK_OK && !is_used)
        status = gk_fail(err, GK_ERR_ARGUMENT, "it matches no tensor of the checkpoint");
    return status == GK_OK ? GK_OK : gk_fail_in(err, status, "`skipped_tensors` '%s'", text);
}

gk_status gk_tensors_skip(gk_import *job, gk_error *err)
{
    for (const char *const *text = job->checkpoint->options.skipped_tensors; *text; text++)
        GK_TRY(skip(&job->store, *text, err));
    return GK_OK;
}

gk_status gk_tensors_map(gk_import *job, gk_error *err)
{
    const gk_store *store = &job->store;
    GK_TRY(gk_tensors_skip(job, err));
    for (const gk_stored *stored = store->tensors; stored < store->tensors + store->n_tensors; stored++)
        GK_TRY(gk_store_blame(store, stored, check_name(job, stored, err), err));
    if (job->family->write_stored_keys) {
        GK_TRY(gk_folder_blame(job->folder, GK_CONFIG_FILE, job->family->write_stored_keys(job, err), err));
        gk_hparams_of(&(gk_outline){.keys = job->writer}, &job->hparams);
    }
    size_t n_vision = 0;
    for (const gk_stored *stored = store->tensors; stored < store->tensors + store->n_tensors; stored++)
        GK_TRY(gk_store_blame(store, stored, gk_tensors_place(job, stored, stored->name, &n_vision, err), err));
    if (n_vision > 0 && !job->checkpoint->options.opens_projector)
        gk_folder_warn(job->folder, "",
                       "this takes the language model alone; the checkpoint also has a projector, of %zu tensor%s, %s",
                       GK_COUNTED(n_vision),
                       gk_checkpoint_has_projector(job->checkpoint) ? "which `mmproj` takes"
                                                                    : "which cannot be converted");
    return GK_OK;
}
