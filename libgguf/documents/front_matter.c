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
    const char *text;
    json_t *anchors;
    size_t n_repeated; /* bytes, by aliases */
    size_t first_line; /* of the YAML in the file */
} reader;

static gk_status fail_at(const reader *r, yaml_mark_t mark, const char *cause, gk_error *err)
{
    return gk_fail(err, GK_ERR_FORMAT, "line %zu: its YAML is invalid: %s", mark.line + r->first_line, cause);
}

static gk_status next(reader *r, gk_error *err)
{
    yaml_event_delete(&r->event);
    if (yaml_parser_parse(&r->parser, &r->event))
        return GK_OK;
    yaml_mark_t mark = r->parser.problem_mark;
    for (size_t i = 0; r->parser.error == YAML_READER_ERROR && i < r->parser.problem_offset; i++)
        mark.line += r->text[i] == '\n'; /* such an error has only an offset */
    return r->parser.problem ? fail_at(r, mark, r->parser.problem, err) : gk_fail_memory(err);
}

static json_t *scalar_of(const yaml_event_t *event)
{
    const char *text = (const char *)event->data.scalar.value;
    if (event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        gk_key_is_among(text, GK_KEYS("", "~", "null", "Null", "NULL")))
        return json_null();
    return json_stringn_nocheck(text, event->data.scalar.length);
}

/* A key that is in lower case already wins over its other spellings. */
static bool set_member(json_t *all, const char *key, json_t *value)
{
    char lower[64] = "";
    for (size_t i = 0; key[i] && i + 1 < sizeof lower; i++)
        lower[i] = (char)(key[i] >= 'A' && key[i] <= 'Z' ? key[i] - 'A' + 'a' : key[i]);
    return (strcmp(key, lower) != 0 && json_object_get(all, lower)) || json_object_set_nocheck(all, lower, value) == 0;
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
        if (status == GK_OK && (key ? json_is_string(key) && !set_member(all, json_string_value(key), value)
                                    : json_array_append(all, value) != 0))
            status = gk_fail_memory(err);
        json_decref(key);
        json_decref(value);
        GK_TRY(status);
    }
}

/* Only a key at the top can repeat a list or a mapping, so that aliases cannot nest or multiply those. */
static gk_status take_alias(reader *r, size_t depth, json_t **out, gk_error *err)
{
    json_t *known = json_object_get(r->anchors, (const char *)r->event.data.alias.anchor);
    if (!known)
        return fail_at(r, r->event.start_mark, "an alias has no anchor before it", err);
    if ((r->n_repeated += json_string_length(known)) > (size_t)MOST_MIB << 20)
        return fail_at(r, r->event.start_mark, "its aliases repeat too much", err);
    *out = depth == 1 || json_is_string(known) ? json_incref(known) : json_null();
    return GK_OK;
}

/* Takes the value that the last event starts. Free *out even if this fails. */
static gk_status take_value(reader *r, size_t depth, json_t **out, gk_error *err) // NOLINT(misc-no-recursion)
{
    const yaml_event_t *event = &r->event;
    if (event->type == YAML_ALIAS_EVENT)
        return take_alias(r, depth, out, err);
    const bool is_scalar = event->type == YAML_SCALAR_EVENT, is_mapping = event->type == YAML_MAPPING_START_EVENT;
    if (!is_scalar && depth == GK_MAX_JSON_NESTING)
        return fail_at(r, event->start_mark, "it is nested too deeply", err);
    const yaml_char_t *anchor = is_scalar    ? event->data.scalar.anchor
                                : is_mapping ? event->data.mapping_start.anchor
                                             : event->data.sequence_start.anchor;
    *out = is_scalar ? scalar_of(event) : is_mapping ? json_object() : json_array();
    /* The root's anchor would let it hold itself. */
    if (!*out || (anchor && json_object_set_nocheck(r->anchors, (const char *)anchor, depth ? *out : json_null()) != 0))
        return gk_fail_memory(err);
    return is_scalar ? GK_OK : take_items(r, depth + 1, *out, err);
}

static gk_status take_document(reader *r, json_t **out, gk_error *err)
{
    do
        GK_TRY(next(r, err));
    while (r->event.type == YAML_STREAM_START_EVENT || r->event.type == YAML_DOCUMENT_START_EVENT);
    if (r->event.type == YAML_STREAM_END_EVENT)
        return GK_OK;
    if (r->event.type != YAML_MAPPING_START_EVENT)
        return fail_at(r, r->event.start_mark, "it has no keys", err);
    return take_value(r, 0, out, err);
}

static gk_status parse(const char *text, size_t length, size_t first_line, json_t **out, gk_error *err)
{
    if (length > (size_t)MOST_MIB << 20)
        return gk_fail(err, GK_ERR_FORMAT, "its YAML is past the limit of %d MiB", MOST_MIB);
    reader r = {.text = text, .anchors = json_object(), .first_line = first_line};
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

/* Returns the next line if this one is `fence`, or else NULL. */
static char *after_fence(char *line, const char *fence)
{
    char *end = gk_starts_with(line, fence) ? line + strlen(fence) + strspn(line + strlen(fence), " \t") : NULL;
    return end && (*end == '\n' || !*end) ? end + (*end == '\n') : NULL;
}

/* Returns the line after the first fence, if only blanks and HTML comments come before that, or else NULL. */
static char *find_start(char *text)
{
    for (;; text = strstr(text, "-->") + strlen("-->")) {
        text += strspn(text, " \t\n");
        if (!gk_starts_with(text, "<!--") || !strstr(text, "-->"))
            return after_fence(text, "---");
    }
}

/* `fault` says why the text stops early, or is NULL. The rest of the file need not be valid text. */
static gk_status parse_start(char *text, const gk_error *fault, json_t **out, gk_error *err)
{
    char *start = find_start(text), *end = start;
    while (end && !after_fence(end, "---") && !after_fence(end, "..."))
        end = strchr(end, '\n') ? strchr(end, '\n') + 1 : NULL;
    const char *first = text + strspn(text, " \t\n");
    if (fault && !end && (start || strlen(first) < strlen("---") || gk_starts_with(first, "<!--")))
        return gk_fail(err, fault->status, "%s", fault->message);
    size_t line = 1;
    for (const char *at = text; start && at < start; at++)
        line += *at == '\n';
    if (start && !end)
        return gk_fail(err, GK_ERR_FORMAT, "no line of '---' ends the YAML that starts at line %zu", line);
    for (char *at = start; end && at < end; at++) /* YAML forbids tabs where published cards indent with them */
        *at = (char)(*at == '\t' ? ' ' : *at);
    return end ? parse(start, (size_t)(end - start), line, out, err) : GK_OK;
}

gk_status gk_front_matter_parse(gk_string file, json_t **out, gk_error *err)
{
    *out = NULL;
    gk_buffer text = {0};
    gk_put_bytes(&text, file.data, file.length);
    gk_error fault;
    gk_status status = gk_buffer_check(&text, &fault);
    if (status == GK_OK)
        status = gk_text_decode(&text, &fault);
    if (status == GK_OK || status == GK_ERR_FORMAT)
        status = parse_start((char *)text.bytes, status == GK_OK ? NULL : &fault, out, err);
    else
        gk_fail(err, status, "%s", fault.message);
    free(text.bytes);
    return status;
}
