/* Looking up the keys that describe a model. */
#ifndef GK_LIBGGUF_CONTAINER_KEYS_H
#define GK_LIBGGUF_CONTAINER_KEYS_H

#include <ggufkit/gguf.h>

#define GK_KEY_ALIGNMENT "general.alignment"
#define GK_KEY_ARCHITECTURE "general.architecture"
#define GK_KEY_SPLIT_NO "split.no"
#define GK_KEY_SPLIT_COUNT "split.count"
#define GK_KEY_SPLIT_TENSORS "split.tensors.count"

#define GK_ARCH_KEY_BYTES 256

/* Writes ARCHITECTURE.`suffix`, as in "llama.block_count". Returns false if the model has no usable architecture. */
bool gk_model_arch_key(const gk_model *model, const char *suffix, char name[GK_ARCH_KEY_BYTES]);

/* The same, given the value of general.architecture, which may be NULL. */
bool gk_arch_key(const gk_value *architecture, const char *suffix, char name[GK_ARCH_KEY_BYTES]);

/* The value of that key, or NULL. */
const gk_value *gk_model_arch_value(const gk_model *model, const char *suffix);

/* An integer, or the first item of a per-layer array of them. `fallback` for anything else, NULL too. */
uint64_t gk_value_uint_or(const gk_value *value, uint64_t fallback);

/* Whether `value`, which may be NULL, is a string equal to `text`. */
bool gk_value_is(const gk_value *value, const char *text);
bool gk_value_is_one_of(const gk_value *value, const char *const *texts, size_t count);

/* Whether that is the key's whole name. */
bool gk_key_is(const gk_key *key, const char *name);

/* False for biases, scales and other tensors that lie beside a weight. */
bool gk_is_weight(const char *name);

#endif
