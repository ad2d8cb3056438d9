/* The descriptions of memory that an architecture's entry can name. */
#ifndef GK_LIBGGUF_ARCH_MODELS_MEMORY_H
#define GK_LIBGGUF_ARCH_MODELS_MEMORY_H

#include "libgguf/arch/memory.h"

/* Recurrent state */
extern const gk_memory gk_memory_ssm;          /* Mamba and gated delta nets, in the recurrent layers */
extern const gk_memory gk_memory_ssm_beside;   /* the same, in every layer */
extern const gk_memory gk_memory_kda;          /* Kimi's delta attention */
extern const gk_memory gk_memory_kda_with_mtp; /* the same, where the prediction layers have a cache */
extern const gk_memory gk_memory_short_conv;
extern const gk_memory gk_memory_linear;
extern const gk_memory gk_memory_rwkv;
extern const gk_memory gk_memory_inkling;
extern const gk_memory gk_memory_zaya;

/* Sparse attention, with an indexer's keys */
extern const gk_memory gk_memory_deepseek32;
extern const gk_memory gk_memory_deepseek4;
extern const gk_memory gk_memory_deepseek41;
extern const gk_memory gk_memory_dots3note;
extern const gk_memory gk_memory_glm_dsa;
extern const gk_memory gk_memory_glm5_next;
extern const gk_memory gk_memory_hy_v4;
extern const gk_memory gk_memory_kimi_k31;
extern const gk_memory gk_memory_minimax_m3;
extern const gk_memory gk_memory_mistral_large4;
extern const gk_memory gk_memory_qwen4exp;

/* Only the graph differs */
extern const gk_memory gk_memory_deepstack;
extern const gk_memory gk_memory_gemma3n;
extern const gk_memory gk_memory_gemma4;
extern const gk_memory gk_memory_no_flash;
extern const gk_memory gk_memory_t5;

#endif
