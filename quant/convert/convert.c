/* Opens a component of a checkpoint as a model, whose reads run the transforms. */
#include <ggufkit/convert.h>

#include "libgguf/import/import.h"
#include "quant/convert/chain.h"
#include "quant/kernels/formats.h"

#include <stdlib.h>
#include <string.h>

enum {
    N_STORED_SETS = 3 /* of stripes: for codes, scales and zero points */
};

typedef struct conversion {
    gk_import import;
    gk_stripes stripes[GK_MAX_STEPS + N_STORED_SETS];
    gk_transform_step *transposes; /* for each stored tensor; NULL unless one is stored transposed */
} conversion;

static void widen(gk_type type, const void *stored, float *values, size_t n)
{
    gk_format_of(type)->decode(stored, values, n);
}

static gk_status read_transposed(const gk_store *store, const gk_stored *tensor, uint64_t first, size_t n, void *values,
                                 gk_error *err)
{
    conversion *c = store->reader;
    gk_store as_stored = *store;
    as_stored.read_transposed = NULL;
    const gk_transform whole = {.tensor.type = GK_NO_TYPE,
                                .parts = &(gk_transform_part){.stored = tensor},
                                .n_parts = 1,
                                .part_length = tensor->n_bytes / tensor->value_bytes};
    const size_t set = GK_MAX_STEPS + tensor->is_scales + (tensor->type != GK_NO_TYPE);
    const gk_chain input = {&as_stored, &whole, 0, tensor->value_bytes, c->stripes + set};
    for (size_t done = 0, count; done < n; done += count) {
        count = n - done;
        GK_TRY(gk_read_transposed(&input, &c->transposes[tensor - store->tensors], first + done, &count,
                                  (char *)values + done * tensor->value_bytes, err));
    }
    return GK_OK;
}

static gk_status list_transposes(conversion *c, gk_error *err)
{
    const gk_store *store = &c->import.store;
    for (size_t i = 0; i < store->n_tensors; i++) {
        const gk_stored *tensor = &store->tensors[i];
        const uint64_t length = tensor->n_transposed_rows;
        if (length && !c->transposes && !(c->transposes = calloc(store->n_tensors, sizeof *c->transposes)))
            return gk_fail_memory(err);
        if (length)
            c->transposes[i].shape = (gk_matrices){length, tensor->n_bytes / tensor->value_bytes / length, 1};
    }
    return GK_OK;
}

static gk_status read_bytes(void *context, const gk_tensor *tensor, uint64_t offset, void *buffer, size_t n_bytes,
                            gk_zeros *zeros, gk_error *err)
{
    conversion *c = context;
    gk_store store = c->import.store;
    store.zeros = zeros;
    store.widen = widen;
    store.read_transposed = read_transposed;
    store.reader = c;
    const gk_transform *t = &c->import.transforms.items[tensor->index];
    const size_t size = gk_type_block_bytes(t->tensor.type);
    const gk_chain chain = {&store, t, t->n_steps, size, c->stripes};
    for (size_t done = 0, count; done < n_bytes; done += count) {
        const uint64_t weight = (offset + done) / size;
        const size_t within = (offset + done) % size;
        if (within == 0 && n_bytes - done >= size) {
            count = (n_bytes - done) / size * size;
            GK_TRY(gk_chain_read(&chain, weight, count / size, (char *)buffer + done, err));
        } else {            /* the range starts or ends inside a weight or a block */
            char whole[64]; /* a block of any type that is repacked */
            count = gk_min(size - within, n_bytes - done);
            GK_TRY(gk_chain_read(&chain, weight, 1, whole, err));
            memcpy((char *)buffer + done, whole + within, count);
        }
    }
    return GK_OK;
}

static bool has_file(void *context, const struct stat *file)
{
    return gk_checkpoint_has_file(((const conversion *)context)->import.checkpoint, file);
}

static void close_conversion(void *context)
{
    conversion *c = context;
    gk_import_close(&c->import);
    for (size_t i = 0; i < GK_COUNT_OF(c->stripes); i++)
        gk_stripes_free(&c->stripes[i]);
    free(c->transposes);
    free(c);
}

gk_status gk_checkpoint_open(const char *folder, const gk_checkpoint_options *options, gk_model **out, gk_error *err)
{
    *out = NULL;
    conversion *c = calloc(1, sizeof *c);
    if (!c)
        return gk_fail_memory(err);
    for (size_t i = 0; i < GK_COUNT_OF(c->stripes); i++)
        c->stripes[i] = GK_NO_STRIPES;
    gk_status status = gk_import_text(&c->import, folder, options, err);
    if (status == GK_OK)
        status = list_transposes(c, err);
    if (status != GK_OK) {
        close_conversion(c);
        return status;
    }
    const gk_backing backing = {.context = c,
                                .read = read_bytes,
                                .has_file = has_file,
                                .close = close_conversion,
                                .documents = c->import.checkpoint->folder.read,
                                .n_documents = c->import.checkpoint->folder.n_read};
    return gk_import_assemble(&c->import, &backing, out, err);
}

/* Each model reads the configuration again, since it keeps its own record of the members and files that it used. */
gk_status gk_checkpoint_model(const gk_checkpoint *checkpoint, gk_component component, gk_model **out, gk_error *err)
{
    *out = NULL;
    if (component == GK_COMPONENT_TEXT)
        return gk_checkpoint_open(checkpoint->folder.path, &checkpoint->options, out, err);
    if (component != GK_COMPONENT_PROJECTOR && component != GK_COMPONENT_ADAPTER)
        return gk_fail(err, GK_ERR_ARGUMENT, "unknown component %d", (int)component);
    return GK_FOLDER_FAIL(&checkpoint->folder, "", err, GK_ERR_UNSUPPORTED,
                          "only the text model can be converted, and not %s",
                          component == GK_COMPONENT_PROJECTOR ? "a projector" : "an adapter");
}

const char *gk_checkpoint_precision(const gk_model *model)
{
    const conversion *c = model->backing.context;
    return model->backing.read == read_bytes ? c->import.precision : NULL;
}
