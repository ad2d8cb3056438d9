/* Opening a Hugging Face checkpoint as a model, which gk_plan_create() then writes as GGUF of any type.
 *
 *     gk_model *model;
 *     if (gk_checkpoint_open("SmolLM2-135M-Instruct", NULL, &model, &err) == GK_OK) {
 *         gk_plan_options options = {.size = sizeof options, .type = "Q4_K_M"};
 *         ...
 *         gk_model_close(model);
 *     }
 */
#ifndef GGUFKIT_CONVERT_H
#define GGUFKIT_CONVERT_H

#include <ggufkit/gguf.h>
#include <ggufkit/transport.h>

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero it, set `size`, and then set what is wanted. A list ends with NULL, or is NULL. */
typedef struct gk_checkpoint_options {
    size_t size;                   /* sizeof(gk_checkpoint_options) */
    const gk_transport *transport; /* for a folder that is a URL; its files are FOLDER/NAME */
    const char *architecture;      /* a model_type or a class of transformers, in place of the configuration's */
    const char *pre_tokenizer;     /* llama.cpp's name for how text is split, in place of the one recognised */

    const char *const *settings; /* each is "KEY=JSON", and changes config.json as it is read; KEY may hold dots */
    const char *const *skipped_tensors; /* PCRE2 patterns, which may match anywhere in the checkpoint's names */

    /* Hears, before gk_checkpoint_open() returns, of what the model leaves out or llama.cpp computes otherwise. */
    void (*warn)(void *context, const char *message);
    void *context;

    /* Files to do without, such as "adapter_config.json" beside weights that are merged already, or "modules.json". */
    const char *const *skipped_files;
} gk_checkpoint_options;

/* Reads and checks the configuration, the tokenizer and the tables of tensors, but no weight. `options` may be NULL,
 * and the model keeps no pointer into them.
 *
 * The model has the keys and tensors that llama.cpp expects, and gk_model_read() gives their weights, rearranged as
 * need be. A matrix has its stored type, unless it is FP8 or its values change; those, and all else, are F32. The
 * model's shards are the safetensors files. A tensor's shard and offset tell only where its first source lies, so the
 * model is for reading and planning, and not for the audits of a file's layout. */
GK_API gk_status gk_checkpoint_open(const char *folder, const gk_checkpoint_options *options, gk_model **out,
                                    gk_error *err);

/* The mix that keeps a checkpoint's precision: "F32", "F16", "BF16", or "COPY" where its matrices differ in type.
 * FP8 matrices take the type of the others. NULL if the model is no checkpoint. */
GK_API const char *gk_checkpoint_precision(const gk_model *model);

#ifdef __cplusplus
}
#endif

#endif
