/* Keeps folders, and URLs' credentials and queries, out of the files that people publish. */
#include "libgguf/base/checked.h"
#include "libgguf/base/paths.h"
#include "libgguf/base/text.h"
#include "libgguf/container/keys.h"
#include "libgguf/container/value.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORD_BREAKS " \t\r\n\"'`()[],="

enum {
    LONGEST_PATH = 8192 /* anything longer is taken for prose */
};

/* llama.cpp's tools put a path in these, as it was typed, so a relative one is known for a path too. */
static const char *const path_keys[] = {"quantize.imatrix.file", "quantize.imatrix.dataset", "imatrix.datasets"};

/* How a path starts in any other key. "owner/name" is a repository, and "/word" may be anything. */
static const char *const path_shapes[] = {
    "/[!/* ]*/*", "~/*", "./*", "../*", ".\\*", "..\\*", "\\\\*\\*", "[A-Za-z]:[/\\]*", "file://*",
};

/* llama.cpp changes how it tokenizes if general.name holds one of these, in any letter case. */
static const char *const tokenizer_marks[] = {"phi-3", "phi3", "modern-bert"};

static bool looks_like_path(const char *text)
{
    if (text[0] == '/' && strcspn(text + 1, " ") < strcspn(text + 1, "/")) /* as in "/think turns it on/off" */
        return false;
    for (size_t i = 0; i < GK_COUNT_OF(path_shapes); i++) {
        if (fnmatch(path_shapes[i], text, FNM_NOESCAPE) == 0)
            return !strchr(text, '\n');
    }
    return false;
}

static bool is_under(const char *key, gk_string prefix)
{
    return strlen(key) > prefix.length && memcmp(key, prefix.data, prefix.length) == 0 && key[prefix.length] == '.';
}

static void put_last_part(gk_buffer *buffer, const char *key, const char *path)
{
    const gk_string part = gk_last_part(gk_text_of(path));
    const char *mark = NULL;
    for (size_t i = 0; i < GK_COUNT_OF(tokenizer_marks) && !mark && strcmp(key, "general.name") == 0; i++) {
        if (strcasestr(path, tokenizer_marks[i]) && !strcasestr(part.data, tokenizer_marks[i]))
            mark = tokenizer_marks[i];
    }
    gk_put_u64(buffer, part.length + (mark ? 1 + strlen(mark) : 0));
    gk_put_bytes(buffer, part.data, part.length);
    if (mark) {
        gk_put_bytes(buffer, " ", 1);
        gk_put_bytes(buffer, mark, strlen(mark));
    }
}

static void put_url(gk_buffer *buffer, const char *url)
{
    char *shown = gk_name_shown(url);
    if (shown)
        gk_put_string(buffer, shown, strlen(shown));
    else
        buffer->status = GK_ERR_MEMORY;
    free(shown);
}

/* Within a sentence, only a path below a home folder is sure to be one. It ends with its word. */
static void put_prose(gk_buffer *buffer, gk_string text)
{
    static const char *const homes[] = {"/home/", "/Users/", "/root/", "~/", "C:\\Users\\"};
    gk_buffer kept = {0};
    for (size_t at = 0, n; at < text.length; at += n) {
        for (n = 0; at + n < text.length && !strchr(WORD_BREAKS, text.data[at + n]);)
            n++;
        gk_string word = {text.data + at, n += n == 0};
        for (size_t i = 0; i < GK_COUNT_OF(homes); i++) {
            if (word.length > strlen(homes[i]) && memcmp(word.data, homes[i], strlen(homes[i])) == 0)
                word = gk_last_part(word);
        }
        gk_put_bytes(&kept, word.data, word.length);
    }
    gk_put_string(buffer, (const char *)kept.bytes, kept.size);
    buffer->status = kept.status == GK_OK ? buffer->status : kept.status;
    free(kept.bytes);
}

static void put_public(gk_buffer *buffer, const char *key, gk_string value, bool is_path)
{
    char text[LONGEST_PATH];
    snprintf(text, sizeof text, "%.*s", value.length < sizeof text ? (int)value.length : 0, value.data);
    if (is_path) {
        value = gk_last_part(value);
        gk_put_string(buffer, value.data, value.length);
    } else if (looks_like_path(text)) {
        put_last_part(buffer, key, text);
    } else if (gk_name_is_url(text) && !strpbrk(text, " \n") && strpbrk(text, "@?")) {
        put_url(buffer, text);
    } else {
        put_prose(buffer, value);
    }
}

gk_status gk_value_scrub(const gk_model *model, const char *key, gk_value *value, void **storage, gk_error *err)
{
    *storage = NULL;
    gk_string architecture = {"", 0};
    gk_value_string(gk_model_find_value(model, GK_KEY_ARCHITECTURE), &architecture);
    if (is_under(key, architecture) || is_under(key, gk_text_of("tokenizer")))
        return GK_OK;
    bool is_path = false;
    for (size_t i = 0; i < GK_COUNT_OF(path_keys); i++)
        is_path |= strcmp(key, path_keys[i]) == 0;

    gk_buffer buffer = {0};
    gk_string text;
    gk_array items;
    if (gk_value_string(value, &text)) {
        put_public(&buffer, key, text, is_path);
    } else if (gk_value_array(value, &items) && items.type == GK_VALUE_STRING &&
               (is_path || is_under(key, gk_text_of("general")))) {
        gk_put_u32(&buffer, items.type);
        gk_put_u64(&buffer, items.count);
        for (gk_value item; gk_array_next(&items, &item) && gk_value_string(&item, &text);)
            put_public(&buffer, key, text, is_path);
    } else {
        return GK_OK;
    }
    if (buffer.status == GK_OK)
        *value = (gk_value){value->type, *storage = buffer.bytes, buffer.size};
    else
        free(buffer.bytes);
    return gk_buffer_check(&buffer, err);
}
