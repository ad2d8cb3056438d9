/* A model's hyperparameters, with the defaults that llama.cpp gives them. Any architecture will do. */
#ifndef GK_LIBGGUF_ARCH_HPARAMS_H
#define GK_LIBGGUF_ARCH_HPARAMS_H

#include "libgguf/arch/outline.h"

/* llama.cpp's limits. */
#define GK_MAX_LAYERS 512
#define GK_MAX_EXPERTS 1024

typedef struct gk_layer_hparams {
    uint32_t n_heads;
    uint32_t n_kv_heads;
    uint32_t ffn_length;
    uint32_t n_experts_used;
    uint32_t key_length; /* of one head, as it is cached */
    uint32_t value_length;
    bool has_kv;  /* whether it has a KV cache of its own */
    bool slides;  /* whether that cache holds only a window */
    bool skipped; /* a multi-token-prediction layer whose tensors llama.cpp does not load */
} gk_layer_hparams;

/* A key that is missing, is no integer or does not fit in 32 bits reads as its default, which is mostly 0. */
typedef struct gk_hparams {
    const struct gk_arch *arch; /* never NULL; see arch.h */

    uint32_t n_layers;     /* with the multi-token-prediction layers, and at most GK_MAX_LAYERS */
    uint32_t n_mtp_layers; /* the last so many */
    uint32_t width;
    uint32_t context; /* in training */
    uint32_t n_tokens;
    uint32_t rope_length; /* how much of a head is rotated */
    uint32_t window;      /* 0 if no layer slides */

    uint32_t n_experts;
    uint32_t n_experts_used; /* in the first layer */
    uint32_t n_dense_layers; /* the first so many have no experts */

    bool is_mla;           /* latent attention, whose cache has K and no V */
    bool has_state;        /* some layers keep a recurrent state, whose size is not described here */
    bool splits_by_tensor; /* whether llama.cpp allows `-sm tensor` */

    gk_layer_hparams layers[GK_MAX_LAYERS];
} gk_hparams;

/* Fails if the model does not say how many layers it has, or has more than llama.cpp loads. *out is filled even so. */
gk_status gk_hparams_read(const gk_model *model, gk_hparams *out, gk_error *err);

void gk_hparams_of(const gk_outline *outline, gk_hparams *out);

/* The integer at ARCHITECTURE.`suffix`, or else `fallback`. */
uint32_t gk_hparam_or(const gk_outline *outline, const char *suffix, uint32_t fallback);

/* The first layer's value of a key that may hold an array with an item for each layer, or else 0. */
uint32_t gk_hparam_first(const gk_outline *outline, const char *suffix);

/* Whether tokenizer.ggml.model, which may be NULL, says that there is no list of tokens. */
bool gk_tokenizer_is_none(const gk_value *tokenizer);

#endif
