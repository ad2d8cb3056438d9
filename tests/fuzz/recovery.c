/* The targets that read what a stopped run leaves: the journal, the ledger of a merge, and the receipt of a part.
 *
 * Each stops a real run once, and keeps its files. An input is damage to one of them: after a byte of flags it is XORed
 * onto the file. The job is then finished, and must fail with a message or give the bytes of an unbroken run. A flag
 * mends the file's checksum, so that the code behind it is reached; such a forgery need only do no harm to memory. */
#include "libgguf/base/checked.h"
#include "libgguf/io/files.h"
#include "tests/fuzz/targets.h"

#include <ggufkit/backend.h>
#include <ggufkit/rewrite.h>

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define OUTPUT "job/out.gguf"
#define SECOND_SHARD "job/s-00002-of-00003.gguf"

enum {
    MENDS_CHECKSUM = 1,
    CUTS_FILE = 2, /* to the length of the damage */
    OPEN_FOLDERS = 4,
    JOURNAL_SLOT_BYTES = 4096,
};

typedef struct kept_file {
    char *path;
    uint8_t *bytes; /* NULL for a folder */
    size_t size;
} kept_file;

static kept_file kept[16], unbroken;
static size_t n_kept;
static gk_backend *cpu;

/* Waiting for the disk would take nearly all the time. */
int fsync(int fd)
{
    (void)fd;
    return 0;
}

/* ---- Keeping and restoring the folder ---- */

static kept_file load(const char *path)
{
    struct stat facts;
    const int fd = open(path, O_RDONLY);
    REQUIRE(fd >= 0 && fstat(fd, &facts) == 0);
    const kept_file file = {strdup(path), malloc((size_t)facts.st_size + 1), (size_t)facts.st_size};
    REQUIRE(file.path && file.bytes && read(fd, file.bytes, file.size) == facts.st_size);
    close(fd);
    return file;
}

static void store(const char *path, const uint8_t *bytes, size_t size)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    REQUIRE(fd >= 0 && gk_write_at(fd, 0, bytes, size) == 0);
    close(fd);
}

static int keep_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)place;
    REQUIRE(n_kept < GK_COUNT_OF(kept));
    kept[n_kept++] = kind == FTW_D ? (kept_file){.path = strdup(path)} : load(path);
    return 0;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

typedef void checksum_mender(const char *path, uint8_t *bytes, size_t size);

/* Puts the kept files back, with the damage in the one whose name ends so. */
static void restore(const char *ending, checksum_mender *mend, const uint8_t *data, size_t size)
{
    nftw("job", remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    for (const kept_file *file = kept; file < kept + n_kept; file++) {
        if (!file->bytes) {
            REQUIRE(mkdir(file->path, 0700) == 0);
        } else if (strcmp(strrchr(file->path, '.'), ending) != 0) {
            store(file->path, file->bytes, file->size);
        } else {
            const size_t length = data[0] & CUTS_FILE ? size - 1 : gk_max(size - 1, file->size);
            uint8_t *bytes = calloc(length + 1, 1);
            REQUIRE(bytes);
            memcpy(bytes, file->bytes, gk_min(length, file->size));
            for (size_t i = 1; i < size; i++)
                bytes[i - 1] ^= data[i];
            if (data[0] & MENDS_CHECKSUM)
                mend(file->path, bytes, length);
            store(file->path, bytes, length);
            free(bytes);
        }
    }
}

/* ---- Running ---- */

static bool stop_at_the_end(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    return done < total;
}

/* Sets *is_quiet, which may be NULL, if there was no warning. */
static gk_status quantize(gk_plan_options options, bool stops, bool *is_quiet, gk_error *err)
{
    options.size = sizeof options;
    options.type = "COPY";
    const gk_run_options run = {.size = sizeof run, .threads = 1, .progress = stops ? stop_at_the_end : NULL};
    gk_plan *plan;
    gk_status status = gk_plan_create(fixed_model(), OUTPUT, &options, &plan, err);
    if (status == GK_OK)
        status = gk_plan_run(plan, cpu, &run, err);
    if (is_quiet)
        *is_quiet = status == GK_OK && !gk_plan_warning(plan, 0);
    gk_plan_free(plan);
    return status;
}

static void rewrite(const char *output, uint64_t max_shard_tensors)
{
    gk_plan *plan;
    const gk_rewrite_options options = {.size = sizeof options, .max_shard_tensors = max_shard_tensors};
    REQUIRE(gk_plan_rewrite(fixed_model(), output, &options, &plan, NULL) == GK_OK);
    REQUIRE(gk_plan_run(plan, NULL, NULL, NULL) == GK_OK);
    gk_plan_free(plan);
}

static gk_status merge(gk_error *err)
{
    gk_merge_result result = {.size = sizeof result};
    const gk_status status = gk_merge_and_delete(SECOND_SHARD, OUTPUT, NULL, &result, err);
    return status;
}

/* Moves to the model's folder, keeps what an unbroken run gives, and then keeps what `stop` leaves. */
static void prepare(bool quantizes, void (*stop)(void))
{
    char *folder = gk_path_folder(gk_model_shard_path(fixed_model(), 0));
    REQUIRE(folder && chdir(folder) == 0 && mkdir("job", 0700) == 0 && gk_backend_open("cpu", &cpu, NULL) == GK_OK);
    free(folder);
    if (quantizes)
        REQUIRE(quantize((gk_plan_options){0}, false, NULL, NULL) == GK_OK);
    else
        rewrite(OUTPUT, 0);
    unbroken = load(OUTPUT);
    REQUIRE(unlink(OUTPUT) == 0);
    stop();
    REQUIRE(nftw("job", keep_entry, OPEN_FOLDERS, FTW_PHYS) == 0);
}

static bool judge(gk_status status, const gk_error *err, uint8_t flags)
{
    if (!succeeded(status, err) || (flags & MENDS_CHECKSUM))
        return status == GK_OK;
    const kept_file output = load(OUTPUT);
    REQUIRE(output.size == unbroken.size && memcmp(output.bytes, unbroken.bytes, output.size) == 0);
    free(output.path);
    free(output.bytes);
    return true;
}

static uint64_t number_at(const uint8_t *bytes)
{
    uint64_t number;
    memcpy(&number, bytes, sizeof number);
    return number;
}

static void put_number(uint8_t *bytes, uint64_t number)
{
    memcpy(bytes, &number, sizeof number);
}

/* ---- The journal ---- */

static void stop_quantizing(void)
{
    REQUIRE(quantize((gk_plan_options){.flags = GK_PLAN_RESUME}, true, NULL, NULL) == GK_ERR_CANCELLED);
}

static void mend_journal(const char *path, uint8_t *bytes, size_t size)
{
    (void)path;
    for (size_t slot = 0; slot <= JOURNAL_SLOT_BYTES && slot + 128 <= size; slot += JOURNAL_SLOT_BYTES) {
        const size_t length = number_at(bytes + slot + 16) == 1 ? 112 : 120;
        put_number(bytes + slot + length, XXH3_64bits(bytes + slot, length));
    }
}

bool fuzz_journal(const uint8_t *data, size_t size)
{
    if (n_kept == 0)
        prepare(true, stop_quantizing);
    if (size == 0)
        return false;
    restore(".ggufkit-journal", mend_journal, data, size);
    gk_error err;
    bool is_quiet;
    const gk_status status = quantize((gk_plan_options){.flags = GK_PLAN_RESUME}, false, &is_quiet, &err);
    return judge(status, &err, data[0]) && is_quiet;
}

/* ---- The ledger ---- */

/* A folder in the way stops the merge at the second shard. */
static void stop_merging(void)
{
    rewrite("job/s", (gk_model_tensor_count(fixed_model()) + 2) / 3);
    REQUIRE(mkdir(SECOND_SHARD ".ggufkit-merged", 0700) == 0 && merge(NULL) != GK_OK);
    REQUIRE(rmdir(SECOND_SHARD ".ggufkit-merged") == 0 && access("job/s-00001-of-00003.gguf", F_OK) != 0);
}

static void mend_ledger(const char *path, uint8_t *bytes, size_t size)
{
    (void)path;
    if (size < 72)
        return;
    const uint64_t shard_bytes = number_at(bytes + 16) == 1 ? 40 : 48;
    const uint64_t end = 72 + number_at(bytes + 56) * shard_bytes + number_at(bytes + 64) * 24;
    if (end >= 72 && end <= size)
        put_number(bytes + 24, XXH3_64bits(bytes + 32, end - 32));
}

bool fuzz_ledger(const uint8_t *data, size_t size)
{
    if (n_kept == 0)
        prepare(false, stop_merging);
    if (size == 0)
        return false;
    restore(".ggufkit-merge", mend_ledger, data, size);
    gk_error err;
    return judge(merge(&err), &err, data[0]);
}

/* ---- A receipt ---- */

static void stop_after_one_part(void)
{
    REQUIRE(quantize((gk_plan_options){.part = 1, .n_parts = 2}, false, NULL, NULL) == GK_OK);
}

static void mend_receipt(const char *path, uint8_t *bytes, size_t size)
{
    const uint64_t job = strtoull(gk_path_base(path), NULL, 16);
    if (size >= 8)
        put_number(bytes, XXH3_64bits_withSeed(bytes + 8, size - 8, job + 1));
}

bool fuzz_receipt(const uint8_t *data, size_t size)
{
    if (n_kept == 0)
        prepare(true, stop_after_one_part);
    if (size == 0)
        return false;
    restore(".done", mend_receipt, data, size);
    gk_error err;
    const bool is_sound = judge(quantize((gk_plan_options){.part = 2, .n_parts = 2}, false, NULL, &err), &err, data[0]);
    if (!is_sound) /* running the first part again mends anything */
        REQUIRE(judge(quantize((gk_plan_options){.part = 1, .n_parts = 2}, false, NULL, &err), &err, data[0]));
    return is_sound;
}
