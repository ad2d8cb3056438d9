#include "libgguf/base/pattern.h"

#include "libgguf/base/error.h"

#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct gk_pattern {
    pcre2_code *code;
    pcre2_match_data *match;
};

static gk_status fail(const char *place, int code, gk_error *err)
{
    if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_NOMEMORY)
        return gk_fail_memory(err);
    PCRE2_UCHAR reason[160];
    pcre2_get_error_message(code, reason, sizeof reason);
    return gk_fail(err, GK_ERR_ARGUMENT, "%s: %s", place, (const char *)reason);
}

gk_status gk_pattern_new(const char *text, size_t length, bool any_case, gk_pattern **out, gk_error *err)
{
    *out = NULL;
    gk_pattern *pattern = calloc(1, sizeof *pattern);
    if (!pattern)
        return gk_fail_memory(err);
    int code;
    PCRE2_SIZE offset;
    const uint32_t flags = PCRE2_DOLLAR_ENDONLY | (any_case ? PCRE2_CASELESS : 0);
    pattern->code = pcre2_compile((PCRE2_SPTR)text, length, flags, &code, &offset, NULL);
    pattern->match = pcre2_match_data_create(1, NULL);
    if (pattern->code && pattern->match) {
        *out = pattern;
        return GK_OK;
    }
    const gk_status status = pattern->code ? gk_fail_memory(err) : fail("bad pattern", code, err);
    gk_pattern_free(pattern);
    return status;
}

gk_status gk_pattern_search(gk_pattern *pattern, const char *name, bool *found, gk_error *err)
{
    const int code = pcre2_match(pattern->code, (PCRE2_SPTR)name, strlen(name), 0, 0, pattern->match, NULL);
    *found = code >= 0;
    return *found || code == PCRE2_ERROR_NOMATCH ? GK_OK : fail(name, code, err);
}

void gk_pattern_free(gk_pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_match_data_free(pattern->match);
    pcre2_code_free(pattern->code);
    free(pattern);
}
