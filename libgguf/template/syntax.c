/* Each take_ function reads one part of the grammar. After a fault, every symbol reads as the end of the template, so
 * that all the functions return at once. The parser builds no tree, so it ignores the precedence of operators. */
#include "libgguf/template/syntax.h"

#include "libgguf/base/bounds.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/template/scan.h"

#include <string.h>

enum {
    SHOWN_BYTES = 40,
};

typedef struct parser {
    gk_string source;
    gk_scanner scanner;
    gk_symbol next;
    unsigned depth; /* counted as llama.cpp counts it */
    bool has_failed;
    gk_error *err;
} parser;

/* ---- Symbols ---- */

GK_PRINTF(3, 4) static void fail_at(parser *p, const char *place, const char *format, ...)
{
    if (p->has_failed)
        return;
    size_t line = 1, column = 1;
    for (const char *c = p->source.data; c < place; c++) {
        line += *c == '\n';
        column = *c == '\n' ? 1 : column + ((*c & 0xc0) != 0x80); /* in characters */
    }
    va_list args;
    va_start(args, format);
    gk_vfail(p->err, GK_ERR_FORMAT, format, args);
    va_end(args);
    gk_fail_in(p->err, GK_ERR_FORMAT, "line %zu, column %zu", line, column);
    p->has_failed = true;
    p->next.kind = GK_SYMBOL_END;
}

static void fail_expecting(parser *p, const char *quote, const char *wanted)
{
    const gk_string found = p->next.text;
    if (p->next.kind == GK_SYMBOL_END)
        fail_at(p, found.data, "expected %s%s%s, but the template ends", quote, wanted, quote);
    else
        fail_at(p, found.data, "expected %s%s%s, but found '%.*s'", quote, wanted, quote,
                (int)gk_min(found.length, SHOWN_BYTES), found.data);
}

static void advance(parser *p)
{
    if (p->has_failed)
        return;
    p->next = gk_scan(&p->scanner);
    if (p->next.kind == GK_SYMBOL_FAULT)
        fail_at(p, p->next.text.data, "%s", p->next.fault);
}

/* Whether a symbol is one of the names and marks in `words`, which are separated by spaces. */
static bool is_among(gk_symbol symbol, const char *words)
{
    while (*words && (symbol.kind == GK_SYMBOL_NAME || symbol.kind == GK_SYMBOL_MARK)) {
        const size_t length = strcspn(words, " ");
        if (length == symbol.text.length && memcmp(words, symbol.text.data, length) == 0)
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

static bool take(parser *p, const char *words)
{
    const bool is_there = is_among(p->next, words);
    if (is_there)
        advance(p);
    return is_there;
}

/* Takes both symbols if they come next, and otherwise takes nothing. */
static bool take_pair(parser *p, const char *first, const char *second)
{
    gk_scanner ahead = p->scanner;
    return is_among(p->next, first) && is_among(gk_scan(&ahead), second) && take(p, first) && take(p, second);
}

static void require(parser *p, const char *word)
{
    if (!take(p, word))
        fail_expecting(p, "'", word);
}

/* Whether a list has another item. If `closer` comes next, this takes it and returns false. */
static bool has_item(parser *p, const char *closer)
{
    return !take(p, closer) && !p->has_failed;
}

/* Goes one level deeper. The caller restores p->depth when its part of the grammar ends. */
static void nest(parser *p)
{
    if (++p->depth > GK_MAX_TEMPLATE_NESTING)
        fail_at(p, p->next.text.data, "this is nested past the limit of %d levels", GK_MAX_TEMPLATE_NESTING);
}

/* ---- Expressions ---- */

static void take_expression(parser *p);

static void take_list_of(parser *p, void (*take_item)(parser *))
{
    do
        take_item(p);
    while (take(p, ","));
}

static void take_value(parser *p)
{
    if (p->next.kind == GK_SYMBOL_NAME || p->next.kind == GK_SYMBOL_NUMBER) {
        advance(p);
    } else if (p->next.kind == GK_SYMBOL_STRING) {
        while (p->next.kind == GK_SYMBOL_STRING)
            advance(p);
    } else if (take(p, "(")) {
        take_list_of(p, take_expression);
        require(p, ")");
    } else if (take(p, "[")) {
        for (; has_item(p, "]"); take(p, ","))
            take_expression(p);
    } else if (take(p, "{")) {
        for (; has_item(p, "}"); take(p, ",")) {
            take_expression(p);
            require(p, ":");
            take_expression(p);
        }
    } else {
        fail_expecting(p, "", "a value");
    }
}

/* Takes the arguments of a call, or the parameters of a macro. Only a call can have * or **. */
static void take_arguments(parser *p, bool is_call)
{
    for (require(p, "("); has_item(p, ")"); take(p, ",")) {
        const bool is_unpacked = is_call && take(p, "* **");
        take_expression(p);
        if (!is_unpacked && take(p, "="))
            take_expression(p);
    }
}

/* Takes attributes, subscripts and calls. */
static void take_suffixes(parser *p)
{
    const unsigned depth = p->depth;
    for (bool was_called = false;;) {
        if (take(p, ".")) {
            take_value(p);
        } else if (take(p, "[")) {
            while (has_item(p, "]")) {
                if (!take(p, ":"))
                    take_expression(p);
            }
        } else if (is_among(p->next, "(")) {
            if (was_called)
                nest(p);
            take_arguments(p, true);
            was_called = true;
        } else {
            break;
        }
    }
    p->depth = depth;
}

static void take_signed_value(parser *p)
{
    const unsigned depth = p->depth;
    while (take(p, "+ -"))
        nest(p);
    take_value(p);
    take_suffixes(p);
    p->depth = depth;
}

/* Takes the name of a filter or a test. Returns whether it has arguments in parentheses. */
static bool take_function(parser *p)
{
    take_value(p);
    const bool is_called = is_among(p->next, "(");
    if (is_called)
        take_suffixes(p);
    return is_called;
}

/* A test may have one argument without parentheses, as in `is divisibleby 3`. */
static bool starts_test_argument(gk_symbol symbol)
{
    if (symbol.kind == GK_SYMBOL_NAME)
        return !is_among(symbol, "and or else");
    return symbol.kind == GK_SYMBOL_NUMBER || symbol.kind == GK_SYMBOL_STRING || is_among(symbol, "[ {");
}

static void take_operand(parser *p)
{
    take_signed_value(p);
    while (take(p, "|"))
        take_function(p);
    while (take(p, "is")) {
        take(p, "not");
        if (!take_function(p) && starts_test_argument(p->next))
            take_signed_value(p);
    }
}

/* Takes an expression that has no `if`. */
static void take_operations(parser *p)
{
    const unsigned depth = p->depth;
    do {
        while (take(p, "not"))
            nest(p);
        do
            take_operand(p);
        while (take(p, "+ - ~ * / // % == != < <= > >= in") || take_pair(p, "not", "in"));
        p->depth = depth;
    } while (take(p, "and or"));
}

static void take_expression(parser *p)
{
    const unsigned depth = p->depth;
    do {
        nest(p);
        take_operations(p);
        if (!take(p, "if"))
            break;
        take_operations(p);
    } while (take(p, "else"));
    p->depth = depth;
}

/* ---- Statements ---- */

static void take_piece(parser *p);

/* Takes the end of the present tag, and then pieces up to a tag that starts with one of `closers`. Returns that word,
 * and leaves the rest of its tag. `opener` is the word that began the statement. */
static gk_symbol take_body(parser *p, gk_symbol opener, const char *closers)
{
    require(p, "%}");
    while (p->next.kind != GK_SYMBOL_END) {
        gk_scanner ahead = p->scanner;
        const gk_symbol word = is_among(p->next, "{%") ? gk_scan(&ahead) : p->next;
        if (take_pair(p, "{%", closers))
            return word;
        take_piece(p);
    }
    fail_at(p, opener.text.data, "this '%.*s' is never closed", (int)opener.text.length, opener.text.data);
    return p->next;
}

static void take_if(parser *p, gk_symbol opener)
{
    for (;; nest(p)) {
        take_expression(p);
        const gk_symbol closer = take_body(p, opener, "elif else endif");
        if (is_among(closer, "else"))
            take_body(p, opener, "endif");
        if (!is_among(closer, "elif"))
            return;
    }
}

static void take_for(parser *p, gk_symbol opener)
{
    take_list_of(p, take_value);
    require(p, "in");
    take_expression(p);
    if (is_among(take_body(p, opener, "else endfor"), "else"))
        take_body(p, opener, "endfor");
}

static void take_call(parser *p, gk_symbol opener)
{
    if (is_among(p->next, "("))
        take_arguments(p, false);
    if (p->next.kind != GK_SYMBOL_NAME)
        fail_expecting(p, "", "the name of a macro");
    advance(p);
    take_arguments(p, true);
    take_body(p, opener, "endcall");
}

/* Takes a statement, except for the "{%" that starts it and the "%}" that ends its last tag. */
static void take_statement(parser *p)
{
    const gk_symbol opener = p->next;
    if (take(p, "if")) {
        take_if(p, opener);
    } else if (take(p, "for")) {
        take_for(p, opener);
    } else if (take(p, "call")) {
        take_call(p, opener);
    } else if (take(p, "set")) {
        take_list_of(p, take_expression);
        if (take(p, "="))
            take_list_of(p, take_expression);
        else
            take_body(p, opener, "endset");
    } else if (take(p, "macro")) {
        take_value(p);
        take_arguments(p, false);
        take_body(p, opener, "endmacro");
    } else if (take(p, "filter")) {
        take_function(p);
        take_body(p, opener, "endfilter");
    } else if (!take(p, "break continue")) {
        fail_expecting(p, "", "a statement that llama.cpp allows here");
    }
}

/* Takes text, an expression's tag or a whole statement. */
static void take_piece(parser *p)
{
    const unsigned depth = p->depth;
    nest(p);
    if (p->next.kind == GK_SYMBOL_TEXT || take_pair(p, "{%", "generation endgeneration")) {
        advance(p); /* llama.cpp ignores these two tags of transformers', and does not look at how they end */
    } else if (take(p, "{{")) {
        take_expression(p);
        require(p, "}}");
    } else {
        require(p, "{%");
        take_statement(p);
        require(p, "%}");
    }
    p->depth = depth;
}

gk_status gk_template_check(gk_string source, gk_error *err)
{
    const char *end = source.data + strnlen(source.data, source.length); /* llama.cpp reads no further than a NUL */
    parser p = {.source = source, .scanner = {.at = source.data, .end = end}, .err = err};
    for (advance(&p); p.next.kind != GK_SYMBOL_END;)
        take_piece(&p);
    return p.has_failed ? GK_ERR_FORMAT : GK_OK;
}
