#include "libgguf/arch/roles.h"
#include "libgguf/base/names.h"
#include "libgguf/check/check.h"
#include "libgguf/container/keys.h"

#include <inttypes.h>
#include <string.h>

/* Returns the dimension that equals the model's width in most architectures, or 0 if the tensor has none. */
static uint64_t width_of(const gk_tensor *tensor)
{
    const gk_role role = gk_role_of(tensor->name);
    if (role == GK_ROLE_OTHER || role == GK_ROLE_DELICATE || !gk_is_weight(tensor->name))
        return 0;
    return tensor->shape[role == GK_ROLE_ATTN_OUTPUT || role == GK_ROLE_FFN_DOWN ? 1 : 0];
}

static const char *kind_of(const gk_tensor *tensor)
{
    return gk_role_of(tensor->name) == GK_ROLE_OUTPUT ? "token_embd.weight" : gk_name_in_layer(tensor->name);
}

/* A shard is foreign if none of its tensors has the model's width, although a tensor of the same kind has that width in
 * another shard. `wide_kinds` holds the kinds of tensor that have the model's width somewhere. */
static void check_shard(const gk_model *model, gk_span shard, uint64_t width, const gk_names *wide_kinds,
                        gk_findings *findings)
{
    const gk_tensor *misfit = NULL;
    for (size_t i = shard.first; i < shard.end; i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        const uint64_t found = width_of(tensor);
        if (found == width)
            return;
        if (!misfit && found && gk_names_find(wide_kinds, kind_of(tensor), strlen(kind_of(tensor))) != GK_NOT_FOUND)
            misfit = tensor;
    }
    if (misfit)
        gk_report(findings, GK_RULE_SHARD_FOREIGN, gk_at_tensor(model, misfit),
                  "its width is %" PRIu64 ", but %s gives %" PRIu64 ": the two are shards of different models",
                  width_of(misfit), gk_model_shard_path(model, 0), width);
}

gk_status gk_check_foreign_shards(const gk_model *model, gk_findings *findings, gk_error *err)
{
    const uint64_t width = gk_value_uint_or(gk_model_arch_value(model, "embedding_length"), 0);
    if (width == 0 || gk_model_shard_count(model) == 1)
        return GK_OK;
    gk_names wide_kinds = {0};
    gk_status status = GK_OK;
    for (size_t i = 0; status == GK_OK && i < gk_model_tensor_count(model); i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        if (width_of(tensor) == width)
            status = gk_names_put(&wide_kinds, kind_of(tensor), strlen(kind_of(tensor)), i, err);
    }
    for (gk_span shard = {0}; status == GK_OK && gk_next_shard(model, &shard);)
        check_shard(model, shard, width, &wide_kinds, findings);
    gk_names_free(&wide_kinds);
    return status == GK_OK ? gk_findings_check(findings, err) : status;
}
