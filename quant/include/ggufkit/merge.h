/* Merging LoRA adapters into a model's weights, as those are read. gk_plan_create() then writes the result.
 *
 *     const gk_merge_adapter adapters[] = {{"my-lora", 1}, {NULL, 0}};
 *     const gk_adapter_options options = {.size = sizeof options, .adapters = adapters};
 *     status = gk_model_merge(&model, &options, &err);
 */
#ifndef GGUFKIT_MERGE_H
#define GGUFKIT_MERGE_H

#include <ggufkit/gguf.h>
#include <ggufkit/transport.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gk_merge_adapter {
    const char *name; /* a GGUF adapter, or a folder of PEFT's; either may be a URL */
    double scale;     /* 1 applies it as it was trained */
} gk_merge_adapter;

/* Zero it, set `size`, and then set what is wanted. Only the transport must last as long as the model. */
typedef struct gk_adapter_options {
    size_t size;                      /* sizeof(gk_adapter_options) */
    const gk_merge_adapter *adapters; /* ends with a NULL name */
    const gk_transport *transport;

    /* The checkpoint that a GGUF model came from. A folder of PEFT's needs its configuration if the model's keys do not
     * show how its tensors were rearranged. NULL takes the one that the adapter names. */
    const char *base;

    void (*warn)(void *context, const char *message); /* is called only during gk_model_merge() */
    void *context;
} gk_adapter_options;

/* Replaces *model with one that owns the first. It has the same keys, but for any chat templates, special tokens and
 * added tokens in an adapter's folder. Each tensor that an adapter changes is F32 in it, with the same values on every
 * machine. If the embedding was the output too and either is changed, the output becomes a tensor of its own. This
 * reads no weight. On failure *model stays as it was. */
GK_API gk_status gk_model_merge(gk_model **model, const gk_adapter_options *options, gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
