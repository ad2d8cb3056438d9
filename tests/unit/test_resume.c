/* What a run of several outputs reads and encodes, and what is left of it after a power cut at each of its syncs.
 * The linker sends the library's writes and syncs through this file. */
#include "libgguf/container/model.h"
#include "libgguf/container/sink.h"
#include "quant/kernels/backend.h"
#include "tests/unit/harness.h"

#include <ggufkit/backend.h>
#include <ggufkit/quantize.h>

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    N_SHARDS = 2,
    N_FILES = 2 * N_SHARDS,
    TENSORS_IN_SHARD = 4, /* each is one tile */
    N_TILES = N_SHARDS * TENSORS_IN_SHARD,
    TILE_WEIGHTS = 256 * 16,
    POWER_CUT = 42, /* an exit status */
};

#define TYPES "Q3_K_S,Q3_K_L"
static const char *const paths[N_FILES] = {"Q3_K_S-00001-of-00002.gguf", "Q3_K_S-00002-of-00002.gguf",
                                           "Q3_K_L-00001-of-00002.gguf", "Q3_K_L-00002-of-00002.gguf"};

/* ---- A disk that loses what was not synced ---- */

gk_status __real_gk_sink_write(gk_sink *sink, uint64_t offset, const void *data, size_t n_bytes, gk_error *err);
gk_status __wrap_gk_sink_write(gk_sink *sink, uint64_t offset, const void *data, size_t n_bytes, gk_error *err);
gk_status __real_gk_sink_sync(gk_sink *sink, gk_error *err);
gk_status __wrap_gk_sink_sync(gk_sink *sink, gk_error *err);
gk_status __real_gk_model_read_checked(const gk_model *model, const gk_tensor *tensor, uint64_t offset, void *buffer,
                                       size_t n_bytes, gk_zeros *zeros, gk_error *err);
gk_status __wrap_gk_model_read_checked(const gk_model *model, const gk_tensor *tensor, uint64_t offset, void *buffer,
                                       size_t n_bytes, gk_zeros *zeros, gk_error *err);
int __wrap_gk_sync_file(int fd);

static pthread_mutex_t disk = PTHREAD_MUTEX_INITIALIZER;
static struct {
    gk_sink *sink; /* NULL once it is synced */
    uint64_t offset;
    size_t n_bytes;
} writes[64];
static size_t n_writes;
static int syncs_before_cut; /* 0 for no cut */
static atomic_size_t n_read, n_encoded;

gk_status __wrap_gk_sink_write(gk_sink *sink, uint64_t offset, const void *data, size_t n_bytes, gk_error *err)
{
    pthread_mutex_lock(&disk);
    if (syncs_before_cut > 0) {
        writes[n_writes].sink = sink;
        writes[n_writes].offset = offset;
        writes[n_writes++].n_bytes = n_bytes;
    }
    const gk_status status = __real_gk_sink_write(sink, offset, data, n_bytes, err);
    pthread_mutex_unlock(&disk);
    return status;
}

gk_status __wrap_gk_sink_sync(gk_sink *sink, gk_error *err)
{
    pthread_mutex_lock(&disk);
    const size_t n_before = n_writes;
    pthread_mutex_unlock(&disk);
    const gk_status status = __real_gk_sink_sync(sink, err);
    for (size_t i = 0; i < n_before; i++)
        writes[i].sink = writes[i].sink == sink ? NULL : writes[i].sink;
    return status;
}

int __wrap_gk_sync_file(int fd)
{
    static const char zeros[TILE_WEIGHTS];
    (void)fd;
    pthread_mutex_lock(&disk);
    if (syncs_before_cut > 0 && --syncs_before_cut == 0) {
        for (size_t i = 0; i < n_writes; i++) {
            if (writes[i].sink)
                __real_gk_sink_write(writes[i].sink, writes[i].offset, zeros, writes[i].n_bytes, NULL);
        }
        _exit(POWER_CUT);
    }
    pthread_mutex_unlock(&disk);
    return 0;
}

gk_status __wrap_gk_model_read_checked(const gk_model *model, const gk_tensor *tensor, uint64_t offset, void *buffer,
                                       size_t n_bytes, gk_zeros *zeros, gk_error *err)
{
    n_read += n_bytes / sizeof(float);
    return __real_gk_model_read_checked(model, tensor, offset, buffer, n_bytes, zeros, err);
}

/* ---- The job ---- */

static gk_backend *cpu;
static useconds_t delay; /* of each encoding, so that a run lasts long enough to save its progress */

static gk_status counting_encode(const gk_backend *backend, const gk_tile *tile, float *peak, gk_error *err)
{
    (void)backend;
    n_encoded++;
    usleep(delay);
    return cpu->encode(cpu, tile, peak, err);
}

/* The first shard has a tensor that the two mixes give different types, and a weight that saturates. */
static void write_input(void)
{
    static float weights[TILE_WEIGHTS];
    for (int shard = 0; shard < N_SHARDS; shard++) {
        gk_writer *writer;
        char name[48];
        assert_ok(gk_writer_new(&writer, &last_error));
        assert_ok(gk_writer_set_u32(writer, "split.no", (uint32_t)shard, &last_error));
        assert_ok(gk_writer_set_u32(writer, "split.count", N_SHARDS, &last_error));
        assert_ok(gk_writer_set_u32(writer, "split.tensors.count", N_TILES, &last_error));
        for (int i = 0; i < TENSORS_IN_SHARD; i++) {
            snprintf(name, sizeof name, "blk.%d.%s.weight", shard * TENSORS_IN_SHARD + i,
                     shard + i == 0 ? "ffn_down" : "ffn_up");
            assert_ok(gk_writer_add_tensor(writer, name, GK_TYPE_F32, 2, (const uint64_t[]){256, 16}, &last_error));
        }
        snprintf(name, sizeof name, "in-%05d-of-00002.gguf", shard + 1);
        assert_ok(gk_writer_open(writer, name, NULL, &last_error));
        for (size_t i = 0; i < TENSORS_IN_SHARD; i++) {
            for (size_t k = 0; k < TILE_WEIGHTS; k++)
                weights[k] = shard + i + k == 0 ? 1e30f : sinf((float)(k * (i + 1) + shard));
            assert_ok(gk_writer_write(writer, i, 0, weights, sizeof weights, &last_error));
        }
        assert_ok(gk_writer_finish(writer, &last_error));
        gk_writer_free(writer);
    }
}

static bool until_half(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    return done < total / 2;
}

/* Returns the number of warnings, or -1 for a failure. */
static int run(uint64_t flags, bool (*progress)(void *, uint64_t, uint64_t))
{
    static const gk_backend counting = {.name = "counting", .encode = counting_encode};
    const gk_plan_options options = {
        .size = sizeof options, .type = TYPES, .flags = flags | GK_PLAN_KEEP_SPLIT | GK_PLAN_NO_CHECK};
    const gk_run_options how = {.size = sizeof how, .threads = 2, .progress = progress};
    gk_model *model;
    gk_plan *plan;
    assert_ok(gk_model_open("in-00001-of-00002.gguf", &model, &last_error));
    assert_ok(gk_plan_create(model, "{type}", &options, &plan, &last_error));
    int n_warnings = 0;
    const gk_status status = gk_plan_run(plan, &counting, &how, &last_error);
    while (gk_plan_warning(plan, (size_t)n_warnings))
        n_warnings++;
    gk_plan_free(plan);
    gk_model_close(model);
    return status == GK_OK ? n_warnings : -1;
}

static struct {
    uint8_t *bytes;
    size_t size;
} expected[N_FILES];

static void remove_outputs(void)
{
    for (size_t i = 0; i < N_FILES; i++)
        assert_int_equal(unlink(paths[i]), 0);
}

static int prepare(void **state)
{
    if (enter_scratch(state) != 0)
        return -1;
    write_input();
    delay = 0;
    assert_int_equal(run(0, NULL), 2); /* Q3_K and Q5_K saturate */
    for (size_t i = 0; i < N_FILES; i++) {
        free(expected[i].bytes);
        expected[i].bytes = read_file(paths[i], &expected[i].size);
    }
    remove_outputs();
    n_read = n_encoded = 0;
    return 0;
}

static void assert_finished(void)
{
    for (size_t i = 0; i < N_FILES; i++)
        assert_file_holds(paths[i], expected[i].bytes, expected[i].size);
    assert_int_equal(count_files(), N_SHARDS + N_FILES);
}

/* ---- Tests ---- */

static void a_tile_is_read_once_and_encoded_once_for_each_type(void **state)
{
    (void)state;
    delay = 60 * 1000;
    assert_int_equal(run(GK_PLAN_RESUME, until_half), -1);
    assert_int_equal(last_error.status, GK_ERR_CANCELLED);
    delay = 0;
    assert_int_equal(run(GK_PLAN_RESUME, NULL), 2); /* the journal remembers the large weight */
    assert_finished();
    assert_int_equal(n_read, N_TILES * TILE_WEIGHTS);
    assert_int_equal(n_encoded, N_TILES + 1);
}

static bool is_old(const char *path)
{
    size_t size;
    free(read_file(path, &size));
    return size == strlen("old");
}

/* Returns false if the run ended first. */
static bool cut_power(int n_syncs, uint64_t flags)
{
    const pid_t child = fork();
    if (child == 0) {
        delay = flags & GK_PLAN_RESUME ? 70 * 1000 : 0;
        syncs_before_cut = n_syncs;
        _exit(run(flags, NULL) < 0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && (WEXITSTATUS(status) == 0 || WEXITSTATUS(status) == POWER_CUT));
    return WEXITSTATUS(status) == POWER_CUT;
}

static void power_cut_at_each_sync(void **state)
{
    (void)state;
    for (int n_syncs = 1; cut_power(n_syncs, GK_PLAN_RESUME); n_syncs++) {
        assert_true(run(GK_PLAN_RESUME, NULL) >= 0);
        assert_finished();
        remove_outputs();
    }
    assert_finished();
}

static void old_and_new_shards_never_make_a_model(void **state)
{
    (void)state;
    for (int n_syncs = 1;; n_syncs++) {
        for (size_t i = 0; i < N_FILES; i++)
            write_file(paths[i], "old", strlen("old"));
        if (!cut_power(n_syncs, GK_PLAN_REPLACE))
            break;
        for (size_t first = 0; first < N_FILES; first += N_SHARDS)
            assert_true(access(paths[first], F_OK) != 0 || is_old(paths[first]) == is_old(paths[first + 1]));
        assert_true(run(GK_PLAN_REPLACE | GK_PLAN_RESUME, NULL) >= 0);
        assert_finished();
    }
    assert_finished();
}

/* The run dies after recording that it is publishing, and then its partial files are lost. */
static void old_outputs_of_the_right_size_are_not_taken_for_published(void **state)
{
    (void)state;
    for (int n_syncs = 1;; n_syncs++) {
        for (size_t i = 0; i < N_FILES; i++) {
            expected[i].bytes[expected[i].size - 1] ^= 1;
            write_file(paths[i], expected[i].bytes, expected[i].size);
            expected[i].bytes[expected[i].size - 1] ^= 1;
        }
        if (!cut_power(n_syncs, GK_PLAN_REPLACE))
            break;
        for (size_t i = 0; i < N_FILES; i++) {
            char partial[64];
            snprintf(partial, sizeof partial, "%s.ggufkit-partial", paths[i]);
            unlink(partial);
        }
        assert_true(run(GK_PLAN_REPLACE | GK_PLAN_RESUME, NULL) >= 0);
        assert_finished();
    }
    assert_finished();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_tile_is_read_once_and_encoded_once_for_each_type, prepare, leave_scratch),
        cmocka_unit_test_setup_teardown(power_cut_at_each_sync, prepare, leave_scratch),
        cmocka_unit_test_setup_teardown(old_and_new_shards_never_make_a_model, prepare, leave_scratch),
        cmocka_unit_test_setup_teardown(old_outputs_of_the_right_size_are_not_taken_for_published, prepare,
                                        leave_scratch),
    };
    if (gk_backend_open("cpu", &cpu, NULL) != GK_OK)
        return 1;
    const int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    gk_backend_close(cpu);
    return n_failed;
}
