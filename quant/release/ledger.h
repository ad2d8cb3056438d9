/* The ledger of a release, version 1: a JSON file for each thing that it has made. Parts that make different things
 * therefore never write one file. */
#ifndef GK_QUANT_RELEASE_LEDGER_H
#define GK_QUANT_RELEASE_LEDGER_H

#include "libgguf/hash/hasher.h"

#include <ggufkit/measure.h>

#define GK_MOST_NAME_BYTES 128 /* of the model's name, with its terminator */
#define GK_NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

typedef struct gk_ledger_file {
    char name[3 * GK_MOST_NAME_BYTES]; /* from the release's folder */
    uint64_t bytes;
    uint64_t stamp; /* from when its checksum was last right */
    gk_hex sha256;  /* empty for the copy of the source */
} gk_ledger_file;

/* All zeros is the entry of something that was never made. */
typedef struct gk_ledger_entry {
    uint64_t key; /* a digest of all that decided its bytes */
    gk_ledger_file *files;
    size_t n_files;

    /* Two models with the same `origin` have the same bytes in any tensor to which they give the same type. */
    uint64_t origin;
    uint64_t weights;  /* a digest of the source's weights, or of all that a model computes with; 0 until it is known */
    uint64_t measured; /* a digest of all that decided `evaluation` */
    gk_evaluation evaluation;

    /* Only the source's entry has these. */
    uint64_t shapes;  /* a digest */
    uint64_t options; /* a bit for each of those that options.c lists, if it was given */
    char name[GK_MOST_NAME_BYTES], source_name[GK_MOST_NAME_BYTES];
} gk_ledger_entry;

/* A missing or damaged file leaves *entry all zeros. The caller frees its `files`. */
gk_status gk_ledger_entry_read(const char *path, gk_ledger_entry *entry, gk_error *err);

gk_status gk_ledger_entry_write(const char *path, const gk_ledger_entry *entry, gk_error *err);

#endif
