/* Gives each stored tensor its place in a GGUF tensor, by its name. */
#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/pattern.h"
#include "libgguf/import/checkpoint.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WEIGHT ".weight"

/* What wraps a language model's tensors, in any order. The last two are PEFT's and torch.compile's. */
static const char *const prefixes[] = {"model.", "language_model.", "transformer.", "base_model.", "_orig_mod."};
static const char *const layer_words[] = {"layers.", "h."};
static const char *const vision_prefixes[] = {"vision_tower.", "multi_modal_projector."};

/* The ends of the names of what is no weight: caches, masks, and the scales of FP8 activations. */
static const char *const buffers[] = {
    "rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias", ".input_scale", "activation_scale",
};

#define QUANTIZED(method) "the checkpoint is quantized already, by " method "; " GK_ORIGINAL_ADVICE

/* Tensors whose names show what the whole checkpoint is, whatever its configuration says. */
static const struct {
    const char *const *names;
    const char *cause;
} signs[] = {
    {GK_KEYS("*.lora_*", "*.base_layer.*", "*.modules_to_save.*", "*.ia3_l*"),
     "the checkpoint was saved with a PEFT adapter, such as a LoRA, unmerged; " GK_MERGE_ADVICE},
    {GK_KEYS("*.qweight"), QUANTIZED("GPTQ or AWQ")},
    {GK_KEYS("*.biases"), QUANTIZED("MLX")},
    {GK_KEYS("*.absmax", "*.SCB"), QUANTIZED("bitsandbytes")},
    {GK_KEYS("*.weight_packed"), QUANTIZED("compressed-tensors")},
    {GK_KEYS("*.weight_scale_2"), QUANTIZED("ModelOpt to NVFP4")},
    {GK_KEYS("*.q_weight", "*.trellis"), QUANTIZED("ExLlama")},
    {GK_KEYS("*.W_q"), QUANTIZED("HQQ")},
    {GK_KEYS("*.weight._data*"), QUANTIZED("Quanto")},
    {GK_KEYS("score.*", "classifier.*", "v_head.*"),
     "the checkpoint is a classifier or a reward model, whose head cannot be converted" GK_SKIP_HINT},
};

/* ---- Parts of names ---- */

/* Moves *text past the first of `words` that starts it, if any. */
static bool take(const char **text, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strncmp(*text, words[i], strlen(words[i])) == 0) {
            *text += strlen(words[i]);
            return true;
        }
    }
    return false;
}

static bool take_number(const char **text, uint32_t *number)
{
    const size_t n_digits = strspn(*text, "0123456789");
    if (n_digits == 0 || n_digits > 9)
        return false;
    *number = (uint32_t)strtoul(*text, NULL, 10);
    *text += n_digits;
    return true;
}

static const char *without_prefixes(const char *name)
{
    while (take(&name, prefixes, GK_COUNT_OF(prefixes))) {
    }
    return name;
}

static bool is_buffer(const char *name)
{
    const size_t length = strlen(name);
    for (size_t i = 0; i < GK_COUNT_OF(buffers); i++) {
        if (length >= strlen(buffers[i]) && strcmp(name + length - strlen(buffers[i]), buffers[i]) == 0)
            return true;
    }
    return false;
}

typedef struct place {
    const gk_name_row *row;
    uint32_t layer;
    uint32_t expert;
    const char *suffix;
} place;

static bool matches(const gk_name_row *row, const char *name, place *at)
{
    at->expert = 0;
    for (const char *wanted = row->stored; *wanted; wanted++) {
        if (*wanted == '#' ? !take_number(&name, &at->expert) : *wanted != *name++)
            return false;
    }
    at->row = row;
    at->suffix = "";
    if (row->flags & GK_NAME_CACHE_SCALE)
        return !*name;
    at->suffix = !*name && (row->flags & GK_NAME_STACKED) ? WEIGHT : name;
    return strcmp(at->suffix, WEIGHT) == 0 || strcmp(at->suffix, ".bias") == 0;
}

static bool find_place(const gk_family *family, const char *name, place *at)
{
    const bool in_layer = take(&name, layer_words, GK_COUNT_OF(layer_words));
    if (in_layer && (!take_number(&name, &at->layer) || *name++ != '.'))
        return false;
    for (const gk_name_row *const *rows = family->names; *rows; rows++) {
        for (const gk_name_row *row = *rows; row->stored; row++) {
            if (in_layer == ((row->flags & GK_NAME_IN_LAYER) != 0) && matches(row, name, at))
                return true;
        }
    }
    return false;
}

static const gk_name_row *row_that_makes(const gk_family *family, const char *stem, size_t length)
{
    for (const gk_name_row *const *rows = family->names; *rows; rows++) {
        for (const gk_name_row *row = *rows; row->stored; row++) {
            if (strncmp(row->gguf, stem, length) == 0 && !row->gguf[length])
                return row;
        }
    }
    return NULL;
}

/* The start of the layers' names, as in "model.layers.", if any tensor shows it. */
static gk_string layer_prefix(const gk_store *store)
{
    for (size_t i = 0; i < store->n_tensors; i++) {
        const char *rest = without_prefixes(store->tensors[i].name);
        if (take(&rest, layer_words, GK_COUNT_OF(layer_words)))
            return (gk_string){store->tensors[i].name, (size_t)(rest - store->tensors[i].name)};
    }
    return (gk_string){layer_words[0], strlen(layer_words[0])};
}

void gk_stored_name(const gk_checkpoint *c, const char *gguf_name, size_t expert, char *name, size_t size)
{
    const char *stem = gk_name_in_layer(gguf_name);
    const char *suffix = strrchr(stem, '.');
    const gk_name_row *row = row_that_makes(c->family, stem, (size_t)(suffix - stem));
    char stored[96];
    const char *mark = row ? strchr(row->stored, '#') : NULL;
    if (mark)
        snprintf(stored, sizeof stored, "%.*s%zu%s%s", (int)(mark - row->stored), row->stored, expert, mark + 1,
                 suffix);
    else
        snprintf(stored, sizeof stored, "%s%s", row ? row->stored : "", row ? suffix : stem);
    const gk_string prefix = layer_prefix(&c->store);
    if (stem == gguf_name)
        snprintf(name, size, "%s", stored);
    else
        snprintf(name, size, "%.*s%" PRId64 ".%s", (int)prefix.length, prefix.data, gk_layer_of(gguf_name), stored);
}

/* ---- Placing ---- */

static gk_status put(gk_checkpoint *c, const gk_stored *stored, const place *at, gk_error *err)
{
    const bool is_stacked = at->row->flags & GK_NAME_STACKED;
    const size_t n_parts = is_stacked || strchr(at->row->stored, '#') ? c->hparams.n_experts : 1;
    if (at->layer >= c->hparams.n_layers)
        return gk_fail(err, GK_ERR_FORMAT, GK_CONFIG_FILE " gives only %u layers" GK_SKIP_HINT, c->hparams.n_layers);
    if (at->expert >= n_parts)
        return gk_fail(err, GK_ERR_FORMAT, GK_CONFIG_FILE " gives only %zu experts" GK_SKIP_HINT, n_parts);
    if (stored->type == GK_NO_TYPE)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "its type is %s, and only F32, F16, BF16 and F8_E4M3 can be read; if the checkpoint is "
                       "quantized already, start from the original model",
                       stored->dtype);

    char name[64];
    if (at->row->flags & GK_NAME_IN_LAYER)
        snprintf(name, sizeof name, "blk.%u.%s%s", at->layer, at->row->gguf, at->suffix);
    else
        snprintf(name, sizeof name, "%s%s", at->row->gguf, at->suffix);
    gk_transform *transform = gk_transform_find(c, name);
    if (!transform) {
        GK_TRY(gk_transform_add(c, name, &transform, err));
        if (!(transform->parts = calloc(n_parts, sizeof *transform->parts)))
            return gk_fail_memory(err);
        transform->n_parts = n_parts;
        transform->row = at->row;
    }
    for (size_t i = at->expert; i < (is_stacked ? n_parts : at->expert + 1); i++) {
        if (transform->parts[i].stored)
            return gk_fail(err, GK_ERR_FORMAT, "'%.200s' is the same weight by another name" GK_SKIP_HINT,
                           transform->parts[i].stored->name);
        transform->parts[i].stored = stored;
    }
    return GK_OK;
}

/* Of two tensors that are tied, safetensors saves one, and it may be either. */
static void stand_in_for_embedding(const gk_checkpoint *c, place *at)
{
    if (strcmp(at->row->gguf, "output") != 0 || strcmp(at->suffix, WEIGHT) != 0 ||
        !json_is_true(gk_config_get(&c->config, "tie_word_embeddings")))
        return;
    const gk_name_row *embedding = row_that_makes(c->family, "token_embd", strlen("token_embd"));
    for (size_t i = 0; embedding && i < c->store.n_tensors; i++) {
        if (matches(embedding, without_prefixes(c->store.tensors[i].name), &(place){0}))
            return;
    }
    if (embedding)
        at->row = embedding;
}

static gk_status place_tensor(gk_checkpoint *c, const gk_stored *stored, size_t *n_vision, gk_error *err)
{
    const char *name = without_prefixes(stored->name);
    place at = {0};
    if (stored->is_scales || is_buffer(name))
        return GK_OK;
    if (take(&name, vision_prefixes, GK_COUNT_OF(vision_prefixes))) {
        ++*n_vision;
        return GK_OK;
    }
    if (!find_place(c->family, name, &at))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "unknown tensor for %s" GK_SKIP_HINT, c->family->info.model_type);
    stand_in_for_embedding(c, &at);
    GK_TRY(put(c, stored, &at, err));
    return at.row++->flags & GK_NAME_FIRST_HALF ? put(c, stored, &at, err) : GK_OK;
}

static gk_status check_sign(const gk_stored *stored, gk_error *err)
{
    for (size_t i = 0; i < GK_COUNT_OF(signs); i++) {
        if (gk_key_is_among(stored->name, signs[i].names))
            return gk_fail(err, GK_ERR_UNSUPPORTED, "%s", signs[i].cause);
    }
    return GK_OK;
}

/* Marks the tensors that a pattern matches. */
static gk_status skip(const gk_store *store, const char *text, bool *skipped, gk_error *err)
{
    gk_pattern *pattern = NULL;
    bool is_used = false;
    gk_status status = gk_pattern_new(text, strlen(text), false, &pattern, err);
    for (size_t i = 0; status == GK_OK && i < store->n_tensors; i++) {
        bool found = false;
        status = gk_pattern_search(pattern, store->tensors[i].name, &found, err);
        skipped[i] |= found;
        is_used |= found;
    }
    gk_pattern_free(pattern);
    if (status == GK_OK && !is_used)
        status = gk_fail(err, GK_ERR_ARGUMENT, "it matches no tensor of the checkpoint");
    return status == GK_OK ? GK_OK : gk_fail_in(err, status, "`skipped_tensors` '%s'", text);
}

gk_status gk_import_names(gk_checkpoint *c, gk_error *err)
{
    const gk_store *store = &c->store;
    bool *skipped = calloc(store->n_tensors, sizeof *skipped);
    if (!skipped)
        return gk_fail_memory(err);
    gk_status status = GK_OK;
    for (const char *const *text = c->request.skipped_tensors; status == GK_OK && text && *text; text++)
        status = skip(store, *text, skipped, err);
    for (size_t i = 0; status == GK_OK && i < store->n_tensors; i++) {
        if (!skipped[i])
            status = gk_store_blame(store, &store->tensors[i], check_sign(&store->tensors[i], err), err);
    }
    size_t n_vision = 0;
    for (size_t i = 0; status == GK_OK && i < store->n_tensors; i++) {
        if (!skipped[i])
            status =
                gk_store_blame(store, &store->tensors[i], place_tensor(c, &store->tensors[i], &n_vision, err), err);
    }
    free(skipped);
    if (status == GK_OK && n_vision > 0)
        gk_import_warn(c, "the output is the language model alone, without the %zu tensors for images", n_vision);
    return status;
}
