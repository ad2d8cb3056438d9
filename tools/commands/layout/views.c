/* Printing a view, of a bare shape or of a model's tensor. */
#include "tools/cli/findings.h"
#include "tools/commands/layout/layout.h"

#include <inttypes.h>
#include <stdio.h>

static const struct {
    const char *name;
    gk_consumer consumer;
    gk_consumer if_mirrored;
} consumers[LAYOUT_CONSUMERS] = {
    {"strided-gemm", GK_CONSUMER_STRIDED_GEMM, GK_CONSUMER_STRIDED_GEMM},
    {"packed-gemm", GK_CONSUMER_PACKED_GEMM, GK_CONSUMER_PACKED_GEMM},
    {"contiguous-op", GK_CONSUMER_CONTIGUOUS_OP, GK_CONSUMER_CONTIGUOUS_OP},
    {"split-transfer", GK_CONSUMER_SPLIT_TRANSFER, GK_CONSUMER_MIRRORED_TRANSFER},
};

const char *layout_consumer_name(size_t index)
{
    return consumers[index].name;
}

bool layout_accepts(const gk_view *view, size_t index, bool mirrored, gk_error *why)
{
    return gk_view_suits(view, mirrored ? consumers[index].if_mirrored : consumers[index].consumer, why);
}

void layout_print_view_members(const gk_view *view, bool mirrored, const char *separator)
{
    printf("\"shape\": %s%s\"strides\": %s%s\"offset\": %" PRIu64 "%s\"contiguous\": %s%s\"accepts\": {",
           inspect_bracketed(view->shape, view->n_dims).text, separator,
           inspect_bracketed(view->strides, view->n_dims).text, separator, view->offset, separator,
           cli_json_bool(!gk_view_copy_bytes(view)), separator);
    for (size_t i = 0; i < LAYOUT_CONSUMERS; i++)
        printf("%s\"%s\": %s", i ? ", " : "", consumers[i].name,
               cli_json_bool(layout_accepts(view, i, mirrored, NULL)));
    printf("}%s\"copy_bytes\": %" PRIu64, separator, gk_view_copy_bytes(view));
}

const char *layout_cut_flaw(const gk_tensor_layout *t)
{
    if (t->cut->fault)
        return "aborts";
    if (t->cuts_block || t->cuts_head)
        return t->cuts_block ? "cuts a block" : "cuts a head";
    return t->parts_gate_from_up ? "parts gate from up" : t->n_idle ? "idles a device" : NULL;
}

int layout_end_document(const gk_findings *findings)
{
    cli_json_open("findings", '[');
    for (size_t i = 0; gk_findings_get(findings, i); i++) {
        cli_json_entry();
        cli_json_put("", cli_json_finding(gk_findings_get(findings, i)));
    }
    cli_json_close(']');
    return cli_json_end(cli_findings_status(findings));
}
