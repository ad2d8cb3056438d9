/* The keys and tensors that a model has, or that a rewrite of it will have. */
#ifndef GK_LIBGGUF_ARCH_OUTLINE_H
#define GK_LIBGGUF_ARCH_OUTLINE_H

#include "libgguf/base/names.h"

#include <ggufkit/gguf.h>

/* With only `model` set, it is that model as it stands. */
typedef struct gk_outline {
    const gk_model *model;
    const gk_writer *keys; /* if not NULL, its keys replace the model's */

    /* If not NULL, these replace the model's tensors. Each one's `index` is still that of the model's own tensor. */
    const gk_tensor *tensors;
    size_t n_tensors;
    gk_names positions; /* in `tensors`, by name */
} gk_outline;

/* These give NULL for what is not there. */
const gk_value *gk_outline_value(const gk_outline *outline, const char *key);
const gk_value *gk_outline_arch_value(const gk_outline *outline, const char *suffix); /* ARCHITECTURE.`suffix` */
const gk_key *gk_outline_key(const gk_outline *outline, size_t position);             /* see gk_writer_key() */
const gk_tensor *gk_outline_tensor(const gk_outline *outline, size_t position);
const gk_tensor *gk_outline_find_tensor(const gk_outline *outline, const char *name);

#endif
