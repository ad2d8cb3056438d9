/* The hyperparameters of a model of any architecture, with the defaults that llama.cpp gives them. */
#ifndef GK_LIBGGUF_ARCH_HPARAMS_H
#define GK_LIBGGUF_ARCH_HPARAMS_H

#include "libgguf/arch/outline.h"

/* llama.cpp's limits. */
#define GK_MAX_LAYERS 512
#define GK_MAX_EXPERTS 1024

typedef enum gk_layer_kind {
    GK_LAYER_ATTENTION,
    GK_LAYER_SLIDING,   /* it attends only to a window of tokens */
    GK_LAYER_RECURRENT, /* it keeps a state, which the architecture's `memory` describes */
    GK_LAYER_SKIPPED,   /* it is for multi-token prediction, and llama.cpp does not load its tensors */
} gk_layer_kind;

/* A layer's own KV cache. The kind does not decide it: layers may share a cache, and a skipped layer may have one. */
typedef enum gk_layer_cache {
    GK_CACHE_NONE,
    GK_CACHE_CONTEXT,
    GK_CACHE_WINDOW,
} gk_layer_cache;

typedef struct gk_layer_hparams {
    gk_layer_kind kind;
    gk_layer_cache cache;
    uint32_t n_heads;
    uint32_t n_kv_heads;
    uint32_t key_length; /* of one head, as it is cached */
    uint32_t value_length;
    uint32_t ffn_length;
    uint32_t expert_ffn_length;
    uint32_t n_experts_used;
    bool has_experts; /* it is reliable only if the architecture's tensors are known */
} gk_layer_hparams;

/* A key that is missing, is not an integer or does not fit in 32 bits reads as its default, which is usually 0. */
typedef struct gk_hparams {
    const struct gk_arch *arch; /* never NULL */

    uint32_t n_layers;     /* it includes the multi-token-prediction layers, and is at most GK_MAX_LAYERS */
    uint32_t n_mtp_layers; /* they are the last layers */
    uint32_t width;
    uint32_t context; /* in training */
    uint32_t n_tokens;
    uint32_t rope_length; /* how much of a head is rotated */
    uint32_t window;      /* 0 if no layer slides */
    uint32_t n_experts;
    uint32_t n_experts_used; /* in the first layer */

    bool is_mla;           /* the cache holds latent keys and no values */
    bool has_state;        /* some layers may be recurrent */
    bool splits_by_tensor; /* llama.cpp allows `-sm tensor` */

    /* Only an architecture's hook sets these. */
    bool has_gated_queries; /* attn_q holds a gate beside each head */
    bool has_token_types;   /* the model needs tokenizer.ggml.token_type_count */
    bool has_latent_attention;
    struct {
        uint32_t q_rank; /* 0 if the queries have full rank */
        uint32_t kv_rank;
        uint32_t key_length; /* of one head, after it is expanded */
        uint32_t value_length;
    } latent;

    gk_layer_hparams layers[GK_MAX_LAYERS];
} gk_hparams;

/* Fails if the model does not say how many layers it has, or has more than llama.cpp loads. It always fills *out. */
gk_status gk_hparams_read(const gk_model *model, gk_hparams *out, gk_error *err);

void gk_hparams_of(const gk_outline *outline, gk_hparams *out);

/* Returns the integer at ARCHITECTURE.`suffix`, or else `fallback`. */
uint32_t gk_hparam_or(const gk_outline *outline, const char *suffix, uint32_t fallback);

/* Whether the model has the keys that make latent attention cache its latent keys. */
bool gk_has_mla_keys(const gk_outline *outline);

/* Whether tokenizer.ggml.model, which may be NULL, says that there is no list of tokens. */
bool gk_tokenizer_is_none(const gk_value *tokenizer);

#endif
