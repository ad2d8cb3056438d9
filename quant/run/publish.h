/* Gives a plan's finished files their names.
 *
 * One file takes its name in one step. A set of shards cannot, so it goes through these, under a lock on its prefix:
 *
 *   1. Each new shard gets its name with ".ggufkit-new" after it, the first shard last. The old set is still whole.
 *   2. The old first shard is removed, and each new shard takes its own name, the first shard last again. The new set
 *      is whole throughout, and since a model is opened by its first shard, no mixture passes for a model.
 *   3. Earlier sets with another count are removed, and so is the lock.
 *
 * After a kill, the next run finishes step 2 if the new set is whole, and otherwise removes what is staged. The lock
 * file lists the new shards, so that one that has taken its name can be told from an old one. */
#ifndef GK_QUANT_RUN_PUBLISH_H
#define GK_QUANT_RUN_PUBLISH_H

#include "quant/run/partial_files.h"

/* Fails unless the plan's files may be written, given what earlier runs have left beside them. */
gk_status gk_plan_check_files(gk_plan *plan, gk_error *err);

/* Names and closes each open file. */
gk_status gk_publish(gk_plan *plan, gk_partial_files *partials, gk_error *err);

/* Repairs what a run left if it was stopped while it named a set of shards with one of the plan's prefixes. */
gk_status gk_publish_recover(gk_plan *plan, gk_error *err);

#endif
