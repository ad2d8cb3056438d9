/* Which consumers take a view without a copy. */
#include "libgguf/layout/view.h"
#include "libgguf/rules/findings.h"

#include <inttypes.h>

#define REFUSE(why, ...) (gk_fail((why), GK_ERR_UNSUPPORTED, __VA_ARGS__), false)

static bool refuse_break(const char *lead, const gk_run *inner, const gk_run *outer, gk_error *why)
{
    return REFUSE(why, "%sdimension %" PRIu32 " has stride %" PRIu64 ", not %" PRIu64, lead, outer->dim, outer->stride,
                  inner->size * inner->stride);
}

bool gk_view_batch(const gk_view *view, gk_run *batch, gk_error *why)
{
    gk_run runs[GK_VIEW_MAX_DIMS];
    const size_t n_runs = gk_view_runs(view, view->n_dims > 2 ? view->n_dims - 2 : 0, runs);
    *batch = n_runs ? runs[0] : (gk_run){.size = 1};
    for (size_t i = 1; i < n_runs; i++)
        batch->size *= runs[i].size;
    return n_runs <= 1 || !gk_view_count(view) ||
           refuse_break("the batch dimensions do not collapse to one stride: ", &runs[0], &runs[1], why);
}

gk_status gk_check_view(const gk_view *view, gk_findings *findings, gk_error *err)
{
    gk_run batch;
    gk_error why;
    if (!gk_view_batch(view, &batch, &why))
        gk_report(findings, GK_RULE_BATCH_STRIDES, (gk_where){0}, "%s", why.message);
    return gk_findings_check(findings, err);
}

/* Returns a dimension by its place from the end, where the last is 1. A vector counts as a matrix of one row. */
static gk_run dim_from_end(const gk_view *view, uint32_t back)
{
    const uint32_t dim = view->n_dims - back;
    return back <= view->n_dims ? (gk_run){view->shape[dim], view->strides[dim], dim} : (gk_run){.size = 1};
}

static bool is_dense(gk_run line)
{
    return line.size == 1 || line.stride == 1;
}

static bool suits_gemm(const gk_view *view, bool packed, gk_error *why)
{
    const gk_run down = dim_from_end(view, 2);
    const gk_run across = dim_from_end(view, 1);
    if (!is_dense(down) && !is_dense(across))
        return REFUSE(why, "neither dimension of the matrix has stride 1: they have %" PRIu64 " and %" PRIu64,
                      down.stride, across.stride);

    /* BLAS sees a matrix as dense lines that are a leading dimension apart. The lines are the rows of a plain matrix,
     * and the columns of a transposed one. */
    const bool plain = is_dense(across) && (across.size > 1 || !is_dense(down));
    const gk_run line = plain ? across : down;
    const gk_run lead = plain ? down : across;
    if (lead.size > 1 && (packed ? lead.stride != line.size : lead.stride < line.size))
        return REFUSE(why, "its %s are %" PRIu64 " long but %" PRIu64 " apart, so %s", plain ? "rows" : "columns",
                      line.size, lead.stride,
                      lead.stride < line.size ? "they overlap" : "it is neither a plain nor a transposed matrix");
    gk_run batch;
    return gk_view_batch(view, &batch, why);
}

static bool suits_one_run(const gk_view *view, const char *lead, gk_error *why)
{
    if (gk_view_is_contiguous(view))
        return true;
    gk_run runs[GK_VIEW_MAX_DIMS] = {{0}};
    gk_view_runs(view, view->n_dims, runs);
    if (runs[0].stride != 1)
        return refuse_break(lead, &(gk_run){.size = 1, .stride = 1}, &runs[0], why);
    return refuse_break(lead, &runs[0], &runs[1], why);
}

bool gk_view_suits(const gk_view *view, gk_consumer consumer, gk_error *why)
{
    switch (consumer) {
    case GK_CONSUMER_STRIDED_GEMM:
    case GK_CONSUMER_PACKED_GEMM:
        return !gk_view_count(view) || suits_gemm(view, consumer == GK_CONSUMER_PACKED_GEMM, why);
    case GK_CONSUMER_CONTIGUOUS_OP:
        return suits_one_run(view, "it is not contiguous: ", why);
    case GK_CONSUMER_SPLIT_TRANSFER:
        return suits_one_run(view, "it is neither contiguous nor mirrored: ", why);
    case GK_CONSUMER_MIRRORED_TRANSFER:
        return true;
    }
    return REFUSE(why, "this release has no consumer %d", (int)consumer);
}
