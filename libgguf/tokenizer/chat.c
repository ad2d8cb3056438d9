/* Chat templates. As in transformers, .jinja files come before those that the settings hold. */
#include "libgguf/base/paths.h"
#include "libgguf/container/writer.h"
#include "libgguf/tokenizer/job.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define KEY "tokenizer.chat_template"
#define MORE_FOLDER "additional_chat_templates"
#define PROCESSOR_FILE "chat_template.json"
#define EXTENSION ".jinja"

enum {
    MOST_NAME_BYTES = 64
};

typedef struct templates {
    const gk_tokenizer_job *job;
    bool any;
    size_t n_named;
    char names[GK_MAX_TEMPLATES][MOST_NAME_BYTES + 1];
} templates;

static gk_status add(templates *all, const char *file, gk_string name, gk_string text)
{
    const gk_tokenizer_job *job = all->job;
    if (name.length == 0 || !text.data)
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, file, "a chat template lacks its name or its text");
    if (name.length > MOST_NAME_BYTES || all->n_named == GK_MAX_TEMPLATES)
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, file,
                                 "past the limit of %d chat templates, with names of %d bytes", GK_MAX_TEMPLATES,
                                 MOST_NAME_BYTES);
    all->any = true;
    char key[sizeof KEY + 1 + MOST_NAME_BYTES] = KEY;
    if (!gk_same_text(name, gk_text_of("default"))) {
        char *plain = all->names[all->n_named++];
        for (size_t i = 0; i < name.length; i++) {
            const char c = name.data[i];
            plain[i] = (char)((c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ? c : '_');
        }
        snprintf(key, sizeof key, KEY ".%.*s", (int)name.length, plain);
    }
    if (gk_writer_find_value(job->writer, key))
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, file, "two chat templates would both be %s", key);
    return gk_writer_set(job->writer, key, GK_VALUE_STRING, &text, job->err);
}

static gk_status add_file(templates *all, const char *file, gk_string name)
{
    gk_string text;
    GK_TRY(gk_folder_text(all->job->folder, file, GK_OPTIONAL, &text, all->job->err));
    if (text.length > 0)
        return add(all, file, name, text);
    return text.data ? gk_folder_warn(all->job->folder, file, "not used, since it is empty") : GK_OK;
}

static gk_status add_named_file(templates *all, const char *file)
{
    char path[sizeof MORE_FOLDER + sizeof(struct dirent)];
    snprintf(path, sizeof path, MORE_FOLDER "/%s", file);
    return add_file(all, path, (gk_string){file, strlen(file) - strlen(EXTENSION)});
}

static int is_template(const struct dirent *entry)
{
    const char *extension = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && extension && strcmp(extension, EXTENSION) == 0;
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static gk_status add_named_files(templates *all)
{
    const gk_folder *folder = all->job->folder;
    gk_error *err = all->job->err;
    if (gk_name_is_url(folder->path)) /* it cannot be listed, and llama.cpp uses only this one */
        return all->any ? add_named_file(all, "tool_use" EXTENSION) : GK_OK;

    char *path = gk_folder_path(folder, MORE_FOLDER);
    if (!path)
        return gk_fail_memory(err);
    struct dirent **entries = NULL;
    const int n_entries = scandir(path, &entries, is_template, by_name);
    gk_status status = n_entries >= 0 || errno == ENOENT ? GK_OK : gk_fail_system(err, errno, "%s: cannot list", path);
    for (int i = 0; i < n_entries; i++) {
        if (status == GK_OK)
            status = add_named_file(all, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    free(path);
    return status;
}

/* A string, a list of objects with "name" and "template", or an object from names to templates. */
static gk_status add_setting(templates *all, const char *file, const json_t *settings)
{
    json_t *value = json_object_get(settings, "chat_template");
    if (json_is_string(value))
        return json_string_length(value) ? add(all, file, gk_text_of("default"), gk_json_text(value)) : GK_OK;
    if (json_is_number(value) || json_is_boolean(value))
        return GK_TOKENIZER_FAIL(all->job, GK_ERR_FORMAT, file, "chat_template is neither a text nor a list of them");
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *entry = json_array_get(value, i);
        GK_TRY(add(all, file, gk_json_text(json_object_get(entry, "name")),
                   gk_json_text(json_object_get(entry, "template"))));
    }
    for (void *next = json_object_iter(value); next; next = json_object_iter_next(value, next))
        GK_TRY(add(all, file, gk_text_of(json_object_iter_key(next)), gk_json_text(json_object_iter_value(next))));
    return GK_OK;
}

gk_status gk_tokenizer_write_templates(const gk_tokenizer_job *job)
{
    templates all = {.job = job};
    GK_TRY(add_file(&all, GK_TEMPLATE_FILE, gk_text_of("default")));
    GK_TRY(add_named_files(&all));
    if (!all.any)
        GK_TRY(add_setting(&all, GK_TOKENIZER_CONFIG, job->settings));
    json_t *processor = NULL;
    if (!all.any)
        GK_TRY(gk_folder_json(job->folder, PROCESSOR_FILE, GK_OPTIONAL, &processor, job->err));
    const gk_status status = add_setting(&all, PROCESSOR_FILE, processor);
    json_decref(processor);
    if (status != GK_OK || all.n_named == 0)
        return status;
    gk_string names[GK_MAX_TEMPLATES];
    for (size_t i = 0; i < all.n_named; i++)
        names[i] = gk_text_of(all.names[i]);
    return gk_writer_set(job->writer, KEY "s", GK_VALUE_ARRAY, &(gk_list){GK_VALUE_STRING, all.n_named, names},
                         job->err);
}
