/* A file with no name, which lasts until it is closed or the process ends. */
#ifndef GK_QUANT_MEASURE_SCRATCH_H
#define GK_QUANT_MEASURE_SCRATCH_H

#include <ggufkit/gguf.h>

/* Set `folder`, which must outlive it, and zero the rest. */
typedef struct gk_scratch {
    const char *folder;
    int fd;
    char path[32]; /* by which to open it again; empty while it is closed */
} gk_scratch;

/* Opens the file, or empties it if it is open. */
gk_status gk_scratch_reset(gk_scratch *scratch, gk_error *err);

/* Does that, and then makes it a GGUF file with the writer's header, and holes for its tensors. */
gk_status gk_scratch_lay_out(gk_scratch *scratch, gk_writer *writer, gk_error *err);

gk_status gk_scratch_write(const gk_scratch *scratch, uint64_t offset, const void *data, size_t n_bytes, gk_error *err);

/* Returns the status for an errno of an operation on the file, which is GK_OK for 0. */
gk_status gk_scratch_status(const gk_scratch *scratch, int code, gk_error *err);

void gk_scratch_close(gk_scratch *scratch);

#endif
