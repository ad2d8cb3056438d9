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

#include <ggufkit/checkpoint.h>
#include <ggufkit/gguf.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum gk_component {
    GK_COMPONENT_TEXT = 0,      /* the language model */
    GK_COMPONENT_PROJECTOR = 1, /* the encoder of images, which llama.cpp loads with --mmproj */
    GK_COMPONENT_ADAPTER = 2,   /* a LoRA */
} gk_component;

/* Opens one of a checkpoint's models, which the caller closes with gk_model_close(). It reads and checks the
 * configuration, the tokenizer and the tables of tensors, but no weight. It fails with GK_ERR_UNSUPPORTED for a
 * component that the checkpoint lacks, or that cannot be converted. On failure *out is NULL.
 *
 * The model has the keys and tensors that llama.cpp expects, and gk_model_read() gives their weights, rearranged as
 * need be. A matrix has its stored type, or a type that holds its quantized values exactly, perhaps with a factor in
 * NAME.scale; see the options' `types`. Others, those whose values change, and all else, are F32 or BF16. The
 * model's shards are the safetensors files. A tensor's shard and offset tell only where its first source lies, so the
 * model is for reading and planning, and not for the audits of a file's layout. */
GK_API gk_status gk_checkpoint_model(const gk_checkpoint *checkpoint, gk_component component, gk_model **out,
                                     gk_error *err);

/* Loads a checkpoint and opens its text model, in one call. If the options have a `base`, or the folder holds only an
 * adapter, it opens that adapter. `options` may be NULL. Their transport must
 * last until the model is closed, and the model keeps no other pointer into them. */
GK_API gk_status gk_checkpoint_open(const char *folder, const gk_checkpoint_options *options, gk_model **out,
                                    gk_error *err);

/* Opens a GGUF as gk_model_open_with() does, or a checkpoint as gk_checkpoint_open() does. A local folder is a
 * checkpoint, and a URL whose name has ".gguf" in it is a GGUF. Any other URL is a checkpoint if it has a
 * configuration. Options that only a checkpoint has are an error for a GGUF. */
GK_API gk_status gk_model_open_either(const char *name, const gk_checkpoint_options *options, gk_model **out,
                                      gk_error *err);

/* The mix that keeps a checkpoint's precision: "F32", "F16", "BF16", or "COPY" where its matrices differ in type.
 * It is "COPY" too if any keeps its quantization, and else decoded matrices take the type of the others.
 * NULL if the model is no checkpoint. */
GK_API const char *gk_checkpoint_precision(const gk_model *model);

#ifdef __cplusplus
}
#endif

#endif
