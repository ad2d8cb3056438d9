/* What the rest of libgguf needs from a model, beyond <ggufkit/gguf.h>. */
#ifndef GK_LIBGGUF_MODEL_H
#define GK_LIBGGUF_MODEL_H

#include <ggufkit/gguf.h>

#include <sys/stat.h>

/* Whether `file` is one of the model's shards. */
bool gk_model_has_file(const gk_model *model, const struct stat *file);

#endif
