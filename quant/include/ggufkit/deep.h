/* Checking a model's weights. <ggufkit/check.h> has the rules that read only its headers. */
#ifndef GGUFKIT_DEEP_H
#define GGUFKIT_DEEP_H

#include <ggufkit/findings.h>
#include <ggufkit/gguf.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero it, set `size`, and then set what is wanted. */
typedef struct gk_deep_options {
    size_t size;    /* sizeof(gk_deep_options) */
    size_t threads; /* 0 is one for each CPU that this process may use */
} gk_deep_options;

/* Reads every tensor, and adds to `findings` those that are not finite or are all zeros, and each file that ends in
 * zeros. It passes over a tensor of an unknown type, which gk_check_headers() reports. The findings are the same for
 * any number of threads. `options` may be NULL. It fails only if a file cannot be read or memory runs out. */
GK_API gk_status gk_check_weights(const gk_model *model, const gk_deep_options *options, gk_findings *findings,
                                  gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
