#include "libgguf/check/policy.h"

#include <inttypes.h>

static void check_sizes(const gk_policy *policy, const gk_model *model, gk_findings *findings)
{
    uint64_t total = 0;
    for (size_t i = 0; i < gk_model_shard_count(model); i++) {
        const uint64_t size = gk_model_shard_size(model, i);
        total += size;
        if (policy->max_file_size && size > policy->max_file_size)
            gk_report(findings, GK_RULE_POLICY_SIZE, (gk_where){.file = gk_model_shard_path(model, i)},
                      "the file has %" PRIu64 " bytes, and max-file-size is %" PRIu64, size, policy->max_file_size);
    }
    if (policy->max_size && total > policy->max_size)
        gk_report(findings, GK_RULE_POLICY_SIZE, gk_at_key(model, NULL),
                  "the model has %" PRIu64 " bytes, and max-size is %" PRIu64, total, policy->max_size);
}

static void check_tensors(const gk_policy *policy, const gk_model *model, gk_findings *findings)
{
    double n_bits = 0;
    double n_weights = 0;
    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        const char *type = gk_type_name(tensor->type);
        n_bits += 8 * (double)tensor->n_bytes;
        n_weights += (double)tensor->n_weights;
        if (policy->limits_types && !(type && policy->allows_type[tensor->type]))
            gk_report(findings, GK_RULE_POLICY_TYPE, gk_at_tensor(model, tensor),
                      "its type, %s, is not among allowed-types", type ? type : "which is unknown");
    }
    if (n_weights == 0)
        return;
    const double bpw = n_bits / n_weights;
    const bool is_over = policy->max_bpw > 0 && bpw > policy->max_bpw;
    if (is_over || bpw < policy->min_bpw)
        gk_report(findings, GK_RULE_POLICY_BPW, gk_at_key(model, NULL),
                  "the model has %g bits per weight, and %s is %g", bpw, is_over ? "max-bpw" : "min-bpw",
                  is_over ? policy->max_bpw : policy->min_bpw);
}

bool gk_policy_grades(const gk_policy *policy, const gk_rule *rule)
{
    return policy->grades[rule->index].is_set && !policy->grades[rule->index].is_off;
}

gk_status gk_policy_apply(const gk_policy *policy, const gk_model *model, gk_findings *findings, gk_error *err)
{
    if (model) {
        check_sizes(policy, model, findings);
        check_tensors(policy, model, findings);
        for (size_t i = 0; i < policy->n_keys; i++)
            if (!gk_model_find_value(model, policy->keys[i]))
                gk_report(findings, GK_RULE_POLICY_KEY, gk_at_key(model, policy->keys[i]),
                          "it is missing, and is among required-keys");
    }
    gk_findings_regrade(findings, policy->grades);
    return gk_findings_check(findings, err);
}
