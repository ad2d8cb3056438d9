/* What one stage of a calibration hands to the next: the activations of each batch of the text, and a note of the
 * caller's. Two files take turns. Where a run may be resumed they are OUTPUT.ggufkit-layer0 and 1, which start with a
 * header of version 1 once they are whole. The caller must hold a lock that keeps other runs from that output. */
#ifndef GK_QUANT_MEASURE_HANDOVER_H
#define GK_QUANT_MEASURE_HANDOVER_H

#include "quant/measure/scratch.h"

/* Set the first three fields, and zero the rest. */
typedef struct gk_handover {
    const char *folder; /* for the files that have no name */
    void *note;         /* it may be NULL if the files never have names */
    size_t note_bytes;

    size_t stage; /* the next to run */
    gk_scratch before, after;
    uint64_t read_at, write_at, digest;
    void *buffer;
    size_t capacity;
} gk_handover;

/* Starts the file that this stage writes. It is named for `output`, unless that is NULL. */
gk_status gk_handover_begin(gk_handover *handover, const char *output, gk_error *err);

/* Reads the next batch that the stage before wrote, which is nothing in the first stage. It lasts until the next read.
 */
gk_status gk_handover_read(gk_handover *handover, const void **bytes, size_t *n_bytes, gk_error *err);

/* Starts the stage's reading and writing over. */
void gk_handover_rewind(gk_handover *handover);

gk_status gk_handover_write(gk_handover *handover, const void *bytes, size_t n_bytes, gk_error *err);

/* Moves on to the next stage. If `keeps`, a later run of the same `job` can start there, so all else that this stage
 * wrote must be on the disk. */
gk_status gk_handover_end(gk_handover *handover, bool keeps, uint64_t job, gk_error *err);

/* Goes to the last stage that an earlier run of `job` kept whole, and reads its note. If there is none, this changes
 * nothing, and sets *is_foreign if it met the files of another job. */
gk_status gk_handover_resume(gk_handover *handover, const char *output, uint64_t job, bool *is_foreign, gk_error *err);

/* Closes the files, and goes back to the first stage. */
void gk_handover_close(gk_handover *handover);

/* Removes the named files, if there are any. */
void gk_handover_remove(const char *output);

#endif
