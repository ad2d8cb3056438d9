/* Finds an encoder's type, and reads the keys that size its tensors. */
#include "libgguf/arch/projectors/parts.h"
#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"

#include <stdio.h>
#include <string.h>

// clang-format off
static const gk_projector_key common_keys[] = {
    NEEDS("embedding_length", U32, .letter = 'E', .least = 1), NEEDS("block_count", U32, .letter = 'L'),
    NEEDS("attention.head_count", U32, .letter = 'H'), TAKES("attention.head_count_kv", U32, .letter = 'G'),
    TAKES("attention.head_dim", U32, .letter = 'D'), NEEDS("feed_forward_length", U32),
    NEEDS("projection_dim", U32, .letter = 'J'), NEEDS("attention.layer_norm_epsilon", F32),
    TAKES("feature_layer", I32S, .letter = 'F'), TAKES("clip.vision.image_grid_pinpoints", I32S),
    TAKES("clip.vision.mm_patch_merge_type", STRING), {0},
};
static const gk_projector_key vision_keys[] = {
    NEEDS("image_size", U32, .letter = 'I', .most = 8192),
    NEEDS("patch_size", U32, .letter = 'P', .least = 1, .most = 65535),
    NEEDS("image_mean", F32S, .least = 3), NEEDS("image_std", F32S, .least = 3),
    TAKES("max_slice_nums", U32), TAKES("clip.minicpmv_version", I32),
    TAKES("clip.minicpmv_query_num", U32), {0},
};
static const gk_projector_key audio_keys[] = {NEEDS("num_mel_bins", U32, .least = 1), {0}};
static const gk_projector_key speech_keys[] = {TAKES("model_variant", STRING), TAKES("default_voice", STRING), {0}};

const gk_projector_row gk_any_layer[] = {
    NEED("{attn_out,ffn_up,ffn_down}" W), OPTIONAL_LAYER, {0},
};
const gk_projector_row gk_usual_attention[] = {
    LAYER_NORMS, IF_HAS("attn_qkv" W, WEIGHT("attn_qkv", "E", "3HD"), ALIKE("attn_qkv.bias", "3HD")),
    UNLESS_HAS("attn_qkv" W, SEPARATE_QKV), ATTENTION_OUTPUT, ALIKE("attn_{q,k}_norm" W, "*"),
    ALIKE("{ls1,ls2,attn_post_norm,ffn_post_norm}" W, "E"), MAY("out_scale" W, "*"), {0},
};
const gk_projector_row gk_usual_ffn[] = {FFN, {0}};
// clang-format on

static const struct {
    const char *switch_key, *prefix;
    const char *omni_type; /* what "qwen2.5o" stands for */
    const gk_projector_key *keys;
    const gk_projector *types;
} modalities[GK_MODALITY_COUNT] = {
    {"clip.has_vision_encoder", "clip.vision.", "qwen2.5vl_merger", vision_keys, gk_vision_projectors},
    {"clip.has_audio_encoder", "clip.audio.", "qwen2a", audio_keys, gk_audio_projectors},
    {"clip.has_gen_audio_encoder", "clip.gen.audio.", "", speech_keys, gk_speech_projectors},
};

const char *gk_modality_key(gk_modality modality)
{
    return modalities[modality].switch_key;
}

const gk_projector *gk_projector_type_at(gk_modality modality, size_t index)
{
    const gk_projector *type = modalities[modality].types;
    for (; type->name && index > 0; index--)
        type++;
    return type->name ? type : NULL;
}

const char *gk_encoder_key(const gk_encoder *encoder, const char *name, char whole[GK_PROJECTOR_NAME_BYTES])
{
    const bool is_whole = strncmp(name, "clip.", strlen("clip.")) == 0;
    snprintf(whole, GK_PROJECTOR_NAME_BYTES, "%s%s", is_whole ? "" : modalities[encoder->modality].prefix, name);
    return whole;
}

static void find_type(gk_encoder *e)
{
    const gk_value *name = gk_outline_value(e->outline, gk_encoder_key(e, "clip.projector_type", e->type_key));
    if (!name || gk_value_is(name, ""))
        name = gk_outline_value(e->outline, gk_encoder_key(e, "projector_type", e->type_key));
    const bool is_omni = gk_value_is(name, "qwen2.5o");
    for (const gk_projector *type = modalities[e->modality].types; type->name; type++) {
        if (is_omni ? strcmp(type->name, modalities[e->modality].omni_type) == 0 : gk_value_is(name, type->name))
            e->type = type;
    }
}

static uint64_t *letter_of(gk_encoder *e, char letter)
{
    return &e->letters.of[letter - 'A'];
}

static void bind_key(gk_encoder *e, const gk_projector_key *key)
{
    const gk_value *value =
        gk_outline_value(e->outline, gk_encoder_key(e, key->name, (char[GK_PROJECTOR_NAME_BYTES]){0}));
    uint64_t *letter = letter_of(e, key->letter);
    gk_array array;
    if (gk_value_array(value, &array))
        *letter = *letter == GK_ANY_LENGTH ? array.count : *letter;
    else if (!value && !key->required)
        *letter = key->fallback;
    else if (value && (!gk_value_uint(value, letter) || *letter > INT32_MAX))
        *letter = GK_ANY_LENGTH;
}

static uint64_t quotient(uint64_t a, uint64_t b)
{
    return a == GK_ANY_LENGTH || b == GK_ANY_LENGTH || b == 0 ? GK_ANY_LENGTH : a / b;
}

static void bind_keys(gk_encoder *e)
{
    memset(&e->letters, 0xff, sizeof e->letters);
    for (const gk_projector_key *const *list = e->keys; *list; list++) {
        for (const gk_projector_key *key = *list; key->name; key++) {
            if (key->letter)
                bind_key(e, key);
        }
    }
    if (*letter_of(e, 'G') == 0)
        *letter_of(e, 'G') = *letter_of(e, 'H');
    if (*letter_of(e, 'D') == 0)
        *letter_of(e, 'D') = quotient(*letter_of(e, 'E'), *letter_of(e, 'H'));
    const uint64_t side = quotient(*letter_of(e, 'I'), *letter_of(e, 'P'));
    *letter_of(e, 'T') = side == GK_ANY_LENGTH ? side : side * side;
}

bool gk_encoder_of(const gk_outline *outline, gk_modality modality, gk_encoder *out)
{
    bool is_there = false;
    gk_value_bool(gk_outline_value(outline, modalities[modality].switch_key), &is_there);
    /* llama.cpp cannot run Gemma 3n's encoder of sound, and passes over it. */
    if (!is_there || (modality == GK_MODALITY_AUDIO && gk_encoder_of(outline, GK_MODALITY_VISION, out) && out->type &&
                      strcmp(out->type->name, "gemma3nv") == 0))
        return false;
    *out = (gk_encoder){.outline = outline, .modality = modality, .keys = {common_keys, modalities[modality].keys}};
    find_type(out);
    out->keys[2] = out->type ? out->type->keys : NULL;
    bind_keys(out);
    return true;
}
