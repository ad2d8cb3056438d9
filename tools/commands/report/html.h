/* Writing HTML into a buffer. Whatever comes from a model or a user goes through html_text() or html_name(). */
#ifndef GK_TOOLS_COMMANDS_REPORT_HTML_H
#define GK_TOOLS_COMMANDS_REPORT_HTML_H

#include "libgguf/base/buffer.h"
#include "tools/cli/print.h"

/* Writes markup without escaping it. The arguments must be our own words and numbers. */
void html(gk_buffer *page, const char *format, ...) GK_PRINTF(2, 3);

/* Writes any bytes as text that is safe in an element or a quoted attribute. Control characters and bytes that are not
 * UTF-8 are escaped as for a terminal. Text past `most` bytes is cut, and its length is given instead. */
void html_text(gk_buffer *page, const char *text, size_t length, size_t most);

/* Does the same as html_text(), but keeps line feeds and tabs, for a <pre>. */
void html_lines(gk_buffer *page, const char *text, size_t length, size_t most);

/* These write a name as <code>, and cut it short only if it is far longer than a real one. */
void html_name(gk_buffer *page, const char *name, size_t length);
void html_code(gk_buffer *page, const char *name);

/* Writes one of the library's messages with a capital and a full stop, and turns backquotes into <code>. */
void html_sentence(gk_buffer *page, const char *text);

/* Calls one of the command's text printers, and writes up to `most` bytes of its output as text. */
void html_printed(gk_buffer *page, size_t most, void (*print)(FILE *stream, const void *what), const void *what);

/* Writes a value as `inspect` shows it, except that a string has no quotes and is cut at `most` bytes. */
void html_value(gk_buffer *page, const gk_value *value, size_t most);

/* Starts a table that scrolls by itself if it must. `columns` is "Name|#Size", where # marks figures; with NULL the
 * caller writes the head and starts the body. */
void html_table(gk_buffer *page, const char *classes, const char *label, const char *columns);
void html_end_table(gk_buffer *page);

/* "1 tensor", "2,000 tensors". */
void html_count(gk_buffer *page, uint64_t count, const char *noun);

cli_text html_real(double value);       /* three digits: "0.0213", "infinite" */
cli_text html_percent(double fraction); /* "7.21%" */

#endif
