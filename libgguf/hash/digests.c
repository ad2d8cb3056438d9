#include "libgguf/hash/digests.h"

#include "libgguf/base/options.h"
#include "libgguf/container/model.h"

#include <stdlib.h>

gk_status gk_digests_new(const gk_model *model, const gk_hash_options *options, gk_digests **out, gk_error *err)
{
    gk_digests *digests = *out = calloc(1, sizeof *digests);
    if (!digests)
        return gk_fail_memory(err);
    digests->model = model;
    GK_TRY(gk_copy_options(&digests->options, sizeof digests->options, options, err));
    if (digests->options.algorithms >> GK_N_ALGORITHMS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "an algorithm is asked for that this release of ggufkit lacks");
    if (!digests->options.name)
        digests->options.name = gk_model_shard_path(model, 0);
    if (!digests->options.name[strspn(digests->options.name, " ")])
        return gk_fail(err, GK_ERR_ARGUMENT, "the model's name in the manifest is empty");
    return GK_OK;
}

gk_status gk_digests_reserve(gk_digests *digests, size_t capacity, gk_error *err)
{
    digests->items = calloc(capacity + 1, sizeof *digests->items);
    return digests->items ? GK_OK : gk_fail_memory(err);
}

gk_status gk_digests_keep_if_ok(gk_digests **digests, gk_status status)
{
    if (status != GK_OK) {
        gk_digests_free(*digests);
        *digests = NULL;
    }
    return status;
}

void gk_digests_free(gk_digests *digests)
{
    if (!digests)
        return;
    for (size_t i = 0; i < digests->n_paths; i++)
        free(digests->paths[i]);
    free(digests->paths);
    gk_manifest_free(&digests->manifest);
    gk_pass_free(&digests->pass);
    free(digests->items);
    free(digests);
}

const gk_digest *gk_digests_get(const gk_digests *digests, size_t index)
{
    return index < digests->count ? &digests->items[index] : NULL;
}

bool gk_digests_match(const gk_digests *digests)
{
    bool any_matches = false;
    for (size_t i = 0; i < digests->count; i++) {
        if (digests->items[i].verdict > GK_DIGEST_MATCHES)
            return false;
        any_matches |= digests->items[i].verdict == GK_DIGEST_MATCHES;
    }
    return any_matches;
}

size_t gk_digests_unknown_lines(const gk_digests *digests, size_t *first)
{
    *first = digests->manifest.first_unknown;
    return digests->manifest.n_unknown;
}

gk_status gk_digests_format(const gk_digests *digests, char **out, gk_error *err)
{
    *out = NULL;
    if (digests->manifest.lines)
        return gk_fail(err, GK_ERR_ARGUMENT, "the result of a verification is no manifest");
    gk_buffer text = {0};
    for (size_t i = 0; i < digests->count; i++)
        gk_manifest_put_line(&text, &digests->items[i]);
    gk_put_bytes(&text, "", 1);
    if (gk_buffer_check(&text, err) != GK_OK) {
        free(text.bytes);
        return gk_fail_in(err, text.status, "%s: the manifest", gk_model_shard_path(digests->model, 0));
    }
    *out = (char *)text.bytes;
    return GK_OK;
}

gk_status gk_digests_save(const gk_digests *digests, const char *path, const gk_output_options *options, gk_error *err)
{
    gk_output_options guarded;
    GK_TRY(gk_copy_options(&guarded, sizeof guarded, options, err));
    guarded.size = sizeof guarded;
    GK_TRY(gk_output_check(path, &(gk_output_options){sizeof guarded, guarded.force, digests->model, NULL}, err));

    GK_TRY(gk_model_check_unchanged(digests->model, err));
    char *text;
    gk_status status = gk_digests_format(digests, &text, err);
    if (text)
        status = gk_output_save(path, text, strlen(text), &guarded, err);
    free(text);
    return status;
}
