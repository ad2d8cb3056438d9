/* A merge that deletes each shard once its data is on the disk in the output, and so needs room for only one more.
 * It works from names and not from a model, since the run that finishes it may find the first shards gone. */
#ifndef GK_QUANT_REWRITE_MERGE_DELETE_H
#define GK_QUANT_REWRITE_MERGE_DELETE_H

#include "quant/plan/warnings.h"

#include <ggufkit/quantize.h>

typedef struct gk_consumption {
    const char *shard; /* any of the set, which need not exist any more */
    const char *output;
    uint64_t flags; /* GK_PLAN_REPLACE and GK_PLAN_NO_CHECK */
    bool dry_run;
    gk_run_options run; /* `progress` counts bytes */

    /* The result. Clear the warnings, even after a failure. */
    uint64_t bytes;
    size_t n_tensors, n_shards;
    size_t n_resumed; /* the shards that earlier runs had done */
    gk_warnings warnings;
} gk_consumption;

/* However it ends, each byte is in a shard or in the output's partial file, and a second call goes on from there. */
gk_status gk_consume_shards(gk_consumption *job, gk_error *err);

/* Fails if such a merge to `output` has been begun and not finished. */
gk_status gk_check_no_consumption(const char *output, gk_error *err);

#endif
