/* Finds a download that reserved its space and never finished. */
#ifndef GK_LIBGGUF_CHECK_TAIL_H
#define GK_LIBGGUF_CHECK_TAIL_H

#include "libgguf/findings.h"

/* Reports each shard that ends in zeros where a model has weights. Of a sound one it reads a few kilobytes. */
gk_status gk_check_tails(const gk_model *model, gk_findings *findings, gk_error *err);

#endif
