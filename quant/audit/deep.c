/* Scans a model's weights in pieces on many threads, and then reports on each tensor. */
#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/base/parallel.h"
#include "libgguf/check/check.h"
#include "libgguf/container/keys.h"
#include "libgguf/container/model.h"
#include "libgguf/io/gzip.h"
#include "libgguf/rules/findings.h"
#include "quant/audit/scan.h"

#include <ggufkit/deep.h>

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PIECE_BYTES = 256 << 10,   /* it stays in a core's cache between the read and the scan */
    MAX_MATRICES = 4096,       /* in a stack of experts; a tensor with more is checked only as a whole */
    MIN_MATRIX_WEIGHTS = 1024, /* smaller ones are the kernels of a convolution, of which some may well be zero */
};

typedef struct tensor_scan {
    uint64_t first_piece;
    uint64_t n_blocks;
    uint64_t matrix_blocks; /* of one expert, or of the whole tensor */
    bool *has_weights;      /* for each matrix, whether any is not zero */
    uint64_t n_bad;         /* blocks that are not finite */
    uint64_t first_bad;
    gk_zeros zeros;
} tensor_scan;

typedef struct model_scan {
    const gk_model *model;
    tensor_scan *tensors; /* one for each tensor, and a last one whose first_piece is the count of pieces */
    size_t n_tensors;
    bool *has_zero_tail;  /* for each shard; holes in such a shard get no findings of their own */
    uint8_t *buffers;     /* a piece for each thread */
    pthread_mutex_t lock; /* guards what threads add to the tensors */
} model_scan;

static uint64_t piece_blocks(const gk_tensor *tensor)
{
    return PIECE_BYTES / gk_type_block_bytes(tensor->type);
}

/* llama-imatrix writes NaN among its statistics for those that it could not compute. */
static bool may_hold_nan(const gk_model *model, const gk_tensor *tensor)
{
    const char *ending = strrchr(tensor->name, '.');
    return ending && strcmp(ending, ".stats") == 0 &&
           gk_value_is(gk_model_find_value(model, "general.type"), "imatrix");
}

static gk_status plan(model_scan *s, gk_error *err)
{
    for (size_t i = 0; i < s->n_tensors; i++) {
        const gk_tensor *tensor = gk_model_tensor(s->model, i);
        tensor_scan *t = &s->tensors[i];
        t[1].first_piece = t->first_piece;
        if (!gk_type_name(tensor->type) || tensor->n_weights == 0 || may_hold_nan(s->model, tensor))
            continue;
        const bool is_stack = tensor->shape[2] <= MAX_MATRICES && tensor->shape[3] == 1 && tensor->shape[1] > 1 &&
                              tensor->shape[0] * tensor->shape[1] >= MIN_MATRIX_WEIGHTS;
        const uint64_t n_matrices = is_stack ? tensor->shape[2] : 1;
        t->n_blocks = tensor->n_weights / gk_type_block_weights(tensor->type);
        t->matrix_blocks = t->n_blocks / n_matrices;
        t[1].first_piece += (t->n_blocks + piece_blocks(tensor) - 1) / piece_blocks(tensor);
        if (!(t->has_weights = calloc(n_matrices, sizeof *t->has_weights)))
            return gk_fail_memory(err);
    }
    return GK_OK;
}

static size_t tensor_of_piece(const model_scan *s, uint64_t piece)
{
    size_t low = 0;
    for (size_t high = s->n_tensors; high - low > 1;) {
        const size_t middle = low + (high - low) / 2;
        *(s->tensors[middle].first_piece <= piece ? &low : &high) = middle;
    }
    return low;
}

static gk_status scan_piece(void *context, uint64_t piece, size_t thread, gk_error *err)
{
    model_scan *s = context;
    GK_TRY(thread == 0 ? gk_model_poll_cancellation(s->model, err) : GK_OK);
    const gk_tensor *tensor = gk_model_tensor(s->model, tensor_of_piece(s, piece));
    tensor_scan *t = &s->tensors[tensor->index];
    const size_t size = gk_type_block_bytes(tensor->type);
    const uint64_t start = (piece - t->first_piece) * piece_blocks(tensor);
    const uint64_t end = gk_min(start + piece_blocks(tensor), t->n_blocks);
    uint8_t *blocks = s->buffers + thread * PIECE_BYTES;
    gk_zeros zeros = {0};
    GK_TRY(gk_model_read_checked(s->model, tensor, start * size, blocks, (end - start) * size, &zeros, err));

    for (uint64_t from = start, to; from < end; from = to) {
        const uint64_t matrix = from / t->matrix_blocks;
        const uint8_t *part = blocks + (from - start) * size;
        to = gk_min(end, (matrix + 1) * t->matrix_blocks);
        size_t first = 0;
        const size_t n_bad = gk_count_non_finite(tensor->type, part, to - from, &first);
        const bool has_weights = n_bad > 0 || !gk_all_zero(tensor->type, part, to - from);

        pthread_mutex_lock(&s->lock);
        t->has_weights[matrix] |= has_weights;
        if (n_bad > 0 && (t->n_bad == 0 || from + first < t->first_bad))
            t->first_bad = from + first;
        t->n_bad += n_bad;
        t->zeros.has_zero_rows |= zeros.has_zero_rows;
        if (zeros.hole.path && (!t->zeros.hole.path || zeros.hole.offset < t->zeros.hole.offset))
            t->zeros.hole = zeros.hole;
        pthread_mutex_unlock(&s->lock);
    }
    return GK_OK;
}

static void report_non_finite(const model_scan *s, const gk_tensor *tensor, gk_findings *findings)
{
    const tensor_scan *t = &s->tensors[tensor->index];
    if (t->n_bad == 0)
        return;
    const uint32_t block_weights = gk_type_block_weights(tensor->type);
    const uint64_t weight = t->first_bad * block_weights;
    const uint64_t row = weight / tensor->shape[0];
    char matrix[48] = "";
    if (tensor->shape[2] * tensor->shape[3] > 1)
        snprintf(matrix, sizeof matrix, "matrix %" PRIu64 ", ", row / tensor->shape[1]);
    gk_report(findings, GK_RULE_NON_FINITE, gk_at_tensor(s->model, tensor),
              "NaN or infinity in %" PRIu64 " of its %" PRIu64 " %s, first at %srow %" PRIu64 ", column %" PRIu64,
              t->n_bad, t->n_blocks, block_weights > 1 ? "blocks" : "weights", matrix, row % tensor->shape[1],
              weight % tensor->shape[0]);
}

/* Only tensors that are named as weights are reported for being zero. Biases, gates and the statistics of an importance
 * matrix may rightly be zero. */
static void report_zeros(const model_scan *s, const gk_tensor *tensor, gk_findings *findings)
{
    const tensor_scan *t = &s->tensors[tensor->index];
    const bool is_in_tail = s->has_zero_tail[tensor->shard];
    const bool has_hole = t->zeros.hole.path && !is_in_tail;
    if (has_hole)
        gk_report(findings, GK_RULE_ZERO_HOLE, gk_at_tensor(s->model, tensor), GK_HOLE_FORMAT, t->zeros.hole.n_bytes,
                  t->zeros.hole.offset);
    if (has_hole || t->n_blocks == 0 || !gk_is_weight(tensor->name))
        return;
    const uint64_t n_matrices = t->n_blocks / t->matrix_blocks;
    uint64_t n_zero = 0;
    uint64_t first = 0;
    for (uint64_t i = 0; i < n_matrices; i++)
        if (!t->has_weights[i] && n_zero++ == 0)
            first = i;
    if (n_zero == n_matrices)
        gk_report(findings, GK_RULE_ZERO_TENSOR, gk_at_tensor(s->model, tensor), "all its weights are zero");
    else if (n_zero > 0)
        gk_report(findings, GK_RULE_ZERO_EXPERT, gk_at_tensor(s->model, tensor),
                  "only zeros in %" PRIu64 " of its %" PRIu64 " matrices, first in matrix %" PRIu64, n_zero, n_matrices,
                  first);
    else if (t->zeros.has_zero_rows && !is_in_tail)
        gk_report(findings, GK_RULE_ZERO_ROWS, gk_at_tensor(s->model, tensor), GK_ZERO_ROWS_MESSAGE);
}

static gk_status check_compression(const gk_model *model, gk_findings *findings, bool *is_damaged, gk_error *err)
{
    for (size_t i = 0; i < model->n_shards; i++) {
        const gk_source *source = &model->shards[i].source;
        gk_error cause;
        const gk_status status = gk_gzip_verify(source, &cause);
        *is_damaged |= status == GK_ERR_FORMAT;
        if (status == GK_ERR_FORMAT)
            gk_report(findings, GK_RULE_DAMAGED_GZIP, (gk_where){.file = source->path}, "%s", cause.message);
        else if (status != GK_OK)
            return gk_fail(err, status, "%s: %s", source->path, cause.message);
    }
    return gk_findings_check(findings, err);
}

static gk_status run(model_scan *s, size_t n_threads, gk_findings *findings, gk_error *err)
{
    bool is_damaged = false;
    GK_TRY(check_compression(s->model, findings, &is_damaged, err));
    if (is_damaged)
        return GK_OK;
    GK_TRY(plan(s, err));
    for (gk_span shard = {0}; gk_next_shard(s->model, &shard);) {
        const size_t n_errors = gk_findings_count(findings, GK_SEVERITY_ERROR);
        GK_TRY(gk_check_tail(s->model, shard, findings, err));
        s->has_zero_tail[gk_model_tensor(s->model, shard.first)->shard] =
            gk_findings_count(findings, GK_SEVERITY_ERROR) > n_errors;
    }
    GK_TRY(gk_run_tasks(s->tensors[s->n_tensors].first_piece, n_threads, scan_piece, s, err));
    for (size_t i = 0; i < s->n_tensors; i++) {
        report_non_finite(s, gk_model_tensor(s->model, i), findings);
        report_zeros(s, gk_model_tensor(s->model, i), findings);
    }
    return gk_findings_check(findings, err);
}

gk_status gk_check_weights(const gk_model *model, const gk_deep_options *options, gk_findings *findings, gk_error *err)
{
    gk_deep_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    const size_t n_threads = gk_thread_count(ours.threads);
    const size_t n_tensors = gk_model_tensor_count(model);
    model_scan s = {
        .model = model,
        .tensors = calloc(n_tensors + 1, sizeof(tensor_scan)),
        .n_tensors = n_tensors,
        .has_zero_tail = calloc(model->n_shards, sizeof(bool)),
        .buffers = malloc(n_threads * PIECE_BYTES),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    const gk_status status =
        s.tensors && s.has_zero_tail && s.buffers ? run(&s, n_threads, findings, err) : gk_fail_memory(err);
    for (size_t i = 0; s.tensors && i < n_tensors; i++)
        free(s.tensors[i].has_weights);
    free(s.tensors);
    free(s.has_zero_tail);
    free(s.buffers);
    pthread_mutex_destroy(&s.lock);
    return status;
}
