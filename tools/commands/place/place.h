/* Printing a placement. */
#ifndef GK_TOOLS_COMMANDS_PLACE_PLACE_H
#define GK_TOOLS_COMMANDS_PLACE_PLACE_H

#include <ggufkit/place.h>

#include <stdio.h>

/* The table of devices, and what it leaves out. */
void place_print_devices(FILE *stream, const gk_placement *placement, bool counts_cache);

/* A line for each run of layers with the same devices or, with `each_tensor`, for each tensor. */
void place_print_tensors(const gk_placement *placement, bool each_tensor);

/* llama.cpp's arguments on one line, quoted for a POSIX shell where they need it. */
void place_print_arguments(FILE *stream, const gk_placement *placement);

/* Returns the exit status of the printing. */
int place_print_json(const gk_placement *placement, const gk_findings *findings);

#endif
