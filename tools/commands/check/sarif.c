/* A report in SARIF 2.1.0, with the fields that GitHub's code scanning asks for. */
#include "libgguf/base/paths.h"
#include "tools/commands/check/report.h"

#include "tools/cli/findings.h"
#include "tools/cli/json.h"
#include "tools/cli/options.h"
#include "tools/cli/print.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define SCHEMA "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
#define URI_SAFE "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~/"

/* Makes a path relative. Reports get uploaded, so they must show no folder outside the working directory. */
static const char *relative_part(const char *path)
{
    char folder[PATH_MAX];
    if (path[0] != '/')
        return path;
    const size_t length = getcwd(folder, sizeof folder) ? strlen(folder) : 0;
    return length && strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : gk_path_base(path);
}

/* Makes a relative URI, because that is how a service finds a file in its checkout. A URL also becomes a relative path,
 * such as hf/owner/name/model.gguf, because GitHub rejects a whole report if one URI has another scheme than the
 * checkout. */
static json_t *uri_of(const char *path)
{
    char *uri = malloc(3 * strlen(path) + sizeof "%00");
    if (!uri)
        return NULL;
    char *next = stpcpy(uri, "");
    path = relative_part(path);
    while (path[0] == '.' && path[1] == '/')
        path += 1 + strspn(path + 1, "/");
    if (gk_name_is_url(path)) {
        while (*path != ':')
            *next++ = *path++;
        path += strlen(":/");
    }
    for (; *path; path++)
        next += snprintf(next, sizeof "%00", strchr(URI_SAFE, *path) ? "%c" : "%%%02X", (unsigned char)*path);
    json_t *string = json_string(uri);
    free(uri);
    return string;
}

/* In a SARIF message, braces make a placeholder and "[text](target)" makes a link. This escapes both, so that a name
 * from a file stays text. */
static json_t *message_of(gk_error text)
{
    char plain[2 * sizeof text.message];
    size_t length = 0;
    for (const char *c = text.message; *c; c++) {
        plain[length++] = *c;
        if (*c == '{' || *c == '}')
            plain[length++] = *c;
        else if (c[0] == ']' && c[1] == '(')
            plain[length++] = ' ';
    }
    return json_pack("{ss%}", "text", plain, length);
}

/* A model has no lines, but code scanning requires one, so every location is on line 1. */
static json_t *location_of(const char *path, const gk_finding *finding)
{
    const char *name = !finding ? NULL : finding->tensor ? finding->tensor : finding->key;
    json_t *logical = NULL;
    if (name &&
        !(logical = json_pack("[{so ss}]", "name", cli_json_string(name), "kind", finding->tensor ? "tensor" : "key")))
        return NULL;
    return json_pack("{s{s{so} s{si}} so*}", "physicalLocation", "artifactLocation", "uri", uri_of(path), "region",
                     "startLine", 1, "logicalLocations", logical);
}

static json_t *describe_rules(void)
{
    json_t *rules = json_array();
    const gk_rule *rule;
    for (size_t i = 0; (rule = gk_rule_get(i)); i++)
        cli_json_append(&rules,
                        json_pack("{ss s{ss} s{ss} s{ss} s{ss}}", "id", rule->id, "shortDescription", "text",
                                  rule->cause, "fullDescription", "text", rule->cause, "help", "text", rule->remedy,
                                  "defaultConfiguration", "level", gk_severity_name(rule->severity)));
    return rules;
}

/* Code scanning uses the hash of a line to tell apart one rule's findings in a file, so we hash each finding's text. */
static json_t *result_of(const gk_finding *finding, const char *model_path)
{
    const char *path = finding->file ? finding->file : model_path;
    gk_error text = cli_describe_finding(finding);
    if (gk_name_is_url(path)) /* the location holds only an altered form of a URL */
        gk_fail_in(&text, GK_ERR_FORMAT, "%s", path);
    char hash[sizeof "0123456789abcdef:1"];
    snprintf(hash, sizeof hash, "%016" PRIx64 ":1", (uint64_t)XXH64(text.message, strlen(text.message), 0));
    return json_pack("{ss si ss so s[o] s{ss}}", "ruleId", finding->rule->id, "ruleIndex", (int)finding->rule->index,
                     "level", gk_severity_name(finding->severity), "message", message_of(text), "locations",
                     location_of(path, finding), "partialFingerprints", "primaryLocationLineHash", hash);
}

int check_print_sarif(const check_report *report)
{
    json_t *results = json_array();
    json_t *failures = json_array();
    for (const check_result *model = report->results; model < report->results + report->n_results; model++) {
        for (size_t i = model->first; i < model->end; i++)
            cli_json_append(&results, result_of(gk_findings_get(report->findings, i), model->path));
        if (model->error.status != GK_OK)
            cli_json_append(&failures, json_pack("{ss so s[o]}", "level", "error", "message",
                                                 message_of(cli_spell(model->error.message)), "locations",
                                                 location_of(model->path, NULL)));
    }
    json_t *tool = json_pack("{s{ss ss so}}", "driver", "name", "ggufkit", "semanticVersion", GGUFKIT_VERSION, "rules",
                             describe_rules());
    const bool all_checked = json_array_size(failures) == 0;
    json_t *run = json_pack("{so s[{sb so}] so}", "tool", tool, "invocations", "executionSuccessful", all_checked,
                            "toolExecutionNotifications", failures, "results", results);
    if (!cli_json_print(json_pack("{ss ss s[o]}", "$schema", SCHEMA, "version", "2.1.0", "runs", run)))
        return cli_error("out of memory");
    putchar('\n');
    return CLI_EXIT_OK;
}
