/* All that a page shows, gathered from the libraries before any of it is written. */
#ifndef GK_TOOLS_COMMANDS_REPORT_FACTS_H
#define GK_TOOLS_COMMANDS_REPORT_FACTS_H

#include "tools/commands/place/request.h"
#include "tools/commands/report/memory.h"
#include "tools/commands/report/roles.h"

#include <ggufkit/deep.h>
#include <ggufkit/diff.h>

enum {
    REPORT_SHARES = 4, /* quarters of the layers */
    REPORT_CONTEXTS = 3,
};

/* The memory that one GPU needs, for several numbers of offloaded layers and lengths of context. */
typedef struct report_needs {
    uint64_t gpu_layers[REPORT_SHARES];
    uint64_t contexts[REPORT_CONTEXTS];
    size_t n_shares, n_contexts;
    uint64_t bytes[REPORT_SHARES][REPORT_CONTEXTS];
} report_needs;

typedef struct report_facts {
    /* Set by the caller, in facts that are otherwise zeros */
    place_request request;
    size_t threads;
    bool is_deep;

    /* report_open() */
    gk_model *model;
    gk_model *base;      /* or NULL */
    gk_model *projector; /* or NULL */
    gk_findings *findings;

    /* report_gather() */
    inspect_summary summary;
    report_roles roles;
    gk_placement *placement; /* NULL if the model cannot be placed, and then `unplaced` says why */
    gk_error unplaced;
    gk_findings *placement_findings;
    report_needs needs; /* if no placement was asked for */
    report_memory memory;
    gk_histogram *histograms;            /* one a tensor */
    bool is_intact;                      /* no damage keeps any weight from being read */
    gk_diff *diff;                       /* from the base to the model; NULL without a base, or unless `is_intact` */
    const gk_tensor_diff **tensor_diffs; /* if there is a diff, its entry for each of the model's tensors */
} report_facts;

/* Reads the headers. `base` may be NULL. */
gk_status report_open(report_facts *facts, const char *model, const char *base, gk_error *err);

/* Reads the weights. */
gk_status report_gather(report_facts *facts, gk_error *err);

void report_free_facts(report_facts *facts);

/* Returns a tensor's error against the base, which is zero if both have the same bytes. Returns NULL if they were not
 * compared. */
const gk_weight_error *report_error_of(const report_facts *facts, const gk_tensor *tensor);

/* Returns the largest relative error that is finite. */
double report_worst_error(const report_facts *facts);

#endif
