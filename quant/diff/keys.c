/* Compares the metadata of two models. */
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/names.h"
#include "libgguf/container/shards.h"
#include "quant/diff/compare.h"

#include <math.h>
#include <string.h>

static bool same_type(const gk_value *a, const gk_value *b)
{
    gk_array x;
    gk_array y;
    return gk_value_array(a, &x) && gk_value_array(b, &y) ? x.type == y.type : a->type == b->type;
}

/* A long double holds every integer of 64 bits, on x86-64 and on AArch64 under Linux. */
static bool as_number(const gk_value *value, long double *out)
{
    uint64_t natural;
    int64_t integer;
    double real;
    if (gk_value_uint(value, &natural))
        *out = natural;
    else if (gk_value_int(value, &integer))
        *out = integer;
    else if (gk_value_float(value, &real))
        *out = real;
    else
        return false;
    return true;
}

/* Arrays within arrays are equal only if their bytes are. */
static bool same_value(const gk_value *a, const gk_value *b)
{
    bool truths[2];
    long double numbers[2];
    if (gk_value_bool(a, &truths[0]) && gk_value_bool(b, &truths[1]))
        return truths[0] == truths[1];
    if (a->type == b->type)
        return a->n_bytes == b->n_bytes && memcmp(a->bytes, b->bytes, a->n_bytes) == 0;
    return as_number(a, &numbers[0]) && as_number(b, &numbers[1]) &&
           (numbers[0] == numbers[1] || (isnan(numbers[0]) && isnan(numbers[1])));
}

static void compare_arrays(gk_array a, gk_array b, gk_key_diff *key)
{
    key->changes |= a.count == b.count ? 0 : GK_DIFF_SHAPE;
    gk_value x;
    gk_value y;
    for (size_t i = 0; gk_array_next(&a, &x) && gk_array_next(&b, &y); i++) {
        if (same_value(&x, &y))
            continue;
        if (key->n_differing < GK_DIFF_POSITIONS)
            key->positions[key->n_differing] = i;
        key->n_differing++;
        key->last_position = i;
        key->changes |= GK_DIFF_VALUES;
    }
}

static void compare_values(const gk_value *a, const gk_value *b, gk_key_diff *key)
{
    gk_array arrays[2];
    gk_string strings[2];
    key->changes = same_type(a, b) ? 0 : GK_DIFF_TYPE;
    if (same_value(a, b))
        return;
    if (gk_value_array(a, &arrays[0]) && gk_value_array(b, &arrays[1])) {
        compare_arrays(arrays[0], arrays[1], key);
        return;
    }
    key->changes |= GK_DIFF_VALUES;
    if (gk_value_string(a, &strings[0]) && gk_value_string(b, &strings[1]))
        for (size_t *at = key->positions; *at < gk_min(strings[0].length, strings[1].length); ++*at)
            if (strings[0].data[*at] != strings[1].data[*at])
                break;
}

/* `in_a` indexes the keys of A by their whole names, because gk_model_find_value() stops at a NUL in a name. */
static gk_status pair_keys(const gk_model *a, const gk_model *b, gk_names *in_a, gk_key_diff *keys, size_t *count,
                           gk_error *err)
{
    const gk_key *key;
    for (size_t i = 0; (key = gk_model_key(a, i)); i++) {
        if (gk_key_is_split(key))
            continue;
        GK_TRY(gk_names_put(in_a, key->name, key->name_length, *count, err));
        keys[(*count)++] = (gk_key_diff){.a = key, .changes = GK_DIFF_REMOVED};
    }
    for (size_t i = 0; (key = gk_model_key(b, i)); i++) {
        const size_t at = gk_names_find(in_a, key->name, key->name_length);
        if (at != GK_NOT_FOUND) {
            keys[at].b = key;
            compare_values(&keys[at].a->value, &key->value, &keys[at]);
        } else if (!gk_key_is_split(key)) {
            keys[(*count)++] = (gk_key_diff){.b = key, .changes = GK_DIFF_ADDED};
        }
    }
    return GK_OK;
}

gk_status gk_diff_keys(const gk_model *a, const gk_model *b, gk_key_diff *keys, size_t *count, gk_error *err)
{
    gk_names in_a = {0};
    *count = 0;
    const gk_status status = pair_keys(a, b, &in_a, keys, count, err);
    gk_names_free(&in_a);
    return status;
}
