/* A plan's files while they are being written, and before they have their names. */
#ifndef GK_QUANT_RUN_PARTIAL_FILES_H
#define GK_QUANT_RUN_PARTIAL_FILES_H

#include "libgguf/container/sink.h"
#include "quant/plan/plan.h"
#include "quant/run/journal.h"

typedef struct gk_partial_files {
    const gk_plan *plan;
    gk_sink **sinks; /* one for each of the plan's files; NULL for one that is not open */
} gk_partial_files;

/* Creates every file, or one, with its header and room for the rest. */
gk_status gk_partial_files_create(gk_partial_files *partials, gk_error *err);
gk_status gk_partial_files_create_file(gk_partial_files *partials, size_t file, gk_error *err);

/* Marks the files with `tag`, and gives them names under which they outlive the process. */
gk_status gk_partial_files_keep(gk_partial_files *partials, uint32_t tag, gk_error *err);

/* Opens whichever files an earlier run kept, and sets *found if there is any. */
gk_status gk_partial_files_reopen(gk_partial_files *partials, bool *found, gk_error *err);

/* A digest of the files' inode numbers, which they keep when they take their names. */
uint64_t gk_partial_files_identity(const gk_partial_files *partials);

/* Whether all the files of `record` are there. A run that was publishing may have named some of them. */
bool gk_partial_files_are_intact(const gk_partial_files *partials, const gk_record *record);

/* Returns the path of an output whose partial file may hold the work of another run than `record`'s, or NULL. */
const char *gk_partial_files_find_foreign(const gk_partial_files *partials, const gk_record *record);

/* Whether publishing would replace a file that exists. */
bool gk_partial_files_would_replace(const gk_partial_files *partials);

/* Fails if a reopened file could not take its name in the end. */
gk_status gk_partial_files_check_names(const gk_partial_files *partials, gk_error *err);

/* Opens each of an earlier run's files for reading, so that its tensors can be verified. */
gk_status gk_partial_files_open_to_read(const gk_partial_files *partials, gk_source **files, gk_error *err);
void gk_partial_files_close_read(const gk_partial_files *partials, gk_source *files);

/* Writes the header and the padding that lie from `first` to `end` of one file. `first` is GK_MAGIC_BYTES, or lies past
 * the header. */
gk_status gk_partial_files_write_frame(gk_partial_files *partials, size_t file, uint64_t first, uint64_t end,
                                       gk_error *err);

gk_status gk_partial_files_sync(gk_partial_files *partials, gk_error *err);

/* Closes the open files, and removes them unless told to `leave` them. */
void gk_partial_files_close(gk_partial_files *partials, bool leave);

#endif
