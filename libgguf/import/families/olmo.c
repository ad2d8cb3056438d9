/* OLMo 1 to 3, and OLMoE. */
#include "libgguf/container/writer.h"
#include "libgguf/import/import.h"

/* llama.cpp has a key for the base of OLMo 3's sliding layers, but gives them that of the others. */
static gk_status check_bases(gk_import *job, gk_error *err)
{
    double full = 0;
    double sliding = 0;
    gk_value_float(gk_writer_find_value(job->writer, "olmo2.rope.freq_base"), &full);
    gk_value_float(gk_writer_find_value(job->writer, "olmo2.rope.freq_base_swa"), &sliding);
    if (full == sliding)
        return GK_OK;
    return GK_FOLDER_FAIL(job->folder, GK_CONFIG_FILE, err, GK_ERR_UNSUPPORTED,
                          "'rope_theta' is %g for full layers and %g for sliding ones, but llama.cpp's olmo2 has one "
                          "base (`settings` KEY=VALUE overrides it)",
                          full, sliding);
}

// clang-format off
static const gk_key_map olmo[] = {
    {.from = "intermediate_size", .to = "feed_forward_length"},
    {.to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL, .constant = "1e-5"},
    {.from = "clip_qkv", .to = "attention.clamp_kqv", .kind = GK_COPY_REAL, .is_optional = true},
    {0},
};

#define OLMO2 .fixed = GK_SILU, .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys), \
    .tensors = GK_TENSOR_TABLES(gk_post_norms, gk_decoder_tensors)

const gk_family gk_olmo_families[] = {
    {.info = {"olmo", "OlmoForCausalLM", "olmo"}, .fixed = GK_SILU,
     .defaults = GK_JSON("max_position_embeddings": 2048),
     .keys = GK_KEY_TABLES(gk_size_keys, olmo), .tensors = GK_TENSOR_TABLES(gk_interleaved_heads, gk_decoder_tensors)},
    {.info = {"olmo2", "Olmo2ForCausalLM", "olmo2"}, OLMO2, .sliding_list = {.is_written = true},
     .defaults = GK_JSON("max_position_embeddings": 2048, "rms_norm_eps": 1e-5)},
    {.info = {"olmo3", "Olmo3ForCausalLM", "olmo2"}, OLMO2, .sliding_list = {.is_written = true, .period = 4},
     .defaults = GK_JSON("max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "sliding_window": 4096,
                         "rope_theta": 5e5, "rope_local_base_freq": 5e5),
     .has_sliding_rope = true, .finish = check_bases},
    {.info = {"olmoe", "OlmoeForCausalLM", "olmoe"},
     .defaults = GK_JSON("max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "num_experts_per_tok": 8),
     .fixed = GK_SILU GK_JSON(, "norm_topk_prob": false),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_expert_keys),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors, gk_expert_tensors)},
    {0},
};
// clang-format on
