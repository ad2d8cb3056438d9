/* A placement in brief: the input, each run of layers that lie on the same devices, and the output. */
#ifndef GK_TOOLS_COMMANDS_PLACE_RUNS_H
#define GK_TOOLS_COMMANDS_PLACE_RUNS_H

#include <ggufkit/place.h>

typedef struct place_run {
    char label[64];   /* "Input", "Layers 0-11" */
    uint32_t holders; /* a bit for each device that holds any of it */
} place_run;

/* A list from malloc() that an empty label ends, or NULL. */
place_run *place_runs(const gk_placement *placement);

#endif
