/* The stages that give a model its tensors, in their order. They need the keys of its sizes to be written. */
#ifndef GK_LIBGGUF_IMPORT_TENSORS_TENSORS_H
#define GK_LIBGGUF_IMPORT_TENSORS_TENSORS_H

#include "libgguf/import/metadata/metadata.h"

typedef struct gk_tensor_job {
    gk_metadata *metadata;
    const gk_store *store;
    gk_transforms *transforms;
} gk_tensor_job;

/* mapping.c: makes each stored tensor a part of a transform, by the family's tables. */
gk_status gk_tensors_map(const gk_tensor_job *job, gk_error *err);

/* shapes.c: gives each transform the shape that the architecture needs, and checks its parts against that. */
gk_status gk_tensors_check(const gk_tensor_job *job, gk_error *err);

/* hadamard.c: writes the keys for matrices that were rotated. */
gk_status gk_tensors_rotations(const gk_tensor_job *job, gk_error *err);

/* shapes.c: leaves out an output matrix that llama.cpp would not use, and then calls gk_transforms_order(). */
gk_status gk_tensors_finish(const gk_tensor_job *job, gk_error *err);

/* mapping.c: says what the checkpoint would call a GGUF tensor, or one expert of it. */
void gk_stored_name(const gk_tensor_job *job, const char *gguf_name, size_t expert, char *name, size_t size);

#endif
