/* Each device's memory against the length of the context, with the layers where the placement has them. */
#include "tools/commands/report/memory.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <stdlib.h>
#include <string.h>

enum {
    CELL_STEP = 256, /* llama.cpp rounds a context up to this */
    WIDTH = 1000,    /* of a chart, in its own units */
    HEIGHT = 200,
};

/* ---- Measuring ---- */

static const char *argument_after(const gk_placement *placement, const char *option)
{
    const char *argument;
    for (size_t i = 0; (argument = gk_placement_argument(placement, i)); i++)
        if (strcmp(argument, option) == 0)
            return gk_placement_argument(placement, i + 1);
    return NULL;
}

static uint64_t number_after(const gk_placement *placement, const char *option)
{
    const char *text = argument_after(placement, option);
    return text ? strtoull(text, NULL, 10) : 0;
}

/* Turns what a fit chose into options. */
static gk_place_options fix_choice(gk_place_options options, const gk_placement *placement)
{
    if (!(options.flags & GK_PLACE_FIT))
        return options;
    if (!(options.flags & GK_PLACE_SET_CPU_MOE))
        options.cpu_moe_after = SIZE_MAX;
    options.flags = (options.flags & ~(uint64_t)GK_PLACE_FIT) | GK_PLACE_SET_GPU_LAYERS | GK_PLACE_SET_CPU_MOE;
    options.gpu_layers = number_after(placement, "-ngl");
    options.cpu_moe = number_after(placement, "-ncmoe");
    options.tensor_split = argument_after(placement, "-ts");
    if (argument_after(placement, "-dev") && strcmp(argument_after(placement, "-dev"), "none") == 0)
        options.flags |= GK_PLACE_NO_OP_OFFLOAD | GK_PLACE_PROJECTOR_ON_CPU;
    return options;
}

gk_status report_measure_uses(const gk_model *model, const gk_place_options *options, report_use uses[REPORT_DEVICES],
                              gk_error *err)
{
    gk_findings *findings;
    gk_placement *placement = NULL;
    GK_TRY(gk_findings_new(&findings, err));
    const gk_status status = gk_place(model, options, findings, &placement, err);
    for (size_t i = 0; i < REPORT_DEVICES; i++) {
        const gk_placed_device *device = placement ? gk_placement_device(placement, i) : NULL;
        uses[i] =
            device ? (report_use){device->weight_bytes, device->used_bytes - device->compute_bytes, device->used_bytes}
                   : (report_use){0};
    }
    gk_placement_free(placement);
    gk_findings_free(findings);
    return status;
}

static gk_status find_longest(const gk_model *model, gk_place_options options, size_t device, uint64_t room,
                              report_memory *out, gk_error *err)
{
    uint64_t fits = 0;
    uint64_t overflows = out->contexts[REPORT_POINTS - 1] / CELL_STEP + 1;
    while (overflows - fits > 1) {
        report_use uses[REPORT_DEVICES];
        const uint64_t middle = (fits + overflows) / 2;
        options.context = middle * CELL_STEP;
        GK_TRY(report_measure_uses(model, &options, uses, err));
        *(uses[device].total <= room ? &fits : &overflows) = middle;
    }
    out->longest[device] = fits * CELL_STEP;
    return GK_OK;
}

gk_status report_measure_memory(const gk_model *model, const gk_place_options *asked, const gk_placement *placement,
                                report_memory *out, gk_error *err)
{
    gk_place_options options = fix_choice(*asked, placement);
    const uint64_t trained = gk_min(gk_value_uint_or(gk_model_arch_value(model, "context_length"), 0), INT32_MAX);
    const uint64_t last = gk_max(trained, number_after(placement, "-c"));
    for (size_t i = 0; last > 0 && i < REPORT_POINTS; i++) {
        options.context = out->contexts[i] = gk_max(last * i / (REPORT_POINTS - 1), gk_min(last, CELL_STEP));
        GK_TRY(report_measure_uses(model, &options, out->uses[i], err));
    }
    const gk_placed_device *device;
    for (size_t i = 0; last > 0 && (device = gk_placement_device(placement, i)); i++)
        if (device->size && out->uses[REPORT_POINTS - 1][i].total > device->size - device->margin)
            GK_TRY(find_longest(model, options, i, device->size - device->margin, out, err));
    out->is_known = last > 0;
    return GK_OK;
}

/* ---- Drawing ---- */

static const struct {
    const char *class_name;
    const char *label;
} bands[] = {{"b6", "Weights"}, {"b4", "KV cache and state"}, {"b3", "Compute"}};

static void draw_band(gk_buffer *page, const report_memory *memory, size_t device, size_t band, double top)
{
    html(page, "<path class=\"%s\" d=\"M0 %d", bands[band].class_name, HEIGHT);
    for (size_t i = 0; i < REPORT_POINTS; i++) {
        const report_use *use = &memory->uses[i][device];
        const uint64_t heights[] = {use->weights, use->with_context, use->total};
        html(page, "L%zu %.1f", WIDTH * i / (REPORT_POINTS - 1), HEIGHT * (1 - (double)heights[band] / top));
    }
    html(page, "V%dz\"/>", HEIGHT);
}

static void draw_device(gk_buffer *page, const report_memory *memory, size_t index, const gk_placed_device *device)
{
    const uint64_t most = memory->uses[REPORT_POINTS - 1][index].total;
    const uint64_t room = device->size - device->margin;
    const uint64_t top = gk_max(most, room);
    const cli_text first = cli_grouped(memory->contexts[0]);
    const cli_text last = cli_grouped(memory->contexts[REPORT_POINTS - 1]);
    html(page, "<figure><figcaption>");
    html_code(page, device->name);
    html(page,
         "</figcaption><p>%s</p><svg class=\"growth\" viewBox=\"0 0 %d %d\" preserveAspectRatio=\"none\" "
         "aria-hidden=\"true\">",
         cli_size(top).text, WIDTH, HEIGHT);
    for (size_t band = GK_COUNT_OF(bands); band-- > 0;)
        draw_band(page, memory, index, band, (double)top);
    if (device->size)
        html(page, "<path class=\"limit\" d=\"M0 %.1fH%d\"/>", HEIGHT * (1 - (double)room / (double)top), WIDTH);
    html(page, "</svg><p class=\"axis\"><span>%s</span> <span>%s tokens</span></p><p>From %s to %s.", first.text,
         last.text, cli_size(memory->uses[0][index].total).text, cli_size(most).text);
    if (device->size) {
        html(page, " The line is its %s%s, which holds ", cli_size(room).text,
             device->margin ? " beside the margin" : "");
        if (most <= room)
            html(page, "every length.");
        else if (memory->longest[index] > 0)
            html(page, "%s tokens.", cli_grouped(memory->longest[index]).text);
        else
            html(page, "no context.");
    }
    html(page, "</p></figure>\n");
}

void report_write_memory(gk_buffer *page, const report_memory *memory, const gk_placement *placement)
{
    if (!memory->is_known)
        return;
    html(page, "<h3>Memory by length of context</h3>\n<p class=\"legend\">");
    for (size_t i = 0; i < GK_COUNT_OF(bands); i++)
        html(page, "<span class=\"type %s\">%s</span> ", bands[i].class_name, bands[i].label);
    html(page, "</p>\n<div class=\"cards wide\">\n");
    const gk_placed_device *device;
    for (size_t i = 0; (device = gk_placement_device(placement, i)); i++)
        if (memory->uses[REPORT_POINTS - 1][i].total > 0)
            draw_device(page, memory, i, device);
    html(page, "</div>\n");
}
