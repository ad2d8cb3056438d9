/* expression = ["."] step {"." step}, or nothing
 * step       = NAME ["(" list ")"]
 * list       = numbers, or numbers in one pair of () or []
 * numbers    = [NUMBER {"," NUMBER} [","]]
 *
 * White space may stand between any two of these, and names take any letter case. */
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/layout/view.h"

#include <string.h>
#include <strings.h>

#define SPACES " \t\r\n"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

enum {
    QUOTED_BYTES = 120, /* of the text, in a message */
    ANY_COUNT = -1,
};

typedef struct list {
    size_t count;
    int64_t at[GK_VIEW_MAX_DIMS];
} list;

/* ---- Steps ---- */

static gk_status narrow(gk_view *view, size_t count, const int64_t *args, gk_error *err)
{
    (void)count;
    return gk_view_narrow(view, args[0], args[1], args[2], err);
}

static gk_status select_one(gk_view *view, size_t count, const int64_t *args, gk_error *err)
{
    (void)count;
    return gk_view_select(view, args[0], args[1], err);
}

static gk_status transpose(gk_view *view, size_t count, const int64_t *args, gk_error *err)
{
    (void)count;
    return gk_view_transpose(view, args[0], args[1], err);
}

static gk_status contiguous(gk_view *view, size_t count, const int64_t *args, gk_error *err)
{
    (void)count;
    (void)args;
    return gk_view_make_contiguous(view, err);
}

static const struct step {
    const char *name;
    int n_args;
    const char *args;
    gk_status (*take)(gk_view *view, size_t count, const int64_t *args, gk_error *err);
} steps[] = {
    {"narrow", 3, "DIM, START, LENGTH", narrow},
    {"select", 2, "DIM, INDEX", select_one},
    {"transpose", 2, "DIM, DIM", transpose},
    {"permute", ANY_COUNT, "DIM...", gk_view_permute},
    {"reshape", ANY_COUNT, "SIZE...", gk_view_reshape},
    {"broadcast", ANY_COUNT, "SIZE...", gk_view_broadcast},
    {"contiguous", 0, "", contiguous},
};

/* ---- Parsing. Each function moves *at past any white space that follows what it read. ---- */

static void skip(const char **at, size_t length)
{
    *at += length;
    *at += strspn(*at, SPACES);
}

static bool take(const char **at, const char *any_of)
{
    const bool found = **at && strchr(any_of, **at);
    skip(at, found);
    return found;
}

static gk_status fail_at(const char *at, const char *expected, gk_error *err)
{
    if (!*at)
        return gk_fail(err, GK_ERR_ARGUMENT, "expected %s at the end", expected);
    return gk_fail(err, GK_ERR_ARGUMENT, "expected %s at '%.*s'", expected, QUOTED_BYTES, at);
}

static gk_status read_number(const char **at, int64_t *out, gk_error *err)
{
    const bool negative = **at == '-';
    const char *digits = *at + (negative || **at == '+');
    const size_t n_digits = strspn(digits, "0123456789");
    uint64_t value = 0;
    if (!n_digits)
        return fail_at(*at, "a whole number", err);
    for (size_t i = 0; i < n_digits; i++) {
        value = 10 * value + (uint64_t)(digits[i] - '0');
        if (value > GK_VIEW_MAX_ELEMENTS)
            return fail_at(*at, "a number within the limit of 2^53", err);
    }
    *out = negative ? -(int64_t)value : (int64_t)value;
    skip(at, (size_t)(digits - *at) + n_digits);
    return GK_OK;
}

static gk_status read_list(const char **at, const char *separators, list *out, gk_error *err)
{
    const char *closer = take(at, "[") ? "]" : take(at, "(") ? ")" : NULL;
    *out = (list){0};
    while (**at && !strchr(")]", **at)) {
        if (out->count == GK_VIEW_MAX_DIMS)
            return gk_fail(err, GK_ERR_ARGUMENT, "a list is past the limit of %d numbers", GK_VIEW_MAX_DIMS);
        GK_TRY(read_number(at, &out->at[out->count++], err));
        if (!take(at, separators))
            break;
    }
    if (closer && !take(at, closer))
        return fail_at(*at, *closer == ']' ? "',' or ']'" : "',' or ')'", err);
    return GK_OK;
}

static const struct step *read_name(const char **at)
{
    const size_t length = strspn(*at, LETTERS);
    for (size_t i = 0; i < GK_COUNT_OF(steps); i++) {
        if (strlen(steps[i].name) == length && strncasecmp(steps[i].name, *at, length) == 0) {
            skip(at, length);
            return &steps[i];
        }
    }
    return NULL;
}

static gk_status take_step(const char **at, gk_view *view, gk_error *err)
{
    const char *start = *at;
    const struct step *step = read_name(at);
    if (!step)
        return fail_at(*at, "narrow, select, transpose, permute, reshape, broadcast or contiguous", err);

    list args = {0};
    const bool has_args = take(at, "(");
    if (has_args) {
        GK_TRY(read_list(at, ",", &args, err));
        if (!take(at, ")"))
            return fail_at(*at, "',' or ')'", err);
    }
    const bool fits = step->n_args == ANY_COUNT ? has_args : args.count == (size_t)step->n_args;
    const gk_status status = fits ? step->take(view, args.count, args.at, err)
                                  : gk_fail(err, GK_ERR_ARGUMENT, "write it as %s(%s)", step->name, step->args);
    if (status != GK_OK)
        return gk_fail_in(err, status, "'%.*s'", (int)gk_min((uint64_t)(*at - start), QUOTED_BYTES), start);
    return GK_OK;
}

gk_status gk_view_apply(gk_view *view, const char *expression, gk_error *err)
{
    gk_view out = *view;
    const char *at = expression;
    skip(&at, 0);
    for (bool more = take(&at, ".") || *at; more; more = take(&at, "."))
        GK_TRY(take_step(&at, &out, err));
    if (*at)
        return fail_at(at, "'.' and a step", err);
    *view = out;
    return GK_OK;
}

gk_status gk_view_parse(gk_type type, const char *shape, gk_view **out, gk_error *err)
{
    *out = NULL;
    const char *at = shape;
    list sizes;
    skip(&at, 0);
    if (!*at)
        return fail_at(at, "sizes such as 8,48", err);
    GK_TRY(read_list(&at, ",xX", &sizes, err));
    if (*at)
        return fail_at(at, "',' or nothing", err);

    uint64_t dims[GK_VIEW_MAX_DIMS];
    for (size_t i = 0; i < sizes.count; i++) {
        if (sizes.at[i] < 0)
            return gk_fail(err, GK_ERR_ARGUMENT, "a size cannot be negative");
        dims[i] = (uint64_t)sizes.at[i];
    }
    return gk_view_new(type, (uint32_t)sizes.count, dims, out, err);
}
