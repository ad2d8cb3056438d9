/* Hugging Face checkpoints: which families can be read, and how. <ggufkit/convert.h> opens their models. */
#ifndef GGUFKIT_CHECKPOINT_H
#define GGUFKIT_CHECKPOINT_H

#include <ggufkit/base.h>
#include <ggufkit/transport.h>

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The names of a family of checkpoints. Only the library makes these, so later releases may add fields at the end. */
typedef struct gk_family_info {
    const char *model_type;   /* as in config.json: "qwen2_moe" */
    const char *class_name;   /* of transformers: "Qwen2MoeForCausalLM" */
    const char *architecture; /* of the GGUF model that it becomes: "qwen2moe" */
} gk_family_info;

/* Lists the families that can be converted, and returns NULL past the last. The result is constant. */
GK_API const gk_family_info *gk_family_at(size_t index);

/* The same for the classes whose encoders of images and sound can be converted to a projector. */
GK_API const gk_family_info *gk_projector_family_at(size_t index);

/* Zero it, set `size`, and then set what is wanted. A list ends with NULL, or is NULL. */
typedef struct gk_checkpoint_options {
    size_t size;                   /* sizeof(gk_checkpoint_options) */
    const gk_transport *transport; /* for a folder that is a URL; its files are FOLDER/NAME */
    const char *architecture;      /* a model_type or a class of transformers, in place of the configuration's */
    const char *pre_tokenizer;     /* llama.cpp's name for how text is split, in place of the one recognised */

    const char *const *settings; /* each is "KEY=JSON", and changes config.json as it is read; KEY may hold dots */
    const char *const *skipped_tensors; /* PCRE2 patterns, which may match anywhere in the checkpoint's names */

    /* Is called, while a model is being opened, for what the model leaves out or llama.cpp computes differently. */
    void (*warn)(void *context, const char *message);
    void *context;

    /* Files to do without, such as "adapter_config.json" beside weights that are merged already, or "modules.json". */
    const char *const *skipped_files;

    /* The mixes that the model will be written as, such as "Q4_K_M,Q8_0". A quantized matrix is decoded unless one is
     * COPY or is named for the type that holds it exactly. "" decodes them all, and NULL as few as it can. */
    const char *types;

    /* For an adapter, the model that it was trained on: a checkpoint, of which only the configuration is read, or a
     * GGUF. NULL takes the folder or the name on the hub that adapter_config.json gives. */
    const char *base;

    bool opens_projector; /* the caller has a projector for the language model, so no warning says that it lacks one */
} gk_checkpoint_options;

/* A checkpoint may hold several models, which gk_checkpoint_model() opens. Any number of threads may share one. */
typedef struct gk_checkpoint gk_checkpoint;

/* Reads config.json from a folder or a URL, and finds the checkpoint's family. `options` may be NULL. The checkpoint
 * copies `folder`, the options and their strings. Only `transport` and `context` stay the caller's: both must last
 * until gk_checkpoint_free(), and the transport also until every model of the checkpoint is closed. On failure *out is
 * NULL. */
GK_API gk_status gk_checkpoint_load(const char *folder, const gk_checkpoint_options *options, gk_checkpoint **out,
                                    gk_error *err);

/* The result is constant, and outlives the checkpoint. */
GK_API const gk_family_info *gk_checkpoint_family(const gk_checkpoint *checkpoint);

/* Whether the checkpoint has encoders, and is of a class that gk_projector_family_at() lists. */
GK_API bool gk_checkpoint_has_projector(const gk_checkpoint *checkpoint);

/* Accepts NULL. The models that were opened from the checkpoint stay usable. */
GK_API void gk_checkpoint_free(gk_checkpoint *checkpoint);

#ifdef __cplusplus
}
#endif

#endif
