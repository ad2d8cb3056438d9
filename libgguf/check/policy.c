/* Reads and applies a policy. Its file has lines of NAME = VALUE, and comments after "#". */
#include "libgguf/base/bounds.h"
#include "libgguf/base/buffer.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/sizes.h"
#include "libgguf/base/text.h"
#include "libgguf/container/types.h"
#include "libgguf/documents/textfile.h"
#include "libgguf/rules/findings.h"

#include <ggufkit/check.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VERSION "1"
#define RULE_PREFIX "rule."
#define SPACE " \t\f\v"
#define WRAPPING SPACE "\"'"
#define LIST_SEPARATORS WRAPPING ",;[]"

/* A limit of 0 is not set. */
struct gk_policy {
    gk_grade grades[GK_RULE_COUNT];
    uint64_t max_size;
    uint64_t max_file_size;
    double min_bpw;
    double max_bpw;
    bool limits_types;
    bool allows_type[GK_TYPE_ID_LIMIT];
    gk_buffer keys; /* the names of the required keys, each with its NUL */
    size_t n_keys;
};

/* Drops spaces and quotation marks from both ends. */
static char *trim(char *text)
{
    text += strspn(text, WRAPPING);
    for (size_t end = strlen(text); end > 0 && strchr(WRAPPING, text[end - 1]);)
        text[--end] = '\0';
    return text;
}

/* Turns "Max_Size" into "max-size", in any locale. */
static char *normalize(char *word)
{
    for (char *c = word; *c; c++)
        *c = (char)(*c == '_' ? '-' : *c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
    return word;
}

static gk_status read_size(const char *value, uint64_t *size, gk_error *err)
{
    if (!gk_parse_size(value, size) || *size == 0)
        return gk_fail(err, GK_ERR_FORMAT, "'%s' is not " GK_SIZE_EXAMPLES, value);
    return GK_OK;
}

/* Parses the number as a size in millions, since strtod() would follow the caller's locale. */
static gk_status read_bits(const char *value, double *bits, gk_error *err)
{
    char in_millions[32];
    uint64_t millionths = 0;
    if (snprintf(in_millions, sizeof in_millions, "%sM", value) >= (int)sizeof in_millions ||
        !gk_parse_size(in_millions, &millionths) || millionths == 0)
        return gk_fail(err, GK_ERR_FORMAT, "'%s' is not a number above 0, such as 4.5", value);
    *bits = (double)millionths / 1e6;
    return GK_OK;
}

static gk_status allow_type(gk_policy *policy, const char *name, gk_error *err)
{
    gk_type type;
    if (!gk_type_from_name(name, &type))
        return gk_fail(err, GK_ERR_FORMAT, "'%s' is not a tensor type, such as F32 or Q4_K", name);
    policy->limits_types = policy->allows_type[type] = true;
    return GK_OK;
}

static gk_status require_key(gk_policy *policy, const char *name, gk_error *err)
{
    if (policy->n_keys == GK_MAX_KEYS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "past the limit of %d keys", GK_MAX_KEYS);
    policy->n_keys++;
    gk_put_bytes(&policy->keys, name, strlen(name) + 1);
    return gk_buffer_check(&policy->keys, err);
}

typedef gk_status item_reader(gk_policy *policy, const char *item, gk_error *err);

static gk_status read_list(gk_policy *policy, char *value, item_reader *read, gk_error *err)
{
    char *rest;
    const char *item = strtok_r(value, LIST_SEPARATORS, &rest);
    if (!item)
        return gk_fail(err, GK_ERR_FORMAT, "the list is empty; it goes on the same line");
    for (; item; item = strtok_r(NULL, LIST_SEPARATORS, &rest))
        GK_TRY(read(policy, item, err));
    return GK_OK;
}

static gk_status set_twice(gk_error *err)
{
    return gk_fail(err, GK_ERR_FORMAT, "it is set twice");
}

static gk_status read_grade(gk_policy *policy, const char *id, const char *value, gk_error *err)
{
    size_t rule = 0;
    while (rule < GK_RULE_COUNT && strcmp(id, gk_rule_get(rule)->id) != 0)
        rule++;
    if (rule == GK_RULE_COUNT)
        return gk_fail(err, GK_ERR_FORMAT, "there is no such rule (`gk_rule_get` lists them)");
    gk_grade *grade = &policy->grades[rule];
    if (grade->is_set)
        return set_twice(err);
    *grade = (gk_grade){.is_set = true, .is_off = strcmp(value, "off") == 0};
    for (grade->severity = GK_SEVERITY_NOTE; grade->severity <= GK_SEVERITY_ERROR; grade->severity++)
        if (grade->is_off || strcmp(value, gk_severity_name(grade->severity)) == 0)
            return GK_OK;
    return gk_fail(err, GK_ERR_FORMAT, "'%s' is not error, warning, note or off", value);
}

static gk_status read_setting(gk_policy *policy, const char *name, char *value, gk_error *err)
{
    const struct {
        const char *name;
        uint64_t *size; /* one of these three is set */
        double *bits;
        item_reader *read_item;
    } settings[] = {
        {"max-size", .size = &policy->max_size},    {"max-file-size", .size = &policy->max_file_size},
        {"min-bpw", .bits = &policy->min_bpw},      {"max-bpw", .bits = &policy->max_bpw},
        {"allowed-types", .read_item = allow_type}, {"required-keys", .read_item = require_key},
    };
    for (size_t i = 0; i < GK_COUNT_OF(settings); i++) {
        if (strcmp(name, settings[i].name) != 0)
            continue;
        if (settings[i].size)
            return *settings[i].size ? set_twice(err) : read_size(value, settings[i].size, err);
        if (settings[i].bits)
            return *settings[i].bits > 0 ? set_twice(err) : read_bits(value, settings[i].bits, err);
        return read_list(policy, value, settings[i].read_item, err);
    }
    if (gk_skip_prefix(&name, RULE_PREFIX))
        return read_grade(policy, name, normalize(value), err);
    if (strcmp(name, "version") == 0)
        return set_twice(err);
    return gk_fail(err, GK_ERR_FORMAT,
                   "there is no such setting; they are max-size, max-file-size, min-bpw, max-bpw, allowed-types, "
                   "required-keys and " RULE_PREFIX "ID");
}

static gk_status read_line(gk_policy *policy, char *line, bool is_first, gk_error *err)
{
    char *separator = line + strcspn(line, "=:");
    if (!*separator)
        return gk_fail(err, GK_ERR_FORMAT, "'%.200s' is not NAME = VALUE", line);
    *separator = '\0';
    const char *name = normalize(trim(line));
    char *value = trim(separator + 1);
    if (!is_first)
        return gk_fail_in(err, read_setting(policy, name, value, err), "'%.200s'", name);
    if (strcmp(name, "version") != 0)
        return gk_fail(err, GK_ERR_FORMAT, "a policy starts with 'version = " VERSION "'");
    if (strcmp(value, VERSION) != 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "this release reads version " VERSION ", not '%.200s'", value);
    return GK_OK;
}

static gk_status read_lines(gk_policy *policy, char *text, gk_error *err)
{
    bool is_first = true;
    size_t number = 1;
    for (char *line = text, *end; (end = strchr(line, '\n')); line = end + 1, number++) {
        line[strcspn(line, "#\n")] = '\0';
        if (!line[strspn(line, SPACE)])
            continue;
        GK_TRY(gk_fail_in(err, read_line(policy, line, is_first, err), "line %zu", number));
        is_first = false;
    }
    if (is_first)
        return gk_fail(err, GK_ERR_FORMAT, "it is empty; a policy starts with 'version = " VERSION "'");
    if (policy->max_bpw > 0 && policy->min_bpw > policy->max_bpw)
        return gk_fail(err, GK_ERR_FORMAT, "min-bpw is above max-bpw");
    return GK_OK;
}

gk_status gk_policy_read(const char *path, gk_policy **out, gk_error *err)
{
    static const gk_text_kind kind = {.most_mib = 16, .name = "policy", .typed = true};
    gk_policy *policy = *out = calloc(1, sizeof *policy);
    if (!policy)
        return gk_fail_memory(err);
    char *text = NULL;
    gk_status status = gk_text_read(path, &kind, &text, NULL, err);
    if (status == GK_OK && (status = read_lines(policy, text, err)) != GK_OK)
        gk_fail_in(err, status, "policy: %s", path);
    free(text);
    if (status != GK_OK) {
        gk_policy_free(policy);
        *out = NULL;
    }
    return status;
}

void gk_policy_free(gk_policy *policy)
{
    if (policy)
        free(policy->keys.bytes);
    free(policy);
}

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

bool gk_policy_severity(const gk_policy *policy, const gk_rule *rule, gk_severity *out)
{
    *out = policy->grades[rule->index].severity;
    return policy->grades[rule->index].is_set && !policy->grades[rule->index].is_off;
}

gk_status gk_policy_apply(const gk_policy *policy, const gk_model *model, gk_findings *findings, gk_error *err)
{
    if (model) {
        check_sizes(policy, model, findings);
        check_tensors(policy, model, findings);
        const char *key = (const char *)policy->keys.bytes;
        for (size_t i = 0; i < policy->n_keys; i++, key += strlen(key) + 1)
            if (!gk_model_find_value(model, key))
                gk_report(findings, GK_RULE_POLICY_KEY, gk_at_key(model, key),
                          "it is missing, and is among required-keys");
    }
    gk_findings_regrade(findings, policy->grades);
    return gk_findings_check(findings, err);
}
