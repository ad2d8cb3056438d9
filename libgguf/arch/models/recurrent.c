/* Mamba and RWKV, and the hybrids that mix recurrent layers with attention. */
#include "libgguf/arch/models/parts.h"

#define RECURRENT (GK_ARCH_STATE | GK_ARCH_NO_KV)
#define HYBRID (GK_ARCH_STATE | WHOLE)

// clang-format off
const gk_arch gk_lineage_recurrent[] = {
    {"mamba", .traits = RECURRENT | WHOLE},
    {"mamba2", .traits = RECURRENT | WHOLE},
    {"rwkv6", .traits = RECURRENT},
    {"rwkv6qwen2", .traits = RECURRENT},
    {"rwkv7", .traits = RECURRENT},
    {"arwkv7", .traits = RECURRENT},
    {"falcon-h1", .traits = HYBRID},
    {"granitehybrid", .traits = HYBRID},
    {"jamba", .traits = HYBRID},
    {"kimi-linear", .traits = HYBRID},
    {"lfm2", .traits = HYBRID},
    {"lfm2moe", .traits = HYBRID},
    {"nemotron_h", .traits = HYBRID},
    {"nemotron_h_moe", .traits = HYBRID},
    {"plamo2", .traits = HYBRID},
    {0},
};
