#include "libgguf/base/options.h"
#include "libgguf/place/placement.h"
#include "libgguf/rules/findings.h"

#include <stdlib.h>

static const char *device_name(const gk_placement *p, uint8_t device)
{
    if (device == GK_ON_NONE)
        return "none";
    return device == GK_ON_ALL_GPUS ? "split" : p->devices[device].name;
}

static gk_status list_tensors(gk_placement *p, gk_error *err)
{
    p->listed = calloc(p->n_loads + 1, sizeof *p->listed);
    if (!p->listed)
        return gk_fail_memory(err);
    p->n_listed = gk_model_tensor_count(p->model);
    for (const gk_load *load = p->loads; load < p->loads + p->n_loads; load++) {
        if (!gk_is_model_weight(load->pool) || (load->is_copy && load->device == GK_ON_NONE))
            continue;
        const gk_placed_tensor shown = {
            .tensor = load->tensor,
            .tensor_class = gk_class_name(load->use.tensor_class),
            .layer = load->use.layer,
            .op = gk_op_name(load->use.op),
            .device = device_name(p, load->device),
            .is_copy = load->is_copy,
        };
        p->listed[load->is_copy ? p->n_listed++ : load->tensor->index] = (gk_listed){shown, load};
    }
    return GK_OK;
}

static gk_status place(gk_placement *p, const gk_place_options *options, gk_findings *findings, gk_error *err)
{
    GK_TRY(gk_copy_options(&p->options, sizeof p->options, options, err));
    GK_TRY(gk_retype(&p->model, p->options.types, &p->retyped, err));
    GK_TRY(gk_read_request(p, err));
    GK_TRY(gk_add_weights(p, err));
    GK_TRY(gk_apply_roles(p, err));
    GK_TRY(gk_apply_overrides(p, err));
    GK_TRY(gk_add_caches(p, err));
    GK_TRY(gk_prepare_loads(p, err));
    GK_TRY(gk_prepare_compute(p, err));
    GK_TRY(gk_add_projector(p, findings, err));
    if (p->options.flags & GK_PLACE_FIT)
        GK_TRY(gk_fit(p, err));
    GK_TRY(gk_assign(p, err));
    GK_TRY(list_tensors(p, err));
    GK_TRY(gk_write_arguments(p, err));
    gk_report_placement(p, findings);
    return gk_findings_check(findings, err);
}

gk_status gk_place(const gk_model *model, const gk_place_options *options, gk_findings *findings, gk_placement **out,
                   gk_error *err)
{
    *out = NULL;
    gk_placement *p = calloc(1, sizeof *p);
    if (!p)
        return gk_fail_memory(err);
    p->model = model;
    const gk_status status = place(p, options, findings, err);
    if (status == GK_OK)
        *out = p;
    else
        gk_placement_free(p);
    return status;
}

void gk_placement_free(gk_placement *placement)
{
    if (!placement)
        return;
    for (size_t i = 0; i < placement->n_arguments; i++)
        free(placement->arguments[i]);
    free(placement->arguments);
    free(placement->listed);
    free(placement->buffer_sizes);
    free(placement->parts);
    free(placement->slots);
    free(placement->work);
    gk_free_caches(placement);
    free(placement->absent);
    free(placement->loads);
    free(placement->retyped);
    free(placement->retyped_projector);
    free(placement);
}

const gk_placed_device *gk_placement_device(const gk_placement *placement, size_t index)
{
    return index <= placement->n_gpus ? &placement->devices[index].shown : NULL;
}

const gk_placed_tensor *gk_placement_tensor(const gk_placement *placement, size_t index)
{
    return index < placement->n_listed ? &placement->listed[index].shown : NULL;
}

const gk_placed_part *gk_placement_part(const gk_placement *placement, size_t tensor, size_t index)
{
    const gk_load *load = tensor < placement->n_listed ? placement->listed[tensor].load : NULL;
    return load && index < load->n_parts ? &placement->parts[load->first_part + index].shown : NULL;
}

const char *gk_placement_argument(const gk_placement *placement, size_t index)
{
    return index < placement->n_arguments ? placement->arguments[index] : NULL;
}

const char *gk_placement_caveat(const gk_placement *placement, size_t index)
{
    static const char *const texts[] = {
#define CAVEAT(name, text) (text),
#include "libgguf/place/caveats.h"
#undef CAVEAT
    };
    for (size_t i = 0; i < GK_CAVEAT_COUNT; i++)
        if (placement->caveats[i] && index-- == 0)
            return texts[i];
    return NULL;
}
