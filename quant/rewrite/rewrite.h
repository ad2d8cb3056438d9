/* The fields and stages that only a plan that rewrites has. */
#ifndef GK_QUANT_REWRITE_REWRITE_H
#define GK_QUANT_REWRITE_REWRITE_H

#include "libgguf/base/names.h"
#include "libgguf/container/model.h"
#include "quant/plan/plan.h"

#include <ggufkit/rewrite.h>

enum {
    GK_SECTOR_BYTES = 512 /* the least that any disk writes whole or not at all */
};

typedef struct gk_rewrite {
    gk_key *keys; /* of the first file. A deleted one has no name, and what has not changed points into the model */
    size_t n_keys;
    gk_names key_positions;
    gk_string_list owned; /* the new names and values */
    gk_names steps;       /* the position of each tensor's name, while the changes are made */
    bool keeps_files;     /* each output file stands for one of the input's, and has its keys */
    bool realigns;        /* the later shards get a new alignment too */
    gk_planned_change *changes;
    size_t n_changes;

    gk_method method;
    size_t file;
    struct {
        uint64_t offset;
        size_t n_bytes;
        uint8_t bytes[GK_SECTOR_BYTES];
    } patch;
} gk_rewrite;

/* ---- plan.c ---- */

/* gk_plan_rewrite(), for a merge that deletes the shards. */
gk_status gk_plan_deleting(const gk_model *model, const char *output, uint64_t flags, gk_plan **out, gk_error *err);

/* ---- changes.c and setting.c ---- */

/* Makes the options' changes, in order. */
gk_status gk_rewrite_change(gk_plan *plan, const gk_rewrite_options *options, gk_error *err);

gk_status gk_rewrite_set(gk_plan *plan, const char *key, const char *text, gk_error *err);
gk_status gk_rewrite_set_file(gk_plan *plan, const char *key, const char *path, gk_error *err);
gk_status gk_rewrite_align(gk_plan *plan, const char *no_name, const char *size, gk_error *err);

gk_status gk_rewrite_add_key(gk_rewrite *rewrite, const gk_key *key, gk_error *err);

/* NULL if there is none. The pointer lasts until a key is added. */
gk_key *gk_rewrite_find_key(const gk_rewrite *rewrite, const char *name);

/* Fails unless a user may give a key that name and value. */
gk_status gk_rewrite_check_key(const gk_key *key, gk_error *err);

/* `new_name` may be NULL. */
gk_status gk_rewrite_note(gk_rewrite *rewrite, const char *action, const char *name, const char *new_name,
                          gk_error *err);

/* ---- template.c: both pass any key that is no chat template's ---- */

/* Fails if a file's text is a web page, a Git LFS pointer or a JSON object. */
gk_status gk_template_check_file(const char *key, const char *text, gk_error *err);

/* Warns if the text is neither Jinja nor a template's name. `advice` ends the message. */
gk_status gk_template_review(gk_plan *plan, const char *key, const char *text, const char *advice, gk_error *err);

/* ---- in_place.c and run.c ---- */

/* Fails unless the model is plain local files, which may be changed or deleted. The message names `option`. */
gk_status gk_rewrite_check_local(const gk_model *model, const char *option, gk_error *err);

/* Sets the method, if that file's new header differs from the old. */
gk_status gk_in_place_review(gk_plan *plan, size_t file, gk_string header, gk_error *err);

/* Fails with GK_ERR_BUSY if the model's files are no longer those that were read. */
gk_status gk_in_place_check(const gk_plan *plan, gk_error *err);

/* Locks the file that will change, and then makes that check. Close *fd unless it is -1, even after a failure. */
gk_status gk_in_place_lock(const gk_plan *plan, int *fd, gk_error *err);

gk_status gk_in_place_patch(const gk_plan *plan, gk_error *err);

gk_status gk_rewrite_run(gk_plan *plan, const gk_backend *backend, const gk_run_options *options, gk_error *err);

static inline const gk_source *gk_shard_source(const gk_model *model, size_t shard)
{
    return &model->shards[shard].source;
}

#endif
