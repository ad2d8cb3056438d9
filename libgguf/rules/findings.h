/* Adding to a list of findings. */
#ifndef GK_LIBGGUF_RULES_FINDINGS_H
#define GK_LIBGGUF_RULES_FINDINGS_H

#include "libgguf/base/error.h"

#include <ggufkit/findings.h>
#include <ggufkit/gguf.h>

typedef enum gk_rule_id {
#define RULE(name, id, severity, cause, remedy) GK_RULE_##name,
#include "libgguf/rules/all.h"
#undef RULE
    GK_RULE_COUNT
} gk_rule_id;

/* The place of a finding. Any field may be NULL. */
typedef struct gk_where {
    const char *file;
    const char *tensor;
    const char *key;
} gk_where;

static inline gk_where gk_at_tensor(const gk_model *model, const gk_tensor *tensor)
{
    return (gk_where){.file = gk_model_shard_path(model, tensor->shard), .tensor = tensor->name};
}

/* A NULL key stands for the model as a whole. */
static inline gk_where gk_at_key(const gk_model *model, const char *key)
{
    return (gk_where){.file = gk_model_shard_path(model, 0), .key = key};
}

/* Adds a finding, and copies its strings. The message leaves out the place, and is escaped as gk_fail()'s is. If memory
 * runs out the list remembers it, so a caller may add many and then call gk_findings_check() once. */
void gk_report(gk_findings *findings, gk_rule_id rule, gk_where where, const char *format, ...) GK_PRINTF(4, 5);

gk_status gk_findings_check(const gk_findings *findings, gk_error *err);

/* Returns NULL if no finding is an error. */
const gk_finding *gk_findings_first_error(const gk_findings *findings);

/* Fails with the finding's tensor or key, its message, its rule and then `advice`. The caller adds the file. */
gk_status gk_fail_finding(gk_error *err, const gk_finding *finding, const char *advice);

/* Counts the findings of all severities. */
size_t gk_findings_total(const gk_findings *findings);

/* The severity that a policy gives a rule. */
typedef struct gk_grade {
    bool is_set;
    bool is_off;
    gk_severity severity;
} gk_grade;

/* Changes severities, and frees the findings of rules that are off. The rest keep their order. */
void gk_findings_regrade(gk_findings *findings, const gk_grade grades[GK_RULE_COUNT]);

#endif
