#include "libgguf/base/checked.h"
#include "libgguf/base/shell.h"
#include "tools/cli/print.h"
#include "tools/commands/place/place.h"

#include <stdlib.h>
#include <string.h>

static size_t widen(size_t width, const char *text)
{
    return gk_max(width, cli_print_escaped(NULL, text, strlen(text)));
}

static cli_text size_or_dash(bool is_known, uint64_t n_bytes)
{
    return is_known ? cli_size(n_bytes) : (cli_text){"-"};
}

bool place_counts_context(const gk_placement *placement)
{
    const char *argument;
    for (size_t i = 0; (argument = gk_placement_argument(placement, i)); i++)
        if (strcmp(argument, "-c") == 0)
            return true;
    return false;
}

void place_print_devices(FILE *stream, const gk_placement *placement)
{
    const bool has_context = place_counts_context(placement);
    const gk_placed_device *device;
    size_t width = strlen("Device");
    uint64_t margins = 0;
    uint64_t states = 0;
    for (size_t i = 0; (device = gk_placement_device(placement, i)); i++) {
        width = widen(width, device->name);
        margins |= device->margin;
        states |= device->state_bytes;
    }
    fprintf(stream, "%-*s  %-7s  %11s  %11s%s  %11s  %7s  %11s  %11s%s\n", (int)width, "Device", "Kind", "Weights",
            "KV cache", states ? "        State" : "", "Compute", "Buffers", "Size", "Free",
            margins ? "       Margin" : "");
    for (size_t i = 0; (device = gk_placement_device(placement, i)); i++) {
        const uint64_t used = device->used_bytes;
        cli_print_padded(stream, device->name, width);
        fprintf(stream, "  %-7s  %11s  %11s", device->kind, cli_size(device->weight_bytes).text,
                size_or_dash(has_context, device->kv_bytes).text);
        if (states)
            fprintf(stream, "  %11s", cli_size(device->state_bytes).text);
        fprintf(stream, "  %11s  %7zu  %11s  %11s",
                size_or_dash(has_context || device->compute_bytes, device->compute_bytes).text,
                device->n_buffers + device->n_kv_buffers, size_or_dash(device->size, device->size).text,
                device->size && used > device->size ? "none" : size_or_dash(device->size, device->size - used).text);
        if (margins)
            fprintf(stream, "  %11s", size_or_dash(device->margin, device->margin).text);
        fputc('\n', stream);
    }
    fputs(has_context
              ? "Compute buffers are estimates. Not counted: the driver's own memory.\n"
              : "Not counted: the KV cache, state and compute buffers (give -c), and the driver's own memory.\n",
          stream);
}

static void print_each_tensor(const gk_placement *placement)
{
    const gk_placed_tensor *placed;
    size_t width = strlen("Tensor");
    for (size_t i = 0; (placed = gk_placement_tensor(placement, i)); i++)
        width = widen(width, placed->tensor->name);
    printf("%-*s  %-9s  %5s  %-10s  %11s  Device\n", (int)width, "Tensor", "Class", "Layer", "Operation", "Size");
    for (size_t i = 0; (placed = gk_placement_tensor(placement, i)); i++) {
        cli_print_padded(stdout, placed->tensor->name, width);
        printf("  %-9s  %5s  %-10s  %11s  ", placed->tensor_class,
               placed->layer < 0 ? "-" : cli_grouped((uint64_t)placed->layer).text, placed->op,
               cli_size(placed->tensor->n_bytes).text);
        cli_print_padded(stdout, placed->device, 0);
        puts(placed->is_copy ? " (a copy)" : "");
    }
}

static void print_row(const gk_placement *placement, const char *label, uint32_t holders)
{
    printf("%-16s  %s", label, holders ? "" : "none");
    for (size_t device = 0; holders; device++, holders >>= 1) {
        if (holders & 1) {
            cli_print_padded(stdout, gk_placement_device(placement, device)->name, 0);
            fputs(holders > 1 ? ", " : "", stdout);
        }
    }
    putchar('\n');
}

void place_print_tensors(const gk_placement *placement, bool each_tensor)
{
    place_run *runs = each_tensor ? NULL : place_runs(placement);
    if (!runs) { /* without memory for the runs, list each tensor, which needs none */
        print_each_tensor(placement);
        return;
    }
    printf("%-16s  Devices\n", "Weights");
    for (const place_run *run = runs; run->label[0]; run++)
        print_row(placement, run->label, run->holders);
    free(runs);
}

void place_print_arguments(FILE *stream, const gk_placement *placement)
{
    const char *argument;
    for (size_t i = 0; (argument = gk_placement_argument(placement, i)); i++) {
        fputs(i ? " " : "", stream);
        gk_print_shell_word(stream, argument);
    }
    fputc('\n', stream);
}
