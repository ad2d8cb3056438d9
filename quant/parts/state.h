/* OUTPUT.ggufkit-parts, beside the first output: the folder in which the parts of a job record their progress.
 *
 * Each entry is named JOB.PART.KIND, where JOB is a digest of all that decides the bytes and the shares. The partial
 * files have it in their names too, so no process ever writes to another job's file. A change of state is one rename,
 * which is atomic on NFS and Lustre, and nothing rests on locks, clocks, inode numbers or paths:
 *
 *     JOB.K.working -> JOB.K.done                          part K's receipt
 *     JOB.0.job <-> JOB.K.publishing -> JOB.0.published    the job's description, which only one part can take */
#ifndef GK_QUANT_PARTS_STATE_H
#define GK_QUANT_PARTS_STATE_H

#include "quant/parts/partition.h"
#include "quant/run/fingerprint.h"

typedef enum gk_entry_kind {
    GK_ENTRY_WORKING,
    GK_ENTRY_DONE,
    GK_ENTRY_JOB,
    GK_ENTRY_PUBLISHING,
    GK_ENTRY_PUBLISHED,
} gk_entry_kind;

typedef struct gk_entry {
    uint64_t job;
    uint32_t part;
    gk_entry_kind kind;
} gk_entry;

/* This is stored as it lies in memory. Changing it, or a receipt, needs a new FORMAT in state.c. */
typedef struct gk_description {
    char signature[16];
    uint64_t format; /* every format starts with these two, and names its entries alike */
    gk_fingerprint print;
    uint64_t n_parts;
    uint64_t cuts; /* a digest */
} gk_description;

typedef struct gk_parts_state {
    const gk_plan *plan;
    char *path;
    char *entry_paths[2];
    bool knows_job;             /* until the job is identified, every entry counts as its own */
    bool is_from_other_release; /* it has joined a job that differs only in its release */
    uint64_t job;
    gk_description description;
    char partial_suffix[32];

    /* What the last survey found. */
    bool *is_done; /* for each part, from 1 */
    uint32_t n_done;
    bool has_entries;
    gk_entry state; /* the description's name; its kind is GK_ENTRY_WORKING if there is none */
    bool has_other;
    gk_entry other; /* an entry of another job: its description, if there is one */
} gk_parts_state;

/* Touches no file. Close it even if this fails. */
gk_status gk_parts_state_open(gk_parts_state *folder, const gk_plan *plan, gk_error *err);
void gk_parts_state_close(gk_parts_state *folder);

/* Works out which job the plan is, which reads the importance matrix and a little of the model. */
gk_status gk_parts_state_identify(gk_parts_state *folder, const gk_share_start *cuts, gk_error *err);

/* The path of one of the job's entries, which lasts until the next call on the folder. */
const char *gk_parts_state_entry(gk_parts_state *folder, uint32_t part, gk_entry_kind kind);

/* A folder that does not exist is empty. */
gk_status gk_parts_state_survey(gk_parts_state *folder, gk_error *err);

/* Describes how the other job differs, as gk_fingerprint_difference() does. */
const char *gk_parts_state_difference(gk_parts_state *folder);

/* Makes the folder and the description. Any number of parts may do so at once. */
gk_status gk_parts_state_create(gk_parts_state *folder, gk_error *err);

/* Renames an entry of the job, and syncs the folder. `part` goes into the names of the kinds that have one. */
gk_status gk_parts_state_move(gk_parts_state *folder, uint32_t part, gk_entry_kind from, gk_entry_kind to,
                              gk_error *err);

/* Removes the entries and partial files of other jobs, or of every job if none has been identified. Fails if one of
 * their parts is running. */
gk_status gk_parts_state_discard(gk_parts_state *folder, gk_error *err);

/* Removes the entries of a published job, and then the folder. */
gk_status gk_parts_state_sweep(gk_parts_state *folder, gk_error *err);

#endif
