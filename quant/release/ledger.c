#include "quant/release/ledger.h"

#include "libgguf/documents/json.h"
#include "libgguf/documents/textfile.h"
#include "libgguf/io/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define VERSION 1

/* Jansson's format for an entry, and its members: `at` is & to read them, and + to write them. Digests are stored as
 * signed numbers. */
/* clang-format off */
#define ENTRY_FORMAT "{sI sI sI sI sI sI sI sI sf sf sf sf sf sf sf sf sf sI ss ss so}"
#define ENTRY_MEMBERS(at, e) \
    "key", at (e)->key, "origin", at (e)->origin, "weights", at (e)->weights, "measured", at (e)->measured, \
    "shapes", at (e)->shapes, "options", at (e)->options, \
    "chunks", at (e)->evaluation.n_chunks, "context", at (e)->evaluation.chunk_tokens, \
    "kld", at (e)->evaluation.kld, "kld_error", at (e)->evaluation.kld_error, "kld_99", at (e)->evaluation.kld_99, \
    "top1_agreement", at (e)->evaluation.top1_agreement, \
    "top1_agreement_error", at (e)->evaluation.top1_agreement_error, \
    "perplexity", at (e)->evaluation.perplexity, "perplexity_error", at (e)->evaluation.perplexity_error, \
    "base_perplexity", at (e)->evaluation.base_perplexity, \
    "base_perplexity_error", at (e)->evaluation.base_perplexity_error, "scored_tokens", at (e)->evaluation.n_scored
/* clang-format on */
#define FILE_FORMAT "{ss sI sI ss}"

/* A release removes the files that its ledger names, so no name may lead out of its folder. */
static bool copy_name(char *out, size_t size, const char *name)
{
    return (size_t)snprintf(out, size, "%s", name) < size && !name[strspn(name, GK_NAME_CHARACTERS "/")] &&
           *name != '/' && !strstr(name, "..");
}

static bool read_file(json_t *object, gk_ledger_file *file)
{
    const char *name, *sha256;
    return json_unpack(object, FILE_FORMAT, "name", &name, "bytes", &file->bytes, "stamp", &file->stamp, "sha256",
                       &sha256) == 0 &&
           copy_name(file->name, sizeof file->name, name) &&
           copy_name(file->sha256.text, sizeof file->sha256.text, sha256);
}

static gk_status read_entry(json_t *object, gk_ledger_entry *out, gk_error *err)
{
    if (json_integer_value(json_object_get(object, "version")) > VERSION)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "a later release of ggufkit wrote it");
    gk_ledger_entry entry = {.evaluation.size = sizeof entry.evaluation};
    const char *name, *source_name;
    json_t *files;
    bool is_sound = json_unpack(object, ENTRY_FORMAT, ENTRY_MEMBERS(&, &entry), "name", &name, "source_name",
                                &source_name, "files", &files) == 0 &&
                    copy_name(entry.name, sizeof entry.name, name) &&
                    copy_name(entry.source_name, sizeof entry.source_name, source_name);
    entry.n_files = is_sound ? json_array_size(files) : 0;
    if (!(entry.files = calloc(entry.n_files + 1, sizeof *entry.files)))
        return gk_fail_memory(err);
    for (size_t i = 0; i < entry.n_files; i++)
        is_sound &= read_file(json_array_get(files, i), &entry.files[i]);
    if (is_sound)
        *out = entry;
    else
        free(entry.files);
    return GK_OK;
}

gk_status gk_ledger_entry_read(const char *path, gk_ledger_entry *entry, gk_error *err)
{
    *entry = (gk_ledger_entry){0};
    bool exists;
    GK_TRY(gk_path_allows(path, F_OK, &exists, err));
    if (!exists)
        return GK_OK;
    char *text = NULL;
    json_t *object = NULL;
    gk_error cause;
    gk_status status = gk_text_read(path, &(gk_text_kind){.name = "ledger", .most_mib = 32}, &text, NULL, &cause);
    if (status == GK_OK)
        status = gk_json_load(gk_text_of(text), 0, NULL, &object, &cause);
    if (status == GK_OK)
        status = gk_fail_in(&cause, read_entry(object, entry, &cause), "%s", path);
    json_decref(object);
    free(text);
    return status == GK_OK || status == GK_ERR_FORMAT ? GK_OK : gk_fail(err, status, "%s", cause.message);
}

gk_status gk_ledger_entry_write(const char *path, const gk_ledger_entry *entry, gk_error *err)
{
    json_t *files = json_array();
    bool is_whole = true;
    for (size_t i = 0; i < entry->n_files; i++) {
        const gk_ledger_file *file = &entry->files[i];
        is_whole &= json_array_append_new(files, json_pack(FILE_FORMAT, "name", file->name, "bytes", file->bytes,
                                                           "stamp", file->stamp, "sha256", file->sha256.text)) == 0;
    }
    json_t *object = json_pack(ENTRY_FORMAT, ENTRY_MEMBERS(+, entry), "name", entry->name, "source_name",
                               entry->source_name, "files", files);
    is_whole &= json_object_set_new(object, "version", json_integer(VERSION)) == 0;
    char *text = is_whole ? json_dumps(object, JSON_INDENT(1)) : NULL;
    const gk_output_options options = {.size = sizeof options, .force = true};
    const gk_status status = text ? gk_output_save(path, text, strlen(text), &options, err) : gk_fail_memory(err);
    free(text);
    json_decref(object);
    return status;
}
