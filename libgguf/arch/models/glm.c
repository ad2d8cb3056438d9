/* GLM. */
#include "libgguf/arch/models/parts.h"

// clang-format off
const gk_arch gk_lineage_glm[] = {
    {.name = "chatglm"},
    {"glm4", .traits = IDLE_MTP},
    {"glm4moe", .traits = IDLE_MTP},
    {"glm-dsa", .traits = IDLE_MTP | WHOLE},
    {"glm5-next", .quant.promoted = NAMES("attn_q_a", "attn_q_b", "nextn.eh_proj"),
     .quant.kept = NAMES("hc_", INDEXER, "indexer_compressor_gate", "indexer_compressor_ape", "ssm_f_a.weight",
                         "ssm_f_b.weight", "ssm_g_a.weight", "ssm_g_b.weight", "ssm_beta.weight",
                         "attn_kv_a_mqa.weight", "attn_k_b.weight", "attn_v_b.weight")},
    {0},
};
