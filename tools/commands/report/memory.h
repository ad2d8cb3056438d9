/* Charts of each device's memory against the length of the context. */
#ifndef GK_TOOLS_COMMANDS_REPORT_MEMORY_H
#define GK_TOOLS_COMMANDS_REPORT_MEMORY_H

#include "tools/commands/report/html.h"

#include <ggufkit/layout.h>
#include <ggufkit/place.h>

enum {
    REPORT_POINTS = 17,
    REPORT_DEVICES = GK_MAX_GPUS + 1,
};

/* Each figure includes the one before it. */
typedef struct report_use {
    uint64_t weights, with_context, total;
} report_use;

typedef struct report_memory {
    bool is_known;
    uint64_t contexts[REPORT_POINTS]; /* evenly spaced, up to the model's own length or the one asked for */
    report_use uses[REPORT_POINTS][REPORT_DEVICES];
    uint64_t longest[REPORT_DEVICES]; /* the context that a device holds, if it does not hold the last one */
} report_memory;

/* Places the model, and keeps only each device's figures. */
gk_status report_measure_uses(const gk_model *model, const gk_place_options *options, report_use uses[REPORT_DEVICES],
                              gk_error *err);

/* `placement` is the result of `asked`. */
gk_status report_measure_memory(const gk_model *model, const gk_place_options *asked, const gk_placement *placement,
                                report_memory *out, gk_error *err);

void report_write_memory(gk_buffer *page, const report_memory *memory, const gk_placement *placement);

#endif
