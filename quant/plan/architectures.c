/* These are facts about llama.cpp at commit f5e6915 (src/llama-arch.cpp and src/llama-quant.cpp). */
#include "quant/plan/architectures.h"

#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"

/* clang-format off */
static const char *const known[] = {
    "afmoe", "apertus", "arcee", "arctic", "arwkv7", "baichuan", "bailingmoe", "bailingmoe2", "bailingmoe3", "beam",
    "bert", "bitnet", "bloom", "chameleon", "chatglm", "clef", "clip", "clover_moe", "codeshell", "cogvlm", "cohere2",
    "cohere2moe", "command-r", "dbrx", "deci", "deepseek", "deepseek2", "deepseek2-ocr", "deepseek32", "deepseek4",
    "deepseek41", "dflash", "domynedge", "dots1", "dots3note", "dream", "eagle3", "ernie4_5", "ernie4_5-moe",
    "eurobert", "exaone", "exaone-moe", "exaone4", "falcon", "falcon-h1", "flint", "gemma", "gemma-embedding",
    "gemma-embedding2", "gemma2", "gemma3", "gemma3n", "gemma4", "gemma4-assistant", "glm-dsa", "glm4", "glm4moe",
    "glm5-next", "gpt-oss", "gpt2", "gptj", "gptneox", "granite", "granite_swa", "granitehybrid", "granitemoe",
    "graniteswitch", "grok", "grovemoe", "hrm_text", "hunyuan-dense", "hunyuan-moe", "hunyuan_vl", "hy_v3", "hy_v4",
    "inkling2", "inkling2_loop", "internlm2", "jais", "jais2", "jamba", "jina-bert-v2", "jina-bert-v3", "k2-horizon",
    "kimi-k3", "kimi-k31", "kimi-linear", "kokoro", "kolibri1", "laguna", "lfm2", "lfm2moe", "lfm3", "limite", "llada",
    "llada-moe", "llama", "llama-embed", "llama4", "maincoder", "maion-coder", "mamba", "mamba2", "maple", "mellum",
    "metis16", "mimo2", "minicpm", "minicpm3", "minimax-01", "minimax-m2", "minimax-m3", "mistral-large4", "mistral3",
    "mistral4", "modern-bert", "moshi", "mpt", "muse-glimmer", "muse-spark", "nanbeige", "nemotron", "nemotron_h",
    "nemotron_h_moe", "neo-bert", "nomic-bert", "nomic-bert-moe", "olmo", "olmo2", "olmoe", "openelm", "orion",
    "paddleocr", "pangu-embedded", "phi2", "phi3", "phimoe", "plamo", "plamo2", "plamo3", "plm", "pockettts", "qwen",
    "qwen2", "qwen2moe", "qwen2vl", "qwen3", "qwen35", "qwen35moe", "qwen3moe", "qwen3next", "qwen3tts", "qwen3vl",
    "qwen3vlmoe", "qwen4exp", "refact", "ricursive", "rnd1", "rwkv6", "rwkv6qwen2", "rwkv7", "seed_oss", "sensenova_u1",
    "smallthinker", "smollm3", "spark2_5", "stablelm", "starcoder", "starcoder2", "step35", "t5", "t5encoder", "talkie",
    "tiny-voca", "vllm-decision2", "wavtokenizer-dec", "xing4_0", "xverse", "zaya1", "zonos3",
};

#define INDEXER "indexer.attn_q_b", "indexer.attn_k", "indexer.proj"
#define INKLING "_conv.weight", "_clip.weight", "_res_query.weight", "attn_rel_bias.weight", ".loop_"

static const gk_exceptions exceptions[] = {
    {"deci", .layers_of_70b = 80},
    {"glm5-next",
     .kept = {"hc_", INDEXER, "indexer_compressor_gate", "indexer_compressor_ape", "ssm_f_a.weight", "ssm_f_b.weight",
              "ssm_g_a.weight", "ssm_g_b.weight", "ssm_beta.weight", "attn_kv_a_mqa.weight", "attn_k_b.weight",
              "attn_v_b.weight"},
     .promoted = {"attn_q_a", "attn_q_b", "nextn.eh_proj"}},
    {"inkling2", .kept = {INKLING}},
    {"inkling2_loop", .kept = {INKLING}},
    {"jais2", .layers_of_70b = 68},
    {"kimi-k31", .kept = {INDEXER}},
    {"limite", .kept = {"attn_gate.weight", "attn_ve_gate.weight", "mudd_"}},
    {"llama", .layers_of_70b = 80, .has_65b = true},
    {"llama-embed", .layers_of_70b = 80, .has_65b = true},
    {"metis16", .kept = {"^depth_mem_", "^cont_", "stream_embd", "attn_pass_lora", "ffn_exp_embd", "hc_"}},
    {"muse-spark", .promoted = {"ffn_latent", "attn_gate.weight"}},
    {"olmo", .layers_of_70b = 80},
    {"qwen2", .layers_of_70b = 80},
    {"vllm-decision2", .kept = {"^decision."}},
    {"xing4_0", .kept = {"hc_"}},
    {"zaya1", .kept = {"ffn_router_", "cca_conv_grp"}},
};
/* clang-format on */

const gk_exceptions *gk_exceptions_of(const gk_model *model)
{
    static const gk_exceptions none;
    const gk_value *architecture = gk_model_find_value(model, GK_KEY_ARCHITECTURE);
    for (size_t i = 0; i < GK_COUNT_OF(exceptions); i++) {
        if (gk_value_is(architecture, exceptions[i].architecture))
            return &exceptions[i];
    }
    return &none;
}

bool gk_is_listed(const char *const *list, const char *name)
{
    while (*list && !gk_name_has(name, *list))
        list++;
    return *list != NULL;
}

/* Files for other runtimes, such as diffusion models, have neither llama.cpp's vocabulary nor its embedding. */
bool gk_is_unknown_language_model(const gk_model *model)
{
    return !gk_value_is_one_of(gk_model_find_value(model, GK_KEY_ARCHITECTURE), known, GK_COUNT_OF(known)) &&
           (gk_model_find_value(model, "tokenizer.ggml.model") || gk_model_find_tensor(model, "token_embd.weight"));
}
