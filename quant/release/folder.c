/* The files of a release: verifying them against the ledger, and moving new ones in. */
#include "libgguf/base/checked.h"
#include "libgguf/base/parallel.h"
#include "libgguf/io/files.h"
#include "quant/release/release.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#define STAGING_PREFIX "new-"

enum {
    PIECE_BYTES = 1 << 18,
    PIECES_PER_REPORT = 256,
};

/* ---- Paths. gk_release_open() has left room for them all. ---- */

GK_PRINTF(1, 2) static gk_path_text format_path(const char *format, ...)
{
    gk_path_text path;
    va_list args;
    va_start(args, format);
    vsnprintf(path.text, sizeof path.text, format, args);
    va_end(args);
    return path;
}

gk_path_text gk_release_path(const gk_release *r, const char *name)
{
    return format_path("%s/%s", r->folder, name);
}

gk_path_text gk_work_path(const gk_release *r, const char *name, const char *suffix)
{
    return format_path("%s/" GK_WORK_FOLDER "/%s%s", r->folder, name, suffix);
}

static gk_path_text staged_for(const gk_release *r, uint64_t key, const char *name)
{
    return format_path("%s/" GK_WORK_FOLDER "/" STAGING_PREFIX "%016" PRIx64 "/%s", r->folder, key, gk_path_base(name));
}

gk_path_text gk_staged_path(const gk_release *r, const gk_item *item, const char *name)
{
    return staged_for(r, item->key, name);
}

gk_path_text gk_item_path(const gk_release *r, const gk_item *item)
{
    return gk_release_path(r, item->entry.files->name);
}

gk_status gk_make_parents(const char *path, gk_error *err)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        const gk_path_text folder = format_path("%.*s", (int)(slash - path), path);
        if (mkdir(folder.text, 0777) != 0 && errno != EEXIST)
            return gk_fail_system(err, errno, "%s: cannot create", folder.text);
    }
    return GK_OK;
}

/* ---- Checksums ---- */

/* Sets a file's size and stamp, which stay 0 if it is missing. */
static gk_status read_stamp(const char *path, gk_ledger_file *file, gk_error *err)
{
    gk_source source;
    const gk_status status = gk_source_open(&source, path, NULL, err);
    const bool is_missing = source.is_missing;
    file->bytes = source.size;
    file->stamp = status == GK_OK ? gk_source_stamp(&source) : 0;
    gk_source_close(&source);
    return is_missing ? GK_OK : gk_fail_in(err, status, "%s", path);
}

typedef struct checksum_job {
    gk_release *release;
    struct checksum_task {
        gk_path_text path;
        gk_ledger_file *file;
    } * tasks;
    size_t count;
    uint64_t total;
    _Atomic uint64_t done;
    atomic_bool is_stopped;
} checksum_job;

static gk_status hash_file(void *context, uint64_t index, size_t thread, gk_error *err)
{
    checksum_job *job = context;
    const struct checksum_task *task = &job->tasks[index];
    gk_source source;
    GK_TRY(gk_fail_in(err, gk_source_open(&source, task->path.text, NULL, err), "%s", task->path.text));
    char piece[PIECE_BYTES];
    gk_hasher hasher;
    gk_hasher_open(&hasher, (size_t)__builtin_ctz(GK_HASH_SHA256));
    gk_status status = GK_OK;
    for (uint64_t at = 0; at < source.size && status == GK_OK; at += sizeof piece) {
        const size_t n_bytes = gk_min(sizeof piece, source.size - at);
        if (thread == 0 && at / sizeof piece % PIECES_PER_REPORT == 0)
            job->is_stopped = !gk_release_progress(job->release, job->done, job->total);
        status = job->is_stopped ? gk_fail(err, GK_ERR_CANCELLED, "stopped on request")
                                 : gk_source_read(&source, at, piece, n_bytes, err);
        gk_hasher_add(&hasher, piece, status == GK_OK ? n_bytes : 0);
        job->done += n_bytes;
    }
    task->file->sha256 = gk_hasher_digest(&hasher);
    const gk_status closed = gk_hasher_close(&hasher, status == GK_OK ? err : NULL);
    gk_source_close(&source);
    return gk_fail_in(err, status == GK_OK ? closed : status, "%s", task->path.text);
}

static gk_status add_task(checksum_job *job, const char *path, gk_ledger_file *file, gk_error *err)
{
    struct checksum_task *tasks = gk_grow(job->tasks, job->count, sizeof *tasks);
    if (!tasks)
        return gk_fail_memory(err);
    job->tasks = tasks;
    tasks[job->count++] = (struct checksum_task){format_path("%s", path), file};
    job->total += file->bytes;
    return GK_OK;
}

/* ---- Entries ---- */

gk_status gk_item_load(const gk_release *r, gk_item *item, gk_error *err)
{
    free(item->entry.files);
    GK_TRY(gk_ledger_entry_read(gk_work_path(r, item->label, ".json").text, &item->entry, err));
    item->is_intact = item->entry.n_files > 0;
    for (size_t i = 0; i < item->entry.n_files; i++) {
        gk_ledger_file now;
        GK_TRY(read_stamp(gk_release_path(r, item->entry.files[i].name).text, &now, err));
        item->is_intact &= now.stamp && now.bytes == item->entry.files[i].bytes;
    }
    return GK_OK;
}

gk_status gk_item_save(const gk_release *r, const gk_item *item, gk_error *err)
{
    return gk_ledger_entry_write(gk_work_path(r, item->label, ".json").text, &item->entry, err);
}

/* llama.cpp starts from the first shard, so that moves last. */
static gk_status move_staged(const gk_release *r, const gk_ledger_entry *entry, gk_error *err)
{
    for (size_t i = entry->n_files; i-- > 0;) {
        const gk_path_text from = staged_for(r, entry->key, entry->files[i].name);
        const gk_path_text to = gk_release_path(r, entry->files[i].name);
        bool is_staged = false;
        GK_TRY(entry->files[i].stamp ? GK_OK : gk_path_allows(from.text, F_OK, &is_staged, err));
        if (!is_staged)
            continue;
        GK_TRY(gk_make_parents(to.text, err));
        const int code = gk_move_file(from.text, to.text, true);
        if (code)
            return gk_fail_system(err, code, "%s: cannot create", to.text);
    }
    return GK_OK;
}

gk_status gk_item_verify(gk_release *r, gk_item *item, gk_error *err)
{
    GK_TRY(gk_item_load(r, item, err));
    GK_TRY(move_staged(r, &item->entry, err));
    item->is_intact = item->entry.n_files > 0;
    bool is_touched = false;
    for (size_t i = 0; i < item->entry.n_files && item->is_intact; i++) {
        gk_ledger_file *file = &item->entry.files[i], now = {0};
        struct checksum_task task = {gk_release_path(r, file->name), &now};
        GK_TRY(read_stamp(task.path.text, &now, err));
        if (now.stamp && now.stamp == file->stamp)
            continue;
        if (now.stamp && now.bytes == file->bytes && *file->sha256.text)
            GK_TRY(hash_file(&(checksum_job){.release = r, .tasks = &task}, 0, 0, err));
        item->is_intact = *now.sha256.text && strcmp(now.sha256.text, file->sha256.text) == 0;
        if (!item->is_intact && now.stamp && gk_ends_with(file->name, ".gguf") && *file->sha256.text)
            gk_release_warn(r, "%s: it has been changed or damaged, so it is made again", task.path.text);
        file->stamp = item->is_intact ? now.stamp : file->stamp;
        is_touched = true;
    }
    return is_touched && item->is_intact ? gk_item_save(r, item, err) : GK_OK;
}

/* ---- Installing ---- */

static gk_status check_name(const gk_release *r, const char *name, bool force, gk_error *err)
{
    const gk_release_options *o = &r->options;
    const char *const given[] = {o->imatrix, o->calibration, o->evaluation, o->projector};
    const char *inputs[GK_COUNT_OF(given) + 1] = {0};
    for (size_t i = 0, count = 0; i < GK_COUNT_OF(given); i++)
        if (given[i])
            inputs[count++] = given[i];
    const gk_path_text path = gk_release_path(r, name);
    struct stat facts;
    if (lstat(path.text, &facts) != 0 && errno == ENOENT)
        return GK_OK;
    return gk_output_check(path.text, &(gk_output_options){sizeof(gk_output_options), force, r->source, inputs}, err);
}

static bool has_file(const gk_ledger_entry *entry, const char *name)
{
    for (size_t i = 0; i < entry->n_files; i++)
        if (strcmp(entry->files[i].name, name) == 0)
            return true;
    return false;
}

gk_status gk_item_check_name(const gk_release *r, const gk_item *item, const char *name, gk_error *err)
{
    const bool is_private = gk_starts_with(name, GK_WORK_FOLDER);
    return check_name(r, name, gk_release_may_replace(r) || is_private || has_file(&item->entry, name), err);
}

static gk_status note_first_shard(void *context, const char *path, const gk_split *split, gk_error *err)
{
    (void)err;
    if (split->number == 0)
        *(gk_path_text *)context = format_path("%s", path);
    return GK_OK;
}

gk_status gk_item_find_staged(const gk_release *r, const gk_item *item, gk_path_text *path, gk_error *err)
{
    const gk_path_text single = gk_staged_path(r, item, item->file);
    bool is_single;
    GK_TRY(gk_path_allows(single.text, F_OK, &is_single, err));
    *path = is_single ? single : (gk_path_text){""};
    return *path->text || !gk_ends_with(single.text, ".gguf")
               ? GK_OK
               : gk_visit_shards(single.text, "", note_first_shard, path, err);
}

/* A set of shards gets a folder, which has the name that a single file would start with. */
static gk_status list_staged(checksum_job *job, const gk_item *item, gk_ledger_entry *entry, gk_error *err)
{
    gk_path_text path;
    GK_TRY(gk_item_find_staged(job->release, item, &path, err));
    if (!*path.text)
        return gk_fail(err, GK_ERR_IO, "%s: it was removed during the run",
                       gk_staged_path(job->release, item, item->file).text);
    gk_split split = {.count = 1};
    const bool is_split = gk_split_of_path(path.text, &split);
    *entry = item->entry;
    entry->key = item->key;
    entry->origin = item->origin;
    entry->n_files = split.count;
    if (!(entry->files = calloc(split.count, sizeof *entry->files)))
        return gk_fail_memory(err);
    for (gk_ledger_file *file = entry->files; split.number < split.count; split.number++, file++) {
        if (is_split)
            gk_split_rename(&split, path.text);
        const int folder_length = (int)gk_split_prefix_length(item->file);
        const gk_path_text name = is_split ? format_path("%.*s/%s", folder_length, item->file, gk_path_base(path.text))
                                           : format_path("%s", item->file);
        memcpy(file->name, name.text, gk_min(strlen(name.text), sizeof file->name - 1));
        GK_TRY(read_stamp(path.text, file, err));
        file->stamp = 0;
        GK_TRY(item == job->release->items + GK_ITEM_SOURCE ? GK_OK : add_task(job, path.text, file, err));
    }
    return GK_OK;
}

static bool has_same_files(const gk_ledger_entry *a, const gk_ledger_entry *b)
{
    bool same = a->n_files == b->n_files;
    for (size_t i = 0; same && i < a->n_files; i++)
        same = strcmp(a->files[i].name, b->files[i].name) == 0 && *a->files[i].sha256.text &&
               strcmp(a->files[i].sha256.text, b->files[i].sha256.text) == 0;
    return same;
}

static gk_status remove_files(const gk_release *r, const gk_ledger_entry *entry, gk_error *err)
{
    for (size_t i = 0; i < entry->n_files; i++)
        GK_TRY(check_name(r, entry->files[i].name, true, err));
    for (size_t i = 0; i < entry->n_files; i++) {
        gk_path_text path = gk_release_path(r, entry->files[i].name);
        GK_TRY(gk_remove_file(path.text, err));
        *strrchr(path.text, '/') = '\0';
        if (strchr(entry->files[i].name, '/'))
            rmdir(path.text);
    }
    return GK_OK;
}

/* The entry is saved before its files move, with no stamps, so that the next run can finish the move. This swaps the
 * item's files for those of `entry`. */
static gk_status install(gk_release *r, gk_item *item, gk_ledger_entry *entry, gk_error *err)
{
    const gk_ledger_entry old = item->entry;
    if (item->is_intact && has_same_files(&old, entry)) {
        item->entry.key = entry->key;
        item->entry.origin = entry->origin;
        return old.key == entry->key && old.origin == entry->origin ? GK_OK : gk_item_save(r, item, err);
    }
    for (size_t i = 0; i < entry->n_files; i++)
        GK_TRY(gk_item_check_name(r, item, entry->files[i].name, err));
    gk_item *sums = &r->items[GK_ITEM_SUMS];
    if (item >= r->items + GK_ITEM_IMATRIX && gk_ends_with(item->file, ".gguf") && sums->entry.n_files) {
        GK_TRY(gk_remove_file(gk_item_path(r, sums).text, err)); /* its absence shows that the release is unfinished */
        sums->is_intact = false;
    }
    if (old.n_files && (entry->n_files > 1 || !has_file(&old, entry->files->name))) {
        old.files->stamp = 0;
        GK_TRY(gk_item_save(r, item, err));
        GK_TRY(remove_files(r, &old, err));
    }
    entry->weights = item == r->items + GK_ITEM_SOURCE ? entry->weights : 0;
    item->entry = *entry;
    *entry = old;
    item->is_changed = item->is_intact = true;
    GK_TRY(gk_item_save(r, item, err));
    GK_TRY(move_staged(r, &item->entry, err));
    for (gk_ledger_file *file = item->entry.files; file < item->entry.files + item->entry.n_files; file++)
        GK_TRY(read_stamp(gk_release_path(r, file->name).text, file, err));
    gk_sync_folder(r->folder);
    return gk_item_save(r, item, err);
}

gk_status gk_items_install(gk_release *r, gk_item *const *items, size_t count, gk_error *err)
{
    gk_ledger_entry *entries = calloc(count + 1, sizeof *entries);
    if (!entries)
        return gk_fail_memory(err);
    checksum_job job = {.release = r};
    gk_status status = GK_OK;
    for (size_t i = 0; i < count && status == GK_OK; i++)
        status = list_staged(&job, items[i], &entries[i], err);
    if (status == GK_OK)
        status = gk_run_tasks(job.count, r->options.threads, hash_file, &job, err);
    for (size_t i = 0; i < count; i++) {
        if (status == GK_OK)
            status = install(r, items[i], &entries[i], err);
        free(entries[i].files);
    }
    free(job.tasks);
    free(entries);
    gk_release_set_keys(r);
    return status;
}

/* ---- What the release does not need ---- */

gk_status gk_item_remove(const gk_release *r, gk_item *item, gk_error *err)
{
    GK_TRY(item->is_intact ? remove_files(r, &item->entry, err) : GK_OK);
    item->is_intact = false;
    return gk_remove_file(gk_work_path(r, item->label, ".json").text, err);
}

gk_status gk_release_visit(gk_release *r, const char *path, gk_file_visitor *visit, gk_error *err)
{
    DIR *listing = opendir(path);
    int code = listing || errno == ENOENT ? 0 : errno;
    gk_status status = GK_OK;
    for (const struct dirent *entry; status == GK_OK && (entry = gk_next_entry(listing, &code));)
        status = *entry->d_name == '.' ? GK_OK : visit(r, format_path("%s/%s", path, entry->d_name).text, err);
    if (listing)
        closedir(listing);
    return code ? gk_fail_system(err, code, "%s: cannot list", path) : status;
}

static gk_status remove_staged(gk_release *r, const char *path, gk_error *err)
{
    (void)r;
    return gk_remove_file(path, err);
}

static gk_status sweep_unless_needed(gk_release *r, const char *path, gk_error *err)
{
    struct stat facts;
    const char *key = gk_path_base(path);
    if (!gk_skip_prefix(&key, STAGING_PREFIX) || lstat(path, &facts) != 0 || !S_ISDIR(facts.st_mode))
        return GK_OK;
    for (const gk_item *item = r->items; item < r->items + r->n_items; item++) {
        const bool is_needed = *item->file && !r->summary.is_finished && (item->is_foreign || !gk_is_current(item));
        if (is_needed && item->key == strtoull(key, NULL, 16))
            return GK_OK;
    }
    GK_TRY(gk_release_visit(r, path, remove_staged, err));
    rmdir(path);
    return GK_OK;
}

gk_status gk_release_sweep(gk_release *r, gk_error *err)
{
    return gk_release_visit(r, gk_release_path(r, GK_WORK_FOLDER).text, sweep_unless_needed, err);
}

static gk_status warn_if_stray(gk_release *r, const char *path, gk_error *err)
{
    const char *name = path + strlen(r->folder) + 1;
    struct stat facts;
    if (!strchr(name, '/') && gk_starts_with(name, r->name) && lstat(path, &facts) == 0 && S_ISDIR(facts.st_mode))
        return gk_release_visit(r, path, warn_if_stray, err);
    bool is_stray = gk_ends_with(name, ".gguf");
    for (const gk_item *item = r->items; item < r->items + r->n_items; item++)
        is_stray &= !*item->file || !has_file(&item->entry, name);
    if (is_stray)
        gk_release_warn(r, "%s: it is no part of the release, and would be uploaded unchecked", path);
    return GK_OK;
}

gk_status gk_release_warn_of_strays(gk_release *r, gk_error *err)
{
    return gk_release_visit(r, r->folder, warn_if_stray, err);
}
