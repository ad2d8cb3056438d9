/* The projectors of Pixtral and Mistral 3. */
#include "libgguf/import/projectors/projector.h"

static double head_length(const gk_import *job)
{
    const uint32_t length =
        gk_metadata_count(job, "vision.embedding_length") / gk_metadata_count(job, "vision.attention.head_count");
    return length;
}

static gk_status write_activation(gk_import *job, gk_error *err)
{
    const json_t *name = gk_config_get(job->config, GK_VISION "hidden_act");
    const bool is_silu = gk_json_is(name, "silu") || gk_json_is(name, "swish");
    return gk_metadata_set(job, is_silu ? "use_silu" : "use_gelu", GK_VALUE_BOOL, &(bool){true}, err);
}

// clang-format off
#define LAYER(stored, made) GK_PLAIN("transformer.layers.#." stored, "v.blk.#." made)
#define ROTATED(part) \
    GK_WEIGHT("transformer.layers.#.attention." part "_proj", "v.blk.#.attn_" part, \
              GK_STEPS(GK_INTERLEAVE_ROWS(head_length)))
#define ADAPTER(n) \
    GK_PLAIN("multi_modal_projector.linear_" n, "mm." n), \
    GK_BIAS("multi_modal_projector.linear_" n, "mm." n, .when = "multimodal_projector_bias")
static const gk_encoder_map pixtral[] = {
    GK_PLAIN("patch_conv", "v.patch_embd"), GK_PLAIN("ln_pre", "v.pre_ln"), LAYER("attention_norm", "ln1"),
    ROTATED("q"),
    ROTATED("k"), LAYER("attention.v_proj", "attn_v"), LAYER("attention.o_proj", "attn_out"), LAYER("ffn_norm", "ln2"),
    LAYER("feed_forward.gate_proj", "ffn_gate"), LAYER("feed_forward.up_proj", "ffn_up"),
    LAYER("feed_forward.down_proj", "ffn_down"), ADAPTER("1"), ADAPTER("2"), {0},
};
static const gk_encoder_map merger[] = {
    GK_PLAIN("multi_modal_projector.norm", "mm.input_norm"),
    GK_PLAIN("multi_modal_projector.patch_merger.merging_layer", "mm.patch_merger"), {0},
};

static const gk_key_map keys[] = {
    GK_CONSTANT_KEY("projector_type", STRING, "pixtral"),
    GK_CONSTANT_KEY("vision.attention.layer_norm_epsilon", REAL, 1e-5),
    {.from = GK_VISION "image_size", .to = "vision.image_size"}, {0},
};
static const gk_key_map merger_keys[] = {{.from = "spatial_merge_size", .to = "vision.spatial_merge_size"}, {0}};

#define DEFAULTS \
    GK_JSON("vision_config.hidden_size": 1024, "vision_config.intermediate_size": 4096, \
            "vision_config.num_hidden_layers": 24, \
            "vision_config.num_attention_heads": 16, "vision_config.image_size": 1024, "vision_config.patch_size": 16)
#define FIXED \
    GK_JSON("vision_config.model_type": "pixtral", "vision_config.num_channels": 3, "vision_feature_layer": -1, \
            "vision_config.hidden_act": ["gelu", "gelu_pytorch_tanh", "silu", "swish"], \
            "vision_config.rope_theta": [1e4, 10000], \
            "vision_config.rope_parameters.rope_theta": [1e4, 10000], "projector_hidden_act":) GK_TANH_GELU
#define IGNORED .ignored_keys = GK_KEYS("*.head_dim", "*.vocab_size", "*.is_composition")

const gk_projector_family gk_pixtral_projectors[] = {
    {{GK_PROJECTOR("llava", "LlavaForConditionalGeneration"), IGNORED,
      .defaults = DEFAULTS GK_JSON(, "vision_config.model_type": "clip_vision_model", "multimodal_projector_bias": true,
                                   "vision_feature_layer": -2, "vision_feature_select_strategy": "default"),
      .fixed = FIXED GK_JSON(, "vision_feature_select_strategy": "full")},
     {{GK_KEY_TABLES(gk_vision_keys, keys), GK_ENCODER_TABLES(pixtral), write_activation}}, .row_end = "[IMG_BREAK]"},
    {{GK_PROJECTOR("mistral3", "Mistral3ForConditionalGeneration"), IGNORED,
      .defaults = DEFAULTS GK_JSON(, "spatial_merge_size": 2), .fixed = FIXED},
     {{GK_KEY_TABLES(gk_vision_keys, keys, merger_keys), GK_ENCODER_TABLES(pixtral, merger), write_activation}},
     .row_end = "[IMG_BREAK]"},
    {.family = {0}},
};
// clang-format on
