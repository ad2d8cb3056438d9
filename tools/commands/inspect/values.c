#include "tools/commands/inspect/values.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    SHOWN_BYTES = 60, /* of a string, or of all the strings in an array */
    SHOWN_ITEMS = 6,
};

/* ---- Types and shapes ---- */

cli_text inspect_type_name(gk_type type)
{
    cli_text name;
    if (gk_type_name(type))
        snprintf(name.text, sizeof name.text, "%s", gk_type_name(type));
    else
        snprintf(name.text, sizeof name.text, "unknown(%" PRIu32 ")", type);
    return name;
}

cli_text inspect_value_type(const gk_value *value)
{
    cli_text name;
    gk_array array;
    bool is_array = gk_value_array(value, &array);
    snprintf(name.text, sizeof name.text, "%s%s", gk_value_type_name(is_array ? array.type : value->type),
             is_array ? "[]" : "");
    return name;
}

static inspect_list list_of(const uint64_t *numbers, size_t count, const char *open, const char *separator,
                            const char *close)
{
    inspect_list out;
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        used +=
            (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRIu64, i ? separator : open, numbers[i]);
    snprintf(out.text + used, sizeof out.text - used, "%s%s", count ? "" : open, close);
    return out;
}

inspect_list inspect_joined(const uint64_t *numbers, size_t count, const char *separator)
{
    return list_of(numbers, count, "", separator, "");
}

inspect_list inspect_bracketed(const uint64_t *numbers, size_t count)
{
    return list_of(numbers, count, "[", ", ", "]");
}

inspect_list inspect_shape(const gk_tensor *tensor)
{
    const gk_shape shape = gk_tensor_shape(tensor);
    return shape.n_dims ? inspect_joined(shape.lengths, shape.n_dims, " x ") : (inspect_list){"scalar"};
}

json_t *inspect_json_shape(const gk_tensor *tensor)
{
    json_t *shape = json_array();
    const gk_shape stored = gk_tensor_shape(tensor);
    for (uint32_t i = 0; i < stored.n_dims; i++)
        cli_json_append(&shape, json_integer((json_int_t)stored.lengths[i]));
    return shape;
}

/* ---- Values as text ---- */

/* What is left to show of one value. */
typedef struct allowance {
    size_t bytes;
    size_t items;
} allowance;

static void print_string(FILE *stream, gk_string string, allowance *left)
{
    size_t shown = 0;
    fputc('"', stream);
    while (shown < string.length && shown < left->bytes) {
        uint32_t code = 0;
        size_t n = gk_max(1, gk_utf8_decode(string.data + shown, string.length - shown, &code));
        if (code == '"' || code == '\\')
            fputc('\\', stream);
        cli_print_escaped(stream, string.data + shown, n);
        shown += n;
    }
    fputc('"', stream);
    left->bytes -= gk_min(left->bytes, shown);
    if (shown < string.length)
        fprintf(stream, "... (%s bytes)", cli_grouped(string.length).text);
}

/* Prints the fewest digits that read back as the same number, but prefers 10000 to 1e+04. */
static void print_real(FILE *stream, double real, bool is_f32)
{
    char text[32];
    for (int digits = fabs(real) >= 1 ? 7 : 1; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, real);
        if (isnan(real) || (is_f32 ? strtof(text, NULL) : strtod(text, NULL)) == real)
            break;
    }
    fputs(text, stream);
}

static void print_value(FILE *stream, const gk_value *value, allowance *left);

static void print_array(FILE *stream, gk_array array, allowance *left)
{
    size_t count = array.count;
    fputc('[', stream);
    for (gk_value item; left->items && left->bytes && gk_array_next(&array, &item);) {
        left->items--;
        print_value(stream, &item, left);
        fputs(array.count ? ", " : "", stream);
    }
    if (array.count)
        fprintf(stream, "...] (%s items)", cli_grouped(count).text);
    else
        fputc(']', stream);
}

static void print_value(FILE *stream, const gk_value *value, allowance *left)
{
    gk_array array;
    gk_string string;
    uint64_t natural;
    int64_t integer;
    double real;
    bool truth;
    if (gk_value_array(value, &array))
        print_array(stream, array, left);
    else if (gk_value_string(value, &string))
        print_string(stream, string, left);
    else if (gk_value_uint(value, &natural))
        fprintf(stream, "%" PRIu64, natural);
    else if (gk_value_int(value, &integer))
        fprintf(stream, "%" PRId64, integer);
    else if (gk_value_float(value, &real))
        print_real(stream, real, value->type == GK_VALUE_F32);
    else if (gk_value_bool(value, &truth))
        fputs(truth ? "true" : "false", stream);
}

void inspect_print_value(FILE *stream, const gk_value *value, bool whole)
{
    print_value(stream, value, whole ? &(allowance){SIZE_MAX, SIZE_MAX} : &(allowance){SHOWN_BYTES, SHOWN_ITEMS});
}

void inspect_print_string(gk_string string)
{
    print_string(stdout, string, &(allowance){SHOWN_BYTES, SHOWN_ITEMS});
}

/* ---- Values as JSON ---- */

void inspect_put_json_value(const char *before, const gk_value *value)
{
    gk_array array;
    gk_string string;
    double real;
    fputs(before, stdout);
    if (gk_value_string(value, &string)) {
        cli_json_put("", cli_json_bytes(string.data, string.length));
    } else if (gk_value_float(value, &real)) {
        cli_json_put("", cli_json_real(real));
    } else if (gk_value_array(value, &array)) {
        putchar('[');
        for (gk_value item; gk_array_next(&array, &item); fputs(array.count ? ", " : "", stdout))
            inspect_put_json_value("", &item);
        putchar(']');
    } else {
        inspect_print_value(stdout, value, true); /* integers and booleans are written alike in text and JSON */
    }
}
