#include "quant/rewrite/copier.h"

#include "libgguf/checked.h"
#include "libgguf/clock.h"
#include "libgguf/error.h"

#include <stdlib.h>

#define REPORT_INTERVAL 0.1 /* seconds */

enum {
    KERNEL_STEP = 8 << 20,  /* a tenth of a second on a slow disk */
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
static gk_status copy_in_kernel(gk_copier *copier, int fd, gk_sink *sink, gk_extent *extent, gk_error *err)
{
    for (bool works = fd >= 0; works && extent->n_bytes > 0;) {
        const uint64_t wanted = gk_min(extent->n_bytes, KERNEL_STEP);
        const uint64_t n_bytes = gk_sink_copy(sink, extent->to, fd, extent->from, wanted);
        works = n_bytes == wanted;
        GK_TRY(advance(copier, extent, n_bytes, err));
    }
    return GK_OK;
}

static gk_status copy_through_buffer(gk_copier *copier, const gk_source *source, gk_sink *sink, gk_extent extent,
                                     const char *tensor, gk_error *err)
{
    while (extent.n_bytes > 0) {
        if (!copier->buffer && !(copier->buffer = malloc(BUFFER_BYTES)))
            return gk_fail_memory(err);
        const size_t n_bytes = gk_min(extent.n_bytes, BUFFER_BYTES);
        const gk_status status = gk_source_read(source, extent.from, copier->buffer, n_bytes, err);
        if (status != GK_OK)
            return tensor ? gk_fail_in(err, status, "%s: tensor '%.200s'", source->path, tensor)
                          : gk_fail_in(err, status, "%s", source->path);
        GK_TRY(gk_sink_write(sink, extent.to, copier->buffer, n_bytes, err));
        GK_TRY(advance(copier, &extent, n_bytes, err));
    }
    return GK_OK;
}

gk_status gk_copy(gk_copier *copier, const gk_source *source, gk_sink *sink, gk_extent extent, const char *tensor,
                  gk_error *err)
{
    int fd = gk_source_descriptor(source);
    gk_source reopened = {0}; /* a model holds only its first few shards open */
    if (fd < 0 && gk_source_is_plain(source) && gk_source_open(&reopened, source->local_path, NULL, NULL) == GK_OK &&
        gk_source_is(source, &reopened.facts))
        fd = gk_source_descriptor(&reopened);
    const gk_status status = copy_in_kernel(copier, fd, sink, &extent, err);
    gk_source_close(&reopened);
    return status == GK_OK ? copy_through_buffer(copier, source, sink, extent, tensor, err) : status;
}

void gk_copier_end(gk_copier *copier)
{
    free(copier->buffer);
    copier->buffer = NULL;
}
