/* Checks a model from its headers. <ggufkit/deep.h> has the rules that read its weights. */
#ifndef GGUFKIT_CHECK_H
#define GGUFKIT_CHECK_H

#include <ggufkit/findings.h>
#include <ggufkit/transport.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Applies the container's and the model's rules to a file, or to every shard of its model, and adds to `findings`.
 * A damaged file and a missing shard are findings. It fails only if a file cannot be read or memory runs out, and the
 * findings up to then stay in the list.
 *
 * `out` may be NULL. If not, *out is what gk_model_open() would give: NULL if the damage is too great for that. */
GK_API gk_status gk_check_headers(const char *path, gk_findings *findings, gk_model **out, gk_error *err);

/* How much of a damaged model can be used. The values are in order, from best to worst. */
typedef enum gk_condition {
    GK_CONDITION_SOUND = 0,     /* gk_model_open() would open it */
    GK_CONDITION_MISPLACED = 1, /* keys and tensors can be listed, but data overlaps, is unaligned or is cut short */
    GK_CONDITION_BROKEN = 2,    /* ask only for the count and paths of its shards, and gk_model_has_shard() */
} gk_condition;

GK_API gk_condition gk_model_condition(const gk_model *model);

/* Opens a model in any condition, and adds the findings of gk_check_headers(). It reads URLs through `transport`, which
 * may be NULL. The caller closes *out, which is NULL only on failure. */
GK_API gk_status gk_model_open_checked(const char *name, const gk_transport *transport, gk_findings *findings,
                                       gk_model **out, gk_error *err);

/* As gk_model_open_with(), but it also opens a model that is GK_CONDITION_MISPLACED, of which reading a tensor may
 * fail. It applies only the rules on where the data lies in the files, and adds their findings to `findings`. */
GK_API gk_status gk_model_open_extents(const char *name, const gk_transport *transport, gk_findings *findings,
                                       gk_model **out, gk_error *err);

/* Adds a finding for each way in which a projector or a LoRA adapter does not fit the model `base`. It reads only
 * headers, and neither may be GK_CONDITION_BROKEN. The faults that either file has on its own are left to
 * gk_check_headers(). It fails if `companion` is another kind of file, or if `base` is no model. */
GK_API gk_status gk_check_base(const gk_model *companion, const gk_model *base, gk_findings *findings, gk_error *err);

/* Limits and severities, from a text file that the manual describes. Any number of threads may share one. */
typedef struct gk_policy gk_policy;

/* Fails, naming the line, for a setting, a rule or a value that this release does not know. */
GK_API gk_status gk_policy_read(const char *path, gk_policy **out, gk_error *err);

/* Accepts NULL. */
GK_API void gk_policy_free(gk_policy *policy);

/* Gives the severity that the policy sets for a rule. Returns false if the policy omits the rule or turns it off. */
GK_API bool gk_policy_severity(const gk_policy *policy, const gk_rule *rule, gk_severity *out);

/* Call this after the other checks. It adds a finding for each limit that `model` exceeds; `model` may be NULL. It then
 * gives every finding in the list the policy's severity, and frees the findings of rules that the policy turns off. */
GK_API gk_status gk_policy_apply(const gk_policy *policy, const gk_model *model, gk_findings *findings, gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
