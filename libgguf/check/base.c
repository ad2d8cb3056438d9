/* Checks that a projector or an adapter fits the model that it is used with. */
#include "libgguf/check/model.h"

#include <ggufkit/check.h>

static const char *path_of(const gk_model_check *check)
{
    return gk_model_shard_path(check->outline->model, 0);
}

static gk_status check_pair(gk_model_check *check, const gk_model_check *base, gk_error *err)
{
    const gk_arch *kind = gk_companion_of(base->outline);
    if (kind)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: `base` needs a model, and this is %s", path_of(base),
                       kind->companion);
    if (!base->hparams.width)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: `base` needs a model, and this file has no embedding_length",
                       path_of(base));
    if (gk_is_lora(check->outline)) {
        gk_check_adapter_base(check, base);
        return GK_OK;
    }
    kind = gk_companion_of(check->outline);
    if (gk_is_projector(check->outline)) {
        gk_check_projector_base(check, base);
        return GK_OK;
    }
    if (kind && kind->name)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it has none of the keys of llama.cpp's projectors", path_of(check));
    return gk_fail(err, GK_ERR_ARGUMENT, "%s: `base` is for a projector or an adapter, and this is %s", path_of(check),
                   kind ? kind->companion : "a model");
}

gk_status gk_check_base(const gk_model *companion, const gk_model *base, gk_findings *findings, gk_error *err)
{
    gk_model_check check = {.outline = &(gk_outline){.model = companion}, .findings = findings};
    gk_model_check of_base = {.outline = &(gk_outline){.model = base}};
    gk_hparams_of(check.outline, &check.hparams);
    gk_hparams_of(of_base.outline, &of_base.hparams);
    GK_TRY(check_pair(&check, &of_base, err));
    return gk_findings_check(findings, err);
}
