#include "libgguf/check/check.h"
#include "libgguf/container/container.h"

static gk_status check_file(const gk_header *header, const char *path, gk_findings *findings, gk_error *err)
{
    gk_check_entries(header, path, findings);
    return gk_check_extents(header, path, findings, err);
}

/* Only the first shard says which runtime a model is for, so this check needs the whole model. */
static void check_tensor_limits(const gk_model *model, gk_findings *findings)
{
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(model, i)); i++) {
        const gk_refusal refusal = gk_tensor_refusal(tensor);
        if (refusal.cause)
            gk_report(findings, refusal.rule, gk_at_tensor(model, tensor), "%s", refusal.cause);
    }
}

static gk_status check_model(const gk_model *model, gk_findings *findings, gk_error *err)
{
    if (gk_model_condition(model) == GK_CONDITION_BROKEN)
        return GK_OK;
    if (gk_model_is_for_llama_cpp(model))
        check_tensor_limits(model, findings);
    const size_t n_before = gk_findings_count(findings, GK_SEVERITY_ERROR);
    GK_TRY(gk_check_foreign_shards(model, findings, err));
    if (gk_findings_count(findings, GK_SEVERITY_ERROR) == n_before) /* a foreign shard breaks the other rules too */
        GK_TRY(gk_check_outline(&(gk_outline){.model = model}, findings, err));
    return gk_findings_check(findings, err);
}

gk_status gk_model_open_checked(const char *path, const gk_transport *transport, gk_findings *findings, gk_model **out,
                                gk_error *err)
{
    const gk_model_audit audit = {findings, GK_CONDITION_BROKEN, check_file, transport};
    GK_TRY(gk_model_open_audited(path, &audit, out, err));
    const gk_status status = check_model(*out, findings, err);
    if (status != GK_OK) {
        gk_model_close(*out);
        *out = NULL;
    }
    return status;
}

gk_status gk_check_headers(const char *path, gk_findings *findings, gk_model **out, gk_error *err)
{
    gk_model *model;
    const gk_status status = gk_model_open_checked(path, NULL, findings, &model, err);
    const bool is_returned = out && model && gk_model_condition(model) == GK_CONDITION_SOUND;
    if (out)
        *out = is_returned ? model : NULL;
    if (!is_returned)
        gk_model_close(model);
    return status;
}
