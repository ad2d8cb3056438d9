/* The keys and their values. A long string, such as a chat template, unfolds. */
#include "libgguf/base/checked.h"
#include "tools/commands/inspect/values.h"
#include "tools/commands/report/page.h"

#include <stdlib.h>

enum {
    MOST_KEYS = 1000,
    LONGEST_INLINE = 160,
    FOLDED_START = 60,
    LONGEST_FOLDED = 64 << 10, /* room for a long chat template */
    ALL_FOLDED = 256 << 10,
};

void *report_scrub(gk_buffer *page, const gk_model *model, const char *key, gk_value *value)
{
    void *storage;
    const gk_status status = gk_value_scrub(model, key, value, &storage, NULL);
    page->status = status == GK_OK ? page->status : status;
    return storage;
}

static void write_key(gk_buffer *page, const gk_key *key, size_t *room)
{
    gk_string string;
    html(page, "<tr><th scope=\"row\">");
    html_name(page, key->name, key->name_length);
    html(page, "</th><td>%s</td><td>", inspect_value_type(&key->value).text);
    if (gk_value_string(&key->value, &string) && string.length > LONGEST_INLINE && *room > LONGEST_INLINE) {
        const size_t shown = gk_min(string.length, gk_min(*room, LONGEST_FOLDED));
        *room -= shown;
        html(page, "<details><summary>");
        html_value(page, &key->value, FOLDED_START);
        html(page, "</summary><pre>\n"); /* a parser drops this line feed, and not the string's own */
        html_lines(page, string.data, string.length, shown);
        html(page, "</pre></details>");
    } else {
        html_value(page, &key->value, LONGEST_INLINE);
    }
    html(page, "</td></tr>\n");
}

void report_write_metadata(gk_buffer *page, const report_facts *facts)
{
    const size_t count = gk_model_key_count(facts->model);
    if (count == 0) {
        html(page, "<p>The file holds no key.</p>\n");
        return;
    }
    size_t room = ALL_FOLDED;
    html_table(page, "keys", "Metadata", "Key|Type|Value");
    for (size_t i = 0; i < gk_min(count, MOST_KEYS); i++) {
        gk_key key = *gk_model_key(facts->model, i);
        void *storage = report_scrub(page, facts->model, key.name, &key.value);
        write_key(page, &key, &room);
        free(storage);
    }
    html_end_table(page);
    if (count > MOST_KEYS)
        html(page, "<p class=\"aside\">These are the first %s of %s keys.</p>\n", cli_grouped(MOST_KEYS).text,
             cli_grouped(count).text);
}
