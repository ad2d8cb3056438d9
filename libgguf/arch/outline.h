/* The keys and tensors that a model has, or that a rewrite of it will have. */
#ifndef GK_LIBGGUF_ARCH_OUTLINE_H
#define GK_LIBGGUF_ARCH_OUTLINE_H

#include "libgguf/base/names.h"

#include <ggufkit/gguf.h>

/* If only `model` is set, the outline describes that model unchanged. */
typedef struct gk_outline {
    const gk_model *model;
    const gk_writer *keys; /* if not NULL, its keys replace the model's */

    /* If not NULL, these replace the model's tensors. Each one's `index` is still that of the model's own tensor. */
    const gk_tensor *tensors;
    size_t n_tensors;
    gk_names positions; /* in `tensors`, by name */
} gk_outline;

/* Writes ARCHITECTURE.`suffix` to `key`, which has GK_ARCH_KEY_BYTES, and returns it. Returns NULL if the model has no
 * usable architecture. */
const char *gk_outline_arch_key(const gk_outline *outline, const char *suffix, char *key);

/* These return NULL if there is no such key or tensor. */
const gk_value *gk_outline_value(const gk_outline *outline, const char *key);
const gk_value *gk_outline_arch_value(const gk_outline *outline, const char *suffix); /* ARCHITECTURE.`suffix` */
const gk_key *gk_outline_key(const gk_outline *outline, size_t position);             /* see gk_writer_key() */
const gk_tensor *gk_outline_tensor(const gk_outline *outline, size_t position);
const gk_tensor *gk_outline_find_tensor(const gk_outline *outline, const char *name);

#endif
