/* Printing an audit's findings. */
#ifndef GK_TOOLS_CLI_FINDINGS_H
#define GK_TOOLS_CLI_FINDINGS_H

#include <ggufkit/findings.h>

#include <jansson.h>

#define CLI_MOST_OF_A_RULE 10

/* Prints an empty line and then a line for each finding, if there are any. A rule's remedy follows its first finding.
 * Past CLI_MOST_OF_A_RULE findings of one rule, the rest are only counted. */
void cli_print_findings(const gk_findings *findings);

/* Prints the findings from `first` to before `end` likewise, with no empty line, and at most `most` of each rule. */
void cli_print_some_findings(const gk_findings *findings, size_t first, size_t end, size_t most);

/* Returns the finding's tensor or key and then its message, escaped as an error's message is. */
gk_error cli_describe_finding(const gk_finding *finding);

/* These make one finding's object, and the array that a document holds under "findings". NULL means no memory. */
json_t *cli_json_finding(const gk_finding *finding);
json_t *cli_json_findings(const gk_findings *findings);

/* Returns CLI_EXIT_FOUND if any finding is an error, and CLI_EXIT_OK otherwise. */
int cli_findings_status(const gk_findings *findings);

#endif
