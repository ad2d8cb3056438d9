/* Opens a component of a checkpoint as a model, whose reads run the transforms. */
#include <ggufkit/convert.h>

#include "libgguf/base/options.h"
#include "quant/convert/chain.h"
#include "quant/convert/conversion.h"
#include "quant/kernels/formats.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    N_STORED_SETS = 3 /* of stripes: for codes, scales and zero points */
};

typedef struct conversion {
    gk_import import;
    gk_stripes stripes[GK_MAX_STEPS + N_STORED_SETS];
    gk_transform_step *transposes; /* for each stored tensor; NULL unless one is stored transposed */
    gk_model *base;                /* the GGUF that an adapter is converted for, or NULL */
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
    const conversion *c = context;
    return gk_checkpoint_has_file(c->import.checkpoint, file) || (c->base && gk_model_has_file(c->base, file));
}

static void close_conversion(void *context)
{
    conversion *c = context;
    gk_import_close(&c->import);
    for (size_t i = 0; i < GK_COUNT_OF(c->stripes); i++)
        gk_stripes_free(&c->stripes[i]);
    gk_model_close(c->base);
    free(c->transposes);
    free(c);
}

static conversion *new_conversion(void)
{
    conversion *c = calloc(1, sizeof *c);
    for (size_t i = 0; c && i < GK_COUNT_OF(c->stripes); i++)
        c->stripes[i] = GK_NO_STRIPES;
    return c;
}

/* Takes the conversion over. `status` is that of its import. */
static gk_status make_model(conversion *c, gk_status status, gk_model **out, gk_error *err)
{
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

typedef gk_status importer(gk_import *job, const char *source, const gk_checkpoint_options *options, gk_error *err);

static gk_status open_with(importer *import, const char *folder, const gk_checkpoint_options *options, gk_model **out,
                           gk_error *err)
{
    *out = NULL;
    conversion *c = new_conversion();
    return c ? make_model(c, import(&c->import, folder, options, err), out, err) : gk_fail_memory(err);
}

gk_status gk_adapter_open(const char *folder, const gk_checkpoint_options *options, const gk_adapter_base *base,
                          gk_model **out, gk_error *err)
{
    *out = NULL;
    conversion *c = new_conversion();
    if (!c)
        return gk_fail_memory(err);
    gk_adapter_base known = *base;
    gk_status status = GK_OK;
    if (known.source && !known.model && gk_names_gguf(known.source)) {
        status = gk_model_open_with(known.source, options->transport, &c->base, err);
        known = (gk_adapter_base){.model = c->base};
    }
    if (status == GK_OK)
        status = gk_import_adapter(&c->import, folder, options, &known, err);
    return make_model(c, status, out, err);
}

bool gk_names_gguf(const char *name)
{
    struct stat facts;
    const size_t length = gk_name_path_length(name);
    if (!gk_name_is_url(name) && stat(name, &facts) == 0)
        return !S_ISDIR(facts.st_mode);
    return length > strlen(".gguf") && strncasecmp(name + length - strlen(".gguf"), ".gguf", strlen(".gguf")) == 0;
}

/* Looking for an adapter costs requests, so that waits until the folder has proved to hold no model. */
gk_status gk_checkpoint_open(const char *folder, const gk_checkpoint_options *options, gk_model **out, gk_error *err)
{
    *out = NULL;
    gk_checkpoint_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    ours.size = sizeof ours;
    const gk_status status = ours.base ? GK_OK : open_with(gk_import_text, folder, &ours, out, err);
    if (!ours.base && (status == GK_OK || status == GK_ERR_MEMORY || !gk_is_adapter_folder(folder, &ours)))
        return status;
    return gk_adapter_open(folder, &ours, &(gk_adapter_base){.source = ours.base}, out, err);
}

static gk_status open_gguf(const char *name, const gk_checkpoint_options *how, gk_model **out, gk_error *err)
{
    const char *option = how->architecture                               ? "`architecture`"
                         : how->pre_tokenizer                            ? "`pre_tokenizer`"
                         : how->settings && *how->settings               ? "`settings`"
                         : how->skipped_tensors && *how->skipped_tensors ? "`skipped_tensors`"
                         : how->skipped_files && *how->skipped_files     ? "`skipped_files`"
                                                                         : NULL;
    GK_TRY(gk_model_open_with(name, how->transport, out, err));
    if (!option)
        return GK_OK;
    gk_fail(err, GK_ERR_ARGUMENT, "%s: it is no checkpoint, so %s does not apply", gk_model_shard_path(*out, 0),
            option);
    gk_model_close(*out);
    *out = NULL;
    return GK_ERR_ARGUMENT;
}

gk_status gk_model_open_either(const char *name, const gk_checkpoint_options *options, gk_model **out, gk_error *err)
{
    *out = NULL;
    gk_checkpoint_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    struct stat facts;
    const bool is_url = gk_name_is_url(name);
    if (is_url ? strcasestr(gk_path_base(name), ".gguf") != NULL : stat(name, &facts) != 0 || !S_ISDIR(facts.st_mode))
        return open_gguf(name, &ours, out, err);
    const gk_status status = gk_checkpoint_open(name, options, out, err);
    if (status != GK_ERR_IO || !is_url)
        return status;
    gk_error cause;
    const gk_status second = open_gguf(name, &ours, out, &cause);
    if (second != GK_OK && second != GK_ERR_IO && err)
        *err = cause;
    return second;
}

/* Each model reads the configuration again, since it keeps its own record of the members and files that it used. */
gk_status gk_checkpoint_model(const gk_checkpoint *checkpoint, gk_component component, gk_model **out, gk_error *err)
{
    const char *folder = checkpoint->folder.path;
    const gk_checkpoint_options *options = &checkpoint->options;
    *out = NULL;
    if (component == GK_COMPONENT_ADAPTER)
        return gk_adapter_open(folder, options, &(gk_adapter_base){.source = options->base ? options->base : folder},
                               out, err);
    if (options->base)
        return GK_FOLDER_FAIL(&checkpoint->folder, "", err, GK_ERR_ARGUMENT, "`base` is only for an adapter");
    if (component == GK_COMPONENT_TEXT)
        return open_with(gk_import_text, folder, options, out, err);
    if (component == GK_COMPONENT_PROJECTOR)
        return open_with(gk_import_projector, folder, options, out, err);
    return gk_fail(err, GK_ERR_ARGUMENT, "unknown component %d", (int)component);
}

const gk_import *gk_model_import(const gk_model *model)
{
    return model->backing.read == read_bytes ? &((const conversion *)model->backing.context)->import : NULL;
}

const char *gk_checkpoint_precision(const gk_model *model)
{
    const gk_import *import = gk_model_import(gk_model_unmerged(model));
    return import ? import->precision : NULL;
}
