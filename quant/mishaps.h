/* Signs that a well-formed GGUF is not the model its owner takes it for. They rest on what models are like,
 * and not on the format, so a user can override them. */
#ifndef GK_QUANT_MISHAPS_H
#define GK_QUANT_MISHAPS_H

#include "quant/warnings.h"

#include <ggufkit/gguf.h>

#define GK_NO_CHECK_HINT " (--no-check goes ahead anyway)"

/* Refuses an unfinished download and a shard of another model. Of a sound model it reads a few kilobytes. */
gk_status gk_check_mishaps(const gk_model *model, gk_warnings *warnings, gk_error *err);

#endif
