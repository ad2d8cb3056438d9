/* Checks each line of a manifest against a model. */
#include "libgguf/base/error.h"
#include "libgguf/base/names.h"
#include "libgguf/hash/digests.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct verification {
    gk_digests *digests;
    const gk_model *model;
    const gk_manifest *manifest;
    size_t n_lines[GK_DIGEST_MODEL + 1]; /* of each scope */
    bool same_split;                     /* the model has as many shards as when it was hashed */
    const gk_pass *search;               /* the pass that looks for where the shards used to end */
} verification;

/* ---- Computing ---- */

static bool is_wanted(const gk_manifest_line *line, const void *context)
{
    const gk_hash_options *options = context;
    return (!options->algorithms || options->algorithms >> line->algorithm & 1) &&
           !(options->skip_tensors && line->scope == GK_DIGEST_TENSOR) &&
           !(options->skip_metadata && line->scope == GK_DIGEST_METADATA);
}

static gk_status select_lines(gk_digests *digests, gk_error *err)
{
    gk_manifest *manifest = &digests->manifest;
    GK_TRY(gk_labels_resolve(manifest, digests->model, digests->options.name, err));
    gk_manifest_keep(manifest, is_wanted, &digests->options);
    uint32_t lacking = digests->options.algorithms;
    for (size_t i = 0; i < manifest->n_lines; i++)
        lacking &= ~(1U << manifest->lines[i].algorithm);
    for (size_t algorithm = 0; algorithm < GK_N_ALGORITHMS; algorithm++)
        if (lacking >> algorithm & 1)
            return gk_fail(err, GK_ERR_ARGUMENT, "it has no %s digest to check", gk_algorithms[algorithm].name);
    return manifest->n_lines ? GK_OK
                             : gk_fail(err, GK_ERR_ARGUMENT, "it verifies nothing, since every line is left out");
}

static gk_status want_line(verification *v, const gk_manifest_line *line, gk_error *err)
{
    static const gk_division divisions[] = {
        [GK_DIGEST_TENSOR] = GK_BY_TENSOR, [GK_DIGEST_SHARD] = GK_BY_SHARD, [GK_DIGEST_MODEL] = GK_UNDIVIDED};
    gk_hex *metadata = &v->digests->metadata[line->algorithm];
    v->n_lines[line->scope]++;
    if (line->scope == GK_DIGEST_METADATA)
        return metadata->text[0] ? GK_OK : gk_hash_metadata(v->model, line->algorithm, metadata, err);
    if (line->scope == GK_DIGEST_SHARD && !v->same_split)
        return GK_OK;
    return gk_pass_want(&v->digests->pass, v->model, line->algorithm, divisions[line->scope], 0, err);
}

/* Asks the pass to find where the hashed model's shards ended. Each is sought from the end of the one before, so an
 * algorithm takes part only if every shard has a line in it. */
static gk_status want_search(verification *v, gk_pass *pass, gk_error *err)
{
    v->search = pass;
    for (const gk_manifest_line *line = v->manifest->lines; line < v->manifest->lines + v->manifest->n_lines; line++) {
        if (line->scope != GK_DIGEST_SHARD)
            continue;
        GK_TRY(gk_pass_want(pass, v->model, line->algorithm, GK_BY_SEARCH, v->manifest->n_shards, err));
        gk_hex *sought = &pass->series[line->algorithm][GK_BY_SEARCH].digests[line->index];
        snprintf(sought->text, sizeof sought->text, "%s", line->digest);
    }
    for (size_t algorithm = 0; algorithm < GK_N_ALGORITHMS; algorithm++) {
        gk_series *series = &pass->series[algorithm][GK_BY_SEARCH];
        for (size_t shard = 0; shard < series->count; shard++) {
            if (!series->digests[shard].text[0]) {
                free(series->digests);
                *series = (gk_series){0};
            }
        }
    }
    return GK_OK;
}

/* ---- Verdicts ---- */

static gk_digest_verdict verdict_on(const char *found, const char *expected)
{
    return strcmp(found, expected) == 0 ? GK_DIGEST_MATCHES : GK_DIGEST_DIFFERS;
}

static void check_shard(const verification *v, const gk_manifest_line *line, gk_digest *item)
{
    const gk_series *sought = &v->search->series[line->algorithm][GK_BY_SEARCH];
    const bool all_found = sought->digests && sought->n_done == sought->count && !sought->left_over;
    if (v->same_split && !all_found) {
        item->found = v->digests->pass.series[line->algorithm][GK_BY_SHARD].digests[line->index].text;
        item->verdict = verdict_on(item->found, line->digest);
    } else if (all_found || (line->index < sought->n_done && line->index + 1 < sought->count)) {
        item->verdict = verdict_on(sought->digests[line->index].text, line->digest);
        item->found = item->verdict == GK_DIGEST_MATCHES ? line->digest : NULL;
    } else if (sought->digests && line->index <= sought->n_done) {
        item->verdict = GK_DIGEST_DIFFERS; /* the later shards stay unchecked, since their starts are unknown */
    }
}

static gk_digest check_line(const verification *v, const gk_manifest_line *line)
{
    const gk_series *series = v->digests->pass.series[line->algorithm];
    gk_digest item = {.scope = line->scope,
                      .algorithm = gk_algorithms[line->algorithm].name,
                      .path = line->path,
                      .tensor = line->tensor,
                      .expected = line->digest};
    if (line->scope == GK_DIGEST_SHARD) {
        check_shard(v, line, &item);
        return item;
    }
    if (line->scope == GK_DIGEST_METADATA) {
        item.found = v->digests->metadata[line->algorithm].text;
    } else if (line->scope == GK_DIGEST_MODEL) {
        item.found = series[GK_UNDIVIDED].digests[0].text;
    } else if (line->index != GK_NOT_FOUND) {
        item.found = series[GK_BY_TENSOR].digests[line->index].text;
        item.tensor = gk_model_tensor(v->model, line->index)->name;
    }
    item.verdict = item.found ? verdict_on(item.found, line->digest) : GK_DIGEST_MISSING;
    return item;
}

/* Gives each line its verdict. Returns whether some shard differs while no other digest of weights does. */
static bool check_lines(verification *v)
{
    bool differs[2] = {false, false};
    gk_digests *digests = v->digests;
    for (digests->count = 0; digests->count < v->manifest->n_lines; digests->count++) {
        const gk_digest item = digests->items[digests->count] = check_line(v, &v->manifest->lines[digests->count]);
        differs[item.scope == GK_DIGEST_SHARD] |= item.verdict > GK_DIGEST_MATCHES && item.scope != GK_DIGEST_METADATA;
    }
    return differs[true] && !differs[false];
}

/* Adds each of the model's tensors, or shards, that has no line. */
static gk_status add_extras(verification *v, gk_digest_scope scope, gk_error *err)
{
    const bool of_tensors = scope == GK_DIGEST_TENSOR;
    const size_t count = of_tensors ? gk_model_tensor_count(v->model) : gk_model_shard_count(v->model);
    bool *listed = calloc(count + 1, sizeof *listed);
    if (!listed)
        return gk_fail_memory(err);
    for (const gk_manifest_line *line = v->manifest->lines; line < v->manifest->lines + v->manifest->n_lines; line++)
        if (line->scope == scope && line->index < count)
            listed[line->index] = true;

    gk_digests *digests = v->digests;
    for (size_t i = 0; i < count; i++) {
        const gk_tensor *tensor = of_tensors ? gk_model_tensor(v->model, i) : NULL;
        if (!listed[i])
            digests->items[digests->count++] =
                (gk_digest){.scope = scope,
                            .verdict = GK_DIGEST_EXTRA,
                            .path = gk_model_shard_path(v->model, tensor ? tensor->shard : i),
                            .tensor = tensor ? tensor->name : NULL};
    }
    free(listed);
    return GK_OK;
}

/* Makes sure that the manifest's lines cover every weight of the model. */
static gk_status check_coverage(verification *v, gk_error *err)
{
    const size_t *n_lines = v->n_lines;
    if (n_lines[GK_DIGEST_TENSOR] || !(n_lines[GK_DIGEST_MODEL] || n_lines[GK_DIGEST_SHARD]))
        return add_extras(v, GK_DIGEST_TENSOR, err);
    if (gk_model_tensor_count(v->model) == 0 && !n_lines[GK_DIGEST_METADATA] && gk_digests_match(v->digests))
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "it verifies nothing, since it covers only tensors and the model has none");
    if (n_lines[GK_DIGEST_MODEL])
        return GK_OK;
    if (v->same_split)
        return add_extras(v, GK_DIGEST_SHARD, err);
    for (size_t algorithm = 0; algorithm < GK_N_ALGORITHMS; algorithm++)
        if (v->search->series[algorithm][GK_BY_SEARCH].digests)
            return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT,
                   "it covers only some of %zu shards, and the model is no longer split in that way",
                   v->manifest->n_shards);
}

static gk_status verify(gk_digests *digests, const char *path, gk_pass *second, gk_error *err)
{
    const gk_model *model = digests->model;
    const gk_manifest *manifest = &digests->manifest;
    GK_TRY(gk_manifest_read(&digests->manifest, path, err));
    gk_status status = select_lines(digests, err);
    if (status != GK_OK)
        return gk_fail_in(err, status, "manifest: %s", path);
    GK_TRY(gk_digests_reserve(digests, manifest->n_lines + gk_model_tensor_count(model) + gk_model_shard_count(model),
                              err));

    verification v = {digests, model, manifest, {0}, manifest->n_shards == gk_model_shard_count(model), second};
    for (size_t i = 0; i < manifest->n_lines; i++)
        GK_TRY(want_line(&v, &manifest->lines[i], err));
    if (!v.same_split)
        GK_TRY(want_search(&v, &digests->pass, err));
    GK_TRY(gk_pass_run(&digests->pass, model, digests->options.threads, err));

    if (check_lines(&v) && v.same_split) { /* it may have been split again, at other places */
        GK_TRY(want_search(&v, second, err));
        GK_TRY(gk_pass_run(second, model, digests->options.threads, err));
        check_lines(&v);
    }
    status = check_coverage(&v, err);
    return status == GK_OK ? GK_OK : gk_fail_in(err, status, "manifest: %s", path);
}

gk_status gk_hash_verify(const gk_model *model, const char *manifest, const gk_hash_options *options, gk_digests **out,
                         gk_error *err)
{
    gk_pass second = {0};
    gk_status status = gk_digests_new(model, options, out, err);
    if (status == GK_OK)
        status = verify(*out, manifest, &second, err);
    gk_pass_free(&second);
    return gk_digests_keep_if_ok(out, status);
}
