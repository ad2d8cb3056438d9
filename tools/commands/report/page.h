/* The page, and its sections. Each of those writes what follows its heading. */
#ifndef GK_TOOLS_COMMANDS_REPORT_PAGE_H
#define GK_TOOLS_COMMANDS_REPORT_PAGE_H

#include "tools/commands/report/facts.h"
#include "tools/commands/report/html.h"

/* The most rows in a table that has one for each tensor. This bounds the size of the page. */
#define REPORT_MOST_TENSORS 10000

void report_write_page(gk_buffer *page, const report_facts *facts);

void report_write_summary(gk_buffer *page, const report_facts *facts);
void report_write_findings(gk_buffer *page, const report_facts *facts);
void report_write_map(gk_buffer *page, const report_facts *facts);
void report_write_errors(gk_buffer *page, const report_facts *facts);
void report_write_placement(gk_buffer *page, const report_facts *facts);
void report_write_weights(gk_buffer *page, const report_facts *facts);
void report_write_metadata(gk_buffer *page, const report_facts *facts);

/* Calls gk_value_scrub(), and returns the storage to free. If that fails, the page fails. */
void *report_scrub(gk_buffer *page, const gk_model *model, const char *key, gk_value *value);

/* These are in findings.c, and other sections use them too. People share the page, so they never name a folder. */
void report_write_verdict(gk_buffer *page, const gk_findings *findings);
void report_list_findings(gk_buffer *page, const gk_model *model, const gk_findings *findings);
void report_write_message(gk_buffer *page, const gk_model *model, const char *message);

#endif
