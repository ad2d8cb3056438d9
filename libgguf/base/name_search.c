/* A pattern such as "blk\.12\.ffn_(up|gate)" matches only names that hold "blk.12.ffn". Among the sorted suffixes,
 * those that start with such a literal lie together. */
#include "libgguf/base/name_search.h"

#include "libgguf/base/error.h"
#include "libgguf/base/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MANY_SEARCHES = 50, /* the suffixes are sorted only for a list of patterns that is at least this long */
    SORTED_BYTES = 48,  /* of each suffix, and so the longest literal */
};

/* A suffix is the end of a name, from one of its bytes on. */
typedef struct gk_suffix {
    const char *text;
    size_t index;
} suffix;

typedef struct range {
    const suffix *items;
    size_t count;
} range;

static int compare_suffixes(const void *a, const void *b)
{
    return strncasecmp(((const suffix *)a)->text, ((const suffix *)b)->text, SORTED_BYTES);
}

static gk_status sort_suffixes(gk_name_search *s, gk_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < s->n_names; i++)
        count += strlen(s->name_at(s->owner, i)) + 1;
    if (!(s->suffixes = calloc(count + 1, sizeof *s->suffixes)))
        return gk_fail_memory(err);
    for (size_t i = 0; i < s->n_names; i++) {
        const char *name = s->name_at(s->owner, i);
        for (size_t at = strlen(name) + 1; at-- > 0;)
            s->suffixes[s->n_suffixes++] = (suffix){name + at, i};
    }
    qsort(s->suffixes, s->n_suffixes, sizeof *s->suffixes, compare_suffixes);
    return GK_OK;
}

/* The number of suffixes that sort before the literal, with or without those that start with it. */
static size_t count_before(range all, const char *literal, size_t length, bool with_matches)
{
    size_t low = 0;
    for (size_t high = all.count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (strncasecmp(all.items[middle].text, literal, length) < (int)with_matches)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static range narrow(range best, range all, const char *literal, size_t length)
{
    const size_t first = count_before(all, literal, length, false);
    const size_t count = count_before(all, literal, length, true) - first;
    return count < best.count ? (range){all.items + first, count} : best;
}

/* If the next item of the pattern is a byte that matches only itself, this consumes it. */
static bool take_literal(const char **at, const char *end, char *byte)
{
    const unsigned char *c = (const unsigned char *)*at;
    if (end - *at >= 4 && c[0] == '\\' && c[1] == 'x' && isxdigit(c[2]) && isxdigit(c[3])) {
        *byte = (char)strtol((char[]){(char)c[2], (char)c[3], '\0'}, NULL, 16);
        *at += 4;
        return true;
    }
    const bool is_escaped = end - *at >= 2 && c[0] == '\\' && ispunct(c[1]);
    if (*at == end || (!is_escaped && strchr("\\^$.[|()?*+{", c[0])))
        return false;
    *byte = (char)c[is_escaped];
    *at += 1 + is_escaped;
    return true;
}

/* The suffixes that start with the rarest literal that every match must hold. */
static range candidates_for(range all, const char *pattern, size_t length)
{
    const char *end = pattern + length;
    const char *at = pattern;
    range best = all;
    for (bool goes_on = true; goes_on; at += goes_on) {
        char literal[SORTED_BYTES];
        size_t n = 0;
        for (char byte; take_literal(&at, end, &byte); n++) {
            if (n < sizeof literal)
                literal[n] = byte;
        }
        goes_on = at < end && strchr("^$.?*+", *at);
        if (n > 0 && at < end && !strchr("^$.", *at)) /* what follows may make the last byte optional */
            n--;
        best = narrow(best, all, literal, n < sizeof literal ? n : sizeof literal);
    }
    /* An alternative could do without those literals, unless it lies within the group that comes next. */
    const char *group_end = at < end && *at == '(' ? memchr(at, ')', (size_t)(end - at)) : NULL;
    at = group_end ? group_end : at;
    return memchr(at, '|', (size_t)(end - at)) ? all : best;
}

/* Returns all the suffixes. While there have been few searches it returns none, since sorting them would cost more than
 * it saves. */
static gk_status begin_search(gk_name_search *search, range *all, gk_error *err)
{
    if (++search->n_searches == MANY_SEARCHES)
        GK_TRY(sort_suffixes(search, err));
    *all = (range){search->suffixes, search->n_suffixes};
    return GK_OK;
}

/* An empty range means that the suffixes are not sorted, so every name must be tried. */
static range or_every_name(const gk_name_search *search, range few)
{
    return few.items && few.count < search->n_names ? few : (range){NULL, search->n_names};
}

gk_status gk_mark_names(gk_name_search *search, const char *text, bool *marks, bool *any, gk_error *err)
{
    range all;
    GK_TRY(begin_search(search, &all, err));
    const range few = or_every_name(search, all.items ? narrow(all, all, text, strnlen(text, SORTED_BYTES)) : all);
    for (size_t i = 0; i < few.count; i++) {
        const size_t index = few.items ? few.items[i].index : i;
        if (strstr(search->name_at(search->owner, index), text))
            *any = marks[index] = true;
    }
    return GK_OK;
}

gk_status gk_search_names(gk_name_search *search, const char *pattern, size_t length,
                          void (*found)(void *context, size_t index), void *context, gk_error *err)
{
    range all;
    GK_TRY(begin_search(search, &all, err));
    const range few = or_every_name(search, all.items ? candidates_for(all, pattern, length) : all);
    gk_pattern *compiled;
    gk_status status = gk_pattern_new(pattern, length, search->any_case, &compiled, err);
    for (size_t i = 0; i < few.count && status == GK_OK; i++) {
        const size_t index = few.items ? few.items[i].index : i;
        bool matches;
        status = gk_pattern_search(compiled, search->name_at(search->owner, index), &matches, err);
        if (matches)
            found(context, index);
    }
    gk_pattern_free(compiled);
    return status;
}

void gk_name_search_free(gk_name_search *search)
{
    free(search->suffixes);
}
