/* OUTPUT.ggufkit-merge: all that a merge needs to go on when its first shards are gone. It is written once, before any
 * is deleted. After that only a shard's mark changes, which is one byte, and so needs no room and cannot be torn.
 * Holding it open locks other runs out.
 *
 * The file is a head, its shards, their extents, their data's digests and their marks, each as it lies in memory. A
 * change to any of these needs a new FORMAT in ledger.c. Format 1 has no digests of data. */
#ifndef GK_QUANT_REWRITE_LEDGER_H
#define GK_QUANT_REWRITE_LEDGER_H

#include "quant/rewrite/copier.h"
#include "quant/rewrite/rewrite.h"

typedef struct gk_ledger_head {
    char signature[16];
    uint64_t format;   /* every format starts with these two */
    uint64_t checksum; /* of all that follows, but the marks */
    uint64_t file_bytes, header_bytes;
    uint64_t header_digest; /* of the output's header, after the magic */
    uint64_t n_shards, n_extents;
} gk_ledger_head;

typedef struct gk_ledger_shard {
    uint64_t size, header_bytes;
    uint64_t digest; /* of its header, and a sample of each tensor */
    uint64_t first_extent, end_extent;
} gk_ledger_shard;

typedef struct gk_ledger {
    char *path;
    int fd;               /* -1 while there is no file */
    gk_ledger_head *head; /* NULL until it is read or made; the rest point into its memory */
    gk_ledger_shard *shards;
    gk_extent *extents;
    uint64_t *data_digests; /* of all of each shard's tensors; NULL in format 1 */
    uint8_t *marks;         /* not 0 for a shard whose data is on the disk in the output */
} gk_ledger;

/* Opens and reads the file, if there is one. If it is damaged or incomplete, `head` stays NULL. Close the ledger even
 * if this fails. */
gk_status gk_ledger_open(gk_ledger *ledger, const char *output, gk_error *err);

/* Makes the ledger of a plan with one file, whose header is given. It reads only samples of the tensors. */
gk_status gk_ledger_make(gk_ledger *ledger, const gk_plan *plan, gk_string header, gk_error *err);

/* Reads the whole model to digest its data, and refuses a hole of zeros except under GK_PLAN_NO_CHECK. It reports no
 * progress through `copier`, but lets the caller stop it. */
gk_status gk_ledger_add_digests(gk_ledger *ledger, const gk_plan *plan, gk_copier *copier, gk_error *err);

/* Each of these syncs the file. */
gk_status gk_ledger_write(gk_ledger *ledger, gk_error *err);
gk_status gk_ledger_mark(gk_ledger *ledger, size_t shard, gk_error *err);

size_t gk_ledger_count_marked(const gk_ledger *ledger);

/* These set *knows if a file is that shard, or has the output's header with anything in place of its magic. */
gk_status gk_ledger_knows_shard(const gk_ledger *ledger, size_t shard, const gk_source *file, bool *knows,
                                gk_error *err);
gk_status gk_ledger_knows_output(const gk_ledger *ledger, const gk_source *file, bool *knows, gk_error *err);

/* The digest that a shard's data has in a file: in the output if `is_output`, and else in the shard itself. */
gk_status gk_ledger_digest_data(const gk_ledger *ledger, size_t shard, const gk_source *file, bool is_output,
                                uint64_t *digest, gk_error *err);

void gk_ledger_remove(gk_ledger *ledger);
void gk_ledger_close(gk_ledger *ledger);

#endif
