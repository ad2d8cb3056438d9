#include "libgguf/base/sizes.h"

#include "libgguf/base/checked.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define MAX_SHARE_DIGITS 18

/* Returns the bytes in a unit, or 0 if the text names none. */
static uint64_t unit_of(const char *name)
{
    static const char prefixes[] = "KMGT";
    const char *prefix = *name ? strchr(prefixes, toupper((unsigned char)*name)) : NULL;
    const char *rest = prefix ? name + 1 : name;
    const bool binary = prefix && (strcasecmp(rest, "iB") == 0 || strcasecmp(rest, "i") == 0);
    uint64_t unit = binary || !*rest || strcasecmp(rest, "B") == 0;
    for (const char *p = prefixes; prefix && p <= prefix; p++)
        unit *= binary ? 1024 : 1000;
    return unit;
}

bool gk_parse_size(const char *text, uint64_t *n_bytes)
{
    const size_t n_whole = strspn(text, DIGITS);
    const char *fraction = text + n_whole + (text[n_whole] == '.');
    const size_t n_fraction = strspn(fraction, DIGITS);
    const uint64_t unit = unit_of(fraction + n_fraction + strspn(fraction + n_fraction, " "));
    if (n_whole + n_fraction == 0 || unit == 0 || (unit == 1 && n_fraction > 0))
        return false;

    uint64_t whole = 0;
    for (size_t i = 0; i < n_whole; i++)
        if (!gk_mul(whole, 10, &whole) || !gk_add(whole, (uint64_t)(text[i] - '0'), &whole))
            return false;
    uint64_t part = 0;
    for (size_t i = n_fraction; i-- > 0;)
        part = (part + (uint64_t)(fraction[i] - '0') * unit) / 10;
    return gk_mul(whole, unit, n_bytes) && gk_add(*n_bytes, part, n_bytes) && *n_bytes <= INT64_MAX;
}

gk_part_list gk_parts_list(const bool *is_listed, uint32_t n_parts)
{
    uint32_t count = 0;
    for (uint32_t i = 1; i <= n_parts; i++)
        count += is_listed[i];
    gk_part_list list = {""};
    const char *before = count == 1 ? "part " : "parts ";
    size_t length = 0;
    for (uint32_t last = 1; last <= n_parts; last++) {
        if (!is_listed[last])
            continue;
        const size_t room = sizeof list.text - length;
        if (room < sizeof ",4294967295-4294967295,...") {
            snprintf(list.text + length, room, ",...");
            break;
        }
        const uint32_t first = last;
        while (last < n_parts && is_listed[last + 1])
            last++;
        length +=
            (size_t)(first == last ? snprintf(list.text + length, room, "%s%" PRIu32, before, first)
                                   : snprintf(list.text + length, room, "%s%" PRIu32 "-%" PRIu32, before, first, last));
        before = ",";
    }
    return list;
}

/* Reads a number such as "3" or "0.25" in any locale, and returns what follows it, or NULL. */
static const char *read_share(const char *text, float *share)
{
    double digits = 0;
    double scale = 1;
    int n_digits = 0;
    bool in_fraction = false;
    for (; (*text >= '0' && *text <= '9') || (*text == '.' && !in_fraction); text++) {
        if (*text == '.') {
            in_fraction = true;
        } else if (++n_digits <= MAX_SHARE_DIGITS) {
            digits = digits * 10 + (*text - '0');
            scale *= in_fraction ? 10 : 1;
        } else if (!in_fraction) {
            return NULL;
        }
    }
    *share = (float)(digits / scale);
    return n_digits > 0 ? text + strspn(text, " ") : NULL;
}

gk_status gk_parse_shares(const char *text, float *shares, size_t most, size_t *count, gk_error *err)
{
    *count = 0;
    for (const char *rest = text; rest; rest = *rest ? rest + 1 : NULL) {
        rest = *count < most ? read_share(rest + strspn(rest, " "), &shares[(*count)++]) : NULL;
        if (!rest || (*rest && *rest != ',' && *rest != '/'))
            return gk_fail(err, GK_ERR_ARGUMENT, "-ts takes up to %zu shares, such as 3,1, not '%s'", most, text);
    }
    return GK_OK;
}
