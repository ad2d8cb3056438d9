#include "tools/cli/json.h"

#include "libgguf/base/text.h"
#include "tools/cli/options.h"
#include "tools/cli/print.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *cli_json_bytes(const char *text, size_t length)
{
    static const char replacement[3] = {'\xef', '\xbf', '\xbd'};
    json_t *string = json_stringn(text, length); /* NULL unless it is UTF-8 */
    char *mended = string ? NULL : calloc(length + 1, sizeof replacement);
    if (!mended)
        return string;

    size_t used = 0;
    for (size_t at = 0; at < length;) {
        uint32_t code;
        size_t n = gk_utf8_decode(text + at, length - at, &code);
        memcpy(mended + used, n ? text + at : replacement, n ? n : sizeof replacement);
        used += n ? n : sizeof replacement;
        at += n ? n : 1;
    }
    string = json_stringn(mended, used);
    free(mended);
    return string;
}

json_t *cli_json_string(const char *text)
{
    return cli_json_bytes(text, strlen(text));
}

json_t *cli_json_string_or_null(const char *text)
{
    return text ? cli_json_string(text) : json_null();
}

json_t *cli_json_real(double value)
{
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

void cli_json_append(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) == 0)
        return;
    json_decref(*array);
    *array = NULL;
}

/* Jansson escapes only what JSON requires, but a terminal acts on more. It hands over whole characters. */
static int print_piece(const char *text, size_t length, void *stream)
{
    size_t start = 0;
    for (size_t at = 0; at < length;) {
        uint32_t code = 0;
        size_t n = (uint8_t)text[at] < 0x7f ? 0 : gk_utf8_decode(text + at, length - at, &code);
        if (n && gk_is_control(code)) {
            fwrite(text + start, 1, at - start, stream);
            fprintf(stream, "\\u%04X", (unsigned)code);
            start = at + n;
        }
        at += n ? n : 1;
    }
    fwrite(text + start, 1, length - start, stream);
    return 0;
}

static bool has_printed;

static bool print_and_release(json_t *value, size_t flags)
{
    has_printed |= value != NULL;
    bool printed = value && json_dump_callback(value, print_piece, stdout, flags) == 0;
    json_decref(value);
    return printed;
}

bool cli_json_print(json_t *value)
{
    return print_and_release(value, JSON_ENCODE_ANY);
}

int cli_json_print_document(json_t *object)
{
    json_t *document = json_pack("{si}", "schema", CLI_JSON_SCHEMA);
    if (json_object_update_new(document, object) != 0) {
        json_decref(document);
        document = NULL;
    }
    if (!print_and_release(document, JSON_INDENT(2)))
        return cli_error("out of memory");
    putchar('\n');
    return CLI_EXIT_OK;
}

void cli_json_print_failure(void)
{
    static const char *const kinds[] = {[GK_ERR_MEMORY] = "memory",       [GK_ERR_IO] = "io",
                                        [GK_ERR_FORMAT] = "format",       [GK_ERR_UNSUPPORTED] = "unsupported",
                                        [GK_ERR_ARGUMENT] = "argument",   [GK_ERR_EXISTS] = "exists",
                                        [GK_ERR_CANCELLED] = "cancelled", [GK_ERR_BUSY] = "busy",
                                        [GK_ERR_DEVICE] = "device"};
    if (!has_printed)
        cli_json_print_document(json_pack("{s{ss? so}}", "error", "kind", kinds[cli_first_error.status], "message",
                                          cli_json_string(cli_first_error.message)));
}

/* The state of stdout's one document. */
static bool is_incomplete, has_entries;

void cli_json_begin(void)
{
    has_printed = true;
    printf("{\n  \"schema\": %d", CLI_JSON_SCHEMA);
}

void cli_json_put(const char *before, json_t *value)
{
    fputs(before, stdout);
    is_incomplete |= !cli_json_print(value);
}

void cli_json_open(const char *name, char bracket)
{
    printf(",\n  \"%s\": %c", name, bracket);
    has_entries = false;
}

void cli_json_entry(void)
{
    fputs(has_entries ? ",\n    " : "\n    ", stdout);
    has_entries = true;
}

void cli_json_close(char bracket)
{
    printf("%s%c", has_entries ? "\n  " : "", bracket);
}

int cli_json_end(int status)
{
    if (is_incomplete)
        return cli_error("out of memory");
    puts("\n}");
    return status;
}
