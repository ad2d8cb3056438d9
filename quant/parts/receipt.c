#include "quant/parts/receipt.h"

#include "libgguf/io/files.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

gk_status gk_receipt_new(gk_receipt *receipt, const gk_plan *plan, const gk_share_start *cuts, uint32_t part,
                         gk_error *err)
{
    *receipt = (gk_receipt){.part = part,
                            .stretches = calloc(plan->n_files, sizeof *receipt->stretches),
                            .edges = calloc(plan->n_files, sizeof *receipt->edges)};
    if (!receipt->stretches || !receipt->edges)
        return gk_fail_memory(err);
    receipt->n_bytes = sizeof *receipt->head + plan->n_files * sizeof(uint32_t) + plan->n_steps * sizeof(float);
    for (size_t i = 0; i < plan->n_files; i++) {
        const gk_stretch s = receipt->stretches[i] = gk_share_stretch(plan, cuts, part, i);
        receipt->edges[i][0] = (gk_edge){.offset = s.first, .n_bytes = s.inner_first - s.first};
        receipt->edges[i][1] = (gk_edge){.offset = s.inner_end, .n_bytes = s.end - s.inner_end};
        receipt->n_bytes += receipt->edges[i][0].n_bytes + receipt->edges[i][1].n_bytes;
    }
    if (!(receipt->head = calloc(1, receipt->n_bytes)))
        return gk_fail_memory(err);
    receipt->checksums = (void *)(receipt->head + 1);
    receipt->peaks = (void *)(receipt->checksums + plan->n_files);
    char *bytes = (char *)(receipt->peaks + plan->n_steps);
    for (size_t i = 0; i < 2 * plan->n_files; i++) {
        gk_edge *edge = &receipt->edges[i / 2][i % 2];
        edge->bytes = bytes;
        bytes += edge->n_bytes;
    }
    return GK_OK;
}

void gk_receipt_free(gk_receipt *receipt)
{
    free(receipt->head);
    free(receipt->stretches);
    free(receipt->edges);
    *receipt = (gk_receipt){0};
}

static uint64_t digest_of(const gk_receipt *receipt, uint64_t job)
{
    const size_t skipped = sizeof receipt->head->digest;
    return XXH3_64bits_withSeed((const char *)receipt->head + skipped, receipt->n_bytes - skipped, job + receipt->part);
}

gk_status gk_receipt_read(gk_receipt *receipt, uint64_t job, const char *path, bool *is_sound, gk_error *err)
{
    gk_source file = {0};
    gk_status status = gk_source_open(&file, path, NULL, err);
    file.may_change = true; /* its part may rename it, and its digest detects damage */
    const bool fits = status == GK_OK && file.size == receipt->n_bytes;
    if (fits)
        status = gk_source_read(&file, 0, receipt->head, receipt->n_bytes, err);
    else if (file.is_missing)
        status = GK_OK;
    gk_source_close(&file);
    *is_sound = fits && status == GK_OK && receipt->head->digest == digest_of(receipt, job);
    return gk_fail_in(err, status, "%s", path);
}

int gk_receipt_write(gk_receipt *receipt, uint64_t job, int fd)
{
    receipt->head->digest = digest_of(receipt, job);
    return ftruncate(fd, 0) == 0 ? gk_write_synced(fd, 0, receipt->head, receipt->n_bytes) : errno;
}
