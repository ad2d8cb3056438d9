#include "libgguf/template/scan.h"

#include "libgguf/base/checked.h"

#include <string.h>

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define NAME_LETTERS DIGITS "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LARGEST_INTEGER "9223372036854775807"

static bool skip(gk_scanner *s, const char *text)
{
    const size_t length = strlen(text);
    const bool is_there = (size_t)(s->end - s->at) >= length && memcmp(s->at, text, length) == 0;
    s->at += is_there ? length : 0;
    return is_there;
}

static bool skip_one_of(gk_scanner *s, const char *set)
{
    const bool is_there = s->at < s->end && *s->at && strchr(set, *s->at);
    s->at += is_there;
    return is_there;
}

static size_t skip_all_of(gk_scanner *s, const char *set)
{
    size_t count = 0;
    while (skip_one_of(s, set))
        count++;
    return count;
}

static gk_symbol symbol_from(const gk_scanner *s, const char *start, gk_symbol_kind kind)
{
    return (gk_symbol){.kind = kind, .text = {start, (size_t)(s->at - start)}};
}

static gk_symbol fault_at(const char *start, const char *fault)
{
    return (gk_symbol){.kind = GK_SYMBOL_FAULT, .text = {start, 0}, .fault = fault};
}

static bool is_at_tag(gk_scanner copy)
{
    return skip(&copy, "{") && skip_one_of(&copy, "{%#");
}

static gk_symbol scan_text(gk_scanner *s)
{
    const char *start = s->at;
    if (skip(s, "{#")) {
        for (; !skip(s, "#}"); s->at++) {
            if (s->at == s->end)
                return fault_at(start, "this comment is never closed");
        }
    } else {
        while (s->at < s->end && !is_at_tag(*s))
            s->at++;
    }
    return symbol_from(s, start, s->at > start ? GK_SYMBOL_TEXT : GK_SYMBOL_END);
}

static gk_symbol scan_string(gk_scanner *s)
{
    const char *start = s->at;
    const char quote[] = {*s->at++, '\0'};
    while (!skip(s, quote)) {
        if (s->at == s->end)
            return fault_at(start, "this string is never closed");
        const char *next = s->at++;
        if (*next != '\\' || skip_one_of(s, "ntrbfv\\'\""))
            continue;
        if (!skip(s, "x") || !skip_one_of(s, HEX_DIGITS) || !skip_one_of(s, HEX_DIGITS))
            return fault_at(next, "llama.cpp does not know this escape");
    }
    return symbol_from(s, start, GK_SYMBOL_STRING);
}

static gk_symbol scan_number(gk_scanner *s)
{
    const char *start = s->at;
    skip_all_of(s, "0");
    const char *digits = s->at;
    const size_t n_digits = skip_all_of(s, DIGITS), most = strlen(LARGEST_INTEGER);
    gk_scanner fraction = *s;
    if (skip(&fraction, ".") && skip_all_of(&fraction, DIGITS) > 0)
        *s = fraction;
    else if (n_digits > most || (n_digits == most && memcmp(digits, LARGEST_INTEGER, most) > 0))
        return fault_at(start, "this number does not fit in 64 bits");
    return symbol_from(s, start, GK_SYMBOL_NUMBER);
}

/* Reads the start or the end of a tag. If there is neither, it returns GK_SYMBOL_END and does not advance. */
static gk_symbol scan_tag_mark(gk_scanner *s)
{
    const char *start = s->at;
    if (skip(s, "{{") || skip(s, "{%")) {
        s->in_tag = true;
        if (skip(s, "-"))
            skip(s, "-"); /* llama.cpp accepts a second dash */
        return (gk_symbol){.kind = GK_SYMBOL_MARK, .text = {start, 2}};
    }
    if (skip(s, "-%}") || skip(s, "-}}") || skip(s, "%}") || (s->n_braces == 0 && skip(s, "}}"))) {
        s->in_tag = false;
        return symbol_from(s, s->at - 2, GK_SYMBOL_MARK);
    }
    return symbol_from(s, start, GK_SYMBOL_END);
}

gk_symbol gk_scan(gk_scanner *s)
{
    static const char *const pairs[] = {"<=", ">=", "==", "!=", "**", "//"};
    if (!s->in_tag) {
        const gk_symbol text = scan_text(s);
        if (text.kind != GK_SYMBOL_END)
            return text;
    }
    skip_all_of(s, " \t\n\r\v\f");
    const char *start = s->at;
    const gk_symbol mark = scan_tag_mark(s);
    if (mark.kind != GK_SYMBOL_END || s->at == s->end)
        return mark;
    if (*start == '\'' || *start == '"')
        return scan_string(s);
    if (*start >= '0' && *start <= '9')
        return scan_number(s);
    if (skip_all_of(s, NAME_LETTERS) > 0)
        return symbol_from(s, start, GK_SYMBOL_NAME);
    for (size_t i = 0; i < GK_COUNT_OF(pairs); i++) {
        if (skip(s, pairs[i]))
            return symbol_from(s, start, GK_SYMBOL_MARK);
    }
    if (!skip_one_of(s, "(){}[],.:|<>+-~*/%="))
        return fault_at(start, "this character cannot stand in a tag");
    s->n_braces += *start == '{';
    s->n_braces -= *start == '}' && s->n_braces > 0;
    return symbol_from(s, start, GK_SYMBOL_MARK);
}
