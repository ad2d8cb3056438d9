/* Dropping layers from a model, and renumbering the rest. */
#ifndef GK_QUANT_PLAN_PRUNE_H
#define GK_QUANT_PLAN_PRUNE_H

#include "quant/plan/warnings.h"

#include <ggufkit/gguf.h>

/* All zeros prunes nothing. */
typedef struct gk_pruning {
    int64_t *layers; /* distinct layers of the model; free() this, even after a failure */
    size_t count;
} gk_pruning;

/* Reads layer numbers with commas between them. */
gk_status gk_pruning_parse(gk_pruning *pruning, const char *text, const gk_model *model, bool lenient,
                           gk_warnings *warnings, gk_error *err);

bool gk_pruning_drops(const gk_pruning *pruning, int64_t layer);

/* Returns the new name of a tensor that is kept, from malloc(), or NULL if memory runs out. */
char *gk_pruning_rename(const gk_pruning *pruning, const char *name);

/* Lowers the block count, and shortens the arrays that have an item for each layer. */
gk_status gk_pruning_edit_keys(const gk_pruning *pruning, const gk_model *model, gk_writer *writer, gk_error *err);

#endif
