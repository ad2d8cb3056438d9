/* A digest takes its bytes in order, so one lane cannot be shared out. But lanes can run beside one another and beside
 * the reading: chunks go round a ring, and each thread does whichever of these jobs is free. */
#include "libgguf/hash/stream.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/parallel.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHUNK_BYTES = 512 << 10,
    N_SLOTS = 8, /* the ring stays in the last level of cache */
    MAX_READERS = 4,
};

/* A place in the stream. */
typedef struct position {
    size_t tensor;
    uint64_t offset;
} position;

typedef struct runner {
    gk_lane *lane;
    gk_cut cut;
    gk_hasher hasher;
    position at;
    uint64_t next_chunk;
    bool is_busy;
} runner;

typedef struct ring {
    const gk_model *model;
    uint64_t n_bytes;
    uint64_t n_chunks;
    uint8_t *slots;
    runner runners[GK_N_ALGORITHMS * GK_N_CUTS];
    size_t n_runners;

    pthread_mutex_t lock; /* guards the rest, and each runner's next_chunk and is_busy */
    pthread_cond_t changed;
    uint64_t ready[N_SLOTS]; /* one more than the number of the chunk that a slot holds whole */
    uint64_t next_read;
    position read_at;
    bool has_failed;
} ring;

gk_status gk_pass_want(gk_pass *pass, const gk_model *model, size_t algorithm, gk_cut cut, size_t n_sought,
                       gk_error *err)
{
    const size_t counts[GK_N_CUTS] = {[GK_CUT_NOWHERE] = 1,
                                      [GK_CUT_SHARDS] = gk_model_shard_count(model),
                                      [GK_CUT_TENSORS] = gk_model_tensor_count(model),
                                      [GK_CUT_SOUGHT] = n_sought};
    gk_lane *lane = &pass->lanes[algorithm][cut];
    if (!lane->digests)
        *lane = (gk_lane){.digests = calloc(counts[cut] + 1, sizeof *lane->digests), .count = counts[cut]};
    return lane->digests ? GK_OK : gk_fail_memory(err);
}

void gk_pass_free(gk_pass *pass)
{
    for (size_t algorithm = 0; algorithm < GK_N_ALGORITHMS; algorithm++)
        for (size_t cut = 0; cut < GK_N_CUTS; cut++)
            free(pass->lanes[algorithm][cut].digests);
    *pass = (gk_pass){0};
}

/* ---- The two jobs ---- */

/* Moves on by up to `n_bytes`, within one tensor, and returns how far. */
static size_t step(const gk_model *model, position *at, size_t n_bytes)
{
    const uint64_t left = gk_model_tensor(model, at->tensor)->n_bytes - at->offset;
    *at = left <= n_bytes ? (position){at->tensor + 1, 0} : (position){at->tensor, at->offset + n_bytes};
    return gk_min(left, n_bytes);
}

static size_t chunk_size(const ring *r, uint64_t chunk)
{
    return gk_min(CHUNK_BYTES, r->n_bytes - chunk * CHUNK_BYTES);
}

static uint8_t *chunk_bytes(const ring *r, uint64_t chunk)
{
    return r->slots + chunk % N_SLOTS * CHUNK_BYTES;
}

static gk_status read_chunk(const ring *r, uint64_t chunk, position at, gk_error *err)
{
    for (size_t done = 0, n; done < chunk_size(r, chunk); done += n) {
        const position from = at;
        n = step(r->model, &at, chunk_size(r, chunk) - done);
        GK_TRY(gk_model_read(r->model, gk_model_tensor(r->model, from.tensor), from.offset,
                             chunk_bytes(r, chunk) + done, n, err));
    }
    return GK_OK;
}

static bool piece_ends_here(const gk_model *model, runner *run)
{
    const gk_tensor *next = gk_model_tensor(model, run->at.tensor);
    const size_t piece = run->lane->n_done;
    if (run->cut == GK_CUT_SOUGHT)
        return strcmp(gk_hasher_digest(&run->hasher).text, run->lane->digests[piece].text) == 0;
    if (run->cut == GK_CUT_TENSORS)
        return piece < run->at.tensor;
    return !next || (run->cut == GK_CUT_SHARDS && next->shard > piece);
}

/* Between two tensors, or at either end. A piece may be empty, so several can end at once. */
static void cut_pieces(const gk_model *model, runner *run)
{
    for (gk_lane *lane = run->lane; lane->n_done < lane->count && piece_ends_here(model, run);) {
        lane->digests[lane->n_done++] = gk_hasher_digest(&run->hasher);
        lane->left_over = false;
        gk_hasher_restart(&run->hasher);
    }
}

/* Also passes the empty tensors that follow the bytes. */
static void feed(const gk_model *model, runner *run, const uint8_t *bytes, size_t n_bytes)
{
    size_t done = 0;
    for (const gk_tensor *tensor; (tensor = gk_model_tensor(model, run->at.tensor));) {
        if (done == n_bytes && tensor->n_bytes > 0)
            break;
        const size_t n = step(model, &run->at, n_bytes - done);
        gk_hasher_add(&run->hasher, bytes + done, n);
        run->lane->left_over |= n > 0;
        done += n;
        if (run->at.offset == 0)
            cut_pieces(model, run);
    }
}

/* ---- Sharing them out. These are entered and left with the lock held. ---- */

static void hash_next(ring *r, runner *run)
{
    const uint64_t chunk = run->next_chunk;
    run->is_busy = true;
    pthread_mutex_unlock(&r->lock);
    feed(r->model, run, chunk_bytes(r, chunk), chunk_size(r, chunk));
    pthread_mutex_lock(&r->lock);
    run->is_busy = false;
    run->next_chunk++;
}

static gk_status read_next(ring *r, gk_error *err)
{
    const uint64_t chunk = r->next_read++;
    const position from = r->read_at;
    for (size_t left = chunk_size(r, chunk); left > 0;)
        left -= step(r->model, &r->read_at, left);
    pthread_mutex_unlock(&r->lock);
    const gk_status status = read_chunk(r, chunk, from, err);
    pthread_mutex_lock(&r->lock);
    r->ready[chunk % N_SLOTS] = chunk + 1;
    r->has_failed |= status != GK_OK;
    return status;
}

/* Of the runners that could go on, the one furthest behind, or NULL. *oldest is the first chunk still needed. */
static runner *pick_runner(ring *r, uint64_t *oldest)
{
    runner *picked = NULL;
    *oldest = r->n_chunks;
    for (runner *run = r->runners; run < r->runners + r->n_runners; run++) {
        *oldest = gk_min(*oldest, run->next_chunk);
        if (!run->is_busy && r->ready[run->next_chunk % N_SLOTS] == run->next_chunk + 1 &&
            (!picked || run->next_chunk < picked->next_chunk))
            picked = run;
    }
    return picked;
}

/* One thread alone can finish, so it does not matter how many the system grants. */
static gk_status work(void *context, uint64_t index, size_t thread, gk_error *err)
{
    (void)index;
    (void)thread;
    ring *r = context;
    gk_status status = GK_OK;
    pthread_mutex_lock(&r->lock);
    while (!r->has_failed) {
        uint64_t oldest;
        runner *run = pick_runner(r, &oldest);
        if (oldest == r->n_chunks)
            break;
        if (run) {
            hash_next(r, run);
        } else if (r->next_read < gk_min(r->n_chunks, oldest + N_SLOTS)) {
            status = read_next(r, err);
        } else {
            pthread_cond_wait(&r->changed, &r->lock);
            continue;
        }
        pthread_cond_broadcast(&r->changed);
    }
    pthread_mutex_unlock(&r->lock);
    return status;
}

/* ---- The pass ---- */

static gk_status start_runners(ring *r, gk_pass *pass, gk_error *err)
{
    for (size_t algorithm = 0; algorithm < GK_N_ALGORITHMS; algorithm++) {
        for (gk_cut cut = 0; cut < GK_N_CUTS; cut++) {
            if (!pass->lanes[algorithm][cut].digests)
                continue;
            runner *run = &r->runners[r->n_runners++];
            *run = (runner){.lane = &pass->lanes[algorithm][cut], .cut = cut};
            gk_hasher_open(&run->hasher, algorithm);
            GK_TRY(gk_hasher_check(&run->hasher, err));
            cut_pieces(r->model, run);
            feed(r->model, run, r->slots, 0);
        }
    }
    return GK_OK;
}

static gk_status measure_stream(ring *r, gk_error *err)
{
    for (size_t i = 0; i < gk_model_tensor_count(r->model); i++) {
        const gk_tensor *tensor = gk_model_tensor(r->model, i);
        GK_TRY(gk_model_read(r->model, tensor, 0, r->slots, 0, err)); /* refuses an unknown type, before any work */
        if (!gk_add(r->n_bytes, tensor->n_bytes, &r->n_bytes))
            return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: the shards are too large", gk_model_shard_path(r->model, 0));
    }
    r->n_chunks = r->n_bytes / CHUNK_BYTES + (r->n_bytes % CHUNK_BYTES != 0);
    return GK_OK;
}

gk_status gk_pass_run(gk_pass *pass, const gk_model *model, size_t threads, gk_error *err)
{
    ring r = {.model = model, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    r.slots = aligned_alloc(4096, (size_t)N_SLOTS * CHUNK_BYTES);
    gk_status status = r.slots ? measure_stream(&r, err) : gk_fail_memory(err);
    if (status == GK_OK)
        status = start_runners(&r, pass, err);
    if (status == GK_OK) {
        const size_t n_threads = gk_min(gk_thread_count(threads), r.n_runners + MAX_READERS);
        status = gk_run_tasks(n_threads, n_threads, work, &r, err);
    }
    for (size_t i = 0; i < r.n_runners; i++) {
        const gk_status closed = gk_hasher_close(&r.runners[i].hasher, status == GK_OK ? err : NULL);
        status = status == GK_OK ? closed : status;
    }
    pthread_cond_destroy(&r.changed);
    pthread_mutex_destroy(&r.lock);
    free(r.slots);
    return status;
}
