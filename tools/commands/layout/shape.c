/* `layout --shape`: describes one view, and says which consumers take it. */
#include "tools/cli/findings.h"
#include "tools/cli/print.h"
#include "tools/commands/layout/layout.h"

#include <ggufkit/encode.h>

#include <inttypes.h>

#define LABEL "%-16s"

/* ---- Text ---- */

static void print_geometry(const gk_view *view, const gk_view_details *d, gk_type first_type)
{
    const bool decoded = view->type != first_type;
    printf(LABEL "%s%s\n", "Type", gk_type_name(view->type), decoded ? ", since a copy took blocks apart" : "");
    printf(LABEL "%s\n", "Shape", inspect_bracketed(view->shape, view->n_dims).text);
    printf(LABEL "%s\n", "Strides", inspect_bracketed(view->strides, view->n_dims).text);
    printf(LABEL "%" PRIu64 "\n", "Offset", view->offset);
    if (gk_type_is_quantized(view->type))
        printf(LABEL "shape %s, strides %s, offset %" PRIu64 "; %" PRIu32 " weights a block, along dimension %" PRIu32
                     "\n",
               "In blocks", inspect_bracketed(d->block_shape, view->n_dims).text,
               inspect_bracketed(d->block_strides, view->n_dims).text, d->block_offset,
               gk_type_block_weights(view->type), view->block_dim);
    printf(LABEL "%s\n", "Extent", cli_size(d->extent).text);
    printf(LABEL "%s\n", "Copied so far", view->copied_bytes ? cli_size(view->copied_bytes).text : "nothing");
    if (!gk_view_copy_bytes(view))
        printf(LABEL "yes\n", "Contiguous");
    else
        printf(LABEL "no: a copy would write %s%s\n", "Contiguous", cli_size(gk_view_copy_bytes(view)).text,
               d->copy_type == view->type ? "" : " of F32, since blocks cannot be transposed");
}

static void print_ggml(const gk_view_details *d)
{
    if (!d->fits_ggml) {
        printf(LABEL "none: it allows %d dimensions\n", "In ggml", GK_MAX_DIMS);
        return;
    }
    printf(LABEL "ne %s, nb %s\n", "In ggml", inspect_bracketed(d->ne, GK_MAX_DIMS).text,
           inspect_bracketed(d->nb, GK_MAX_DIMS).text);
    printf(LABEL, "ggml_is_*");
    size_t count = 0;
    for (size_t i = 0; i < GK_GGML_PREDICATES; i++)
        if (d->ggml_is[i].holds)
            printf("%s%s", count++ ? ", " : "", d->ggml_is[i].name);
    puts(count ? "" : "none");
}

static void print_text(const gk_view *view, const gk_view_details *d, gk_type first_type, bool mirrored,
                       const gk_findings *findings)
{
    print_geometry(view, d, first_type);
    print_ggml(d);
    putchar('\n');
    for (size_t i = 0; i < LAYOUT_CONSUMERS; i++) {
        gk_error why;
        const bool accepts = layout_accepts(view, i, mirrored, &why);
        const bool only_mirrored = accepts && !layout_accepts(view, i, false, NULL);
        printf(LABEL "%s%s\n", layout_consumer_name(i), accepts ? "yes" : "no: ",
               only_mirrored ? ", since it is mirrored"
               : accepts     ? ""
                             : why.message);
    }
    cli_print_findings(findings);
}

/* ---- JSON ---- */

static void print_json_reasons(const gk_view *view, bool mirrored)
{
    fputs(",\n  \"reasons\": {", stdout);
    for (size_t i = 0, count = 0; i < LAYOUT_CONSUMERS; i++) {
        gk_error why;
        if (!layout_accepts(view, i, mirrored, &why)) {
            printf("%s\"%s\"", count++ ? ", " : "", layout_consumer_name(i));
            cli_json_put(": ", json_string(why.message));
        }
    }
    putchar('}');
}

static void print_json_blocks(const gk_view *view, const gk_view_details *d)
{
    fputs(",\n  \"blocks\": ", stdout);
    if (gk_type_is_quantized(view->type))
        printf("{\"weights\": %" PRIu32 ", \"bytes\": %" PRIu32 ", \"dimension\": %" PRIu32
               ", \"shape\": %s, \"strides\": %s, \"offset\": %" PRIu64 "}",
               gk_type_block_weights(view->type), gk_type_block_bytes(view->type), view->block_dim,
               inspect_bracketed(d->block_shape, view->n_dims).text,
               inspect_bracketed(d->block_strides, view->n_dims).text, d->block_offset);
    else
        fputs("null", stdout);
}

static void print_json_ggml(const gk_view_details *d)
{
    fputs(",\n  \"ggml\": ", stdout);
    if (!d->fits_ggml) {
        fputs("null", stdout);
        return;
    }
    printf("{\"ne\": %s, \"nb\": %s, \"offset\": %" PRIu64 ", \"nbytes\": %" PRIu64,
           inspect_bracketed(d->ne, GK_MAX_DIMS).text, inspect_bracketed(d->nb, GK_MAX_DIMS).text, d->ggml_offset,
           d->ggml_nbytes);
    for (size_t i = 0; i < GK_GGML_PREDICATES; i++)
        printf(", \"is_%s\": %s", d->ggml_is[i].name, cli_json_bool(d->ggml_is[i].holds));
    putchar('}');
}

static int print_json(const gk_view *view, const gk_view_details *d, bool mirrored, const gk_findings *findings)
{
    cli_json_begin();
    printf(",\n  \"type\": \"%s\",\n  ", gk_type_name(view->type));
    layout_print_view_members(view, mirrored, ",\n  ");
    printf(",\n  \"copy_type\": \"%s\",\n  \"copied_bytes\": %" PRIu64 ",\n  \"extent_bytes\": %" PRIu64,
           gk_type_name(d->copy_type), view->copied_bytes, d->extent);
    print_json_reasons(view, mirrored);
    printf(",\n  \"batch\": {\"count\": %" PRIu64 ", \"collapses\": %s, \"stride\": %s}", d->batch_count,
           cli_json_bool(d->batch_collapses),
           d->batch_collapses ? inspect_joined(&d->batch_stride, 1, "").text : "null");
    print_json_blocks(view, d);
    print_json_ggml(d);
    return layout_end_document(findings);
}

static int print_view(const cli_args *args, const gk_view *view, gk_type first_type)
{
    const bool mirrored = cli_flag(args, "--mirrored");
    gk_view_details details = {.size = sizeof details};
    gk_view_describe(view, &details);
    gk_findings *findings;
    int status = CLI_EXIT_OK;
    if (gk_findings_new(&findings, NULL) != GK_OK || gk_check_view(view, findings, NULL) != GK_OK)
        status = cli_error("out of memory");
    else if (cli_flag(args, "--json"))
        status = print_json(view, &details, mirrored, findings);
    else
        print_text(view, &details, first_type, mirrored, findings);
    gk_findings_free(findings);
    return status;
}

int layout_shape(const cli_args *args)
{
    const char *type_name = cli_value(args, "--type");
    const char *steps = cli_value(args, "--view");
    gk_type type = GK_TYPE_F32;
    gk_error err;
    gk_view *view;
    if (type_name && !gk_type_from_name(type_name, &type))
        return cli_error("--type: '%s' is no tensor type; give one such as F16, Q8_0 or Q4_K", type_name);
    if (gk_view_parse(type, cli_value(args, "--shape"), &view, &err) != GK_OK)
        return cli_error("--shape: %s", err.message);
    const int status = steps && gk_view_apply(view, steps, &err) != GK_OK ? cli_error("--view: %s", err.message)
                                                                          : print_view(args, view, type);
    gk_view_free(view);
    return status;
}
