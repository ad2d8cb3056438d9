/* `diff` for people. A line starts with - for what only A has, + for what only B has, ~ for a change, = for a change
 * that is accepted, and ? for what could not be read. */
#include "libgguf/base/checked.h"
#include "tools/commands/diff/report.h"
#include "tools/commands/inspect/values.h"

#include <string.h>

enum {
    WIDEST_NAME_COLUMN = 56,
    LEAD_IN = 12, /* bytes of a string shown before its first difference */
};

static char mark_of(diff_verdict verdict, uint32_t changes)
{
    if (verdict != DIFF_DIFFERENT)
        return verdict == DIFF_ACCEPTED ? '=' : '?';
    return changes & GK_DIFF_REMOVED ? '-' : changes & GK_DIFF_ADDED ? '+' : '~';
}

/* ---- Keys ---- */

static void print_typed(const gk_value *value)
{
    printf("%s ", inspect_value_type(value).text);
    inspect_print_value(stdout, value, false);
}

static void print_arrays(const gk_key_diff *key, gk_array a, gk_array b)
{
    fputs(inspect_value_type(&key->a->value).text, stdout);
    if (key->changes & GK_DIFF_TYPE)
        printf(" -> %s", inspect_value_type(&key->b->value).text);
    if (a.count != b.count)
        printf(", %s -> %s items", cli_grouped(a.count).text, cli_grouped(b.count).text);
    printf(", %s of %s%s items differ%s", key->n_differing ? cli_grouped(key->n_differing).text : "none",
           a.count == b.count ? "" : "the first ", cli_grouped(gk_min(a.count, b.count)).text,
           key->n_differing == 1 ? "s" : "");
    if (key->n_differing > 1)
        printf(", from [%zu] to [%zu]", key->positions[0], key->last_position);

    diff_item items[GK_DIFF_POSITIONS];
    for (size_t i = 0, n = diff_items(key, items); i < n; i++) {
        printf("\n      [%zu]  ", items[i].index);
        inspect_print_value(stdout, &items[i].a, false);
        fputs(" -> ", stdout);
        inspect_print_value(stdout, &items[i].b, false);
    }
}

/* Prints two long strings from just before their first difference, which would otherwise be cut off. */
static void print_strings(size_t position, gk_string a, gk_string b)
{
    size_t start = position - LEAD_IN;
    while (start < position && (a.data[start] & 0xc0) == 0x80) /* not within a character */
        start++;
    printf("string, %s -> %s bytes, the first difference at byte %zu\n      A  ...", cli_grouped(a.length).text,
           cli_grouped(b.length).text, position);
    inspect_print_string((gk_string){a.data + start, a.length - start});
    fputs("\n      B  ...", stdout);
    inspect_print_string((gk_string){b.data + start, b.length - start});
}

static void print_key(const gk_key_diff *key)
{
    const gk_key *either = key->a ? key->a : key->b;
    gk_array arrays[2];
    gk_string strings[2];
    cli_print_escaped(stdout, either->name, either->name_length);
    fputs("  ", stdout);
    if (!key->a || !key->b) {
        print_typed(&either->value);
    } else if (gk_value_array(&key->a->value, &arrays[0]) && gk_value_array(&key->b->value, &arrays[1])) {
        print_arrays(key, arrays[0], arrays[1]);
    } else if (key->positions[0] > 3 * (size_t)LEAD_IN && gk_value_string(&key->a->value, &strings[0]) &&
               gk_value_string(&key->b->value, &strings[1])) {
        print_strings(key->positions[0], strings[0], strings[1]);
    } else {
        print_typed(&key->a->value);
        fputs(" -> ", stdout);
        print_typed(&key->b->value);
    }
    putchar('\n');
}

static void print_keys(const diff_report *report)
{
    const gk_key_diff *key;
    puts("Metadata");
    for (size_t i = 0; (key = gk_diff_key(report->diff, i)); i++) {
        if (key->changes) {
            printf("%c ", mark_of(diff_key_verdict(report, key), key->changes));
            print_key(key);
        }
    }
    putchar('\n');
}

/* ---- Tensors ---- */

typedef struct types_text {
    char text[2 * sizeof(cli_text) + sizeof " -> "];
} types_text;

static types_text types_of(const gk_tensor_diff *tensor)
{
    types_text out;
    const bool changed = tensor->changes & GK_DIFF_TYPE;
    snprintf(out.text, sizeof out.text, "%s%s%s", inspect_type_name((tensor->a ? tensor->a : tensor->b)->type).text,
             changed ? " -> " : "", changed ? inspect_type_name(tensor->b->type).text : "");
    return out;
}

static void print_error(const gk_weight_error *error)
{
    printf("%10.3e  %10.3e  %10.3e  %9.6f  %13s", error->rms, error->relative, error->max, error->cosine,
           cli_grouped(error->n_differing).text);
    if (error->n_nonfinite_a || error->n_nonfinite_b)
        printf("  not finite: %s in A, %s in B", cli_grouped(error->n_nonfinite_a).text,
               cli_grouped(error->n_nonfinite_b).text);
}

static void print_change(const diff_report *report, const gk_tensor_diff *tensor)
{
    if (!tensor->a || !tensor->b) {
        printf("only in %s, %s", tensor->a ? "A" : "B", inspect_shape(tensor->a ? tensor->a : tensor->b).text);
    } else if (tensor->changes & GK_DIFF_SHAPE) {
        printf("shape %s -> %s", inspect_shape(tensor->a).text, inspect_shape(tensor->b).text);
    } else if (tensor->error) {
        print_error(tensor->error);
        fputs(tensor->changes == GK_DIFF_BYTES ? "  equal values in other bytes" : "", stdout);
    } else if (report->headers_only) {
        fputs("values not read", stdout);
    } else {
        printf("%svalues cannot be decoded", tensor->changes & GK_DIFF_BYTES ? "the bytes differ; " : "");
    }
}

static void print_tensors(const diff_report *report)
{
    static const char total_label[] = "All of these";
    const gk_tensor_diff *tensor;
    size_t name_width = strlen(total_label);
    size_t type_width = strlen("Type");
    size_t n_errors = 0;
    for (size_t i = 0; (tensor = gk_diff_tensor(report->diff, i)); i++) {
        const char *name = (tensor->a ? tensor->a : tensor->b)->name;
        if (!tensor->changes)
            continue;
        name_width = gk_max(name_width, gk_min(WIDEST_NAME_COLUMN, cli_print_escaped(NULL, name, strlen(name))));
        type_width = gk_max(type_width, strlen(types_of(tensor).text));
        n_errors += tensor->error != NULL;
    }

    printf("%-*s  %-*s", (int)name_width + 2, "Tensors", n_errors ? (int)type_width : 0, "Type");
    puts(n_errors ? "   RMS error    Relative     Largest     Cosine      Differing" : "");
    for (size_t i = 0; (tensor = gk_diff_tensor(report->diff, i)); i++) {
        if (!tensor->changes)
            continue;
        printf("%c ", mark_of(diff_tensor_verdict(report, tensor), tensor->changes));
        cli_print_padded(stdout, (tensor->a ? tensor->a : tensor->b)->name, name_width);
        printf("  %-*s  ", (int)type_width, types_of(tensor).text);
        print_change(report, tensor);
        putchar('\n');
    }
    if (n_errors > 1) {
        printf("  %-*s  ", (int)(name_width + 2 + type_width), total_label);
        print_error(gk_diff_total(report->diff));
        putchar('\n');
    }
    putchar('\n');
}

/* ---- The whole ---- */

static void print_counts(const char *label, const size_t counts[DIFF_N_VERDICTS])
{
    static const char *const words[] = {
        [DIFF_SAME] = "same", [DIFF_ACCEPTED] = "accepted", [DIFF_DIFFERENT] = "different", [DIFF_UNKNOWN] = "unread"};
    printf(" %s:", label);
    for (size_t verdict = 0; verdict < DIFF_N_VERDICTS; verdict++)
        if (verdict == DIFF_SAME || counts[verdict])
            printf("%s %s %s", verdict ? "," : "", cli_grouped(counts[verdict]).text, words[verdict]);
    putchar('.');
}

void diff_print_text(const diff_report *report)
{
    const int status = diff_status(report);
    const bool any_accepted = report->keys[DIFF_ACCEPTED] || report->tensors[DIFF_ACCEPTED];
    if (report->keys[DIFF_ACCEPTED] || report->keys[DIFF_DIFFERENT])
        print_keys(report);
    if (gk_diff_tensor(report->diff, report->tensors[DIFF_SAME])) /* some tensor is not the same */
        print_tensors(report);

    printf("The %s ", report->headers_only ? "headers" : "models");
    if (status == CLI_EXIT_OK)
        fputs(any_accepted ? "differ only as accepted." : "are the same.", stdout);
    else
        fputs(status == CLI_EXIT_FOUND ? "differ." : "may differ.", stdout);
    print_counts("Keys", report->keys);
    print_counts("Tensors", report->tensors);
    putchar('\n');
}
