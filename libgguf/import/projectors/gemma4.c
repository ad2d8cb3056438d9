/* The projectors of Gemma 4, for images and sound. The unified model has embedders in place of encoders. */
#include "libgguf/import/projectors/projector.h"

static gk_status write_pooling(gk_import *job, gk_error *err)
{
    return gk_projector_copy_unless(job, GK_VISION "pooling_kernel_size", "vision.projector.scale_factor", 3, err);
}

static gk_status write_vision_keys(gk_import *job, gk_error *err)
{
    const uint32_t n_heads = gk_metadata_count(job, "vision.attention.head_count");
    const uint32_t head = gk_metadata_count(job, "vision.embedding_length") / n_heads;
    GK_TRY(
        gk_projector_copy_unless(job, GK_VISION "num_key_value_heads", "vision.attention.head_count_kv", n_heads, err));
    GK_TRY(gk_projector_copy_unless(job, GK_VISION "head_dim", "vision.attention.head_dim", head, err));
    return write_pooling(job, err);
}

static gk_status write_audio_keys(gk_import *job, gk_error *err)
{
    const uint64_t length = 4 * (uint64_t)gk_metadata_count(job, "audio.embedding_length");
    return gk_metadata_set_count(job, "audio.feed_forward_length", (uint32_t)gk_min(length, INT32_MAX), err);
}

/* Each position has its two axes together, and llama.cpp has a table for each axis. */
static gk_selection select_by_axis(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)job, (void)t;
    const uint64_t n_positions = step->shape.n_rows;
    return (gk_selection){.group = 2 * n_positions, .runs = {{0, 1, {{n_positions, 2}, {2, 1}}}}};
}

// clang-format off
#define LIMIT(stored, made, suffix, section) \
    {.from = stored suffix, .to = made suffix, .when = section "use_clipped_linears"}
#define CLIPPED(stored, made, section) \
    GK_PLAIN(stored ".linear", made), LIMIT(stored, made, ".input_min", section), \
    LIMIT(stored, made, ".input_max", section), \
    LIMIT(stored, made, ".output_min", section), LIMIT(stored, made, ".output_max", section)
#define BY_COLOUR GK_STEPS(GK_SELECT_COLUMNS(gk_select_by_colour))

#define NORM(stored, made) GK_PLAIN("encoder.layers.#." stored, "v.blk.#." made)
#define MATRIX(stored, made) CLIPPED("encoder.layers.#." stored, "v.blk.#." made, GK_VISION)
static const gk_encoder_map vision[] = {
    GK_WEIGHT("patch_embedder.input_proj", "v.patch_embd", BY_COLOUR, "P P 3 E"),
    {.from = "patch_embedder.position_embedding_table", .to = "v.position_embd.weight"}, NORM("input_layernorm", "ln1"),
    MATRIX("self_attn.q_proj", "attn_q"), MATRIX("self_attn.k_proj", "attn_k"), MATRIX("self_attn.v_proj", "attn_v"),
    MATRIX("self_attn.o_proj", "attn_out"), NORM("self_attn.q_norm", "attn_q_norm"),
    NORM("self_attn.k_norm", "attn_k_norm"),
    NORM("post_attention_layernorm", "attn_post_norm"), NORM("pre_feedforward_layernorm", "ln2"),
    MATRIX("mlp.gate_proj", "ffn_gate"),
    MATRIX("mlp.up_proj", "ffn_up"), MATRIX("mlp.down_proj", "ffn_down"),
    NORM("post_feedforward_layernorm", "ffn_post_norm"),
    {.from = "std_bias", .to = "v.std_bias", .when = GK_VISION "standardize"},
    {.from = "std_scale", .to = "v.std_scale", .when = GK_VISION "standardize"}, {0},
};
static const gk_encoder_map patches[] = {
    GK_WEIGHT("patch_ln1", "v.patch_norm.1", GK_STEPS(GK_SELECT_ROWS(gk_select_by_colour))),
    GK_BIAS("patch_ln1", "v.patch_norm.1", GK_STEPS(GK_SELECT_ROWS(gk_select_by_colour))),
    GK_WEIGHT("patch_dense", "v.patch_embd", BY_COLOUR), {.from = "patch_dense.bias", .to = "v.patch_embd.bias"},
    GK_BIASED("patch_ln2", "v.patch_norm.2"), GK_BIASED("pos_norm", "v.patch_norm.3"),
    {.from = "pos_embedding", .to = "v.position_embd.weight", GK_STEPS(GK_SELECT_ROWS(select_by_axis)), "E * 2"}, {0},
};
static const gk_encoder_map vision_output[] = {GK_PLAIN("embedding_projection", "mm.input_projection"), {0}};

#define SOUND "audio_tower.layers.#."
#define SOUND_NORM(stored, made) GK_PLAIN(SOUND stored, "a.blk.#." made)
#define SOUND_MATRIX(stored, made) CLIPPED(SOUND stored, "a.blk.#." made, GK_AUDIO)
#define HALF_STEP(stored, suffix) \
    SOUND_NORM(stored ".pre_layer_norm", "ffn_norm" suffix), SOUND_MATRIX(stored ".ffw_layer_1", "ffn_up" suffix), \
    SOUND_MATRIX(stored ".ffw_layer_2", "ffn_down" suffix), \
    SOUND_NORM(stored ".post_layer_norm", "ffn_post_norm" suffix)
#define SUBSAMPLER(stored, made) GK_PLAIN("audio_tower.subsample_conv_projection." stored, made)
static const gk_encoder_map audio[] = {
    SUBSAMPLER("layer0.conv", "a.conv1d.0"), SUBSAMPLER("layer0.norm", "a.conv1d.0.norm"),
    SUBSAMPLER("layer1.conv", "a.conv1d.1"),
    SUBSAMPLER("layer1.norm", "a.conv1d.1.norm"), SUBSAMPLER("input_proj_linear", "a.input_projection"),
    HALF_STEP("feed_forward1", ""),
    SOUND_NORM("norm_pre_attn", "attn_pre_norm"), SOUND_MATRIX("self_attn.q_proj", "attn_q"),
    SOUND_MATRIX("self_attn.k_proj", "attn_k"),
    SOUND_MATRIX("self_attn.v_proj", "attn_v"), SOUND_MATRIX("self_attn.post", "attn_out"),
    GK_PLAIN(SOUND "self_attn.relative_k_proj", "a.blk.#.attn_k_rel"), SOUND_NORM("norm_post_attn", "attn_post_norm"),
    {.from = SOUND "self_attn.per_dim_scale", .to = "a.blk.#.per_dim_scale.weight", GK_STEPS(GK_SOFTPLUS)},
    SOUND_NORM("lconv1d.pre_layer_norm", "conv_norm"), SOUND_MATRIX("lconv1d.linear_start", "conv_pw1"),
    GK_WEIGHT(SOUND "lconv1d.depthwise_conv1d", "a.blk.#.conv_dw", .shape = "* E"),
    SOUND_NORM("lconv1d.conv_norm", "norm_conv"),
    SOUND_MATRIX("lconv1d.linear_end", "conv_pw2"), HALF_STEP("feed_forward2", "_1"), SOUND_NORM("norm_out", "ln2"),
    GK_BIASED("audio_tower.output_proj", "a.pre_encode.out"), {0},
};
static const gk_encoder_map audio_output[] = {GK_PLAIN("embed_audio.embedding_projection", "mm.a.input_projection"),
                                              {0}};

/* The loader needs an image size, though images have any, and counts of layers where there are none. */
#define VISION_KEYS(type) \
    GK_CONSTANT_KEY("vision.projector_type", STRING, type), GK_CONSTANT_KEY("vision.image_size", COUNT, 224), \
    GK_USES_GELU, \
    {.from = GK_VISION "rms_norm_eps", .to = "vision.attention.layer_norm_epsilon", .kind = GK_COPY_REAL}
#define AUDIO_KEYS(type) \
    GK_CONSTANT_KEY("audio.projector_type", STRING, type), GK_CONSTANT_KEY("audio.num_mel_bins", COUNT, 128), \
    GK_CONSTANT_KEY("audio.attention.layer_norm_epsilon", REAL, 1e-6)
#define NO_LAYERS(modality) \
    GK_CONSTANT_KEY(modality ".feed_forward_length", COUNT_OR_ZERO, 0), \
    GK_CONSTANT_KEY(modality ".block_count", COUNT_OR_ZERO, 0), \
    GK_CONSTANT_KEY(modality ".attention.head_count", COUNT_OR_ZERO, 0)
static const gk_key_map vision_keys[] = {VISION_KEYS("gemma4v"), {0}};
static const gk_key_map audio_keys[] = {
    AUDIO_KEYS("gemma4a"), {.from = GK_AUDIO "hidden_size", .to = "audio.embedding_length"},
    {.from = GK_AUDIO "num_hidden_layers", .to = "audio.block_count"},
    {.from = GK_AUDIO "num_attention_heads", .to = "audio.attention.head_count"}, {0},
};
static const gk_key_map patch_keys[] = {
    VISION_KEYS("gemma4uv"), NO_LAYERS("vision"), {.from = GK_VISION "mm_embed_dim", .to = "vision.embedding_length"},
    {.from = GK_VISION "patch_size", .to = "vision.patch_size"}, {0},
};
static const gk_key_map sample_keys[] = {
    AUDIO_KEYS("gemma4ua"), NO_LAYERS("audio"), GK_CONSTANT_KEY("audio.embedding_length", COUNT, 640), {0},
};

#define DEFAULTS \
    GK_JSON("vision_config.patch_size": 16, "vision_config.rms_norm_eps": 1e-6, "image_processor.do_normalize": false)
/* The tensors' shapes say the same as these, or they matter only in training or in the processor. */
#define IGNORED \
    .ignored_keys = GK_KEYS("*.output_proj_dims", "*.position_embedding_size", "*.mm_posemb_size", \
                            "*.max_position_embeddings", \
                            "*.subsampling_conv_channels", "*.conv_kernel_size", "*.gradient_clipping", \
                            "*.global_head_dim", \
                            "*.attention_invalid_logits_value", "*.default_output_length", "*.model_patch_size", \
                            "*.num_soft_tokens", "*.audio_samples_per_token", "*.hidden_size")

const gk_projector_family gk_gemma4_projectors[] = {
    {{GK_PROJECTOR("gemma4", "Gemma4ForConditionalGeneration"), IGNORED,
      .defaults = DEFAULTS GK_JSON(, "vision_config.hidden_size": 768, "vision_config.intermediate_size": 3072,
                                   "vision_config.num_hidden_layers": 16, "vision_config.num_attention_heads": 12,
                                   "vision_config.num_key_value_heads": 12, "vision_config.head_dim": 64,
                                   "audio_config.hidden_size": 1024,
                                   "audio_config.num_hidden_layers": 12, "audio_config.num_attention_heads": 8,
                                   "audio_config.use_clipped_linears": true),
      .fixed = GK_JSON("vision_config.rope_parameters.rope_theta": [1e2, 100],
                       "audio_config.hidden_act": ["silu", "swish"],
                       "audio_config.residual_weight": 0.5, "audio_config.attention_chunk_size": 12,
                       "audio_config.attention_context_left": 13, "audio_config.attention_context_right": 0,
                       "audio_config.attention_logit_cap": [50.0, 50], "audio_config.rms_norm_eps": 1e-6,
                       "vision_config.hidden_activation":) GK_TANH_GELU},
     .encoders = {{GK_KEY_TABLES(gk_vision_keys, vision_keys), GK_ENCODER_TABLES(vision, vision_output),
                   write_vision_keys},
                  {GK_KEY_TABLES(audio_keys), GK_ENCODER_TABLES(audio, audio_output), write_audio_keys}}},
    {{GK_PROJECTOR("gemma4_unified", "Gemma4UnifiedForConditionalGeneration"), IGNORED,
      .defaults = DEFAULTS GK_JSON(, "vision_config.mm_embed_dim": 3840),
      .fixed = GK_JSON("audio_config.audio_embed_dim": 640, "audio_config.rms_norm_eps": 1e-6)},
     .encoders = {{GK_KEY_TABLES(patch_keys), GK_ENCODER_TABLES(patches, vision_output), write_pooling},
                  {GK_KEY_TABLES(sample_keys), GK_ENCODER_TABLES(audio_output), NULL}}},
    {.family = {0}},
};
// clang-format on
