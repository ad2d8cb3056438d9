#include "libgguf/check/check.h"

#include "libgguf/check/model.h"

#include <inttypes.h>

static bool is_for_llama_cpp(const gk_outline *outline)
{
    const gk_arch *arch = gk_arch_find(gk_outline_value(outline, GK_KEY_ARCHITECTURE));
    if (arch->layer || gk_is_lora(outline))
        return true;
    if (gk_value_is(gk_outline_value(outline, "general.type"), "adapter"))
        return false;
    return gk_companion_of(outline) || gk_outline_value(outline, "tokenizer.ggml.model") ||
           gk_outline_value(outline, "tokenizer.ggml.tokens");
}

bool gk_model_is_for_llama_cpp(const gk_model *model)
{
    return is_for_llama_cpp(&(gk_outline){.model = model});
}

static void report_mtp_layers(gk_model_check *check)
{
    if (check->hparams.n_mtp_layers > 0 && !check->hparams.arch->layer)
        GK_REPORT_KEY(check, GK_RULE_UNCHECKED_LAYERS, GK_ARCH_KEY(check, "nextn_predict_layers"),
                      "it is %" PRIu32 ", and the tensors of that many layers at the end are not checked",
                      check->hparams.n_mtp_layers);
}

static gk_status check_all(gk_model_check *check, gk_error *err)
{
    const bool has_tokens = gk_outline_value(check->outline, "tokenizer.ggml.tokens") != NULL;
    const gk_arch *companion = gk_companion_of(check->outline);
    if (gk_is_lora(check->outline)) {
        GK_REPORT_KEY(check, GK_RULE_NOT_A_MODEL, NULL, "this is an adapter, so the rules for adapters apply");
        gk_check_adapter(check);
        return GK_OK;
    }
    if (gk_is_projector(check->outline)) {
        GK_REPORT_KEY(check, GK_RULE_NOT_A_MODEL, NULL, "this is a projector, so the rules for projectors apply");
        return gk_check_projector(check, err);
    }
    if (companion) {
        GK_REPORT_KEY(check, GK_RULE_NOT_A_MODEL, NULL, "this is %s, so the rules for models do not apply",
                      companion->companion);
        return GK_OK;
    }
    if (has_tokens && !gk_outline_tensor(check->outline, 0)) {
        GK_REPORT_KEY(check, GK_RULE_NOT_A_MODEL, NULL,
                      "this is a vocabulary with no tensors, so only its tokenizer is checked");
        return gk_check_tokenizer(check, err);
    }
    gk_check_architecture(check, has_tokens);
    if (!is_for_llama_cpp(check->outline))
        return GK_OK;
    report_mtp_layers(check);
    gk_check_keys(check);
    gk_check_hparams(check);
    GK_TRY(gk_check_hadamard(check, err));
    GK_TRY(gk_check_tokenizer(check, err));
    return gk_check_tensors(check, err);
}

gk_status gk_check_outline(const gk_outline *outline, gk_findings *findings, gk_error *err)
{
    gk_model_check check = {.outline = outline, .findings = findings};
    gk_hparams_of(outline, &check.hparams);
    GK_TRY(check_all(&check, err));
    return gk_findings_check(findings, err);
}
