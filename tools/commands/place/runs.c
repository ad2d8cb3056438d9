/* Joins the layers of a placement into runs. */
#include "libgguf/base/checked.h"
#include "tools/commands/place/place.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A bit for each device that holds a part of the tensor. */
static uint32_t holders_of(const gk_placement *placement, size_t tensor)
{
    uint32_t holders = 0;
    const gk_placed_part *part;
    for (size_t i = 0, device = 0; (part = gk_placement_part(placement, tensor, i)); i++) {
        while (gk_placement_device(placement, device) != part->device) /* parts are in the devices' order */
            device++;
        holders |= UINT32_C(1) << device;
    }
    return holders;
}

place_run *place_runs(const gk_placement *placement)
{
    const gk_placed_tensor *placed;
    size_t n_layers = 0;
    for (size_t i = 0; (placed = gk_placement_tensor(placement, i)); i++)
        n_layers = gk_max(n_layers, (uint64_t)(placed->layer + 1));
    place_run *runs = calloc(n_layers + 3, sizeof *runs);
    if (!runs)
        return NULL;

    /* Make a run for each layer, and then join equal neighbours in place. */
    place_run *layers = runs + 1;
    place_run input = {"Input", 0};
    place_run output = {"Output", 0};
    for (size_t i = 0; (placed = gk_placement_tensor(placement, i)); i++) {
        place_run *end = strcmp(placed->tensor_class, "input") == 0 ? &input : &output;
        (placed->layer < 0 ? end : &layers[placed->layer])->holders |= holders_of(placement, i);
    }
    place_run *run = layers;
    for (size_t first = 0, last = 0; first < n_layers; first = ++last, run++) {
        while (last + 1 < n_layers && layers[last + 1].holders == layers[first].holders)
            last++;
        run->holders = layers[first].holders;
        if (first == last)
            snprintf(run->label, sizeof run->label, "Layer %zu", first);
        else
            snprintf(run->label, sizeof run->label, "Layers %zu-%zu", first, last);
    }
    runs[0] = input;
    *run = output;
    return runs;
}
