/* A checkpoint as a model, whose reads give the transformed weights. */
#include <ggufkit/convert.h>

#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "quant/convert/transforms.h"

#include <stdlib.h>

typedef struct conversion {
    gk_checkpoint checkpoint;
    gk_stripes stripes;
} conversion;

static gk_status read_weights(conversion *c, const gk_store *store, const gk_transform *t, uint64_t first, size_t n,
                              char *out, gk_error *err)
{
    if (t->transposed)
        return gk_read_transposed(&c->stripes, store, t, first, n, out, err);
    return (t->head_rows ? gk_read_heads : gk_read_values)(store, t, first, n, out, err);
}

static gk_status read_bytes(void *context, const gk_tensor *tensor, uint64_t offset, void *buffer, size_t n_bytes,
                            gk_zeros *zeros, gk_error *err)
{
    conversion *c = context;
    gk_store store = c->checkpoint.store;
    store.zeros = zeros;
    const gk_transform *t = &c->checkpoint.transforms[tensor->index];
    const size_t size = gk_weight_bytes(t);
    for (size_t done = 0, count; done < n_bytes; done += count) {
        const uint64_t weight = (offset + done) / size;
        const size_t within = (offset + done) % size;
        if (within == 0 && n_bytes - done >= size) {
            count = (n_bytes - done) / size * size;
            GK_TRY(read_weights(c, &store, t, weight, count / size, (char *)buffer + done, err));
        } else { /* the range starts or ends inside a weight */
            char whole[sizeof(float)];
            count = gk_min(size - within, n_bytes - done);
            GK_TRY(read_weights(c, &store, t, weight, 1, whole, err));
            memcpy((char *)buffer + done, whole + within, count);
        }
    }
    return GK_OK;
}

static bool has_file(void *context, const struct stat *file)
{
    return gk_checkpoint_has_file(&((const conversion *)context)->checkpoint, file);
}

static void close_conversion(void *context)
{
    conversion *c = context;
    gk_checkpoint_close(&c->checkpoint);
    gk_stripes_free(&c->stripes);
    free(c);
}

gk_status gk_checkpoint_open(const char *folder, const gk_checkpoint_options *options, gk_model **out, gk_error *err)
{
    *out = NULL;
    gk_checkpoint_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    conversion *c = calloc(1, sizeof *c);
    if (!c)
        return gk_fail_memory(err);
    c->stripes = GK_NO_STRIPES;

    const gk_status status = gk_checkpoint_describe(&c->checkpoint, folder, &ours, err);
    if (status != GK_OK) {
        close_conversion(c);
        return status;
    }
    const gk_backing backing = {.context = c,
                                .read = read_bytes,
                                .has_file = has_file,
                                .close = close_conversion,
                                .documents = c->checkpoint.folder.read,
                                .n_documents = c->checkpoint.folder.n_read};
    return gk_checkpoint_assemble(&c->checkpoint, &backing, out, err);
}

const char *gk_checkpoint_precision(const gk_model *model)
{
    const conversion *c = model->backing.context;
    return model->backing.read == read_bytes ? c->checkpoint.precision : NULL;
}
