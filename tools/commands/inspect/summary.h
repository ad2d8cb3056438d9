/* A model's totals, for each command that shows them. */
#ifndef GK_TOOLS_COMMANDS_INSPECT_SUMMARY_H
#define GK_TOOLS_COMMANDS_INSPECT_SUMMARY_H

#include <ggufkit/gguf.h>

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

/* Returns 0 if there are no weights. */
double inspect_bits_per_weight(const inspect_total *total);

static inline inspect_total inspect_total_of(const gk_tensor *tensor)
{
    return (inspect_total){tensor->type, 1, tensor->n_weights, tensor->n_bytes};
}

/* Adds the counts of `part` to `total`, and leaves its type unchanged. */
void inspect_add(inspect_total *total, const inspect_total *part);

/* Fills a summary that is all zeros; the caller frees its `types`. Returns false if memory ran out. */
bool inspect_summarize(const gk_model *model, inspect_summary *summary);

typedef struct inspect_hyperparameter {
    const char *label;
    const char *suffix; /* of the architecture's key */
} inspect_hyperparameter;

/* The hyperparameters that get a line in a summary. A NULL label ends the list. */
extern const inspect_hyperparameter inspect_hyperparameters[];

#endif
