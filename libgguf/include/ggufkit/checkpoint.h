/* Hugging Face checkpoints: which families can be read, and how. <ggufkit/convert.h> opens their models. */
#ifndef GGUFKIT_CHECKPOINT_H
#define GGUFKIT_CHECKPOINT_H

#include <ggufkit/base.h>
#include <ggufkit/transport.h>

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
} gk_checkpoint_options;

#ifdef __cplusplus
}
#endif

#endif
