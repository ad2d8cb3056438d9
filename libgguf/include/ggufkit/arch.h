/* The architectures of llama.cpp, and how much this release knows of each. Any thread may call these functions. */
#ifndef GGUFKIT_ARCH_H
#define GGUFKIT_ARCH_H

#include <ggufkit/base.h>

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each level includes those before it. Every architecture that llama.cpp can load as a model has the last. */
typedef enum gk_coverage {
    GK_COVERAGE_NONE,    /* llama.cpp has no such architecture */
    GK_COVERAGE_NAME,    /* its name and its quantization rules */
    GK_COVERAGE_LAYERS,  /* the kinds of its layers, its KV cache, and whether it can be split by tensor */
    GK_COVERAGE_TENSORS, /* every key and tensor that llama.cpp loads */
} gk_coverage;

/* Returns a value of general.architecture, as a static string, or NULL past the last. The names are not sorted. */
GK_API const char *gk_architecture_name(size_t index);

GK_API gk_coverage gk_architecture_coverage(const char *name);

#ifdef __cplusplus
}
#endif

#endif
