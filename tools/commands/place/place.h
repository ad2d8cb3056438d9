/* The parts of `place`. `report` uses some of them too. */
#ifndef GK_TOOLS_COMMANDS_PLACE_PLACE_H
#define GK_TOOLS_COMMANDS_PLACE_PLACE_H

#include "tools/cli/options.h"

#include <ggufkit/convert.h>
#include <ggufkit/place.h>

#include <stdio.h>

typedef struct place_input {
    gk_model *model;
    gk_type *types; /* for each tensor, or NULL if they keep theirs */
} place_input;

/* Opens a GGUF file, or a component of a checkpoint. `mix` may be NULL. Close *out, which starts as zeros, even after a
 * failure. */
gk_status place_open(const cli_args *args, const char *name, gk_component component, const char *mix, place_input *out,
                     gk_error *err);
void place_close(place_input *input);

/* The input, the output, or a run of layers that lie on the same devices. */
typedef struct place_run {
    char label[64];   /* "Input", "Layers 0-11" */
    uint32_t holders; /* a bit for each device that holds any of it */
} place_run;

/* Summarizes a placement as a list that ends with an empty label. The list is from malloc(), and may be NULL. */
place_run *place_runs(const gk_placement *placement);

/* Whether the placement counts a context, and not only weights. */
bool place_counts_context(const gk_placement *placement);

/* Prints the table of devices, and says what it leaves out. */
void place_print_devices(FILE *stream, const gk_placement *placement);

/* Prints a line for each run of layers with the same devices or, with `each_tensor`, for each tensor. */
void place_print_tensors(const gk_placement *placement, bool each_tensor);

/* Prints llama.cpp's arguments on one line, quoted for a POSIX shell where they need it. */
void place_print_arguments(FILE *stream, const gk_placement *placement);

/* Turns a pasted command line of llama-server into the arguments of `place`, as a cli_command's `translate`. */
int place_translate(const cli_command *command, int argc, char **argv);

/* Returns the command's exit status. */
int place_print_json(const gk_placement *placement, const gk_findings *findings);

#endif
