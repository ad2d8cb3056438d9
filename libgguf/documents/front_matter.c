#include "libgguf/documents/front_matter.h"

#include "libgguf/base/bounds.h"
#include "libgguf/documents/textfile.h"

#include <stdlib.h>
#include <yaml.h>

enum {
    MOST_MIB = 4 /* a card with every result of MTEB has under 1 */
};

typedef struct reader {
    yaml_parser_t parser;
    yaml_event_t event; /* the one that was taken last */
    json_t *anchors;
} reader;

static gk_status fail_at(yaml_mark_t mark, const char *cause, gk_error *err)
{
    return gk_fail(err, GK_ERR_FORMAT, "line %zu: its YAML is invalid: %s", mark.line + 2, cause);
}

static gk_status next(reader *r, gk_error *err)
{
    yaml_event_delete(&r->event);
    if (yaml_parser_parse(&r->parser, &r->event))
        return GK_OK;
    return r->parser.problem ? fail_at(r->parser.problem_mark, r->parser.problem, err) : gk_fail_memory(err);
}

static json_t *scalar_of(const yaml_event_t *event)
{
    const char *text = (const char *)event->data.scalar.value;
    if (event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        gk_key_is_among(text, GK_KEYS("", "~", "null", "Null", "NULL")))
        return json_null();
    return json_stringn_nocheck(text, event->data.scalar.length);
}

static gk_status take_value(reader *r, size_t depth, json_t **out, gk_error *err);

static gk_status take_items(reader *r, size_t depth, json_t *all, gk_error *err) // NOLINT(misc-no-recursion)
{
    for (;;) {
        GK_TRY(next(r, err));
        if (r->event.type == YAML_SEQUENCE_END_EVENT || r->event.type == YAML_MAPPING_END_EVENT)
            return GK_OK;
        json_t *key = NULL;
        json_t *value = NULL;
        gk_status status = json_is_object(all) ? take_value(r, depth, &key, err) : GK_OK;
        if (status == GK_OK && key)
            status = next(r, err);
        if (status == GK_OK)
            status = take_value(r, depth, &value, err);
        if (status == GK_OK &&
            (key ? json_is_string(key) && json_object_set_nocheck(all, json_string_value(key), value) != 0
                 : json_array_append(all, value) != 0))
            status = gk_fail_memory(err);
        json_decref(key);
        json_decref(value);
        GK_TRY(status);
    }
}

/* Takes the value that the last event starts. Only a scalar's anchor is kept, so that aliases cannot multiply a list.
 * Free *out even if this fails. */
static gk_status take_value(reader *r, size_t depth, json_t **out, gk_error *err) // NOLINT(misc-no-recursion)
{
    const yaml_event_t *event = &r->event;
    if (event->type == YAML_ALIAS_EVENT) {
        json_t *known = json_object_get(r->anchors, (const char *)event->data.alias.anchor);
        *out = known ? json_incref(known) : json_null();
        return GK_OK;
    }
    if (event->type == YAML_SCALAR_EVENT) {
        const char *anchor = (const char *)event->data.scalar.anchor;
        *out = scalar_of(event);
        return *out && (!anchor || json_object_set_nocheck(r->anchors, anchor, *out) == 0) ? GK_OK
                                                                                           : gk_fail_memory(err);
    }
    if (depth == GK_MAX_JSON_NESTING)
        return fail_at(event->start_mark, "it is nested too deeply", err);
    *out = event->type == YAML_MAPPING_START_EVENT ? json_object() : json_array();
    return *out ? take_items(r, depth + 1, *out, err) : gk_fail_memory(err);
}

static gk_status take_document(reader *r, json_t **out, gk_error *err)
{
    do
        GK_TRY(next(r, err));
    while (r->event.type == YAML_STREAM_START_EVENT || r->event.type == YAML_DOCUMENT_START_EVENT);
    if (r->event.type == YAML_STREAM_END_EVENT)
        return GK_OK;
    if (r->event.type != YAML_MAPPING_START_EVENT)
        return fail_at(r->event.start_mark, "it has no keys", err);
    return take_value(r, 0, out, err);
}

static gk_status parse(const char *text, size_t length, json_t **out, gk_error *err)
{
    if (length > (size_t)MOST_MIB << 20)
        return gk_fail(err, GK_ERR_FORMAT, "its YAML is past the limit of %d MiB", MOST_MIB);
    reader r = {.anchors = json_object()};
    gk_status status = r.anchors && yaml_parser_initialize(&r.parser) ? GK_OK : gk_fail_memory(err);
    if (status == GK_OK) {
        yaml_parser_set_input_string(&r.parser, (const unsigned char *)text, length);
        status = take_document(&r, out, err);
        yaml_event_delete(&r.event);
        yaml_parser_delete(&r.parser);
    }
    json_decref(r.anchors);
    if (status != GK_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}

/* Returns the next line if this one is "---", or else NULL. */
static char *after_fence(char *line)
{
    char *end = gk_starts_with(line, "---") ? line + 3 + strspn(line + 3, " \t\r") : NULL;
    return end && (*end == '\n' || !*end) ? end + (*end == '\n') : NULL;
}

/* YAML forbids tabs where published cards indent with them. */
static gk_status parse_start(char *text, json_t **out, gk_error *err)
{
    text += gk_starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
    char *start = after_fence(text + strspn(text, "\r\n"));
    char *end = start;
    while (end && !after_fence(end))
        end = strchr(end, '\n') ? strchr(end, '\n') + 1 : NULL;
    for (char *at = start; end && at < end; at++)
        *at = (char)(*at == '\t' ? ' ' : *at);
    return end ? parse(start, (size_t)(end - start), out, err) : GK_OK;
}

/* The rest of the file need not be valid text, so only wide characters are decoded first. */
gk_status gk_front_matter_parse(gk_string file, json_t **out, gk_error *err)
{
    *out = NULL;
    gk_buffer text = {0};
    gk_put_bytes(&text, file.data, file.length);
    gk_put_bytes(&text, "", 1);
    gk_status status = gk_buffer_check(&text, err);
    text.size--;
    if (status == GK_OK && memchr(file.data, 0, gk_min(file.length, 4)))
        status = gk_text_decode(&text, err);
    if (status == GK_OK)
        status = parse_start((char *)text.bytes, out, err);
    free(text.bytes);
    return status;
}
