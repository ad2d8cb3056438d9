#include "tools/commands/report/html.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/text.h"
#include "tools/commands/inspect/values.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_NAME = 200,    /* ggml loads no tensor name over 63 bytes */
    LONGEST_PRINTED = 2048 /* more than inspect shows of any value */
};

static void put(gk_buffer *page, const char *text)
{
    gk_put_bytes(page, text, strlen(text));
}

void html(gk_buffer *page, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (length < 0 || (size_t)length >= sizeof text)
        page->status = GK_ERR_MEMORY; /* fail, rather than write half a tag */
    put(page, text);
}

/* ---- Text ---- */

typedef enum text_kind {
    PLAIN,
    LINES,
    NAME, /* a narrow column breaks it after a dot, if it can */
} text_kind;

static void put_text(gk_buffer *page, const char *text, size_t length, size_t most, text_kind kind)
{
    static const char *const entities[128] = {['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&quot;"};
    size_t at = 0;
    for (size_t n; at < length && at < most; at += n) {
        uint32_t code = 0;
        char escaped[8];
        n = gk_max(1, gk_utf8_decode(text + at, length - at, &code));
        gk_escape(escaped, sizeof escaped, text + at, n);
        if (kind == LINES && (code == '\n' || code == '\t'))
            gk_put_bytes(page, text + at, 1);
        else if (kind == NAME && code == '.')
            put(page, ".<wbr>");
        else
            put(page, code < GK_COUNT_OF(entities) && entities[code] ? entities[code] : escaped);
    }
    if (at < length)
        html(page, "… (%s bytes)", cli_grouped(length).text);
}

void html_text(gk_buffer *page, const char *text, size_t length, size_t most)
{
    put_text(page, text, length, most, PLAIN);
}

void html_lines(gk_buffer *page, const char *text, size_t length, size_t most)
{
    put_text(page, text, length, most, LINES);
}

void html_name(gk_buffer *page, const char *name, size_t length)
{
    put(page, length ? "<code>" : "<code><i>(no name)</i>");
    put_text(page, name, length, LONGEST_NAME, NAME);
    put(page, "</code>");
}

void html_code(gk_buffer *page, const char *name)
{
    html_name(page, name, strlen(name));
}

void html_sentence(gk_buffer *page, const char *text)
{
    const bool has_stop = *text && text[strlen(text) - 1] == '.';
    const size_t word = strspn(text, "abcdefghijklmnopqrstuvwxyz");
    if (word && text[word] == ' ')
        html(page, "%c", toupper(*text++));
    for (const char *open, *close; (open = strchr(text, '`')) && (close = strchr(open + 1, '`')); text = close + 1) {
        html_text(page, text, (size_t)(open - text), SIZE_MAX);
        html_name(page, open + 1, (size_t)(close - open - 1));
    }
    html_text(page, text, strlen(text), SIZE_MAX);
    put(page, has_stop ? "" : ".");
}

void html_printed(gk_buffer *page, size_t most, void (*print)(FILE *stream, const void *what), const void *what)
{
    char *text = calloc(most + 1, 1);
    FILE *stream = text ? fmemopen(text, most, "w") : NULL;
    if (stream) {
        print(stream, what);
        fclose(stream);
        html_lines(page, text, strlen(text), SIZE_MAX);
    } else {
        page->status = GK_ERR_MEMORY;
    }
    free(text);
}

static void print_value(FILE *stream, const void *value)
{
    inspect_print_value(stream, value, false);
}

void html_value(gk_buffer *page, const gk_value *value, size_t most)
{
    gk_string string;
    const bool is_string = gk_value_string(value, &string);
    put(page, is_string ? "<bdi>" : "<bdi dir=\"ltr\">"); /* so that a right-to-left item cannot reverse an array */
    if (is_string)
        html_text(page, string.data, string.length, most);
    else
        html_printed(page, LONGEST_PRINTED, print_value, value);
    put(page, "</bdi>");
}

/* ---- Tables ---- */

void html_table(gk_buffer *page, const char *classes, const char *label, const char *columns)
{
    html(page, "<div class=\"scroll %s\" role=\"region\" tabindex=\"0\" aria-label=\"%s\"><table>\n", classes, label);
    if (!columns)
        return;
    put(page, "<thead><tr>");
    for (size_t length; *columns; columns += length + (columns[length] == '|')) {
        const bool is_figure = *columns == '#';
        columns += is_figure;
        length = strcspn(columns, "|");
        html(page, "<th scope=\"col\"%s>%.*s</th>", is_figure ? " class=\"n\"" : "", (int)length, columns);
    }
    put(page, "</tr></thead><tbody>\n");
}

void html_end_table(gk_buffer *page)
{
    put(page, "</tbody></table></div>\n");
}

/* ---- Figures ---- */

void html_count(gk_buffer *page, uint64_t count, const char *noun)
{
    html(page, "%s %s%s", cli_grouped(count).text, noun, count == 1 ? "" : "s");
}

cli_text html_real(double value)
{
    cli_text out;
    if (!isfinite(value))
        return isnan(value) ? (cli_text){"undefined"} : (cli_text){"infinite"};
    snprintf(out.text, sizeof out.text, "%.3g", value == 0 ? 0 : value); /* never "-0" */
    return out;
}

cli_text html_percent(double fraction)
{
    cli_text out = html_real(100 * fraction);
    if (fraction >= 1e-3 && fraction < 100) /* so that a column of them lines up */
        snprintf(out.text, sizeof out.text, "%.2f%%", 100 * fraction);
    else if (isfinite(100 * fraction))
        snprintf(out.text, sizeof out.text, "%.2g%%", 100 * fraction);
    return out;
}
