#include "libgguf/rules/findings.h"

#include "libgguf/base/grow.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static const gk_rule rules[] = {
#define RULE(name, id, severity, cause, remedy)                                                                        \
    {id, GK_SEVERITY_##severity, cause, remedy, GK_RULE_##name, GK_RULE_##name >= GK_RULE_NON_FINITE},
#include "libgguf/rules/all.h"
#undef RULE
};
_Static_assert(GK_RULE_COUNT <= GK_MAX_RULES, "programs size their arrays by GK_MAX_RULES");

struct gk_findings {
    gk_finding **items; /* each is one allocation with its strings */
    size_t count;
    bool is_incomplete;
};

const gk_rule *gk_rule_get(size_t index)
{
    return index < GK_RULE_COUNT ? &rules[index] : NULL;
}

const char *gk_severity_name(gk_severity severity)
{
    return severity == GK_SEVERITY_ERROR ? "error" : severity == GK_SEVERITY_WARNING ? "warning" : "note";
}

gk_status gk_findings_new(gk_findings **out, gk_error *err)
{
    *out = calloc(1, sizeof **out);
    return *out ? GK_OK : gk_fail_memory(err);
}

void gk_findings_free(gk_findings *findings)
{
    if (!findings)
        return;
    for (size_t i = 0; i < findings->count; i++)
        free(findings->items[i]);
    free(findings->items);
    free(findings);
}

const gk_finding *gk_findings_get(const gk_findings *findings, size_t index)
{
    return index < findings->count ? findings->items[index] : NULL;
}

size_t gk_findings_count(const gk_findings *findings, gk_severity severity)
{
    size_t count = 0;
    for (size_t i = 0; i < findings->count; i++)
        count += findings->items[i]->severity == severity;
    return count;
}

size_t gk_findings_total(const gk_findings *findings)
{
    return findings->count;
}

void gk_findings_regrade(gk_findings *findings, const gk_grade grades[GK_RULE_COUNT])
{
    size_t n_kept = 0;
    for (size_t i = 0; i < findings->count; i++) {
        gk_finding *finding = findings->items[i];
        const gk_grade grade = grades[finding->rule->index];
        if (grade.is_set)
            finding->severity = grade.severity;
        if (grade.is_off)
            free(finding);
        else
            findings->items[n_kept++] = finding;
    }
    findings->count = n_kept;
}

static size_t size_of(const char *text)
{
    return text ? strlen(text) + 1 : 0;
}

static const char *keep(char **room, const char *text)
{
    const char *copy = text ? memcpy(*room, text, size_of(text)) : NULL;
    *room += size_of(text);
    return copy;
}

void gk_report(gk_findings *findings, gk_rule_id rule, gk_where where, const char *format, ...)
{
    gk_error text;
    va_list args;
    va_start(args, format);
    gk_vfail(&text, GK_ERR_FORMAT, format, args);
    va_end(args);

    const size_t n_bytes = size_of(where.file) + size_of(where.tensor) + size_of(where.key) + size_of(text.message);
    gk_finding **items = gk_grow(findings->items, findings->count, sizeof(gk_finding *));
    findings->items = items ? items : findings->items;
    gk_finding *finding = items ? malloc(sizeof *finding + n_bytes) : NULL;
    if (!finding) {
        findings->is_incomplete = true;
        return;
    }
    char *room = (char *)(finding + 1);
    *finding = (gk_finding){.rule = &rules[rule], .severity = rules[rule].severity};
    finding->file = keep(&room, where.file);
    finding->tensor = keep(&room, where.tensor);
    finding->key = keep(&room, where.key);
    finding->message = keep(&room, text.message);
    findings->items[findings->count++] = finding;
}

gk_status gk_findings_check(const gk_findings *findings, gk_error *err)
{
    return findings->is_incomplete ? gk_fail_memory(err) : GK_OK;
}

const gk_finding *gk_findings_first_error(const gk_findings *findings)
{
    for (size_t i = 0; i < findings->count; i++)
        if (findings->items[i]->severity == GK_SEVERITY_ERROR)
            return findings->items[i];
    return NULL;
}

gk_status gk_fail_finding(gk_error *err, const gk_finding *finding, const char *advice)
{
    const gk_status status = gk_fail(err, GK_ERR_FORMAT, "%s [%s]%s", finding->message, finding->rule->id, advice);
    if (finding->tensor)
        return gk_fail_in(err, status, "tensor '%s'", finding->tensor);
    return finding->key ? gk_fail_in(err, status, "key '%s'", finding->key) : status;
}
