/* Phi-2, Phi-3, and the later Phi models that use its class. */
#include "libgguf/container/keys.h"
#include "libgguf/container/writer.h"
#include "libgguf/import/import.h"

#include <stdio.h>
#include <string.h>

/* Whether the vocabulary is SentencePiece's, and has the tokens that llama.cpp looks up in Phi-3's. */
static bool has_phi3_tokenizer(const gk_import *job)
{
    static const char *const needed[] = {GK_PHI3_TOKENS};
    for (size_t i = 0; i < GK_COUNT_OF(needed); i++) {
        if (gk_metadata_token(job, needed[i]) < 0)
            return false;
    }
    return gk_value_is(gk_writer_find_value(job->writer, "tokenizer.ggml.model"), "llama");
}

/* Phi-3's tokenizer strips the blanks after special tokens. llama.cpp does so only if the model's name says Phi-3. */
static gk_status adjust_name(gk_import *job, gk_error *err)
{
    if (!has_phi3_tokenizer(job))
        return gk_metadata_hide_phi3(job, err);
    if (strcasestr(job->name, "phi3") || strcasestr(job->name, "phi-3"))
        return GK_OK;
    char name[sizeof job->name + sizeof " (Phi-3)"];
    snprintf(name, sizeof name, "%s (Phi-3)", job->name);
    return gk_writer_set_string(job->writer, "general.name", name, err);
}

static const gk_tensor_map fused[] = {
    {.from = "layers.{layer}.self_attn.qkv_proj", .to = "attn_qkv"},
    {.from = "layers.{layer}.mlp.gate_up_proj", .to = "ffn_up"},
    {0},
};

static const gk_tensor_map phi2[] = {
    {.from = "final_layernorm", .to = "output_norm"},
    {.from = "layers.{layer}.self_attn.dense", .to = "attn_output"},
    {.from = "layers.{layer}.mlp.fc1", .to = "ffn_up"},
    {.from = "layers.{layer}.mlp.fc2", .to = "ffn_down"},
    {0},
};

// clang-format off
const gk_family gk_phi3_families[] = {
    {.info = {"phi", "PhiForCausalLM", "phi2"}, .fixed = GK_GELU("hidden_act"), .adopted_code = "modeling_phi.Phi",
     .defaults = GK_JSON("max_position_embeddings": 2048, "layer_norm_eps": 1e-5, "partial_rotary_factor": 0.5),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_layer_norm_keys), .tensors = GK_TENSOR_TABLES(phi2, gk_decoder_tensors)},
    {.info = {"phi3", "Phi3ForCausalLM", "phi3"},
     .defaults = GK_JSON("max_position_embeddings": 4096, "rms_norm_eps": 1e-5),
     .fixed = GK_SILU,
     .adopted_code = "modeling_phi3.Phi3",
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys),
     .tensors = GK_TENSOR_TABLES(fused, gk_decoder_tensors),
     /* Early checkpoints call LongRoPE "su" or "yarn". */
     .rope_scalings = GK_ROPE_SCALINGS({"longrope", gk_rope_longrope}, {"su", gk_rope_longrope}, {"yarn", gk_rope_longrope}),
     .strips_blanks = true, .adjust_name = adjust_name},
    {0},
};
// clang-format on
