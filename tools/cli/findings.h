/* Printing an audit's findings. */
#ifndef GK_TOOLS_CLI_FINDINGS_H
#define GK_TOOLS_CLI_FINDINGS_H

#include <ggufkit/findings.h>

#include <jansson.h>

#define CLI_MOST_OF_A_RULE 10

/* One line a finding on stdout, and each rule's remedy after the first finding of that rule. Past CLI_MOST_OF_A_RULE
 * findings of one rule, it only counts them. */
void cli_print_findings(const gk_findings *findings);

/* The same for those from `first` to before `end`, and with another limit. */
void cli_print_some_findings(const gk_findings *findings, size_t first, size_t end, size_t most);

/* The tensor or the key, and then the message, escaped as an error's message is. */
gk_error cli_describe_finding(const gk_finding *finding);

/* The array that a document holds under "findings". NULL if memory ran out. */
json_t *cli_json_findings(const gk_findings *findings);

/* CLI_EXIT_FOUND if there is an error among them. */
int cli_findings_status(const gk_findings *findings);

#endif
