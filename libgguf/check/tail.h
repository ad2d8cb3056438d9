/* Finds a download that reserved its space and never finished. */
#ifndef GK_LIBGGUF_CHECK_TAIL_H
#define GK_LIBGGUF_CHECK_TAIL_H

#include "libgguf/container/model.h"
#include "libgguf/rules/findings.h"

/* These report a shard, or each shard, that ends in zeros where a model has weights. Of a sound one they read a few
 * kilobytes. */
gk_status gk_check_tail(const gk_model *model, gk_span shard, gk_findings *findings, gk_error *err);
gk_status gk_check_tails(const gk_model *model, gk_findings *findings, gk_error *err);

#endif
