#include "quant/run/fingerprint.h"

#include "libgguf/base/checked.h"
#include "quant/kernels/decode.h"

#include <string.h>
#include <xxhash.h>

static void add_bytes(uint64_t *digest, const void *bytes, size_t n_bytes)
{
    *digest = XXH3_64bits_withSeed(bytes, n_bytes, *digest);
}

static void add_number(uint64_t *digest, uint64_t number)
{
    add_bytes(digest, &number, sizeof number);
}

static uint64_t digest_model(const gk_model *model)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < gk_model_key_count(model); i++) {
        const gk_key *key = gk_model_key(model, i);
        add_bytes(&digest, key->name, key->name_length);
        add_number(&digest, key->value.type);
        add_bytes(&digest, key->value.bytes, key->value.n_bytes);
    }
    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        add_bytes(&digest, tensor->name, strlen(tensor->name));
        add_number(&digest, tensor->type);
        add_bytes(&digest, tensor->shape, sizeof tensor->shape);
    }
    return digest;
}

/* The headers' digest already covers every name, type and key. */
static uint64_t digest_request(const gk_plan *plan)
{
    uint64_t digest = plan->header_digest;
    add_number(&digest, plan->effort);
    for (size_t i = 0; i < plan->n_steps; i++) {
        add_number(&digest, plan->steps[i].source->index);
        add_number(&digest, plan->steps[i].importance != NULL);
        if (plan->steps[i].is_calibrated)
            add_number(&digest, plan->steps[i].stage);
    }
    return digest;
}

/* An adapter is small beside its model, so all of it counts. */
static gk_status digest_adapter(const gk_model *adapter, double scale, uint64_t *digest, gk_error *err)
{
    char piece[GK_DIGEST_PIECE_BYTES];
    const gk_value *alpha = gk_model_find_value(adapter, "adapter.lora.alpha");
    add_bytes(digest, &scale, sizeof scale);
    if (alpha)
        add_bytes(digest, alpha->bytes, alpha->n_bytes);
    for (size_t i = 0; i < gk_model_tensor_count(adapter); i++) {
        const gk_tensor *tensor = gk_model_tensor(adapter, i);
        add_bytes(digest, tensor->name, strlen(tensor->name));
        for (uint64_t at = 0; at < tensor->n_bytes; at += sizeof piece) {
            const size_t n_bytes = gk_min(sizeof piece, tensor->n_bytes - at);
            GK_TRY(gk_model_read(adapter, tensor, at, piece, n_bytes, err));
            add_bytes(digest, piece, n_bytes);
        }
    }
    return GK_OK;
}

gk_status gk_fingerprint_of(const gk_plan *plan, gk_fingerprint *print, gk_error *err)
{
    *print = (gk_fingerprint){.model = digest_model(plan->model), .request = digest_request(plan)};
    add_bytes(&print->release, GGUFKIT_VERSION, strlen(GGUFKIT_VERSION));
    const gk_backing *merged = &plan->model->backing;
    for (size_t i = 1; i < merged->n_sources; i++)
        GK_TRY(digest_adapter(merged->sources[i], merged->scales[i], &print->model, err));
    const gk_source *matrix = plan->imatrix ? &plan->imatrix->file : NULL;
    const gk_source *saved = plan->calibration && !plan->gatherer ? &plan->calibration->shards->source : NULL;
    const gk_source *const files[] = {matrix, saved && matrix && strcmp(saved->path, matrix->path) == 0 ? NULL : saved};
    for (size_t i = 0; i < GK_COUNT_OF(files); i++) {
        if (files[i])
            GK_TRY(gk_fail_in(err, gk_digest_range(files[i], 0, files[i]->size, &print->imatrix, err), "%s",
                              files[i]->path));
    }
    if (plan->gatherer)
        add_number(&print->imatrix, gk_gatherer_digest(plan->gatherer));
    return GK_OK;
}

/* Samples from all over a model would cost a pass over one that is compressed. */
gk_status gk_fingerprint_add_samples(const gk_model *model, gk_fingerprint *print, gk_error *err)
{
    const size_t most_tensors = 16;
    char sample[256 * sizeof(double)]; /* whole blocks of any type */
    for (size_t i = 0; i < gk_min(gk_model_tensor_count(model), most_tensors); i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        const size_t n_bytes = gk_min(gk_bytes_of(tensor->type, 256), tensor->n_bytes);
        GK_TRY(gk_model_read(model, tensor, 0, sample, n_bytes, err));
        add_bytes(&print->model, sample, n_bytes);
    }
    return GK_OK;
}

const char *gk_fingerprint_difference(const gk_fingerprint *a, const gk_fingerprint *b)
{
    if (a->model != b->model)
        return "another input";
    if (a->imatrix != b->imatrix)
        return "another importance matrix or calibration";
    return a->request != b->request ? "other types or options" : NULL;
}

uint64_t gk_model_stamp(const gk_model *model)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < model->n_shards; i++)
        add_number(&digest, gk_source_stamp(&model->shards[i].source));
    return digest;
}
