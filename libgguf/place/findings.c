/* The findings of a placement. */
#include "libgguf/rules/findings.h"
#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"
#include "libgguf/place/placement.h"

#include <inttypes.h>

static void report_overflows(const gk_placement *p, gk_findings *findings)
{
    for (const gk_device *device = p->devices; device <= p->devices + p->n_gpus; device++) {
        const gk_placed_device *shown = &device->shown;
        const uint64_t room = shown->size - shown->margin;
        if (gk_device_overflows(device))
            gk_report(findings, GK_RULE_DEVICE_OVERFLOW, gk_at_key(p->model, NULL),
                      "%s is %" PRIu64 " bytes short: it has %" PRIu64 "%s, for %" PRIu64 " of weights, %" PRIu64
                      " of KV cache and state, and about %" PRIu64 " of compute buffers",
                      shown->name, shown->used_bytes - room, room, shown->margin ? " beside its margin" : "",
                      shown->weight_bytes, shown->kv_bytes + shown->state_bytes, shown->compute_bytes);
    }
}

static void report_refusal(const gk_placement *p, gk_findings *findings)
{
    if (!p->hparams.splits_by_tensor) {
        gk_report(findings, GK_RULE_TENSOR_SPLIT_REFUSED, gk_at_key(p->model, GK_KEY_ARCHITECTURE),
                  "llama.cpp has no tensor split for this architecture");
        return;
    }
    if (!p->allows_flash)
        gk_report(findings, GK_RULE_TENSOR_SPLIT_REFUSED, gk_at_key(p->model, NULL),
                  "llama.cpp has no tensor split without flash attention");
    for (const gk_load *load = p->loads; load < p->loads + p->n_loads; load++) {
        if (load->device == GK_ON_ALL_GPUS && load->cut.fault) {
            gk_report(findings, GK_RULE_TENSOR_SPLIT_REFUSED, gk_at_tensor(p->model, load->tensor),
                      "llama.cpp cannot cut it: %s", load->cut.fault);
            return;
        }
    }
}

static void report_flags(const gk_placement *p, gk_findings *findings)
{
    const gk_where model = gk_at_key(p->model, NULL);
    const gk_type *types = p->cache_types;
    for (size_t i = GK_ON_FIRST_GPU; p->mode == GK_SPLIT_ROW && i <= p->n_gpus; i++)
        if (!p->devices[i].kind->cuts_rows)
            gk_report(findings, GK_RULE_FLAGS_REFUSED, model, "-sm row needs SYCL devices, and the kind of %s is %s",
                      p->devices[i].name, p->devices[i].kind->name);
    if (types[0] != types[1] && !gk_has_values(p))
        gk_report(findings, GK_RULE_FLAGS_REFUSED, model, "the model caches only keys, so -ctv must equal -ctk");
    if (gk_type_is_quantized(types[1]) && !p->has_flash)
        gk_report(findings, GK_RULE_FLAGS_REFUSED, model, "a quantized -ctv needs flash attention");
    if ((types[0] == GK_TYPE_F8_E4M3 || types[1] == GK_TYPE_F8_E4M3) &&
        (p->hparams.is_mla || gk_memory_has(p->hparams.arch, GK_MEMORY_NO_FP8)))
        gk_report(findings, GK_RULE_FLAGS_REFUSED, model, "the model's attention cannot read a cache of f8_e4m3");
}

static void report_input(gk_use use, gk_where where, gk_findings *findings)
{
    if (use.tensor_class == GK_CLASS_INPUT && use.op != GK_OP_GET_ROWS)
        gk_report(findings, GK_RULE_INPUT_FEEDS_COMPUTE, where,
                  "as an input it stays on the CPU, but it feeds %s and not a row lookup: with a GPU, that "
                  "operation's backend flips at batch %d, and the graph is reallocated",
                  gk_op_name(use.op), GK_OFFLOAD_BATCH);
}

static void report_inputs(const gk_placement *p, gk_findings *findings)
{
    for (const gk_load *load = p->loads; load < p->loads + p->n_loads; load++)
        if (load->device == GK_ON_CPU)
            report_input(load->use, gk_at_tensor(p->model, load->tensor), findings);
    for (size_t i = 0; i < p->n_absent; i++)
        report_input(p->absent[i].use,
                     (gk_where){.file = gk_model_shard_path(p->model, 0), .tensor = p->absent[i].name}, findings);
}

/* An operation that picks experts takes the router's top-k view from the router's device to its own. */
static void report_router(const gk_placement *p, gk_findings *findings)
{
    const gk_load *first = NULL;
    size_t count = 0;
    for (const gk_load *load = p->loads; load < p->loads + p->n_loads; load++) {
        const bool picks_experts = load->use.op == GK_OP_MUL_MAT_ID || load->use.op == GK_OP_ADD_ID;
        const bool router_is_split = load->slot != GK_CPU_SLOT && p->slots[load->slot] == GK_ON_ALL_GPUS;
        if (picks_experts && router_is_split && load->device <= p->n_gpus && count++ == 0)
            first = load;
    }
    if (!first)
        return;

    /* The model's keys may not mention experts that only a role declares. */
    const uint64_t n_experts = p->hparams.n_experts ? p->hparams.n_experts : gk_max(first->tensor->shape[2], 2);
    const uint64_t n_used = gk_max(p->hparams.n_experts_used, 1);
    if (n_used < n_experts) /* the view has the row stride of all the experts, and so is strided */
        gk_report(findings, GK_RULE_ROUTER_VIEW_CROSSES, gk_at_tensor(p->model, first->tensor),
                  "it is on %s and its layer is split (expert tensors so placed: %zu), so the router's top-k view, of "
                  "%" PRIu64 " experts in %" PRIu64 ", crosses devices; for more than one token it is strided, which "
                  "is legal as it is mirrored, but older llama.cpp builds abort",
                  p->devices[first->device].name, count, n_used, n_experts);
}

void gk_report_placement(const gk_placement *p, gk_findings *findings)
{
    report_overflows(p, findings);
    report_flags(p, findings);
    report_inputs(p, findings);
    if (p->mode == GK_SPLIT_TENSOR) {
        report_refusal(p, findings);
        report_router(p, findings);
    }
}
