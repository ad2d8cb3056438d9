/* What merging adapters needs from the conversion of checkpoints. */
#ifndef GK_QUANT_CONVERT_CONVERSION_H
#define GK_QUANT_CONVERT_CONVERSION_H

#include "libgguf/import/adapter/adapter.h"

/* Returns the description that a model was opened from, or NULL if it is no checkpoint. */
const gk_import *gk_model_import(const gk_model *model);

/* Whether a name is that of a local file, or ends as a GGUF's does. */
bool gk_names_gguf(const char *name);

/* Opens a folder of PEFT's as an adapter. On failure *out is NULL. */
gk_status gk_adapter_open(const char *folder, const gk_checkpoint_options *options, const gk_adapter_base *base,
                          gk_model **out, gk_error *err);

#endif
