/* The findings of an audit, and the rules that they come from. */
#ifndef GGUFKIT_FINDINGS_H
#define GGUFKIT_FINDINGS_H

#include <ggufkit/base.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum gk_severity {
    GK_SEVERITY_NOTE = 0,
    GK_SEVERITY_WARNING = 1,
    GK_SEVERITY_ERROR = 2,
} gk_severity;

/* Returns "note", "warning" or "error". */
GK_API const char *gk_severity_name(gk_severity severity);

/* Every rule's index is below this, in later releases too, so that a program can keep an array with an item for each.
 */
#define GK_MAX_RULES 512

/* Only the library makes these, so later releases may add fields at the end. */
typedef struct gk_rule {
    const char *id;       /* "duplicate-key"; it never changes its meaning */
    gk_severity severity; /* unless a policy sets another */
    const char *cause;
    const char *remedy;
    uint32_t index;     /* for gk_rule_get(); it may change between releases */
    bool reads_weights; /* only the checks of <ggufkit/deep.h> apply it */
} gk_rule;

/* Only the library makes these, so later releases may add fields at the end. */
typedef struct gk_finding {
    const gk_rule *rule;
    gk_severity severity;
    const char *file;   /* these three are as the caller or the file gave them, and NULL if there is none */
    const char *tensor; /* never both a tensor and a key */
    const char *key;
    const char *message; /* what is wrong there, with control characters escaped */
} gk_finding;

/* A list that audits add to. One thread at a time may use it. */
typedef struct gk_findings gk_findings;

GK_API gk_status gk_findings_new(gk_findings **out, gk_error *err);

/* Accepts NULL. */
GK_API void gk_findings_free(gk_findings *findings);

/* Returns the findings in the order found, and NULL past the last. A finding lasts as long as its list, unless a policy
 * drops it. */
GK_API const gk_finding *gk_findings_get(const gk_findings *findings, size_t index);

/* Counts the findings of one severity. */
GK_API size_t gk_findings_count(const gk_findings *findings, gk_severity severity);

/* Lists every rule of this release, and returns NULL past the last. */
GK_API const gk_rule *gk_rule_get(size_t index);

#ifdef __cplusplus
}
#endif

#endif
