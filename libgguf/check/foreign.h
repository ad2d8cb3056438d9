/* Finds a shard that belongs to a model of another width. Nothing in the format ties a shard to its model. */
#ifndef GK_LIBGGUF_CHECK_FOREIGN_H
#define GK_LIBGGUF_CHECK_FOREIGN_H

#include "libgguf/rules/findings.h"

/* Reports at most one tensor of each such shard, whatever the architecture. */
gk_status gk_check_foreign_shards(const gk_model *model, gk_findings *findings, gk_error *err);

#endif
