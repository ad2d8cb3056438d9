/* The facts about a plan and its run that the text and the JSON both give. */
#ifndef GK_TOOLS_COMMANDS_QUANTIZE_OUTCOME_H
#define GK_TOOLS_COMMANDS_QUANTIZE_OUTCOME_H

#include "quant/parts/parts.h"
#include "tools/commands/quantize/report.h"

typedef struct cli_sum {
    size_t n_tensors, n_fallbacks, n_weighted, n_fed_back;
    uint64_t n_weights, source_bytes, bytes;
} cli_sum;

/* Of the tensors that get *type, or with NULL of all. */
cli_sum cli_add_up(const gk_plan *plan, size_t output, const gk_type *type);

bool cli_fell_back(const gk_planned_tensor *tensor);
bool cli_has_several_outputs(const gk_plan *plan);
double cli_bits_per_weight(uint64_t n_bytes, uint64_t n_weights);
uint64_t cli_input_bytes(const gk_model *model);
uint64_t cli_output_bytes(const gk_plan *plan);

/* The work of other runs. */
typedef struct cli_standing {
    double resumed;
    gk_parts_status parts; /* is_awaited is NULL without --part */
} cli_standing;

/* A dry run fails here if what other runs have left would stop the real one. */
gk_status cli_find_standing(const cli_outcome *outcome, cli_standing *found, gk_error *err);

#endif
