/* Compares weights in two sweeps. The first compares the bytes of tensors that have the same type, and the second
 * decodes only the tensors that differ. Each sweep cuts the tensors into spans of a fixed size and adds their sums in
 * order, so the number of threads cannot change a result. */
#include "quant/diff/compare.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/parallel.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"

#include <stdlib.h>
#include <string.h>

enum {
    PIECE_WEIGHTS = 1 << 14, /* read at once; a multiple of every block, and two pieces of floats fit the L2 cache */
    SPAN_WEIGHTS = 1 << 18,  /* one task */
    BATCH_SPANS = 1 << 12,   /* between waits for all threads; this bounds the memory for their sums */
};

/* Room for one piece of any type. */
typedef union piece {
    float floats[PIECE_WEIGHTS];
    double f64[PIECE_WEIGHTS];
    int8_t i8[PIECE_WEIGHTS];
    int16_t i16[PIECE_WEIGHTS];
    int32_t i32[PIECE_WEIGHTS];
    int64_t i64[PIECE_WEIGHTS];
} piece;

typedef struct span {
    gk_tensor_pair *pair;
    uint64_t first;
    gk_sums sums;
} span;

typedef struct sweep {
    const gk_model *models[2];
    size_t n_threads;
    piece (*pieces)[2]; /* for each thread */
    span *spans;
    bool decodes;
} sweep;

/* ---- One span ---- */

static bool is_plain_number(gk_type type)
{
    return type == GK_TYPE_F64 || (type >= GK_TYPE_I8 && type <= GK_TYPE_I64);
}

static long double number_at(const piece *from, gk_type type, size_t i)
{
    switch (type) {
    case GK_TYPE_F64:
        return from->f64[i];
    case GK_TYPE_I8:
        return from->i8[i];
    case GK_TYPE_I16:
        return from->i16[i];
    case GK_TYPE_I32:
        return from->i32[i];
    case GK_TYPE_I64:
        return from->i64[i];
    default:
        return from->floats[i];
    }
}

static gk_status read_piece(const sweep *s, size_t side, const gk_tensor *tensor, uint64_t first, size_t n, piece *into,
                            gk_error *err)
{
    if (s->decodes && !is_plain_number(tensor->type))
        return gk_decode_weights(s->models[side], tensor, first, n, into->floats, err);
    return gk_model_read(s->models[side], tensor, gk_bytes_of(tensor->type, first), into, gk_bytes_of(tensor->type, n),
                         err);
}

static gk_status compare_span(void *context, uint64_t index, size_t thread, gk_error *err)
{
    const sweep *s = context;
    span *task = &s->spans[index];
    piece *pieces = s->pieces[thread];
    const gk_tensor *a = task->pair->diff.a;
    const gk_tensor *b = task->pair->diff.b;
    const uint64_t end = task->first + gk_min(SPAN_WEIGHTS, a->n_weights - task->first);
    gk_sums sums = {0};
    for (uint64_t at = task->first; at < end && (s->decodes || !task->pair->bytes_differ); at += PIECE_WEIGHTS) {
        const size_t n = gk_min(PIECE_WEIGHTS, end - at);
        GK_TRY(read_piece(s, 0, a, at, n, &pieces[0], err));
        GK_TRY(read_piece(s, 1, b, at, n, &pieces[1], err));
        if (!s->decodes) {
            if (memcmp(pieces[0].i8, pieces[1].i8, gk_bytes_of(a->type, n)) != 0)
                task->pair->bytes_differ = true;
        } else if (is_plain_number(a->type) || is_plain_number(b->type)) {
            for (size_t i = 0; i < n; i++)
                gk_sums_add_pair(&sums, number_at(&pieces[0], a->type, i), number_at(&pieces[1], b->type, i));
        } else {
            gk_sums_add_floats(&sums, pieces[0].floats, pieces[1].floats, n);
        }
    }
    task->sums = sums;
    return GK_OK;
}

/* ---- All of them ---- */

static bool is_decodable(gk_type type)
{
    return is_plain_number(type) || gk_format_of(type);
}

static bool takes_part(const sweep *s, const gk_tensor_diff *diff)
{
    if (diff->changes & (GK_DIFF_ADDED | GK_DIFF_REMOVED | GK_DIFF_SHAPE | GK_DIFF_UNREAD))
        return false;
    if (!s->decodes)
        return !(diff->changes & GK_DIFF_TYPE);
    return diff->changes && is_decodable(diff->a->type) && is_decodable(diff->b->type);
}

static gk_status run_batch(sweep *s, size_t n_spans, gk_error *err)
{
    GK_TRY(gk_run_tasks(n_spans, s->n_threads, compare_span, s, err));
    for (size_t i = 0; i < n_spans; i++)
        gk_sums_add(&s->spans[i].pair->sums, &s->spans[i].sums);
    return GK_OK;
}

static gk_status run_sweep(sweep *s, gk_tensor_pair *pairs, size_t n_pairs, gk_error *err)
{
    size_t n_spans = 0;
    for (gk_tensor_pair *pair = pairs; pair < pairs + n_pairs; pair++) {
        for (uint64_t at = 0; takes_part(s, &pair->diff) && at < pair->diff.a->n_weights; at += SPAN_WEIGHTS) {
            s->spans[n_spans++] = (span){.pair = pair, .first = at};
            if (n_spans == BATCH_SPANS) {
                GK_TRY(run_batch(s, n_spans, err));
                n_spans = 0;
            }
        }
    }
    return run_batch(s, n_spans, err);
}

static gk_status run_sweeps(sweep *s, gk_tensor_pair *pairs, size_t n_pairs, gk_error *err)
{
    for (gk_tensor_pair *pair = pairs; pair < pairs + n_pairs; pair++)
        if (!pair->diff.changes && !gk_type_name(pair->diff.a->type))
            pair->diff.changes = GK_DIFF_UNREAD;
    GK_TRY(run_sweep(s, pairs, n_pairs, err));
    for (gk_tensor_pair *pair = pairs; pair < pairs + n_pairs; pair++)
        pair->diff.changes |= pair->bytes_differ ? GK_DIFF_BYTES : 0;

    s->decodes = true;
    GK_TRY(run_sweep(s, pairs, n_pairs, err));
    for (gk_tensor_pair *pair = pairs; pair < pairs + n_pairs; pair++) {
        if (!takes_part(s, &pair->diff))
            continue;
        pair->error = gk_sums_error(&pair->sums);
        pair->diff.error = &pair->error;
        pair->diff.changes |= pair->error.n_differing ? GK_DIFF_VALUES : 0;
    }
    return GK_OK;
}

gk_status gk_diff_weights(const gk_model *a, const gk_model *b, gk_tensor_pair *pairs, size_t n_pairs, size_t threads,
                          gk_error *err)
{
    sweep s = {.models = {a, b}, .n_threads = gk_thread_count(threads)};
    s.pieces = calloc(s.n_threads, sizeof *s.pieces);
    s.spans = calloc(BATCH_SPANS, sizeof *s.spans);
    const gk_status status = s.pieces && s.spans ? run_sweeps(&s, pairs, n_pairs, err) : gk_fail_memory(err);
    free(s.pieces);
    free(s.spans);
    return status;
}
