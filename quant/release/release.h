/* The state of a release, and its stages.
 *
 * A release is a list of items, each of which is one file or one set of shards. An item's key is a digest of all that
 * decides its bytes, and the item is current if its entry in the ledger has that key and its files are intact. Any
 * other is made in a staging folder that is named for its key, so whatever a stopped run left there can be trusted. */
#ifndef GK_QUANT_RELEASE_RELEASE_H
#define GK_QUANT_RELEASE_RELEASE_H

#include "quant/plan/plan.h"
#include "quant/release/ledger.h"

#include <ggufkit/release.h>

#include <limits.h>

#define GK_WORK_FOLDER ".cache/huggingface/ggufkit"
#define GK_HUB_FILE_LIMIT UINT64_C(50000000000) /* the most that the hub serves over plain HTTP */

enum {
    GK_ITEM_SOURCE, /* a copy that libllama can run, or no file if it can run the source itself */
    GK_ITEM_CALIBRATION,
    GK_ITEM_IMATRIX, /* this and the rest are published */
    GK_ITEM_PROJECTOR,
    GK_ITEM_PLOT,
    GK_ITEM_SUMS,
    GK_ITEM_CARD,
    GK_FIRST_MODEL,
    GK_MOST_ITEMS = GK_FIRST_MODEL + 128,
};

typedef struct gk_item {
    char label[32];                    /* names its entry; a model's type */
    char file[2 * GK_MOST_NAME_BYTES]; /* its name if it is one file, or "" if the release has no such item */
    uint64_t key;
    gk_ledger_entry entry;
    bool is_intact;
    bool is_foreign; /* another part makes it */
    bool is_changed; /* by this run */
    uint64_t expected_bytes;
    double seconds; /* an estimate for making it */

    /* Only for a model. */
    const gk_mix *mix; /* NULL for a target */
    uint64_t target_bytes;
    double target_bits;
    bool takes_imatrix, must_be_split;
    uint64_t origin;
    gk_released_model summary;
} gk_item;

struct gk_release {
    gk_release_options options;
    gk_checkpoint_options checkpoint;
    gk_measure_options measuring;
    char *source_name, *folder;
    char name[GK_MOST_NAME_BYTES], derived_name[GK_MOST_NAME_BYTES];

    gk_model *source, *projector;
    gk_model *copy;          /* of the source, once it is open */
    const gk_model *base;    /* what is calibrated and encoded: the source or that copy; NULL until it is needed */
    const gk_runner *runner; /* NULL until it is needed */
    const char *calibration_text, *calibration_file; /* at most one is set */

    /* Digests of the request. */
    uint64_t calibration_digest, imatrix_digest, evaluation_digest, request_digest;
    gk_effort effort;
    uint64_t calibration_tokens, evaluation_tokens; /* estimates */
    double measuring_seconds;                       /* an estimate for one model */
    uint64_t prediction_bytes;

    gk_item items[GK_MOST_ITEMS];
    size_t n_items;
    size_t n_asked; /* of the models; the rest are in the folder from before */
    gk_release_summary summary;

    const char *stage;
    double stage_start, stage_end, fraction; /* shares of the run */
    bool is_stopped;
    gk_string_list warnings;
};

#define GK_EACH_MODEL(r, item)                                                                                         \
    for (gk_item * (item) = (r)->items + GK_FIRST_MODEL; (item) < (r)->items + (r)->n_items; (item)++)

static inline bool gk_is_current(const gk_item *item)
{
    return item->is_intact && item->entry.key == item->key;
}

/* Whether this run has yet to make the item. */
static inline bool gk_is_missing(const gk_item *item)
{
    return *item->file && !item->is_foreign && !gk_is_current(item);
}

static inline bool gk_release_may_replace(const gk_release *r)
{
    return (r->options.flags & GK_RELEASE_REPLACE) != 0;
}

/* Returned by value, so that a call can be an argument. */
typedef struct gk_path_text {
    char text[PATH_MAX];
} gk_path_text;

/* ---- digests.c ---- */

uint64_t gk_digest_text(const char *text, uint64_t seed);
uint64_t gk_digest_numbers(const uint64_t *numbers, size_t count);
#define GK_DIGEST_OF(...) gk_digest_numbers((uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / 8)

/* The second leaves out the keys that change no prediction, such as the licence and the chat template. The third
 * has only those that a calibration rests on: the architecture's, and how text is split. */
uint64_t gk_digest_keys(const gk_model *model);
uint64_t gk_digest_computing_keys(const gk_model *model);
uint64_t gk_digest_calibrated_keys(const gk_model *model);

uint64_t gk_digest_shapes(const gk_model *model);

/* Changes whenever a read of the model might give other bytes. It reads nothing. */
uint64_t gk_digest_files(const gk_model *model);

gk_status gk_digest_weights(const gk_model *model, size_t threads, uint64_t *digest, gk_error *err);
gk_status gk_digest_imatrix(const char *path, const gk_transport *transport, const gk_model *model, uint64_t *digest,
                            gk_error *err);

/* ---- status.c: what is missing, and what the caller is told ---- */

/* Sets each key from the request and from the entries of the items that it depends on. */
void gk_release_set_keys(gk_release *r);

uint64_t gk_measurement_key(const gk_release *r, const gk_item *item);
bool gk_is_measured(const gk_release *r, const gk_item *item);
size_t gk_count_unmeasured(gk_release *r);
bool gk_needs_calibration(gk_release *r);
bool gk_needs_base(gk_release *r);

/* Estimates what is left of the run. */
double gk_release_cost(gk_release *r, uint64_t *disk_bytes);

/* Starts a stage that takes about that long. */
gk_status gk_release_begin(gk_release *r, const char *stage, double seconds, gk_error *err);

/* The callback for the work of a stage, with the release as its context. */
bool gk_release_progress(void *context, uint64_t done, uint64_t total);

/* Passes a warning on, unless it has been already. */
void gk_release_warn(gk_release *r, const char *format, ...) GK_PRINTF(2, 3);

void gk_release_update_summary(gk_release *r);

/* ---- folder.c ---- */

gk_path_text gk_release_path(const gk_release *r, const char *name);
gk_path_text gk_work_path(const gk_release *r, const char *name, const char *suffix);

/* Where a file of that name is made for the item. */
gk_path_text gk_staged_path(const gk_release *r, const gk_item *item, const char *name);

/* The item's first file, which it must have. */
gk_path_text gk_item_path(const gk_release *r, const gk_item *item);

/* Makes the folders above a path. */
gk_status gk_make_parents(const char *path, gk_error *err);

/* Reads the item's entry, and takes its files for intact if they have the right sizes. */
gk_status gk_item_load(const gk_release *r, gk_item *item, gk_error *err);
gk_status gk_item_save(const gk_release *r, const gk_item *item, gk_error *err);

/* Fails if a file has that name which is an input, or which the item did not make and may not replace. */
gk_status gk_item_check_name(const gk_release *r, const gk_item *item, const char *name, gk_error *err);

/* Loads the entry again, finishes a move that was stopped, and checks each file that may have been written since. */
gk_status gk_item_verify(gk_release *r, gk_item *item, gk_error *err);

/* Sets *path to the first file of the item in its staging folder, or to "" if that is not whole. */
gk_status gk_item_find_staged(const gk_release *r, const gk_item *item, gk_path_text *path, gk_error *err);

/* Moves the staged files of some items into the release, and enters them in the ledger. */
gk_status gk_items_install(gk_release *r, gk_item *const *items, size_t count, gk_error *err);

/* Removes the files and the entry of an item that the release no longer has. */
gk_status gk_item_remove(const gk_release *r, gk_item *item, gk_error *err);

/* Calls `visit` with the path of each entry of a folder that is not hidden. A missing folder is empty. */
typedef gk_status gk_file_visitor(gk_release *r, const char *path, gk_error *err);
gk_status gk_release_visit(gk_release *r, const char *path, gk_file_visitor *visit, gk_error *err);

/* Removes the staging folders that no missing item needs. */
gk_status gk_release_sweep(gk_release *r, gk_error *err);

gk_status gk_release_warn_of_strays(gk_release *r, gk_error *err);

/* ---- The stages, in order ---- */

/* names.c: lists the types that are asked for and, once the source is open, names every item. */
gk_status gk_release_list_types(gk_release *r, const char *types, gk_error *err);
gk_status gk_release_add_earlier_types(gk_release *r, gk_error *err);
gk_status gk_release_choose_name(gk_release *r, gk_error *err);

/* forecast.c: plans every mix, to check the request and to estimate each item's size and time. */
gk_status gk_release_estimate_models(gk_release *r, gk_error *err);
void gk_release_forecast(gk_release *r);

/* options.c: the second refuses to undo an option that an earlier run had, and that may have been forgotten. */
uint64_t gk_release_option_bits(const gk_release *r);
gk_status gk_release_check_omissions(gk_release *r, gk_error *err);

/* prepare.c */
gk_status gk_release_refuse_other_model(const gk_release *r, gk_error *err);
gk_status gk_release_load_runner(gk_release *r, gk_error *err); /* if any work is left for it */
gk_status gk_release_prepare_source(gk_release *r, gk_error *err);
gk_status gk_release_prepare_projector(gk_release *r, gk_error *err);
gk_status gk_release_prepare_imatrix(gk_release *r, gk_error *err);

/* models.c */
gk_plan_options gk_release_plan_options(const gk_release *r);
gk_status gk_release_run_plan(gk_release *r, gk_plan *plan, gk_error *err);
gk_status gk_release_check_staged(gk_release *r, const gk_item *item, gk_error *err);
gk_status gk_release_make_models(gk_release *r, gk_error *err);

/* measure.c: the first only runs the source, so that a text that does not serve is refused before hours of work. */
gk_status gk_release_predict(gk_release *r, gk_error *err);
gk_status gk_release_measure(gk_release *r, gk_error *err);

/* card.c: prints the card of a release whose models are all done. */
gk_status gk_release_print_card(gk_release *r, FILE *out, gk_error *err);

#endif
