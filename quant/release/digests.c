/* The digests from which a release makes its keys. */
#include "libgguf/base/checked.h"
#include "libgguf/base/parallel.h"
#include "libgguf/container/keys.h"
#include "libgguf/io/digest.h"
#include "quant/release/release.h"

#include <xxhash.h>

uint64_t gk_digest_text(const char *text, uint64_t seed)
{
    return XXH3_64bits_withSeed(text, text ? strlen(text) : 0, seed);
}

uint64_t gk_digest_numbers(const uint64_t *numbers, size_t count)
{
    return XXH3_64bits(numbers, count * sizeof *numbers);
}

static uint64_t digest_key(const gk_key *key)
{
    return XXH3_64bits_withSeed(key->value.bytes, key->value.n_bytes, gk_digest_text(key->name, key->value.type));
}

uint64_t gk_digest_keys(const gk_model *model)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < gk_model_key_count(model); i++)
        digest = GK_DIGEST_OF(digest, digest_key(gk_model_key(model, i)));
    return digest;
}

uint64_t gk_digest_computing_keys(const gk_model *model)
{
    static const char *const descriptive[] = {"general.", "quantize.", "split.", "tokenizer.chat_template"};
    uint64_t digest = 0;
    const gk_key *key;
    for (size_t i = 0; (key = gk_model_key(model, i)); i++) {
        bool describes = false;
        for (size_t j = 0; j < GK_COUNT_OF(descriptive); j++)
            describes |= gk_starts_with(key->name, descriptive[j]);
        digest += describes ? 0 : digest_key(key);
    }
    return digest;
}

uint64_t gk_digest_calibrated_keys(const gk_model *model)
{
    static const char *const splitting[] = {"tokenizer.ggml.tokens", "tokenizer.ggml.merges", "tokenizer.ggml.pre"};
    char prefix[GK_ARCH_KEY_BYTES];
    const bool has_architecture = gk_model_arch_key(model, "", prefix);
    uint64_t digest = 0;
    const gk_key *key;
    for (size_t i = 0; (key = gk_model_key(model, i)); i++) {
        const char *rest = key->name;
        bool counts = has_architecture && gk_skip_prefix(&rest, prefix) && strcmp(rest, "context_length") != 0;
        for (size_t j = 0; j < GK_COUNT_OF(splitting); j++)
            counts |= strcmp(key->name, splitting[j]) == 0;
        digest += counts ? digest_key(key) : 0;
    }
    return digest;
}

static uint64_t digest_shape(const gk_tensor *tensor)
{
    return XXH3_64bits_withSeed(tensor->shape, sizeof tensor->shape, gk_digest_text(tensor->name, 0));
}

uint64_t gk_digest_shapes(const gk_model *model)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < gk_model_tensor_count(model); i++)
        digest += digest_shape(gk_model_tensor(model, i));
    return digest;
}

/* A commit fixes a remote file's bytes, even if its server gives no version. */
static uint64_t stamp_of(const gk_source *file)
{
    return *file->commit && !file->local_path ? gk_digest_text(file->path, gk_digest_text(file->commit, file->size))
                                              : gk_source_stamp(file);
}

uint64_t gk_digest_files(const gk_model *model)
{
    uint64_t digest = GK_DIGEST_OF(gk_digest_keys(model), gk_digest_shapes(model), gk_digest_text(GGUFKIT_VERSION, 0));
    for (size_t i = 0; i < model->n_shards; i++)
        digest = GK_DIGEST_OF(digest, stamp_of(&model->shards[i].source));
    for (size_t i = 0; i < gk_model_tensor_count(model); i++)
        digest = GK_DIGEST_OF(digest, gk_model_tensor(model, i)->type);
    for (size_t i = 0; i < model->backing.n_documents; i++)
        digest = GK_DIGEST_OF(digest, gk_source_stamp(&model->backing.documents[i]));
    return digest;
}

typedef struct weight_sum {
    const gk_model *model;
    _Atomic uint64_t digest;
} weight_sum;

static gk_status add_tensor(void *context, uint64_t index, size_t thread, gk_error *err)
{
    weight_sum *sum = context;
    GK_TRY(thread == 0 ? gk_model_poll_cancellation(sum->model, err) : GK_OK);
    const gk_tensor *tensor = gk_model_tensor(sum->model, index);
    uint64_t digest = digest_shape(tensor) + tensor->type;
    const gk_status status = gk_digest_range(&sum->model->shards[tensor->shard].source, tensor->offset,
                                             tensor->offset + tensor->n_bytes, &digest, err);
    sum->digest += digest;
    return gk_fail_in_tensor(err, status, sum->model, tensor);
}

gk_status gk_digest_weights(const gk_model *model, size_t threads, uint64_t *digest, gk_error *err)
{
    weight_sum sum = {.model = model};
    GK_TRY(gk_run_tasks(gk_model_tensor_count(model), threads, add_tensor, &sum, err));
    *digest = sum.digest;
    return GK_OK;
}

static gk_status digest_entry(const gk_imatrix *imatrix, const gk_imatrix_entry *entry, uint64_t *digest, gk_error *err)
{
    float values[1 << 12];
    *digest = gk_digest_text(entry->name, *digest);
    for (uint64_t first = 0; first < entry->n_values; first += GK_COUNT_OF(values)) {
        const size_t n = gk_min(GK_COUNT_OF(values), entry->n_values - first);
        GK_TRY(gk_imatrix_read(imatrix, entry, first, n, values, err));
        *digest = XXH3_64bits_withSeed(values, n * sizeof *values, *digest);
    }
    return GK_OK;
}

gk_status gk_digest_imatrix(const char *path, const gk_transport *transport, const gk_model *model, uint64_t *digest,
                            gk_error *err)
{
    gk_imatrix *imatrix;
    GK_TRY(gk_imatrix_open(path, transport, model, &imatrix, err));
    *digest = gk_digest_text(imatrix->dataset, imatrix->n_chunks);
    gk_status status = GK_OK;
    for (size_t i = 0; i < imatrix->n_entries && status == GK_OK; i++)
        status = digest_entry(imatrix, &imatrix->entries[i], digest, err);
    gk_imatrix_close(imatrix);
    return status;
}
