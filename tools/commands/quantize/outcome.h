/* What `quantize` reports of a plan and its run, and the sums that its text and its JSON share. */
#ifndef GK_TOOLS_COMMANDS_QUANTIZE_OUTCOME_H
#define GK_TOOLS_COMMANDS_QUANTIZE_OUTCOME_H

#include <ggufkit/backend.h>
#include <ggufkit/quantize.h>

typedef struct cli_outcome {
    const gk_model *model;
    const gk_plan *plan;
    const gk_backend *backend;
    bool dry_run;
    double seconds;
    double resumed; /* the share of the weights that an earlier run had done */
    uint32_t part, n_parts;
    gk_work_state work;
} cli_outcome;

/* Each prints to stdout, and returns the exit status. */
int cli_report_text(const cli_outcome *outcome);
int cli_report_json(const cli_outcome *outcome);

/* Gives one warning for each output, type and cause. */
void cli_warn_of_fallbacks(const gk_plan *plan);

typedef struct cli_sum {
    size_t n_tensors, n_fallbacks, n_weighted, n_fed_back;
    uint64_t n_weights, source_bytes, bytes;
} cli_sum;

/* Adds up the tensors that get *type, or all of them if `type` is NULL. */
cli_sum cli_add_up(const gk_plan *plan, size_t output, const gk_type *type);

bool cli_fell_back(const gk_planned_tensor *tensor);
bool cli_has_several_outputs(const gk_plan *plan);
double cli_bits_per_weight(uint64_t n_bytes, uint64_t n_weights);
uint64_t cli_input_bytes(const gk_model *model);
uint64_t cli_output_bytes(const gk_plan *plan);

#endif
