/* A chat template: alone, and then as a key of the fixed model, which also has its markers looked up. */
#include "libgguf/check/check.h"
#include "libgguf/template/syntax.h"
#include "tests/fuzz/targets.h"

bool fuzz_template(const uint8_t *data, size_t size)
{
    const gk_string source = {(const char *)data, size};
    gk_error err;
    const bool is_sound = succeeded(gk_template_check(source, &err), &err);

    gk_writer *keys;
    REQUIRE(gk_writer_new(&keys, NULL) == GK_OK && gk_writer_copy_keys(keys, fixed_model(), NULL) == GK_OK);
    REQUIRE(gk_writer_set(keys, "tokenizer.chat_template", GK_VALUE_STRING, &source, NULL) == GK_OK);
    gk_findings *findings = new_findings();
    REQUIRE(gk_check_outline(&(gk_outline){.model = fixed_model(), .keys = keys}, findings, NULL) == GK_OK);
    REQUIRE(gk_findings_count(findings, GK_SEVERITY_ERROR) == (is_sound ? 0 : 1));
    finish_findings(findings);
    gk_writer_free(keys);
    return is_sound;
}
