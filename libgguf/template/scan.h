/* Cuts a Jinja template into the symbols of its tags, one at a time and without allocating. */
#ifndef GK_LIBGGUF_TEMPLATE_SCAN_H
#define GK_LIBGGUF_TEMPLATE_SCAN_H

#include <ggufkit/gguf.h>

typedef enum gk_symbol_kind {
    GK_SYMBOL_END,
    GK_SYMBOL_FAULT, /* text that is not a valid symbol */
    GK_SYMBOL_TEXT,  /* text or a comment, outside the tags */
    GK_SYMBOL_NAME,
    GK_SYMBOL_NUMBER,
    GK_SYMBOL_STRING,
    GK_SYMBOL_MARK, /* an operator, a bracket or either end of a tag */
} gk_symbol_kind;

typedef struct gk_symbol {
    gk_symbol_kind kind;
    gk_string text;    /* within the template; the end of a tag leaves out the '-' that trims whitespace */
    const char *fault; /* what is wrong, for GK_SYMBOL_FAULT */
} gk_symbol;

/* Set `at` and `end` to the template's bounds, and the rest to zero. A copy can be used to look ahead. */
typedef struct gk_scanner {
    const char *at, *end;
    bool in_tag;
    size_t n_braces; /* the open braces; while there are any, "}}" closes two of them and not the tag */
} gk_scanner;

gk_symbol gk_scan(gk_scanner *scanner);

#endif
