/* These functions look up the keys that describe a model. */
#ifndef GK_LIBGGUF_CONTAINER_KEYS_H
#define GK_LIBGGUF_CONTAINER_KEYS_H

#include <ggufkit/gguf.h>

#include <string.h>

#define GK_KEY_ALIGNMENT "general.alignment"
#define GK_KEY_ARCHITECTURE "general.architecture"
#define GK_KEY_SPLIT_NO "split.no"
#define GK_KEY_SPLIT_COUNT "split.count"
#define GK_KEY_SPLIT_TENSORS "split.tensors.count"

#define GK_ARCH_KEY_BYTES 256

/* Writes ARCHITECTURE.`suffix`, as in "llama.block_count". Returns false if the model has no usable architecture. */
bool gk_model_arch_key(const gk_model *model, const char *suffix, char name[GK_ARCH_KEY_BYTES]);

/* Does the same as gk_model_arch_key(), given the value of general.architecture, which may be NULL. */
bool gk_arch_key(const gk_value *architecture, const char *suffix, char name[GK_ARCH_KEY_BYTES]);

/* Whether `value`, which may be NULL, is a string equal to `text`. */
bool gk_value_is(const gk_value *value, const char *text);
bool gk_value_is_one_of(const gk_value *value, const char *const *texts, size_t count);

/* Whether two values have one type and the same bytes. Either may be NULL, which is like no value. */
static inline bool gk_same_value(const gk_value *a, const gk_value *b)
{
    return a && b && a->type == b->type && a->n_bytes == b->n_bytes && memcmp(a->bytes, b->bytes, a->n_bytes) == 0;
}

/* Returns whether `name` is the key's whole name. */
bool gk_key_is(const gk_key *key, const char *name);

/* Returns whether a tensor's name ends in "weight", as those of biases and scales do not. The token types
 * count as a bias: they are only added, and RoBERTa's are all zeros. */
bool gk_is_weight(const char *name);

#endif
