/* The projectors of Qwen2-VL, Qwen2.5-VL, Qwen3-VL and Qwen3.5. */
#include "libgguf/import/projectors/projector.h"

#include <math.h>

#define DEEPSTACK GK_VISION "deepstack_visual_indexes"

/* Marks the layers that a member lists. */
static gk_status read_layers(const gk_import *job, const char *key, bool is_listed[GK_MAX_LAYERS], gk_error *err)
{
    const uint32_t n_layers = gk_metadata_count(job, "vision.block_count");
    if (n_layers > GK_MAX_LAYERS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "it gives the image encoder %u layers, and at most %d can be converted",
                       n_layers, GK_MAX_LAYERS);
    const json_t *list = gk_config_get(job->config, key);
    bool is_sound = !list || json_is_array(list);
    for (size_t i = 0; is_sound && i < json_array_size(list); i++) {
        const json_int_t layer = json_integer_value(json_array_get(list, i));
        is_sound = json_is_integer(json_array_get(list, i)) && layer >= 0 && layer < n_layers && !is_listed[layer];
        if (is_sound)
            is_listed[layer] = true;
    }
    return is_sound ? GK_OK : gk_config_refuse(key, list, ", and must list different layers of the image encoder", err);
}

static gk_status write_qwen2_keys(gk_import *job, gk_error *err)
{
    double ratio;
    GK_TRY(gk_config_real(job->config, GK_VISION "mlp_ratio", 4, &ratio, err));
    const double length = fmin(ratio * gk_metadata_count(job, "vision.embedding_length"), INT32_MAX);
    GK_TRY(gk_metadata_set_count(job, "vision.feed_forward_length", (uint32_t)length, err));
    return gk_projector_refuse_square(job, err);
}

/* llama.cpp gives the last layer of each period full attention, and the others a window. */
static gk_status write_window_period(gk_import *job, gk_error *err)
{
    static const char key[] = GK_VISION "fullatt_block_indexes";
    bool is_full[GK_MAX_LAYERS] = {0};
    GK_TRY(read_layers(job, key, is_full, err));
    const uint32_t n_layers = gk_metadata_count(job, "vision.block_count");
    uint32_t period = 1;
    while (period <= n_layers && !is_full[period - 1])
        period++;
    for (uint32_t i = 0; i < n_layers; i++) {
        if (is_full[i] != ((i + 1) % period == 0))
            return gk_config_refuse(key, gk_config_get(job->config, key), ", but llama.cpp needs them evenly spaced",
                                    err);
    }
    GK_TRY(gk_metadata_set_count(job, "vision.n_wa_pattern", period, err));
    return gk_projector_refuse_square(job, err);
}

static gk_status write_qwen3_keys(gk_import *job, gk_error *err)
{
    static const char key[] = GK_VISION "num_position_embeddings";
    uint32_t n_positions;
    GK_TRY(gk_config_count(job->config, key, 2304, &n_positions, err));
    const uint32_t side = (uint32_t)sqrt(n_positions);
    if (side * side != n_positions)
        return gk_config_refuse(key, gk_config_get(job->config, key), ", and must be a square", err);
    const uint64_t size = (uint64_t)side * gk_metadata_count(job, "vision.patch_size");
    GK_TRY(gk_metadata_set_count(job, "vision.image_size", (uint32_t)gk_min(size, INT32_MAX), err));

    bool has_merger[GK_MAX_LAYERS] = {0};
    GK_TRY(read_layers(job, DEEPSTACK, has_merger, err));
    const gk_list list = {GK_VALUE_BOOL, gk_metadata_count(job, "vision.block_count"), has_merger};
    return gk_metadata_set(job, "vision.is_deepstack_layers", GK_VALUE_ARRAY, &list, err);
}

// clang-format off
#define LAYER(stored, made) GK_BIASED("blocks.#." stored, "v.blk.#." made)
#define FRAME(i, suffix) \
    {.from = "patch_embed.proj.weight", .to = "v.patch_embd.weight" suffix, GK_STEPS(GK_SLICE_ROWS(i, 2)), "P P 3 E"}
#define THIRD(i, made) \
    GK_WEIGHT("blocks.#.attn.qkv", "v.blk.#." made, GK_STEPS(GK_SLICE_ROWS(i, 3)), "E E"), \
    GK_BIAS("blocks.#.attn.qkv", "v.blk.#." made, GK_STEPS(GK_SLICE_ROWS(i, 3)), "E")
#define STACKED(stored, made) \
    GK_WEIGHT("deepstack_merger_list.#." stored, "v.deepstack.#." made, .layers = DEEPSTACK), \
    GK_BIAS("deepstack_merger_list.#." stored, "v.deepstack.#." made, .layers = DEEPSTACK)

/* The kernel covers two frames of a video, and llama.cpp has a kernel for each. */
static const gk_encoder_map common[] = {FRAME(0, ""), FRAME(1, ".1"), LAYER("attn.proj", "attn_out"), {0}};
static const gk_encoder_map early[] = {
    THIRD(0, "attn_q"), THIRD(1, "attn_k"), THIRD(2, "attn_v"), GK_BIASED("merger.mlp.0", "mm.0"),
    GK_BIASED("merger.mlp.2", "mm.2"), {0},
};
static const gk_encoder_map qwen2[] = {
    LAYER("norm1", "ln1"), LAYER("norm2", "ln2"), LAYER("mlp.fc1", "ffn_up"), LAYER("mlp.fc2", "ffn_down"),
    GK_BIASED("merger.ln_q", "v.post_ln"), {0},
};
static const gk_encoder_map qwen2_5[] = {
    GK_PLAIN("blocks.#.norm1", "v.blk.#.ln1"), GK_PLAIN("blocks.#.norm2", "v.blk.#.ln2"),
    LAYER("mlp.gate_proj", "ffn_gate"),
    LAYER("mlp.up_proj", "ffn_up"), LAYER("mlp.down_proj", "ffn_down"), GK_PLAIN("merger.ln_q", "v.post_ln"), {0},
};
static const gk_encoder_map qwen3[] = {
    {.from = "patch_embed.proj.bias", .to = "v.patch_embd.bias"}, GK_PLAIN("pos_embed", "v.position_embd"),
    LAYER("norm1", "ln1"),
    LAYER("attn.qkv", "attn_qkv"), LAYER("norm2", "ln2"), LAYER("mlp.linear_fc1", "ffn_up"),
    LAYER("mlp.linear_fc2", "ffn_down"),
    GK_BIASED("merger.norm", "v.post_ln"), GK_BIASED("merger.linear_fc1", "mm.0"),
    GK_BIASED("merger.linear_fc2", "mm.2"),
    STACKED("norm", "norm"), STACKED("linear_fc1", "fc1"), STACKED("linear_fc2", "fc2"), {0},
};

static const gk_key_map keys[] = {
    {.from = GK_VISION "depth", .to = "vision.block_count"},
    {.from = GK_VISION "num_heads", .to = "vision.attention.head_count"},
    {.from = GK_VISION "patch_size", .to = "vision.patch_size"},
    GK_CONSTANT_KEY("vision.attention.layer_norm_epsilon", REAL, 1e-6), {0},
};
#define ANY_IMAGE_SIZE GK_CONSTANT_KEY("vision.image_size", COUNT, 560) /* the loader needs one, and images have any */
#define WIDTHS \
    {.from = GK_VISION "hidden_size", .to = "vision.embedding_length"}, \
    {.from = GK_VISION "intermediate_size", .to = "vision.feed_forward_length"}
static const gk_key_map qwen2_keys[] = {
    GK_CONSTANT_KEY("projector_type", STRING, "qwen2vl_merger"), ANY_IMAGE_SIZE,
    {.from = GK_VISION "embed_dim", .to = "vision.embedding_length"}, {0},
};
static const gk_key_map qwen2_5_keys[] = {
    GK_CONSTANT_KEY("projector_type", STRING, "qwen2.5vl_merger"), ANY_IMAGE_SIZE, WIDTHS,
    GK_CONSTANT_KEY("use_silu", BOOL, true), {0},
};
static const gk_key_map qwen3_keys[] = {
    GK_CONSTANT_KEY("projector_type", STRING, "qwen3vl_merger"), WIDTHS, GK_USES_GELU,
    GK_CONSTANT_KEY("vision.spatial_merge_size", COUNT, 2), {0},
};

#define EARLY_DEFAULTS GK_JSON("vision_config.depth": 32, "vision_config.num_heads": 16, "vision_config.patch_size": 14)
#define FIXED \
    GK_JSON("vision_config.in_channels": 3, "vision_config.spatial_merge_size": 2, \
            "vision_config.temporal_patch_size": 2, \
            "vision_config.rope_parameters.rope_theta": [1e4, 10000], "vision_config.hidden_act":)
#define IGNORED \
    .ignored_keys = GK_KEYS("*.in_chans", "*.spatial_patch_size", "*.tokens_per_second", "*.out_hidden_size", \
                            "*.hidden_size")
#define QWEN3(type, class, ...) \
    {{GK_PROJECTOR(type, class), .fixed = FIXED GK_TANH_GELU, IGNORED, \
      .defaults = GK_JSON("vision_config.depth": 27, "vision_config.num_heads": 16, "vision_config.patch_size": 16, \
                          "vision_config.hidden_size": 1152, "vision_config.intermediate_size": 4304, \
                          "vision_config.deepstack_visual_indexes":) GK_JSON([__VA_ARGS__])}, \
     .encoders = {{GK_KEY_TABLES(keys, qwen3_keys), GK_ENCODER_TABLES(common, qwen3), write_qwen3_keys}}}

const gk_projector_family gk_qwen_projectors[] = {
    {{GK_PROJECTOR("qwen2_vl", "Qwen2VLForConditionalGeneration"), .fixed = FIXED GK_JSON("quick_gelu"), IGNORED,
      .defaults = EARLY_DEFAULTS GK_JSON(, "vision_config.embed_dim": 1280)},
     .encoders = {{GK_KEY_TABLES(keys, qwen2_keys), GK_ENCODER_TABLES(common, early, qwen2), write_qwen2_keys}}},
    {{GK_PROJECTOR("qwen2_5_vl", "Qwen2_5_VLForConditionalGeneration"), IGNORED,
      .fixed = FIXED GK_JSON(["silu", "swish"], "vision_config.window_size": 112),
      .defaults = EARLY_DEFAULTS GK_JSON(, "vision_config.hidden_size": 3584, "vision_config.intermediate_size": 3420,
                                         "vision_config.fullatt_block_indexes": [7, 15, 23, 31])},
     .encoders = {{GK_KEY_TABLES(keys, qwen2_5_keys), GK_ENCODER_TABLES(common, early, qwen2_5), write_window_period}}},
    QWEN3("qwen3_vl", "Qwen3VLForConditionalGeneration", 8, 16, 24),
    QWEN3("qwen3_vl_moe", "Qwen3VLMoeForConditionalGeneration", 8, 16, 24),
    QWEN3("qwen3_5", "Qwen3_5ForConditionalGeneration", ),
    QWEN3("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", ),
    {.family = {0}},
};
// clang-format on
