/* The order in which a row's columns are rounded. */
#include "quant/feedback/factor.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <stdlib.h>

static const size_t run_lengths[] = {256, 32, 16, 8, 4, 1};

typedef struct run {
    double importance;
    uint32_t first;
} run;

static int compare_runs(const void *a, const void *b)
{
    const run *left = a;
    const run *right = b;
    if (left->importance != right->importance)
        return left->importance > right->importance ? -1 : 1;
    return left->first < right->first ? -1 : 1;
}

/* Sorts the runs of `length` in `count` columns that are still in their own order. */
static void sort_runs(const float *importance, uint32_t *columns, size_t count, size_t length, run *runs)
{
    for (size_t r = 0; r < count / length; r++) {
        runs[r] = (run){.first = columns[r * length]};
        for (size_t i = 0; i < length; i++)
            runs[r].importance += importance[runs[r].first + i];
    }
    qsort(runs, count / length, sizeof *runs, compare_runs);
    for (size_t i = 0; i < count; i++)
        columns[i] = runs[i / length].first + (uint32_t)(i % length);
}

gk_status gk_order_columns(const float *importance, size_t n, uint32_t *columns, gk_error *err)
{
    run *runs = malloc(n * sizeof *runs);
    if (!runs)
        return gk_fail_memory(err);
    for (size_t i = 0; i < n; i++)
        columns[i] = (uint32_t)i;
    size_t outer = n;
    for (const size_t *length = run_lengths; length < run_lengths + GK_COUNT_OF(run_lengths); length++) {
        if (outer % *length != 0)
            continue;
        for (size_t first = 0; first < n; first += outer)
            sort_runs(importance, columns + first, outer, *length, runs);
        outer = *length;
    }
    free(runs);
    return GK_OK;
}
