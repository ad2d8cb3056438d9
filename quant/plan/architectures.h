/* Where the mixes treat one architecture differently from the others. */
#ifndef GK_QUANT_PLAN_ARCHITECTURES_H
#define GK_QUANT_PLAN_ARCHITECTURES_H

#include <ggufkit/gguf.h>

#include <stdbool.h>
#include <stdint.h>

/* Each list holds parts of tensors' names, as gk_name_has() takes them, and ends with NULL. */
typedef struct gk_exceptions {
    const char *architecture;
    const char *kept[16];    /* these keep their type, whatever is asked */
    const char *promoted[4]; /* a mix or a target gives these no less than Q8_0 */
    uint32_t layers_of_70b;  /* llama.cpp takes a model with that many layers for a 70B one */
    bool has_65b;            /* unless each head has a KV head of its own */
} gk_exceptions;

/* Never NULL: most architectures get empty lists. */
const gk_exceptions *gk_exceptions_of(const gk_model *model);

bool gk_is_listed(const char *const *list, const char *name);

/* Whether it is a language model of an architecture that llama.cpp lacks, so that its exceptions are unknown. */
bool gk_is_unknown_language_model(const gk_model *model);

#endif
