/* The projectors whose encoder is SigLIP: those of Gemma 3, Idefics3 with SmolVLM, and LFM2-VL. */
#include "libgguf/import/projectors/projector.h"

#include <math.h>

#define SCALE_KEY "vision.projector.scale_factor"

/* The patches are averaged in squares, so that an image gives a set number of tokens. */
static gk_status write_gemma3_keys(gk_import *job, gk_error *err)
{
    static const char key[] = "mm_tokens_per_image";
    uint32_t n_tokens;
    GK_TRY(gk_config_count(job->config, key, 256, &n_tokens, err));
    const uint32_t patches = gk_metadata_count(job, "vision.image_size") / gk_metadata_count(job, "vision.patch_size");
    const uint32_t side = (uint32_t)sqrt(n_tokens);
    if (side * side != n_tokens || patches == 0 || patches % side != 0)
        return gk_config_refuse(key, gk_config_get(job->config, key),
                                ", and must be a square whose side divides the image's patches", err);
    GK_TRY(patches / side == 4 ? GK_OK : gk_metadata_set_count(job, SCALE_KEY, patches / side, err));
    return gk_projector_refuse_square(job, err);
}

/* llama.cpp always cuts an image into tiles, after scaling its longer side to this length. */
static gk_status read_idefics3_processor(gk_import *job, gk_error *err)
{
    const uint32_t tile = gk_metadata_count(job, "vision.image_size");
    uint32_t edge;
    GK_TRY(gk_config_count(job->config, GK_PROCESSOR "size.longest_edge", tile, &edge, err));
    const bool has_tiles = !json_is_false(gk_config_get(job->config, GK_PROCESSOR "do_image_splitting"));
    return gk_metadata_set_count(job, "vision.preproc_image_size", has_tiles ? edge : tile, err);
}

static gk_status read_lfm2_processor(gk_import *job, gk_error *err)
{
    static const gk_key_map tiles[] = {
        {.from = GK_PROCESSOR "min_tiles", .to = "vision.preproc_min_tiles"},
        {.from = GK_PROCESSOR "max_tiles", .to = "vision.preproc_max_tiles"},
        {.from = GK_PROCESSOR "tile_size", .to = "vision.preproc_tile_size"},
        {.from = GK_PROCESSOR "max_pixels_tolerance",
         .to = "vision.preproc_max_pixels_tolerance",
         .kind = GK_COPY_REAL},
    };
    const bool has_tiles = !json_is_false(gk_config_get(job->config, GK_PROCESSOR "do_image_splitting"));
    for (size_t i = 0; i < GK_COUNT_OF(tiles); i++)
        GK_TRY(has_tiles || i >= 2 ? gk_metadata_copy(job, &tiles[i], err)
                                   : gk_metadata_set_count(job, tiles[i].to, 1, err));

    static const char *const filters[] = {"lanczos", "bilinear", "bicubic"}; /* by Pillow's numbers, from 1 */
    const json_t *filter = gk_config_get(job->config, GK_PROCESSOR "resample");
    const json_int_t number = json_integer_value(filter);
    if (!filter)
        return GK_OK;
    if (number < 1 || number > 3)
        return gk_config_refuse(GK_PROCESSOR "resample", filter, ", and llama.cpp has only the filters 1, 2 and 3",
                                err);
    const gk_string name = gk_text_of(filters[number - 1]);
    return gk_metadata_set(job, "vision.image_resize_algo", GK_VALUE_STRING, &name, err);
}

// clang-format off
#define LAYER(stored, made) GK_BIASED("encoder.layers.#." stored, "v.blk.#." made)
static const gk_encoder_map siglip[] = {
    GK_PLAIN("embeddings.position_embedding", "v.position_embd"),
    {.from = "embeddings.patch_embedding.bias", .to = "v.patch_embd.bias"},
    LAYER("layer_norm1", "ln1"), LAYER("self_attn.q_proj", "attn_q"), LAYER("self_attn.k_proj", "attn_k"),
    LAYER("self_attn.v_proj", "attn_v"), LAYER("self_attn.out_proj", "attn_out"), LAYER("layer_norm2", "ln2"),
    LAYER("mlp.fc1", "ffn_up"), LAYER("mlp.fc2", "ffn_down"), GK_BIASED("post_layernorm", "v.post_ln"),
    {.from = "head.*"}, {.from = "embeddings.position_ids"}, {0},
};
static const gk_encoder_map gemma3[] = {
    GK_PLAIN("embeddings.patch_embedding", "v.patch_embd"),
    GK_WEIGHT("multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm", GK_STEPS(GK_ADD(1))),
    {.from = "multi_modal_projector.mm_input_projection_weight", .to = "mm.input_projection.weight"}, {0},
};
static const gk_encoder_map idefics3[] = {
    GK_PLAIN("embeddings.patch_embedding", "v.patch_embd"),
    GK_PLAIN("connector.modality_projection.proj", "mm.model.fc"), {0},
};
#define ADAPTER(stored, made, weight_if, bias_if) \
    GK_WEIGHT("multi_modal_projector." stored, made, .when = (weight_if)), \
    GK_BIAS("multi_modal_projector." stored, made, .when = (bias_if))
static const gk_encoder_map lfm2[] = {
    GK_WEIGHT("embeddings.patch_embedding", "v.patch_embd", GK_STEPS(GK_SELECT_COLUMNS(gk_select_by_colour)),
              "P P 3 E"),
    ADAPTER("layer_norm", "mm.input_norm", "projector_use_layernorm", "projector_use_layernorm"),
    ADAPTER("linear_1", "mm.1", NULL, NULL), ADAPTER("linear_2", "mm.2", NULL, NULL), {0},
};

#define SIGLIP_KEYS(type) \
    GK_CONSTANT_KEY("projector_type", STRING, type), GK_USES_GELU, \
    {.from = GK_VISION "layer_norm_eps", .to = "vision.attention.layer_norm_epsilon", .kind = GK_COPY_REAL}
#define IMAGE_SIZE {.from = GK_VISION "image_size", .to = "vision.image_size"}
static const gk_key_map gemma3_keys[] = {SIGLIP_KEYS("gemma3"), IMAGE_SIZE, {0}};
static const gk_key_map idefics3_keys[] = {SIGLIP_KEYS("idefics3"), IMAGE_SIZE,
                                           {.from = "scale_factor", .to = SCALE_KEY}, {0}};
static const gk_key_map lfm2_keys[] = {
    SIGLIP_KEYS("lfm2"), GK_CONSTANT_KEY("vision.image_size", COUNT, 256),
    {.from = "downsample_factor", .to = SCALE_KEY}, {0},
};

#define DEFAULTS \
    GK_JSON("vision_config.intermediate_size": 3072, "vision_config.num_hidden_layers": 12, \
            "vision_config.image_size": 224, \
            "vision_config.layer_norm_eps": 1e-6)
#define BASE_DEFAULTS \
    DEFAULTS GK_JSON(, "vision_config.hidden_size": 768, "vision_config.num_attention_heads": 12, \
                     "vision_config.patch_size": 16)
#define FIXED GK_JSON("vision_config.num_channels": 3, "vision_config.hidden_act":) GK_TANH_GELU
#define IGNORED \
    .ignored_keys = GK_KEYS("*.vision_use_head", "*.num_patches", "*.use_base_siglip", "*.size", "*.max_image_size")
#define IDEFICS3(type, class) \
    {{GK_PROJECTOR(type, class), .fixed = FIXED, IGNORED, \
      .defaults = DEFAULTS GK_JSON(, "vision_config.hidden_size": 1152, "vision_config.num_attention_heads": 16, \
                                   "vision_config.patch_size": 32, "scale_factor": 2)}, \
     {{GK_KEY_TABLES(gk_vision_keys, idefics3_keys), GK_ENCODER_TABLES(siglip, idefics3), \
       gk_projector_refuse_square}}, \
     .read_processor = read_idefics3_processor}

const gk_projector_family gk_siglip_projectors[] = {
    {{GK_PROJECTOR("gemma3", "Gemma3ForConditionalGeneration"), .defaults = BASE_DEFAULTS, .fixed = FIXED, IGNORED},
     .encoders = {{GK_KEY_TABLES(gk_vision_keys, gemma3_keys), GK_ENCODER_TABLES(siglip, gemma3), write_gemma3_keys}}},
    IDEFICS3("idefics3", "Idefics3ForConditionalGeneration"),
    IDEFICS3("smolvlm", "SmolVLMForConditionalGeneration"),
    {{GK_PROJECTOR("lfm2_vl", "Lfm2VlForConditionalGeneration"), IGNORED,
      .defaults = BASE_DEFAULTS GK_JSON(, "downsample_factor": 2, "projector_use_layernorm": true,
                                        "image_processor.min_tiles": 2,
                                        "image_processor.max_tiles": 10, "image_processor.tile_size": 512,
                                        "image_processor.max_pixels_tolerance": 2),
      .fixed = FIXED GK_JSON(, "projector_bias": true, "vision_feature_layer": -1,
                             "projector_hidden_act":) GK_TANH_GELU},
     {{GK_KEY_TABLES(gk_vision_keys, lfm2_keys), GK_ENCODER_TABLES(siglip, lfm2), NULL}},
     .read_processor = read_lfm2_processor},
    {.family = {0}},
};
// clang-format on
