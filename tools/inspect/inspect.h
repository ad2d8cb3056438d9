/* The two forms of `ggufkit inspect`, and the totals that both show. */
#ifndef GK_TOOLS_INSPECT_H
#define GK_TOOLS_INSPECT_H

#include "tools/inspect/values.h"

typedef struct inspect_total {
    gk_type type;
    uint64_t n_tensors;
    uint64_t n_weights;
    uint64_t n_bytes;
} inspect_total;

typedef struct inspect_summary {
    inspect_total all;
    inspect_total *types; /* those in use, most bytes first */
    size_t n_types;
    uint64_t file_bytes; /* of all shards */
} inspect_summary;

/* 0 where there are no weights. */
double inspect_bits_per_weight(const inspect_total *total);

/* With `whole`, no long string or array is cut short. */
void inspect_print_text(const gk_model *model, const inspect_summary *summary, bool whole);

/* Returns false if memory ran out. */
bool inspect_print_json(const gk_model *model, const inspect_summary *summary);

#endif
