/* What the targets share, and libFuzzer's way in. */
#include "tests/fuzz/targets.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    fuzz_target *run;
} targets[] = {
    {"gguf", fuzz_gguf},           {"gzip", fuzz_gzip},         {"imatrix", fuzz_imatrix},
    {"policy", fuzz_policy},       {"recipe", fuzz_recipe},     {"safetensors", fuzz_safetensors},
    {"tokenizer", fuzz_tokenizer}, {"template", fuzz_template}, {"view", fuzz_view},
    {"settings", fuzz_settings},   {"journal", fuzz_journal},   {"ledger", fuzz_ledger},
    {"receipt", fuzz_receipt},
};

fuzz_target *chosen_target(void)
{
    const char *name = getenv("GGUFKIT_FUZZ_TARGET");
    for (size_t i = 0; name && i < GK_COUNT_OF(targets); i++)
        if (strcmp(name, targets[i].name) == 0)
            return targets[i].run;
    fputs("GGUFKIT_FUZZ_TARGET must name a target\n", stderr);
    exit(2);
}

void fail_requirement(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: not so: %s\n", file, line, condition);
    abort();
}

void require_message(const char *message)
{
    const size_t length = strlen(message);
    REQUIRE(length > 0);
    for (size_t at = 0, n; at < length; at += n) {
        uint32_t code = 0;
        n = gk_utf8_decode(message + at, length - at, &code);
        REQUIRE(n > 0 && !gk_is_control(code));
    }
}

bool succeeded(gk_status status, const gk_error *err)
{
    if (status != GK_OK) {
        REQUIRE(status != GK_ERR_MEMORY && err->status == status);
        require_message(err->message);
    }
    return status == GK_OK;
}

gk_findings *new_findings(void)
{
    gk_findings *findings;
    REQUIRE(gk_findings_new(&findings, NULL) == GK_OK);
    return findings;
}

void finish_findings(gk_findings *findings)
{
    const gk_finding *finding;
    for (size_t i = 0; (finding = gk_findings_get(findings, i)); i++)
        require_message(finding->message);
    gk_findings_free(findings);
}

const gk_model *fixed_model(void)
{
    static gk_model *model;
    const char *path = model ? NULL : getenv("GGUFKIT_FUZZ_MODEL");
    REQUIRE(model || (path && gk_model_open(path, &model, NULL) == GK_OK));
    return model;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static fuzz_target *run;
    run = run ? run : chosen_target();
    run(data, size);
    return 0;
}
