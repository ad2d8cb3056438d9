/* A wrapper is a checkpoint whose language model lies beside encoders of images or sound. The encoders make the
 * projector, and the language model's configuration is in "text_config". */
#include "libgguf/import/import.h"

#include <strings.h>

/* These classes take any language model. One that takes a single kind is listed among that kind's families. */
static const struct {
    const char *model_type, *class_name;
    const char *text_type; /* if "text_config" names none */
} wrappers[] = {
    {"idefics3", "Idefics3ForConditionalGeneration", "llama"},
    {"smolvlm", "SmolVLMForConditionalGeneration", "llama"},
    {"llava", "LlavaForConditionalGeneration", "llama"},
    {"mistral3", "Mistral3ForConditionalGeneration", "mistral"},
    {"lfm2_vl", "Lfm2VlForConditionalGeneration", "lfm2"},
    {"lfm3_vl", "Lfm3VlForConditionalGeneration", "lfm3"},
};

// clang-format off
/* transformers 4 left a size out of "text_config" if it was the class's own default. */
#define SIZES GK_JSON("hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "intermediate_size":)
static const char *const omitted_sizes[][2] = {
    {"llama", SIZES GK_JSON(11008)},
    {"mistral", SIZES GK_JSON(14336, "num_key_value_heads": 8)},
};

static const char *const encoder_tensors[] = {
    "vision_tower.*", "vision_model.*", "visual.*", "vision_embedder.*", "audio_tower.*", "multi_modal_projector.*",
    "vision_encoder.*", "vision_language_adapter.*", "pre_mm_projector_norm.*", "patch_merger.*",
    "vit_large_projector.*", "mm_projector.*", "patch_merge_mlp.*", "connector.*", "embed_vision.*", "embed_audio.*",
    "audio_encoder.*", "audio_adapter.*", NULL,
};

/* These describe the encoders, or how images are prepared for them. The last are left over from SmolVLM's training. */
static const char *const encoder_keys[] = {
    "vision_*", "audio_*", "image_*", "video_*", "projector_*", "multimodal_projector_bias", "spatial_merge_size",
    "scale_factor", "downsample_factor", "encoder_patch_size", "do_image_splitting", "*_tiles", "tile_size",
    "*_image_tokens", "max_num_patches", "max_pixels_tolerance", "use_thumbnail", "use_image_special_tokens",
    "ignore_index", "is_composition", "perceiver_config", "pixel_shuffle_factor", "use_resampler", "qk_layer_norms",
    "neftune_noise_alpha", "use_base_siglip", NULL,
};
// clang-format on

const char *gk_wrapper_text_type(const json_t *document, const char *name)
{
    for (size_t i = 0; name && i < GK_COUNT_OF(wrappers); i++) {
        if (strcasecmp(name, wrappers[i].model_type) != 0 && strcasecmp(name, wrappers[i].class_name) != 0)
            continue;
        const char *type = json_string_value(json_object_get(json_object_get(document, "text_config"), "model_type"));
        if (type && strcasecmp(type, wrappers[i].text_type) != 0)
            return type;
        return gk_family_find(name) ? name : wrappers[i].text_type;
    }
    return NULL;
}

static bool is_wrapper(const gk_checkpoint *c)
{
    return json_object_get(c->document, "vision_config") || json_object_get(c->document, "audio_config");
}

void gk_wrapper_ignore_encoders(const gk_checkpoint *c)
{
    if (is_wrapper(c))
        gk_config_ignore(&c->config, encoder_keys);
}

gk_status gk_wrapper_adjust_config(gk_checkpoint *c, gk_error *err)
{
    static const char tied[] = "tie_word_embeddings";
    if (!is_wrapper(c))
        return GK_OK;
    for (size_t i = 0; i < GK_COUNT_OF(omitted_sizes); i++) {
        if (strcmp(c->family->info.model_type, omitted_sizes[i][0]) != 0)
            continue;
        json_t *sizes;
        GK_TRY(gk_members_parse(omitted_sizes[i][1], &sizes, err));
        const bool is_added = json_object_update_missing(c->config.members, sizes) == 0;
        json_decref(sizes);
        if (!is_added)
            return gk_fail_memory(err);
    }
    /* The user's settings go into "text_config" too, where a part of such an object would hide the whole. */
    for (const char *const *key = GK_KEYS("vision_config", "audio_config", "image_processor"); *key; key++) {
        json_t *section = json_object_get(c->document, *key);
        if (section && json_object_set(c->config.members, *key, section) != 0)
            return gk_fail_memory(err);
    }
    /* transformers ties the two matrices if the wrapper says so, whatever "text_config" says. */
    if (json_is_true(json_object_get(c->document, tied)) && json_object_set(c->config.members, tied, json_true()) != 0)
        return gk_fail_memory(err);
    return GK_OK;
}

bool gk_is_encoder_tensor(const char *name)
{
    return gk_key_is_among(name, encoder_tensors);
}
