/* Checks a projector's keys and tensors, and that it fits a model. */
#include "libgguf/arch/projectors/projector.h"
#include "libgguf/base/text.h"
#include "libgguf/check/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEY_OF(encoder, name) gk_encoder_key(encoder, name, (char[GK_PROJECTOR_NAME_BYTES]){0})

static const char *const modality_words[GK_MODALITY_COUNT] = {"images", "sound", "speech"};

/* Other programs call their files "clip" too, and those have none of these keys. */
bool gk_is_projector(const gk_outline *outline)
{
    static const char *const type_keys[] = {"clip.projector_type", "clip.vision.projector_type",
                                            "clip.audio.projector_type", "clip.gen.audio.projector_type"};
    bool is_marked = false;
    for (size_t i = 0; i < GK_COUNT_OF(type_keys); i++)
        is_marked |= gk_outline_value(outline, type_keys[i]) != NULL;
    for (gk_modality modality = 0; modality < GK_MODALITY_COUNT; modality++)
        is_marked |= gk_outline_value(outline, gk_modality_key(modality)) != NULL;
    const gk_arch *kind = is_marked ? gk_companion_of(outline) : NULL;
    return kind && kind->name;
}

/* ---- Keys ---- */

static void check_key(gk_model_check *check, const gk_encoder *e, const gk_projector_key *row)
{
    const char *key = KEY_OF(e, row->name);
    const gk_value *value = row->choices ? gk_check_choice(check, key, row->choices, row->required)
                                         : gk_check_key(check, key, row->kind, row->required);
    const uint64_t floor = row->floor ? gk_encoder_length(e, (char[]){row->floor, 0}) : 0;
    const uint64_t least = gk_max(row->least, floor == GK_ANY_LENGTH ? 0 : floor),
                   most = row->most ? row->most : INT32_MAX;
    const uint64_t length = row->letter ? gk_encoder_length(e, (char[]){row->letter, 0}) : GK_ANY_LENGTH;
    gk_array array;
    uint64_t number;
    if (!gk_value_array(value, &array)) {
        if (row->kind == GK_KIND_U32 && gk_value_uint(value, &number) && (number < least || number > most))
            GK_REPORT_KEY(check, GK_RULE_BAD_HYPERPARAMETER, key,
                          "it is %" PRIu64 ", and must be from %" PRIu64 " to %" PRIu64, number, least, most);
    } else if (array.count < least) {
        GK_REPORT_KEY(check, GK_RULE_ARRAY_LENGTH, key, "its length is %zu, and must be at least %" PRIu64, array.count,
                      least);
    } else if (length != GK_ANY_LENGTH && array.count != length) {
        GK_REPORT_KEY(check, GK_RULE_ARRAY_LENGTH, key, "its length is %zu, but the other keys give %" PRIu64,
                      array.count, length);
    }
}

static gk_array array_at(const gk_encoder *e, const char *key)
{
    gk_array array = {0};
    gk_value_array(gk_outline_value(e->outline, key), &array);
    return array;
}

static void check_items(gk_model_check *check, const gk_encoder *e)
{
    const char *key = KEY_OF(e, "feature_layer");
    gk_array array = array_at(e, key);
    gk_value item;
    for (uint64_t layer; gk_array_next(&array, &item);) {
        if (gk_value_uint(&item, &layer) && layer > gk_encoder_length(e, "L"))
            GK_REPORT_KEY(check, GK_RULE_BAD_HYPERPARAMETER, key, "it names layer %" PRIu64 ", past block_count",
                          layer);
    }
    if (e->modality != GK_MODALITY_VISION)
        return;
    if (array_at(e, key = KEY_OF(e, "image_grid_pinpoints")).count % 2 != 0)
        GK_REPORT_KEY(check, GK_RULE_ARRAY_LENGTH, key, "its length is odd, but it must hold widths and heights");
    array = array_at(e, key = KEY_OF(e, "image_std"));
    double deviation = 1;
    while (isnormal(deviation) && gk_array_next(&array, &item))
        gk_value_float(&item, &deviation);
    if (!isnormal(deviation))
        GK_REPORT_KEY(check, GK_RULE_BAD_HYPERPARAMETER, key, "it holds %g, and llama.cpp divides each pixel by it",
                      deviation);
}

static bool is_on(gk_model_check *check, const char *key)
{
    bool value = false;
    return gk_value_bool(gk_check_key(check, key, GK_KIND_BOOL, false), &value) && value;
}

static void check_type_name(gk_model_check *check, const gk_encoder *e)
{
    gk_string name;
    if (!gk_value_string(gk_check_key(check, e->type_key, GK_KIND_STRING, true), &name) || e->type)
        return;
    const gk_projector *type, *nearest = NULL;
    gk_modality its_modality = e->modality;
    size_t least = SIZE_MAX;
    for (gk_modality modality = 0; modality < GK_MODALITY_COUNT; modality++) {
        for (size_t i = 0; (type = gk_projector_type_at(modality, i)); i++) {
            const size_t distance = gk_edit_distance(name, gk_text_of(type->name));
            if (distance < least && (distance == 0 || modality == e->modality)) {
                least = distance;
                nearest = type;
                its_modality = modality;
            }
        }
    }
    GK_REPORT_KEY(check, least == 0 ? GK_RULE_BAD_HYPERPARAMETER : GK_RULE_UNKNOWN_PROJECTOR, e->type_key,
                  "llama.cpp has no '%.*s' for %s; the nearest type is '%s', for %s", GK_SHOWN(name),
                  modality_words[e->modality], nearest ? nearest->name : "", modality_words[its_modality]);
}

/* ---- Tensors ---- */

typedef struct tensor_check {
    gk_model_check *check;
    const gk_encoder *encoder;
    enum {
        UNUSED,
        USED,
        REPORTED
    } * states; /* by a tensor's index */
} tensor_check;

static gk_status visit(void *context, const gk_encoder_wanted *wanted)
{
    const tensor_check *t = context;
    const gk_tensor *tensor = wanted->tensor;
    if (!tensor) {
        const gk_where where = {.file = gk_model_shard_path(t->check->outline->model, 0), .tensor = wanted->name};
        if (wanted->flags & GK_ROW_ALIKE)
            gk_report(t->check->findings, GK_RULE_MISSING_TENSOR, where,
                      "it is missing, though other layers have it, and llama.cpp would compute without it");
        else
            gk_report(t->check->findings, GK_RULE_MISSING_TENSOR, where,
                      "it is missing, and projector type '%s' needs it", t->encoder->type->name);
        return GK_OK;
    }
    if (t->states[tensor->index] == REPORTED)
        return GK_OK;
    t->states[tensor->index] = REPORTED;
    const char *type = gk_type_name(tensor->type);
    if (!wanted->has_shape)
        GK_REPORT_TENSOR(t->check, GK_RULE_TENSOR_SHAPE, tensor,
                         "its shape is [%s], but the keys and the other tensors give [%s]",
                         gk_print_shape(tensor->shape, GK_SHAPE_WITH_ANY).text,
                         gk_print_shape(wanted->shape, GK_SHAPE_WITH_ANY).text);
    else if (type && wanted->flags & GK_ROW_F32 && tensor->type != GK_TYPE_F32)
        GK_REPORT_TENSOR(t->check, GK_RULE_TENSOR_TYPE, tensor, "its type is %s, but llama.cpp needs F32", type);
    else if (type && wanted->flags & GK_ROW_FLOAT && gk_type_is_quantized(tensor->type))
        GK_REPORT_TENSOR(t->check, GK_RULE_TENSOR_TYPE, tensor,
                         "its type is %s, but llama.cpp needs it to be unquantized", type);
    else
        t->states[tensor->index] = USED;
    return GK_OK;
}

static void report_unused(const tensor_check *t)
{
    const gk_tensor *tensor, *first = NULL;
    size_t count = 0;
    for (size_t i = 0; (tensor = gk_outline_tensor(t->check->outline, i)); i++) {
        if (t->states[tensor->index] == UNUSED && count++ == 0)
            first = tensor;
    }
    if (count == 1)
        GK_REPORT_TENSOR(t->check, GK_RULE_IGNORED_TENSOR, first, "llama.cpp does not use it");
    else if (count > 1)
        GK_REPORT_TENSOR(t->check, GK_RULE_IGNORED_TENSOR, first, "llama.cpp uses neither it nor %zu more", count - 1);
}

/* Returns whether the encoder's tensors were checked. They are not until the keys that size them are sound. */
static bool check_encoder(tensor_check *t, gk_encoder *e)
{
    const size_t n_errors = gk_findings_count(t->check->findings, GK_SEVERITY_ERROR);
    check_type_name(t->check, e);
    for (const gk_projector_key *const *list = e->keys; *list; list++) {
        const size_t n_before = gk_findings_total(t->check->findings);
        for (const gk_projector_key *row = *list; row->name; row++)
            check_key(t->check, e, row);
        if (gk_findings_total(t->check->findings) > n_before) /* a later list may have the same key again */
            break;
    }
    check_items(t->check, e);
    if (!e->type || gk_findings_count(t->check->findings, GK_SEVERITY_ERROR) > n_errors)
        return false;
    t->encoder = e;
    gk_encoder_walk(e, visit, t);
    return true;
}

gk_status gk_check_projector(gk_model_check *check, gk_error *err)
{
    tensor_check t = {.check = check,
                      .states = calloc(gk_model_tensor_count(check->outline->model) + 1, sizeof *t.states)};
    if (!t.states)
        return gk_fail_memory(err);
    gk_check_key(check, "general.name", GK_KIND_STRING, false);
    gk_check_key(check, "general.description", GK_KIND_STRING, false);
    if (gk_value_uint_or(gk_outline_value(check->outline, GK_KEY_SPLIT_COUNT), 1) > 1)
        GK_REPORT_KEY(check, GK_RULE_BAD_HYPERPARAMETER, GK_KEY_SPLIT_COUNT,
                      "the projector is in shards, and llama.cpp reads only one file");
    const bool uses_gelu = is_on(check, "clip.use_gelu");
    if (is_on(check, "clip.use_silu") && uses_gelu)
        GK_REPORT_KEY(check, GK_RULE_BAD_HYPERPARAMETER, "clip.use_silu", "it is true, and so is clip.use_gelu");

    uint64_t outputs[GK_MODALITY_COUNT];
    bool has_any = false, is_whole = true;
    for (gk_modality modality = 0; modality < GK_MODALITY_COUNT; modality++) {
        gk_encoder e;
        outputs[modality] = GK_ANY_LENGTH;
        if (!is_on(check, gk_modality_key(modality)) || !gk_encoder_of(check->outline, modality, &e))
            continue;
        has_any = true;
        if (check_encoder(&t, &e))
            outputs[modality] = gk_encoder_output(&e);
        else
            is_whole = false;
    }
    const uint64_t images = outputs[GK_MODALITY_VISION], sound = outputs[GK_MODALITY_AUDIO];
    if (!has_any)
        GK_REPORT_KEY(check, GK_RULE_MISSING_KEY, gk_modality_key(GK_MODALITY_VISION),
                      "llama.cpp needs it to be true, or else the same key for audio or gen_audio");
    else if (is_whole)
        report_unused(&t);
    if (images != sound && images != GK_ANY_LENGTH && sound != GK_ANY_LENGTH)
        GK_REPORT_KEY(check, GK_RULE_TENSOR_SHAPE, NULL,
                      "its embeddings of images have %" PRIu64 " values, but those of sound have %" PRIu64, images,
                      sound);
    free(t.states);
    return GK_OK;
}

/* ---- Against a model ---- */

/* Some models take a further vector with each token for some of their layers. One key counts those, and another says
 * which vector each layer takes. */
static uint64_t input_length(const gk_model_check *base)
{
    uint64_t n_further = gk_hparam_or(base->outline, "n_deepstack_layers", 0), index;
    gk_array mapping = {0};
    gk_value_array(gk_outline_arch_value(base->outline, "deepstack_mapping"), &mapping);
    bool is_taken[GK_MAX_LAYERS + 1] = {0};
    for (gk_value item; gk_array_next(&mapping, &item);) {
        if (gk_value_uint(&item, &index) && index <= GK_MAX_LAYERS && !is_taken[index])
            n_further += is_taken[index] = true;
    }
    return base->hparams.width * (1 + n_further);
}

void gk_check_projector_base(gk_model_check *check, const gk_model_check *base)
{
    const char *path = gk_model_shard_path(base->outline->model, 0);
    gk_vocabulary vocabulary = {0};
    gk_value_array(gk_outline_value(base->outline, GK_TOKENIZER_KEY("tokens")), &vocabulary.tokens);
    for (gk_modality modality = 0; modality < GK_MODALITY_COUNT; modality++) {
        gk_encoder e;
        if (!gk_encoder_of(check->outline, modality, &e))
            continue;
        if (e.type)
            gk_encoder_walk(&e, NULL, NULL);
        /* Without its type, the key that converters write beside the tensors is all that there is to go by. */
        const uint64_t length = e.type ? gk_encoder_output(&e) : gk_encoder_length(&e, "J");
        const char *marker = e.type ? e.type->marker : NULL;
        if (length != GK_ANY_LENGTH && length != input_length(base))
            GK_REPORT_KEY(check, GK_RULE_BASE_MISMATCH, NULL,
                          "its embeddings for %s have %" PRIu64 " values, but %s takes %" PRIu64,
                          modality_words[modality], length, path, input_length(base));
        else if (marker && vocabulary.tokens.type == GK_VALUE_STRING &&
                 gk_vocabulary_find(&vocabulary, gk_text_of(marker)) == vocabulary.tokens.count)
            GK_REPORT_KEY(check, GK_RULE_IMAGE_MARKER, e.type_key,
                          "llama.cpp marks images with '%s' for this type, but that is no token of %s", marker, path);
    }
}
