/* A digest takes its bytes in order, so only one thread at a time can work on a series. Different series can advance at
 * once, though, and so can the reading. Chunks pass through a ring of buffers, and each thread either reads the next
 * chunk or hashes one for some series. */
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

typedef struct series_state {
    gk_series *series;
    gk_division division;
    gk_hasher hasher;
    position at;
    uint64_t next_chunk;
    bool is_busy;
} series_state;

typedef struct ring {
    const gk_model *model;
    uint64_t n_bytes;
    uint64_t n_chunks;
    uint8_t *slots;
    series_state states[GK_N_ALGORITHMS * GK_N_DIVISIONS];
    size_t n_states;

    pthread_mutex_t lock; /* guards the rest, and each series_state's next_chunk and is_busy */
    pthread_cond_t changed;
    uint64_t ready[N_SLOTS]; /* one more than the number of the chunk that a slot holds whole */
    uint64_t next_read;
    position read_at;
    bool has_failed;
} ring;

gk_status gk_pass_want(gk_pass *pass, const gk_model *model, size_t algorithm, gk_division division, size_t n_sought,
                       gk_error *err)
{
    const size_t counts[GK_N_DIVISIONS] = {[GK_UNDIVIDED] = 1,
                                           [GK_BY_SHARD] = gk_model_shard_count(model),
                                           [GK_BY_TENSOR] = gk_model_tensor_count(model),
                                           [GK_BY_SEARCH] = n_sought};
    gk_series *series = &pass->series[algorithm][division];
    if (!series->digests)
        *series =
            (gk_series){.digests = calloc(counts[division] + 1, sizeof *series->digests), .count = counts[division]};
    return series->digests ? GK_OK : gk_fail_memory(err);
}

void gk_pass_free(gk_pass *pass)
{
    for (size_t algorithm = 0; algorithm < GK_N_ALGORITHMS; algorithm++)
        for (size_t division = 0; division < GK_N_DIVISIONS; division++)
            free(pass->series[algorithm][division].digests);
    *pass = (gk_pass){0};
}

/* ---- Reading and hashing ---- */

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

static bool piece_ends_here(const gk_model *model, series_state *state)
{
    const gk_tensor *next = gk_model_tensor(model, state->at.tensor);
    const size_t piece = state->series->n_done;
    if (state->division == GK_BY_SEARCH)
        return strcmp(gk_hasher_digest(&state->hasher).text, state->series->digests[piece].text) == 0;
    if (state->division == GK_BY_TENSOR)
        return piece < state->at.tensor;
    return !next || (state->division == GK_BY_SHARD && next->shard > piece);
}

/* Ends each piece that ends here, which is between two tensors or at an end of the stream. A piece may be empty, so
 * several can end at once. */
static void end_pieces(const gk_model *model, series_state *state)
{
    for (gk_series *series = state->series; series->n_done < series->count && piece_ends_here(model, state);) {
        series->digests[series->n_done++] = gk_hasher_digest(&state->hasher);
        series->left_over = false;
        gk_hasher_restart(&state->hasher);
    }
}

/* Hashes the next bytes of the stream, and moves past any empty tensors that follow them. */
static void hash_bytes(const gk_model *model, series_state *state, const uint8_t *bytes, size_t n_bytes)
{
    size_t done = 0;
    for (const gk_tensor *tensor; (tensor = gk_model_tensor(model, state->at.tensor));) {
        if (done == n_bytes && tensor->n_bytes > 0)
            break;
        const size_t n = step(model, &state->at, n_bytes - done);
        gk_hasher_add(&state->hasher, bytes + done, n);
        state->series->left_over |= n > 0;
        done += n;
        if (state->at.offset == 0)
            end_pieces(model, state);
    }
}

/* ---- Scheduling. These functions are entered and left with the lock held. ---- */

static void hash_next(ring *r, series_state *state)
{
    const uint64_t chunk = state->next_chunk;
    state->is_busy = true;
    pthread_mutex_unlock(&r->lock);
    hash_bytes(r->model, state, chunk_bytes(r, chunk), chunk_size(r, chunk));
    pthread_mutex_lock(&r->lock);
    state->is_busy = false;
    state->next_chunk++;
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

/* Of the series that can go on, returns the one furthest behind, or NULL. *oldest is the first chunk still needed. */
static series_state *pick_series(ring *r, uint64_t *oldest)
{
    series_state *picked = NULL;
    *oldest = r->n_chunks;
    for (series_state *state = r->states; state < r->states + r->n_states; state++) {
        *oldest = gk_min(*oldest, state->next_chunk);
        if (!state->is_busy && r->ready[state->next_chunk % N_SLOTS] == state->next_chunk + 1 &&
            (!picked || state->next_chunk < picked->next_chunk))
            picked = state;
    }
    return picked;
}

/* Each thread runs this. One thread alone can finish the pass, so it does not matter how many the system grants. */
static gk_status work(void *context, uint64_t index, size_t thread, gk_error *err)
{
    (void)index;
    (void)thread;
    ring *r = context;
    gk_status status = GK_OK;
    pthread_mutex_lock(&r->lock);
    while (!r->has_failed) {
        uint64_t oldest;
        series_state *state = pick_series(r, &oldest);
        if (oldest == r->n_chunks)
            break;
        if (state) {
            hash_next(r, state);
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

static gk_status start_series(ring *r, gk_pass *pass, gk_error *err)
{
    for (size_t algorithm = 0; algorithm < GK_N_ALGORITHMS; algorithm++) {
        for (gk_division division = 0; division < GK_N_DIVISIONS; division++) {
            if (!pass->series[algorithm][division].digests)
                continue;
            series_state *state = &r->states[r->n_states++];
            *state = (series_state){.series = &pass->series[algorithm][division], .division = division};
            gk_hasher_open(&state->hasher, algorithm);
            GK_TRY(gk_hasher_check(&state->hasher, err));
            end_pieces(r->model, state);
            hash_bytes(r->model, state, r->slots, 0);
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
        status = start_series(&r, pass, err);
    if (status == GK_OK) {
        const size_t n_threads = gk_min(gk_thread_count(threads), r.n_states + MAX_READERS);
        status = gk_run_tasks(n_threads, n_threads, work, &r, err);
    }
    for (size_t i = 0; i < r.n_states; i++) {
        const gk_status closed = gk_hasher_close(&r.states[i].hasher, status == GK_OK ? err : NULL);
        status = status == GK_OK ? closed : status;
    }
    pthread_cond_destroy(&r.changed);
    pthread_mutex_destroy(&r.lock);
    free(r.slots);
    return status;
}
