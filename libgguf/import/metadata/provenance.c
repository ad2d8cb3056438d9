/* Writes what the model card says of a model's licence and origins, under the keys of llama.cpp's converter. */
#include "libgguf/documents/front_matter.h"
#include "libgguf/import/import.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define HUB "https://huggingface.co/"

enum {
    MOST_SOURCES = 1000 /* of each kind; each takes a few keys */
};

/* Copies the first of a card's members that is there to general.`to`. */
static const struct {
    const char *to;
    const char *const *from;
} texts[] = {
    {"author", GK_KEYS("author", "model_author", "model_creator")},
    {"version", GK_KEYS("version", "model_version")},
    {"organization", GK_KEYS("organization", "model_organization")},
    {"finetune", GK_KEYS("finetune", "model_finetune")},
    {"basename", GK_KEYS("basename", "model_basename", "model_type")},
    {"description", GK_KEYS("description", "model_description")},
    {"license", GK_KEYS("license", "licence")},
    {"license.name", GK_KEYS("license_name")},
    {"license.link", GK_KEYS("license_link")},
    {"source.url", GK_KEYS("url", "model_url")},
    {"source.doi", GK_KEYS("doi", "model_doi")},
    {"source.uuid", GK_KEYS("uuid", "model_uuid")},
    {"source.repo_url", GK_KEYS("repo_url", "model_repo_url")},
};

static const json_t *first_member(const json_t *card, const char *const *names)
{
    while (*names && (!json_object_get(card, *names) || json_is_null(json_object_get(card, *names))))
        names++;
    return *names ? json_object_get(card, *names) : NULL;
}

/* A member may be a list or a single item. This returns NULL past the last. */
static const json_t *item_at(const json_t *value, size_t index)
{
    return json_is_array(value) ? json_array_get(value, index) : index == 0 && !json_is_null(value) ? value : NULL;
}

/* Writes general.`prefix``name`, unless the text is empty. */
static gk_status set_text(gk_writer *writer, const char *prefix, const char *name, const char *text, gk_error *err)
{
    char key[96];
    snprintf(key, sizeof key, "general.%s%s", prefix, name);
    return text && *text ? gk_writer_set_string(writer, key, text, err) : GK_OK;
}

static gk_status set_joined(gk_writer *writer, const char *name, const json_t *value, gk_error *err)
{
    gk_buffer text = {0};
    for (size_t i = 0; item_at(value, i); i++) {
        const gk_string item = gk_json_text(item_at(value, i));
        if (item.length > 0 && text.size > 0)
            gk_put_bytes(&text, ",", 1);
        if (item.length > 0)
            gk_put_bytes(&text, item.data, item.length);
    }
    gk_put_bytes(&text, "", 1);
    gk_status status = gk_buffer_check(&text, err);
    if (status == GK_OK)
        status = set_text(writer, "", name, (const char *)text.bytes, err);
    free(text.bytes);
    return status;
}

/* Writes the items of all the members as one list. */
static gk_status set_list(gk_writer *writer, const char *key, const json_t *card, const char *const *names,
                          gk_error *err)
{
    gk_buffer items = {0};
    for (; *names; names++) {
        const json_t *value = json_object_get(card, *names);
        for (size_t i = 0; item_at(value, i); i++) {
            const gk_string item = gk_json_text(item_at(value, i));
            if (item.length > 0)
                gk_put_bytes(&items, &item, sizeof item);
        }
    }
    const gk_list list = {GK_VALUE_STRING, items.size / sizeof(gk_string), items.bytes};
    gk_status status = gk_buffer_check(&items, err);
    if (status == GK_OK && list.count > 0)
        status = gk_writer_set(writer, key, GK_VALUE_ARRAY, &list, err);
    free(items.bytes);
    return status;
}

/* ---- Base models and datasets ---- */

static bool is_between(char c, char first, char last)
{
    return c >= first && c <= last;
}

static bool is_version(const char *word, size_t length)
{
    const size_t start = word[0] == 'v';
    return is_between(word[start], '0', '9') && start + strspn(word + start, "0123456789.") >= length;
}

/* Makes "Meta Llama" of "meta-llama". A word that has a capital or starts with a digit stays, as does a version. */
static const char *titled(gk_string name, char title[GK_NAME_BYTES])
{
    size_t length = gk_min(name.length, GK_NAME_BYTES - 1);
    length = gk_utf8_span(name.data, length);
    snprintf(title, GK_NAME_BYTES, "%.*s", (int)length, name.data);
    for (char *word = title, *end; *word; word = end + (*end != '\0')) {
        end = word + strcspn(word, "- ");
        bool stays = is_between(word[0], '0', '9') || is_version(word, (size_t)(end - word));
        for (const char *at = word; at < end; at++)
            stays |= is_between(*at, 'A', 'Z');
        for (char *at = end; !stays && at-- > word;) {
            if (is_between(*at, 'a', 'z') && (at == word || !is_between(at[-1], 'a', 'z')))
                *at = (char)(*at - 'a' + 'A');
        }
        *end = *end ? ' ' : '\0';
    }
    return title;
}

/* An id is a URL, OWNER/NAME on the hub, a bare name, or a path, of which only the end is anyone else's concern. */
static gk_status set_named_source(gk_writer *writer, const char *prefix, const char *section, const char *id,
                                  gk_error *err)
{
    const char *name = id;
    const bool is_url = gk_name_is_url(id);
    if (is_url && !gk_skip_prefix(&name, HUB))
        return set_text(writer, prefix, "repo_url", id, err);
    gk_skip_prefix(&name, section);
    const char *slash = strchr(name, '/');
    const bool has_owner = slash && slash > name && !strchr(".~", name[0]) && !strpbrk(slash + 1, "/ \\");
    const gk_string owner = {name, has_owner ? (size_t)(slash - name) : 0};
    const gk_string own = is_url && !has_owner ? gk_text_of("") : gk_last_part(gk_text_of(name));
    const char *last = own.data + own.length;
    while (last > own.data && last[-1] != '-')
        last--;
    char text[GK_NAME_BYTES];
    GK_TRY(set_text(writer, prefix, "name", titled(own, text), err));
    if (last > own.data && is_version(last, strlen(last)))
        GK_TRY(set_text(writer, prefix, "version", last, err));
    GK_TRY(set_text(writer, prefix, "organization", titled(owner, text), err));
    const bool fits = (size_t)snprintf(text, sizeof text, HUB "%s%s", section, name) < sizeof text;
    return set_text(writer, prefix, "repo_url", is_url ? id : has_owner && fits ? text : NULL, err);
}

/* `section` starts the path of such a source on the hub. */
static gk_status set_sources(gk_writer *writer, const char *kind, const char *section, const json_t *value,
                             gk_error *err)
{
    char key[64];
    uint32_t count = 0;
    while (count < MOST_SOURCES && item_at(value, count))
        count++;
    snprintf(key, sizeof key, "general.%s.count", kind);
    if (count > 0)
        GK_TRY(gk_writer_set_u32(writer, key, count, err));
    for (uint32_t i = 0; i < count; i++) {
        const json_t *source = item_at(value, i);
        snprintf(key, sizeof key, "%s.%u.", kind, i);
        if (json_is_string(source))
            GK_TRY(set_named_source(writer, key, section, json_string_value(source), err));
        for (const char *const *name =
                 GK_KEYS("name", "author", "version", "organization", "description", "url", "doi", "uuid", "repo_url");
             *name; name++)
            GK_TRY(set_text(writer, key, *name, json_string_value(json_object_get(source, *name)), err));
    }
    return GK_OK;
}

static gk_status set_all(gk_writer *writer, const json_t *card, const json_t *base, gk_error *err)
{
    for (size_t i = 0; i < GK_COUNT_OF(texts); i++)
        GK_TRY(set_joined(writer, texts[i].to, first_member(card, texts[i].from), err));
    const json_t *bases = first_member(card, GK_KEYS("base_model", "base_models", "base_model_sources"));
    GK_TRY(set_sources(writer, "base_model", "", bases ? bases : base, err));
    GK_TRY(set_sources(writer, "dataset", "datasets/",
                       first_member(card, GK_KEYS("datasets", "dataset", "dataset_sources")), err));
    GK_TRY(set_list(writer, "general.tags", card, GK_KEYS("tags", "pipeline_tag"), err));
    return set_list(writer, "general.languages", card, GK_KEYS("languages", "language"), err);
}

/* The hub has one spelling of the card's name, but a local folder may have it in any letter case. */
static void respell_card(const gk_folder *folder, char name[sizeof GK_CARD_FILE])
{
    DIR *listing = gk_name_is_url(folder->path) || gk_folder_has(folder, name) ? NULL : opendir(folder->path);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (strcasecmp(entry->d_name, GK_CARD_FILE) == 0 && strcmp(entry->d_name, name) > 0)
            memcpy(name, entry->d_name, sizeof GK_CARD_FILE);
    }
    if (listing)
        closedir(listing);
}

/* A faulty card changes nothing that the model computes, so it stops nothing. */
gk_status gk_metadata_provenance(gk_import *job, const json_t *base, gk_error *err)
{
    gk_string file = {0};
    json_t *card = NULL;
    gk_error cause;
    char name[] = GK_CARD_FILE;
    respell_card(job->folder, name);
    if (!gk_checkpoint_skips(job->checkpoint, GK_CARD_FILE))
        GK_TRY(gk_advise(gk_folder_bytes(job->folder, name, GK_OPTIONAL, &file, err),
                         "`skipped_files` " GK_CARD_FILE " does without it", err));
    gk_status status = file.data ? gk_front_matter_parse(file, &card, &cause) : GK_OK;
    if (status == GK_ERR_MEMORY)
        return gk_fail_memory(err);
    if (status != GK_OK)
        gk_folder_warn(job->folder, name, "%s; going on without its licence and origins", cause.message);
    status = set_all(job->writer, card, base, err);
    json_decref(card);
    return status;
}
