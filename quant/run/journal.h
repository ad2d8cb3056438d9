/* The file that says how far a run has come: OUTPUT.ggufkit-journal, beside its first output. Holding it open locks
 * other runs out. */
#ifndef GK_QUANT_RUN_JOURNAL_H
#define GK_QUANT_RUN_JOURNAL_H

#include "quant/run/fingerprint.h"

/* A position in the order of the tiles. All tiles before it are done. */
typedef struct gk_position {
    uint64_t n_tiles;
    uint64_t n_weights;
    uint64_t digest;        /* the sum of the digests of those tiles' sources */
    uint64_t output_digest; /* the same sum for the bytes that were written */
} gk_position;

/* Changing how tiles are cut or digested needs a new FORMAT in journal.c. */
typedef struct gk_record {
    gk_fingerprint print;
    uint64_t stamp; /* of the model, from before it was read */
    gk_position done;
    uint64_t identity;         /* of the files, if `publishing`: see gk_partial_files_identity() */
    uint32_t tag;              /* replaces the magic in the partial files, to tie them to this journal */
    bool publishing;           /* all is done, and files may have taken their names */
    bool has_no_output_digest; /* it was read from format 1 */
} gk_record;

typedef struct gk_journal {
    char *path;
    int fd; /* -1 while there is no file */
    uint64_t n_written;
} gk_journal;

bool gk_journal_exists(const char *output);

/* Opens the journal if there is one. Close it even if this fails. */
gk_status gk_journal_open(gk_journal *journal, const char *output, gk_error *err);

/* Creates the journal, or empties it if it exists. */
gk_status gk_journal_reset(gk_journal *journal, gk_error *err);

/* Finds the last record that is whole, if there is one. A record in a later format comes back as zeros, and so with
 * no tag. `peaks` has the largest magnitude in each tensor so far. */
gk_status gk_journal_read(gk_journal *journal, gk_record *record, float *peaks, size_t n_peaks, bool *found,
                          gk_error *err);

/* Adds a record, and syncs it. A crash during the call leaves the previous record. */
gk_status gk_journal_write(gk_journal *journal, const gk_record *record, const float *peaks, size_t n_peaks,
                           gk_error *err);

void gk_journal_remove(gk_journal *journal);
void gk_journal_close(gk_journal *journal);

#endif
