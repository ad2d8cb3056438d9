/* `layout --shape`: one view, and what takes it. */
#include "libgguf/container/types.h"
#include "libgguf/layout/consumers.h"
#include "libgguf/layout/expression.h"
#include "libgguf/layout/ggml.h"
#include "libgguf/rules/findings.h"
#include "tools/cli/findings.h"
#include "tools/cli/json.h"
#include "tools/cli/print.h"
#include "tools/commands/layout/layout.h"

#include <inttypes.h>

#define LABEL "%-16s"

/* ---- Text ---- */

static void print_geometry(const gk_view *view, gk_type first_type)
{
    const bool decoded = view->type != first_type;
    printf(LABEL "%s%s\n", "Type", gk_type_name(view->type), decoded ? ", since a copy took blocks apart" : "");
    printf(LABEL "%s\n", "Shape", layout_bracketed(view->shape, view->n_dims).text);
    printf(LABEL "%s\n", "Strides", layout_bracketed(view->strides, view->n_dims).text);
    printf(LABEL "%" PRIu64 "\n", "Offset", view->offset);
    if (gk_type_is_quantized(view->type)) {
        const gk_view blocks = gk_view_in_blocks(view);
        printf(LABEL "shape %s, strides %s, offset %" PRIu64 "; %" PRIu32 " weights a block, along dimension %" PRIu32
                     "\n",
               "In blocks", layout_bracketed(blocks.shape, blocks.n_dims).text,
               layout_bracketed(blocks.strides, blocks.n_dims).text, blocks.offset, gk_type_block_weights(view->type),
               view->block_dim);
    }
    printf(LABEL "%s\n", "Extent", cli_size(gk_view_extent(view)).text);
    printf(LABEL "%s\n", "Copied so far", view->copied_bytes ? cli_size(view->copied_bytes).text : "nothing");
    if (gk_view_is_contiguous(view))
        printf(LABEL "yes\n", "Contiguous");
    else
        printf(LABEL "no: a copy would write %s%s\n", "Contiguous", cli_size(gk_view_copy_bytes(view)).text,
               gk_view_copy_type(view) == view->type ? "" : " of F32, since blocks cannot be transposed");
}

static void print_ggml(const gk_view *view)
{
    gk_ggml_view ggml;
    if (!gk_view_for_ggml(view, &ggml)) {
        printf(LABEL "none: it allows %d dimensions\n", "In ggml", GK_MAX_DIMS);
        return;
    }
    printf(LABEL "ne %s, nb %s\n", "In ggml", layout_bracketed(ggml.ne, GK_MAX_DIMS).text,
           layout_bracketed(ggml.nb, GK_MAX_DIMS).text);
    printf(LABEL, "ggml_is_*");
    size_t count = 0;
    for (gk_ggml_predicate i = 0; i < GK_GGML_PREDICATE_COUNT; i++)
        if (ggml.is[i])
            printf("%s%s", count++ ? ", " : "", gk_ggml_predicate_name(i));
    puts(count ? "" : "none");
}

static void print_text(const gk_view *view, gk_type first_type, bool mirrored, const gk_findings *findings)
{
    print_geometry(view, first_type);
    print_ggml(view);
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
    if (gk_findings_get(findings, 0))
        putchar('\n');
    cli_print_findings(findings);
}

/* ---- JSON ---- */

static bool print_json_reasons(const gk_view *view, bool mirrored)
{
    json_t *reasons = json_object();
    for (size_t i = 0; reasons && i < LAYOUT_CONSUMERS; i++) {
        gk_error why;
        if (!layout_accepts(view, i, mirrored, &why) &&
            json_object_set_new(reasons, layout_consumer_name(i), json_string(why.message)) != 0) {
            json_decref(reasons);
            reasons = NULL;
        }
    }
    fputs(",\n  \"reasons\": ", stdout);
    return cli_json_print(reasons);
}

static void print_json_batch(const gk_view *view)
{
    gk_run batch;
    const bool collapses = gk_view_batch(view, &batch, NULL);
    printf(",\n  \"batch\": {\"count\": %" PRIu64 ", \"collapses\": %s, \"stride\": %s}", batch.size,
           layout_json_bool(collapses), collapses ? layout_joined(&batch.stride, 1, "").text : "null");
}

static void print_json_blocks(const gk_view *view)
{
    const gk_view blocks = gk_view_in_blocks(view);
    fputs(",\n  \"blocks\": ", stdout);
    if (gk_type_is_quantized(view->type))
        printf("{\"weights\": %" PRIu32 ", \"bytes\": %" PRIu32 ", \"dimension\": %" PRIu32
               ", \"shape\": %s, \"strides\": %s, \"offset\": %" PRIu64 "}",
               gk_type_block_weights(view->type), gk_type_block_bytes(view->type), view->block_dim,
               layout_bracketed(blocks.shape, blocks.n_dims).text, layout_bracketed(blocks.strides, blocks.n_dims).text,
               blocks.offset);
    else
        fputs("null", stdout);
}

static void print_json_ggml(const gk_view *view)
{
    gk_ggml_view ggml;
    fputs(",\n  \"ggml\": ", stdout);
    if (!gk_view_for_ggml(view, &ggml)) {
        fputs("null", stdout);
        return;
    }
    printf("{\"ne\": %s, \"nb\": %s, \"offset\": %" PRIu64 ", \"nbytes\": %" PRIu64,
           layout_bracketed(ggml.ne, GK_MAX_DIMS).text, layout_bracketed(ggml.nb, GK_MAX_DIMS).text, ggml.offset,
           ggml.n_bytes);
    for (gk_ggml_predicate i = 0; i < GK_GGML_PREDICATE_COUNT; i++)
        printf(", \"is_%s\": %s", gk_ggml_predicate_name(i), layout_json_bool(ggml.is[i]));
    putchar('}');
}

static bool print_json(const gk_view *view, bool mirrored, const gk_findings *findings)
{
    printf("{\n  \"schema\": %d,\n  \"type\": \"%s\",\n  ", CLI_JSON_SCHEMA, gk_type_name(view->type));
    layout_print_view_members(view, mirrored, ",\n  ");
    printf(",\n  \"copy_type\": \"%s\",\n  \"copied_bytes\": %" PRIu64 ",\n  \"extent_bytes\": %" PRIu64,
           gk_type_name(gk_view_copy_type(view)), view->copied_bytes, gk_view_extent(view));
    if (!print_json_reasons(view, mirrored))
        return false;
    print_json_batch(view);
    print_json_blocks(view);
    print_json_ggml(view);
    return layout_end_document(findings);
}

int layout_shape(const cli_args *args)
{
    const char *type_name = cli_value(args, "--type");
    const char *steps = cli_value(args, "--view");
    const bool mirrored = cli_flag(args, "--mirrored");
    gk_type type = GK_TYPE_F32;
    gk_error err;
    gk_view view;
    if (type_name && !gk_type_from_name(type_name, &type))
        return cli_error("--type: '%s' is no tensor type; give one such as F16, Q8_0 or Q4_K", type_name);
    if (gk_view_from_text(&view, type, cli_value(args, "--shape"), &err) != GK_OK)
        return cli_error("--shape: %s", err.message);
    if (steps && gk_view_apply(&view, steps, &err) != GK_OK)
        return cli_error("--view: %s", err.message);

    gk_findings *findings;
    if (gk_findings_new(&findings, &err) != GK_OK)
        return cli_fail(&err);
    gk_run batch;
    if (!gk_view_batch(&view, &batch, &err))
        gk_report(findings, GK_RULE_BATCH_STRIDES, (gk_where){0}, "%s", err.message);
    bool ok = gk_findings_check(findings, NULL) == GK_OK;
    if (ok && cli_flag(args, "--json"))
        ok = print_json(&view, mirrored, findings);
    else if (ok)
        print_text(&view, type, mirrored, findings);
    gk_findings_free(findings);
    return ok ? CLI_EXIT_OK : cli_error("out of memory");
}
