/* Runs the stages of a release. A whole run holds the folder's lock throughout. A part holds it only for the work that
 * all parts share, which the first to come does for the rest. */
#include "libgguf/container/sink.h"
#include "libgguf/documents/textfile.h"
#include "libgguf/io/files.h"
#include "quant/release/release.h"

#include <time.h>
#include <unistd.h>

#define LOCK_PAUSE_NANOSECONDS (100 * 1000 * 1000)

static const gk_output_options replacing = {.size = sizeof replacing, .force = true};

static gk_status take_lock(gk_release *r, int *fd, gk_error *err)
{
    const gk_path_text path = gk_work_path(r, "lock", "");
    GK_TRY(gk_make_parents(path.text, err));
    for (gk_status status; (status = gk_open_locked(path.text, true, fd, err)) != GK_OK;) {
        if (status != GK_ERR_BUSY)
            return status;
        if (!r->options.n_parts)
            return gk_fail(err, status, "%s: another run is making this release", r->folder);
        GK_TRY(gk_release_begin(r, "Waiting", 0, err));
        nanosleep(&(struct timespec){.tv_nsec = LOCK_PAUSE_NANOSECONDS}, NULL);
    }
    return GK_OK;
}

static gk_status prepare(gk_release *r, gk_error *err)
{
    GK_TRY(gk_release_begin(r, "Verifying", 0, err));
    for (gk_item *item = r->items; item < r->items + r->n_items; item++)
        GK_TRY(item->is_foreign ? GK_OK : gk_item_verify(r, item, err));
    gk_release_set_keys(r);
    GK_TRY(gk_release_prepare_source(r, err));
    GK_TRY(gk_release_prepare_projector(r, err));
    GK_TRY(r->options.part <= 1 ? gk_release_predict(r, err) : GK_OK);
    GK_TRY(gk_release_prepare_imatrix(r, err));
    GK_TRY(gk_release_prepare_source(r, err)); /* a new importance matrix may have outdated the models */
    return gk_release_sweep(r, err);
}

/* ---- The documents ---- */

static int compare_items(const void *a, const void *b)
{
    return strcmp((*(const gk_item *const *)a)->file, (*(const gk_item *const *)b)->file);
}

static gk_status print_sums(gk_release *r, FILE *sums, gk_error *err)
{
    (void)err;
    const gk_item *sorted[GK_MOST_ITEMS];
    size_t count = 0;
    for (const gk_item *item = r->items + GK_ITEM_IMATRIX; item < r->items + r->n_items; item++)
        if (gk_ends_with(item->file, ".gguf"))
            sorted[count++] = item;
    qsort(sorted, count, sizeof(const gk_item *), compare_items);
    for (size_t i = 0; i < count; i++)
        for (size_t file = 0; file < sorted[i]->entry.n_files; file++)
            fprintf(sums, "%s  %s\n", sorted[i]->entry.files[file].sha256.text, sorted[i]->entry.files[file].name);
    return GK_OK;
}

/* What a user has added to the card is never lost. */
static gk_status install_card(gk_release *r, const char *text, size_t length, gk_error *err)
{
    gk_item *item = &r->items[GK_ITEM_CARD];
    const gk_path_text path = gk_release_path(r, item->file), spare = gk_work_path(r, item->file, "");
    bool exists;
    GK_TRY(gk_path_allows(path.text, F_OK, &exists, err));
    if (item->is_intact || !exists || gk_release_may_replace(r))
        return gk_items_install(r, &item, 1, err);
    if (item->entry.key == item->key)
        return GK_OK;
    char *found = NULL;
    gk_text_read(path.text, &(gk_text_kind){.name = "card", .most_mib = 16, .verbatim = true}, &found, NULL, NULL);
    const bool is_the_new_one = found && strcmp(found, text) == 0;
    free(found);
    if (is_the_new_one)
        return gk_items_install(r, &item, 1, err);
    GK_TRY(gk_output_save(spare.text, text, length, &replacing, err));
    gk_release_warn(r, "%s: it has been edited, so it stays, but it is out of date; the new card is %s", path.text,
                    spare.text);
    return GK_OK;
}

static gk_status write_document(gk_release *r, gk_item *item, gk_status (*print)(gk_release *, FILE *, gk_error *),
                                gk_error *err)
{
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (!stream)
        return gk_fail_memory(err);
    gk_status status = print(r, stream, err);
    const bool has_failed = ferror(stream);
    if ((fclose(stream) != 0 || has_failed || !text) && status == GK_OK)
        status = gk_fail_memory(err);
    item->key = gk_digest_text(text, 0);
    const gk_path_text path = gk_staged_path(r, item, item->file);
    if (status == GK_OK && !gk_is_current(item)) {
        status = gk_make_parents(path.text, err);
        if (status == GK_OK)
            status = gk_output_save(path.text, text, length, &replacing, err);
        if (status == GK_OK)
            status = item == r->items + GK_ITEM_CARD ? install_card(r, text, length, err)
                                                     : gk_items_install(r, &item, 1, err);
    }
    free(text);
    return status;
}

static gk_status draw_plot(gk_release *r, gk_error *err)
{
    gk_item *plot = &r->items[GK_ITEM_PLOT];
    gk_plot_point points[GK_MOST_ITEMS];
    size_t count = 0;
    GK_EACH_MODEL (r, item)
        points[count++] = (gk_plot_point){item->label, item->summary.bytes, item->entry.evaluation.kld};
    const gk_path_text path = gk_staged_path(r, plot, plot->file);
    GK_TRY(gk_make_parents(path.text, err));
    GK_TRY(gk_plot_divergence(points, count, path.text, &replacing, err));
    return gk_items_install(r, &plot, 1, err);
}

static bool is_done(const gk_release *r, const gk_item *item)
{
    return gk_is_current(item) && (!r->options.evaluation || gk_is_measured(r, item));
}

/* A part leaves another's files alone until that part has entered them as done. */
static gk_status finish(gk_release *r, gk_error *err)
{
    bool is_whole = true;
    GK_TRY(gk_release_begin(r, "Finishing", 0, err));
    GK_EACH_MODEL (r, item) {
        GK_TRY(item->is_foreign ? gk_item_load(r, item, err) : GK_OK);
        is_whole &= is_done(r, item) && item->entry.files->stamp;
    }
    for (gk_item *item = r->items + GK_ITEM_PLOT; r->options.n_parts && item < r->items + r->n_items; item++) {
        GK_TRY(is_whole ? gk_item_verify(r, item, err) : GK_OK);
        is_whole &= item < r->items + GK_FIRST_MODEL || is_done(r, item);
    }
    gk_release_update_summary(r);
    if (!is_whole)
        return GK_OK;
    GK_TRY(r->options.evaluation ? draw_plot(r, err) : GK_OK);
    for (gk_item *item = r->items + GK_ITEM_IMATRIX; item < r->items + GK_FIRST_MODEL; item++)
        GK_TRY(*item->file || !item->entry.n_files ? GK_OK : gk_item_remove(r, item, err));
    GK_TRY(write_document(r, &r->items[GK_ITEM_SUMS], print_sums, err));
    GK_TRY(write_document(r, &r->items[GK_ITEM_CARD], gk_release_print_card, err));
    GK_TRY(gk_release_warn_of_strays(r, err));
    r->summary.is_finished = true;
    return gk_release_sweep(r, err);
}

static gk_status run_stages(gk_release *r, int *lock, gk_error *err)
{
    GK_TRY(take_lock(r, lock, err));
    GK_TRY(prepare(r, err));
    if (r->options.n_parts) {
        close(*lock);
        *lock = -1;
    }
    GK_TRY(gk_release_make_models(r, err));
    GK_TRY(gk_release_measure(r, err));
    GK_TRY(r->options.n_parts ? take_lock(r, lock, err) : GK_OK);
    return finish(r, err);
}

gk_status gk_release_run(gk_release *release, gk_error *err)
{
    int lock = -1;
    gk_error cause;
    const gk_status status = run_stages(release, &lock, &cause);
    if (lock >= 0)
        close(lock);
    gk_release_update_summary(release);
    if (status == GK_OK) {
        release->stage_start = release->stage_end = 1;
        gk_release_progress(release, 1, 1);
        return GK_OK;
    }
    if (status == GK_ERR_CANCELLED)
        return gk_fail(err, status, "%s: stopped; the same request goes on from here", release->folder);
    char *advice = strstr(cause.message, GK_WORK_IS_KEPT); /* it names options that a release does not need */
    return gk_fail(err, status, "%.*s", advice ? (int)(advice - cause.message) : (int)sizeof cause.message,
                   cause.message);
}
