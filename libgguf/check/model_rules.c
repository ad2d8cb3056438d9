#include "libgguf/check/model_rules.h"

#include "libgguf/base/checked.h"
#include "libgguf/check/model.h"
#include "libgguf/container/keys.h"

#include <inttypes.h>

static bool is_for_llama_cpp(const gk_outline *outline)
{
    const gk_arch *arch = gk_arch_find(gk_outline_value(outline, GK_KEY_ARCHITECTURE));
    if (gk_arch_coverage(arch) >= GK_COVERAGE_LAYERS || gk_is_lora(outline))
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

/* Other programs keep tensors in GGUF with no keys at all, so only what has a vocabulary must name an architecture. */
static void judge_architecture(gk_judge *judge, bool has_tokens)
{
    const gk_where where = gk_judge_at_key(judge, GK_KEY_ARCHITECTURE);
    gk_string name;
    if (!gk_value_string(gk_judge_key(judge, GK_KEY_ARCHITECTURE, GK_KIND_STRING, has_tokens), &name)) {
        if (!has_tokens && !gk_outline_value(judge->outline, GK_KEY_ARCHITECTURE))
            gk_report(judge->findings, GK_RULE_UNKNOWN_ARCHITECTURE, where,
                      "it is missing, so this is no model for llama.cpp, and only the general rules apply");
    } else if (!judge->hparams.arch->name && gk_arch_coverage(gk_arch_find_in_any_case(name)) >= GK_COVERAGE_LAYERS) {
        gk_report(judge->findings, GK_RULE_BAD_HYPERPARAMETER, where, "llama.cpp knows it only as '%s'",
                  gk_arch_find_in_any_case(name)->name);
    } else if (!judge->hparams.arch->layer) {
        gk_report(judge->findings, GK_RULE_UNKNOWN_ARCHITECTURE, where,
                  "the tensors of '%.*s' are not known, so only the general rules apply", (int)gk_min(name.length, 100),
                  name.data);
    }
}

static void note_mtp(gk_judge *judge)
{
    char key[GK_ARCH_KEY_BYTES];
    if (judge->hparams.n_mtp_layers > 0)
        gk_report(judge->findings, GK_RULE_UNCHECKED_LAYERS, gk_judge_at_arch_key(judge, "nextn_predict_layers", key),
                  "it is %" PRIu32 ", and the tensors of that many layers at the end are not checked",
                  judge->hparams.n_mtp_layers);
}

static gk_status judge_all(gk_judge *judge, gk_error *err)
{
    const bool has_tokens = gk_outline_value(judge->outline, "tokenizer.ggml.tokens") != NULL;
    const gk_arch *companion = gk_companion_of(judge->outline);
    if (gk_is_lora(judge->outline)) {
        gk_report(judge->findings, GK_RULE_NOT_A_MODEL, gk_judge_at_key(judge, NULL),
                  "this is an adapter, and whether it fits its base model is not checked");
        gk_judge_adapter(judge);
        return GK_OK;
    }
    if (companion) {
        gk_report(judge->findings, GK_RULE_NOT_A_MODEL, gk_judge_at_key(judge, NULL),
                  "this is %s, so the rules for models do not apply", companion->companion);
        return GK_OK;
    }
    if (has_tokens && !gk_outline_tensor(judge->outline, 0)) {
        gk_report(judge->findings, GK_RULE_NOT_A_MODEL, gk_judge_at_key(judge, NULL),
                  "this is a vocabulary with no tensors, so only its tokenizer is checked");
        return gk_judge_tokenizer(judge, err);
    }
    judge_architecture(judge, has_tokens);
    if (!is_for_llama_cpp(judge->outline))
        return GK_OK;
    note_mtp(judge);
    gk_judge_keys(judge);
    gk_judge_hparams(judge);
    GK_TRY(gk_judge_hadamard(judge, err));
    GK_TRY(gk_judge_tokenizer(judge, err));
    return gk_judge_tensors(judge, err);
}

gk_status gk_check_outline(const gk_outline *outline, gk_findings *findings, gk_error *err)
{
    gk_judge judge = {.outline = outline, .findings = findings};
    gk_hparams_of(outline, &judge.hparams);
    GK_TRY(judge_all(&judge, err));
    return gk_findings_check(findings, err);
}

gk_status gk_check_model_rules(const gk_model *model, gk_findings *findings, gk_error *err)
{
    return gk_check_outline(&(gk_outline){.model = model}, findings, err);
}
