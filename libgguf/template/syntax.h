/* Checks the syntax of a chat template. */
#ifndef GK_LIBGGUF_TEMPLATE_SYNTAX_H
#define GK_LIBGGUF_TEMPLATE_SYNTAX_H

#include <ggufkit/gguf.h>

/* Fails with GK_ERR_FORMAT, naming the line and the column, unless llama.cpp (common/jinja, at commit f5e6915) parses
 * the template. Its Jinja lacks some statements of Python's, such as `raw`, and accepts some mistakes, such as a
 * missing comma in a list. The name of a template that llama.cpp has built in is plain text, and so passes.
 *
 * It takes time in proportion to the template's length, and allocates nothing. */
gk_status gk_template_check(gk_string source, gk_error *err);

#endif
