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
#define KEY_DIM(name, suffix) DIM(name, KEY(suffix), suffix, .key = (suffix))
#define CONSTANT(name, number) DIM(name, ((void)at, number), NULL)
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

/* Returns an item of an array of integers or booleans. A single integer stands for every item. */
int64_t gk_scope_item(const gk_scope *at, const char *suffix, uint64_t index, int64_t fallback);
#define LAYER_ITEM(suffix, fallback) gk_scope_item(at, suffix, (uint64_t)at->layer, fallback)

/* Whether an array of integers holds the number of the scope's layer. */
bool gk_scope_is_listed(const gk_scope *at, const char *suffix);

/* Returns the number of rows in a tensor of the scope, or 0 if the tensor is missing. */
static inline uint64_t count_rows(const gk_scope *at, const char *name)
{
    const gk_tensor *tensor = gk_scope_tensor(at, name);
    return tensor ? tensor->shape[1] : 0;
}

static inline uint64_t row_length(const gk_scope *at, const char *name)
{
    const gk_tensor *tensor = gk_scope_tensor(at, name);
    return tensor ? tensor->shape[0] : 0;
}

#define ONE NULL
CONSTANT(TWO, 2)
CONSTANT(THREE, 3)
CONSTANT(FOUR, 4)
CONSTANT(FIVE, 5)
CONSTANT(SEVEN, 7)

DIM(LAYERS, at->hparams->n_layers - at->hparams->n_mtp_layers, "block_count")
DIM(WIDTH, at->hparams->width, "embedding_length")
DIM(VOCAB, at->hparams->n_tokens, "the number of tokens", .counts_tokens = true)
DIM(WIDTH_2, 2 * D(WIDTH), "2 * embedding_length")
DIM(WIDTH_3, 3 * D(WIDTH), "3 * embedding_length")
DIM(WIDTH_OUT, either(KEY("embedding_length_out"), D(WIDTH)), "embedding_length_out")
DIM(SOME_TOKENS, gk_min(either(count_rows(at, "output.weight"), D(VOCAB)), D(VOCAB)), NULL, .counts_tokens = true)
DIM(TOKEN_TYPES, gk_value_uint_or(gk_outline_value(at->outline, "tokenizer.ggml.token_type_count"), 0),
    "token_type_count")
KEY_DIM(LAYER_INPUT, "embedding_length_per_layer_input")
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
DIM(OUT, D(HEADS) * at->sizes->value_length, "head_count * value_length")
DIM(Q_3, times(3, D(Q)), "3 * head_count * key_length")
DIM(HALF_HEAD, D(HEAD) / 2, "key_length / 2")
DIM(ROPE_Q, D(HEADS) * D(ROPE), "head_count * the rotated length")
DIM(ROPE_KV, D(KV_HEADS) * D(ROPE), "head_count_kv * the rotated length")
DIM(ROPE_QKV, plus(D(ROPE_Q), times(2, D(ROPE_KV))), "the lengths of Q, K and V together")
DIM(WIDTH_KV, plus(D(WIDTH), times(2, D(V))), "embedding_length + 2 * head_count_kv * value_length")

DIM(FFN, at->sizes->ffn_length, "feed_forward_length", .key = "feed_forward_length")
DIM(EXPERTS, at->hparams->n_experts, "expert_count")
DIM(EXPERT_FFN, at->sizes->expert_ffn_length, "expert_feed_forward_length")
DIM(FFN_2, 2 * D(FFN), "2 * feed_forward_length", .key = "feed_forward_length")
DIM(EXPERT_FFN_2, 2 * D(EXPERT_FFN), "2 * expert_feed_forward_length")
DIM(DIVIDED_FFN, either(D(EXPERT_FFN), over(D(FFN), at->sizes->n_experts_used)), "expert_feed_forward_length")
DIM(DIVIDED_FFN_2, 2 * D(DIVIDED_FFN), "2 * expert_feed_forward_length")
KEY_DIM(EXPERT_WIDTH, "moe_latent_size")

/* Architectures give the length of their shared expert in several ways. */
KEY_DIM(SHARED_FFN, "expert_shared_feed_forward_length")
DIM(COUNTED_FFN, D(EXPERT_FFN) * KEY("expert_shared_count"), "expert_shared_count * expert_feed_forward_length")
DIM(ONE_OR_COUNTED_FFN, either(D(COUNTED_FFN), D(EXPERT_FFN)), "expert_shared_count * expert_feed_forward_length")
DIM(SHARED_OR_FFN, either(D(SHARED_FFN), D(FFN)), "expert_shared_feed_forward_length")
DIM(SHARED_OR_EXPERT_FFN, either(D(SHARED_FFN), D(DIVIDED_FFN)), "expert_shared_feed_forward_length")
DIM(SHARED_OR_COUNTED_FFN, either(D(SHARED_FFN), D(ONE_OR_COUNTED_FFN)), "expert_shared_feed_forward_length")

KEY_DIM(INDEX_HEADS, "attention.indexer.head_count")
KEY_DIM(INDEX_HEAD, "attention.indexer.key_length")
DIM(INDEX_Q, D(INDEX_HEADS) * D(INDEX_HEAD), "the indexer's head_count * key_length")

KEY_DIM(KERNEL, "ssm.conv_kernel")
KEY_DIM(INNER, "ssm.inner_size")
KEY_DIM(STATE, "ssm.state_size")
KEY_DIM(STEPS, "ssm.time_step_rank")
KEY_DIM(GROUPS, "ssm.group_count")

/* With hyper-connections, several streams take the place of the residual. */
KEY_DIM(STREAMS, "hyper_connection.count")
DIM(STREAMS_WIDTH, D(STREAMS) * D(WIDTH), "hyper_connection.count * embedding_length")
DIM(STREAMS_MIX, times(2 + D(STREAMS), D(STREAMS)), "(2 + hyper_connection.count) * hyper_connection.count")

#endif
