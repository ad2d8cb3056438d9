/* Computing a model's digests, in the order of a manifest's lines. */
#include "libgguf/base/error.h"
#include "libgguf/hash/digests.h"

#include <stdlib.h>
#include <string.h>

static gk_status name_paths(gk_digests *digests, const char *name, size_t n_shards, gk_error *err)
{
    if (!(digests->paths = calloc(n_shards + 1, sizeof *digests->paths)))
        return gk_fail_memory(err);
    for (size_t shard = 0; shard <= n_shards; shard++) {
        char *path = n_shards > 1 ? gk_path_of_part(name, shard, n_shards) : strdup(name);
        if (!path)
            return gk_fail_memory(err);
        digests->paths[digests->n_paths++] = path;
    }
    return GK_OK;
}

static gk_status compute(gk_digests *digests, gk_error *err)
{
    const gk_model *model = digests->model;
    const gk_hash_options *options = &digests->options;
    for (size_t algorithm = 0; algorithm < GK_N_ALGORITHMS; algorithm++) {
        if (!((options->algorithms ? options->algorithms : GK_HASH_XXH64) >> algorithm & 1))
            continue;
        GK_TRY(gk_pass_want(&digests->pass, model, algorithm, GK_UNDIVIDED, 0, err));
        if (gk_model_shard_count(model) > 1)
            GK_TRY(gk_pass_want(&digests->pass, model, algorithm, GK_BY_SHARD, 0, err));
        if (!options->skip_tensors && gk_algorithms[algorithm].covers_tensors)
            GK_TRY(gk_pass_want(&digests->pass, model, algorithm, GK_BY_TENSOR, 0, err));
        if (!options->skip_metadata)
            GK_TRY(gk_hash_metadata(model, algorithm, &digests->metadata[algorithm], err));
    }
    return gk_pass_run(&digests->pass, model, options->threads, err);
}

static void add(gk_digests *digests, gk_digest item, size_t algorithm, const gk_hex *hex)
{
    item.algorithm = gk_algorithms[algorithm].name;
    item.found = hex->text;
    digests->items[digests->count++] = item;
}

/* Adds the digest of one tensor, one shard or the whole model, in each algorithm that computed it. */
static void add_piece(gk_digests *digests, gk_digest item, gk_division division, size_t piece)
{
    for (size_t algorithm = 0; algorithm < GK_N_ALGORITHMS; algorithm++)
        if (digests->pass.series[algorithm][division].digests)
            add(digests, item, algorithm, &digests->pass.series[algorithm][division].digests[piece]);
}

static gk_status hash_model(gk_digests *digests, gk_error *err)
{
    const size_t n_shards = gk_model_shard_count(digests->model);
    const size_t n_tensors = gk_model_tensor_count(digests->model);
    GK_TRY(name_paths(digests, digests->options.name, n_shards, err));
    GK_TRY(gk_digests_reserve(digests, GK_N_ALGORITHMS * (n_tensors + n_shards + 2), err));
    GK_TRY(compute(digests, err));

    for (size_t i = 0; i < n_tensors; i++) {
        const gk_tensor *tensor = gk_model_tensor(digests->model, i);
        const gk_digest item = {
            .scope = GK_DIGEST_TENSOR, .path = digests->paths[tensor->shard], .tensor = tensor->name};
        add_piece(digests, item, GK_BY_TENSOR, i);
    }
    for (size_t i = 0; i < n_shards; i++)
        add_piece(digests, (gk_digest){.scope = GK_DIGEST_SHARD, .path = digests->paths[i]}, GK_BY_SHARD, i);

    const char *whole = digests->paths[n_shards];
    for (size_t algorithm = 0; algorithm < GK_N_ALGORITHMS; algorithm++)
        if (digests->metadata[algorithm].text[0])
            add(digests, (gk_digest){.scope = GK_DIGEST_METADATA, .path = whole}, algorithm,
                &digests->metadata[algorithm]);
    add_piece(digests, (gk_digest){.scope = GK_DIGEST_MODEL, .path = whole}, GK_UNDIVIDED, 0);
    return GK_OK;
}

gk_status gk_hash_model(const gk_model *model, const gk_hash_options *options, gk_digests **out, gk_error *err)
{
    const gk_status status = gk_digests_new(model, options, out, err);
    return gk_digests_keep_if_ok(out, status == GK_OK ? hash_model(*out, err) : status);
}
