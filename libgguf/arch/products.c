/* The facts are from llama.cpp's src/models/ and src/llama-graph.cpp, at commit f5e6915. Models with latent attention
 * differ a little, and a matrix counts as bare here if it is so in any of them. */
#include "libgguf/arch/products.h"

#include "libgguf/arch/roles.h"
#include "libgguf/documents/json.h"

bool gk_is_used_bare(const gk_outline *outline, const char *name)
{
    const char *own = gk_name_in_layer(name);
    if (gk_key_is_among(own, GK_KEYS("altup_*", "ffn_latent_*", "dense_*", "cls*", "position_embd.*", "token_types.*",
                                     "per_layer_token_embd.*", "per_layer_model_proj.*", "attn_output_a.*",
                                     "attn_k_b.*", "attn_v_b.*")))
        return true;
    /* Gemma 4 has a trained ".scale" here, which should apply to an adapter's product too. */
    if (gk_outline_arch_value(outline, "embedding_length_per_layer_input"))
        return gk_starts_with(own, "ffn_down_exps.");
    if (!gk_outline_arch_value(outline, "attention.kv_lora_rank"))
        return gk_outline_arch_value(outline, "attention.q_lora_rank") && gk_starts_with(own, "output.");
    if (gk_outline_arch_value(outline, "ssm.conv_kernel"))
        return !gk_key_is_among(own, GK_KEYS("*_exps.*", "token_embd.*"));
    return gk_key_is_among(own, GK_KEYS("attn_q*", "attn_kv*", "attn_gate.*", "indexer.*", "output.*"));
}
