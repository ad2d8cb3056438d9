#include "quant/measure/scratch.h"

#include "libgguf/base/error.h"
#include "libgguf/container/container.h"
#include "libgguf/container/writer.h"
#include "libgguf/io/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

gk_status gk_scratch_status(const gk_scratch *scratch, int code, gk_error *err)
{
    return code ? gk_fail_system(err, code, "the scratch file for calibration, in %s: cannot write", scratch->folder)
                : GK_OK;
}

/* Where the file must first have a name, a kill at that moment leaves it behind, empty. Returns 0 or an errno. */
static int create(gk_scratch *scratch)
{
#ifdef O_TMPFILE
    scratch->fd = open(scratch->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (scratch->fd >= 0)
        return 0;
#endif
    char *name = gk_path_with(scratch->folder, "ggufkit-XXXXXX");
    scratch->fd = name ? mkostemp(name, O_CLOEXEC) : -1;
    const int code = scratch->fd >= 0 && unlink(name) == 0 ? 0 : errno;
    free(name);
    return code;
}

gk_status gk_scratch_reset(gk_scratch *scratch, gk_error *err)
{
    if (*scratch->path)
        return gk_scratch_status(scratch, ftruncate(scratch->fd, 0) == 0 ? 0 : errno, err);
    const int code = create(scratch);
    if (scratch->fd >= 0)
        snprintf(scratch->path, sizeof scratch->path, "/dev/fd/%d", scratch->fd);
    return gk_scratch_status(scratch, code, err);
}

gk_status gk_scratch_write(const gk_scratch *scratch, uint64_t offset, const void *data, size_t n_bytes, gk_error *err)
{
    return gk_scratch_status(scratch, gk_write_at(scratch->fd, offset, data, n_bytes), err);
}

gk_status gk_scratch_lay_out(gk_scratch *scratch, gk_writer *writer, gk_error *err)
{
    uint64_t n_bytes;
    GK_TRY(gk_writer_layout(writer, &n_bytes, err));
    GK_TRY(gk_scratch_reset(scratch, err));
    if (gk_passes_size_limit(n_bytes))
        return gk_scratch_status(scratch, EFBIG, err);
    GK_TRY(gk_scratch_status(scratch, ftruncate(scratch->fd, (off_t)n_bytes) == 0 ? 0 : errno, err));
    const gk_string header = gk_writer_header(writer);
    GK_TRY(gk_scratch_write(scratch, 0, header.data, header.length, err));
    return gk_scratch_write(scratch, 0, GK_MAGIC, GK_MAGIC_BYTES, err);
}

void gk_scratch_close(gk_scratch *scratch)
{
    if (*scratch->path)
        close(scratch->fd);
    *scratch->path = '\0';
}
