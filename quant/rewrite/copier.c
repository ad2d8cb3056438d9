#include "quant/rewrite/copier.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/clock.h"
#include "libgguf/base/error.h"
#include "libgguf/container/model.h"

#include <stdlib.h>

#define REPORT_INTERVAL 0.1 /* seconds */

enum {
    KERNEL_STEP = 8 << 20,    /* a tenth of a second on a slow disk */
    LEAST_SAMPLE_STEP = 2048, /* which finds every hole, in a model of up to 16 MiB */
    MOST_SAMPLES = 8192,
    BUFFER_BYTES = 1 << 20, /* it hides the system calls, and stays in an L2 cache between the read and the write */
};

gk_status gk_copier_report(gk_copier *copier, gk_error *err)
{
    const gk_run_options *options = copier->options;
    copier->next_report = gk_now() + REPORT_INTERVAL;
    if (!options->progress || options->progress(options->context, copier->done, copier->total))
        return GK_OK;
    return gk_fail(err, GK_ERR_CANCELLED, "%s: cancelled, and not written", copier->output);
}

static gk_status advance(gk_copier *copier, gk_extent *extent, uint64_t n_bytes, gk_error *err)
{
    *extent = (gk_extent){extent->from + n_bytes, extent->to + n_bytes, extent->n_bytes - n_bytes};
    copier->done += n_bytes;
    return copier->done < copier->total && gk_now() >= copier->next_report ? gk_copier_report(copier, err) : GK_OK;
}

/* Leaves in *extent what the system would not copy. */
static gk_status copy_in_kernel(gk_copier *copier, const gk_source *source, gk_sink *sink, gk_extent *extent,
                                gk_error *err)
{
    int fd = gk_source_descriptor(source);
    gk_source reopened = {0}; /* a model holds only its first few shards open */
    if (fd < 0 && gk_source_is_plain(source) && gk_source_open(&reopened, source->local_path, NULL, NULL) == GK_OK &&
        gk_source_is(source, &reopened.facts))
        fd = gk_source_descriptor(&reopened);
    gk_status status = GK_OK;
    for (bool works = fd >= 0; status == GK_OK && works && extent->n_bytes > 0;) {
        const uint64_t wanted = gk_min(extent->n_bytes, KERNEL_STEP);
        const uint64_t n_bytes = gk_sink_copy(sink, extent->to, fd, extent->from, wanted);
        works = n_bytes == wanted;
        status = advance(copier, extent, n_bytes, err);
    }
    gk_source_close(&reopened);
    return status;
}

static gk_status need_buffer(gk_copier *copier, gk_error *err)
{
    return copier->buffer || (copier->buffer = malloc(BUFFER_BYTES)) ? GK_OK : gk_fail_memory(err);
}

static gk_status write_buffer(gk_copier *copier, gk_sink *sink, gk_extent *extent, gk_error *err)
{
    const size_t n_bytes = gk_min(extent->n_bytes, BUFFER_BYTES);
    GK_TRY(gk_sink_write(sink, extent->to, copier->buffer, n_bytes, err));
    return advance(copier, extent, n_bytes, err);
}

gk_status gk_copy(gk_copier *copier, const gk_source *source, gk_sink *sink, gk_extent extent, gk_error *err)
{
    GK_TRY(copy_in_kernel(copier, source, sink, &extent, err));
    while (extent.n_bytes > 0) {
        GK_TRY(need_buffer(copier, err));
        GK_TRY(gk_fail_in(
            err, gk_source_read(source, extent.from, copier->buffer, gk_min(extent.n_bytes, BUFFER_BYTES), err), "%s",
            source->path));
        GK_TRY(write_buffer(copier, sink, &extent, err));
    }
    return GK_OK;
}

/* Reads the first `n_bytes` of a tensor whole only if a sample of them is zeros. */
static gk_status sample_for_zeros(gk_copier *copier, const gk_model *model, const gk_tensor *tensor, uint64_t n_bytes,
                                  gk_zeros *zeros, gk_error *err)
{
    const uint64_t step = gk_max(copier->total / MOST_SAMPLES, LEAST_SAMPLE_STEP);
    uint64_t sample[2] = {1};
    for (uint64_t at = 0; at + sizeof sample <= n_bytes && (sample[0] || sample[1]); at += step)
        GK_TRY(gk_model_read(model, tensor, at, sample, sizeof sample, err));
    for (uint64_t at = 0; at < n_bytes && !sample[0] && !sample[1] && !zeros->hole.path; at += BUFFER_BYTES) {
        GK_TRY(need_buffer(copier, err));
        GK_TRY(
            gk_model_read_checked(model, tensor, at, copier->buffer, gk_min(n_bytes - at, BUFFER_BYTES), zeros, err));
    }
    return GK_OK;
}

gk_status gk_copy_tensor(gk_copier *copier, const gk_model *model, const gk_tensor *tensor, gk_sink *sink, uint64_t to,
                         gk_zeros *zeros, gk_error *err)
{
    gk_extent extent = {tensor->offset, to, tensor->n_bytes};
    if (!model->backing.read)
        GK_TRY(copy_in_kernel(copier, &model->shards[tensor->shard].source, sink, &extent, err));
    if (zeros && !zeros->hole.path)
        GK_TRY(sample_for_zeros(copier, model, tensor, tensor->n_bytes - extent.n_bytes, zeros, err));
    while (extent.n_bytes > 0) {
        GK_TRY(need_buffer(copier, err));
        GK_TRY(gk_model_read_checked(model, tensor, tensor->n_bytes - extent.n_bytes, copier->buffer,
                                     gk_min(extent.n_bytes, BUFFER_BYTES), zeros, err));
        GK_TRY(write_buffer(copier, sink, &extent, err));
    }
    return GK_OK;
}
