/* The dimensions that several lineages use. A lineage defines any others in its own file, with DIM(). */
#ifndef GK_LIBGGUF_ARCH_MODELS_DIMS_H
#define GK_LIBGGUF_ARCH_MODELS_DIMS_H

#include "libgguf/arch/arch.h"
#include "libgguf/base/checked.h"

/* DIM(NAME, formula, "meaning") defines a gk_dim, and any other fields of its gk_length may follow. The formula can use
 * the scope `at`, D() for another dimension, and KEY() for an integer key, which is 0 if it is missing. */
#define DIM(name, formula, ...)                                                                                        \
    static inline gk_length name(const gk_scope *at)                                                                   \
    {                                                                                                                  \
        return (gk_length){(formula), .meaning = __VA_ARGS__};                                                         \
    }
#define D(name) name(at).value
#define KEY(suffix) gk_hparam_or(at->outline, suffix, 0)

static inline uint64_t times(uint64_t a, uint64_t b)
{
    uint64_t product;
    return gk_mul(a, b, &product) ? product : UINT64_MAX;
}

static inline uint64_t plus(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static inline uint64_t over(uint64_t a, uint64_t b)
{
    return b ? a / b : 0;
}

static inline uint64_t either(uint64_t first, uint64_t second)
{
    return first ? first : second;
}

static inline uint64_t count_items(const gk_scope *at, const char *suffix)
{
    gk_array array;
    return gk_value_array(gk_outline_arch_value(at->outline, suffix), &array) ? array.count : 0;
}

/* Returns the number of rows in a tensor of the scope, or 0 if the tensor is missing. */
static inline uint64_t count_rows(const gk_scope *at, const char *name)
{
    const gk_tensor *tensor = gk_scope_tensor(at, name);
    return tensor ? tensor->shape[1] : 0;
}

DIM(WIDTH, at->hparams->width, "embedding_length")
DIM(VOCAB, at->hparams->n_tokens, "the number of tokens", .counts_tokens = true)
DIM(CONTEXT, at->hparams->context, "context_length")
DIM(LABELS, either(count_items(at, "classifier.output_labels"), 1), "the number of classifier labels")

DIM(HEADS, at->sizes->n_heads, "head_count")
DIM(KV_HEADS, at->sizes->n_kv_heads, "head_count_kv")
DIM(HEAD, at->sizes->key_length, "key_length")
DIM(ROPE, at->hparams->rope_length, "rope.dimension_count")
DIM(HALF_ROPE, D(ROPE) / 2, "rope.dimension_count / 2")
DIM(Q, D(HEADS) * D(HEAD), "head_count * key_length")
DIM(K, D(KV_HEADS) * D(HEAD), "head_count_kv * key_length")
DIM(V, D(KV_HEADS) * at->sizes->value_length, "head_count_kv * value_length")
DIM(QKV, plus(D(Q), plus(D(K), D(V))), "the lengths of Q, K and V together")
DIM(WIDTH_KV, plus(D(WIDTH), times(2, D(V))), "embedding_length + 2 * head_count_kv * value_length")

DIM(FFN, at->sizes->ffn_length, "feed_forward_length", .key = "feed_forward_length")
DIM(EXPERTS, at->hparams->n_experts, "expert_count")
DIM(EXPERT_FFN, at->sizes->expert_ffn_length, "expert_feed_forward_length")

#endif
