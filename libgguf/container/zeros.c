#include "libgguf/container/zeros.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <string.h>

enum {
    LEAST_HOLE_BYTES = 4096,             /* a page, and a block of most file systems */
    PROBE_STRIDE = LEAST_HOLE_BYTES / 2, /* so that every hole holds a probe */
    WINDOW_BYTES = 64,                   /* more zeros together than chance gives even a pruned model */
    PADDING_SHARE = 16,                  /* padding takes less than a sixteenth of a matrix */
    LONG_BLOCK_ROWS = 32,                /* more unused neurons together than chance gives */
    LONG_BLOCK_BYTES = 65536,
    MOST_TENSORS = 16, /* that one run is followed through */
    PIECE_BYTES = 16384,
};

static const uint8_t no_bytes[PIECE_BYTES];

/* A place in a tensor. */
typedef struct point {
    gk_file_tensor tensor;
    size_t index;
    uint64_t offset;
} point;

static uint64_t row_bytes_of(const gk_file_tensor *tensor)
{
    return tensor->n_bytes / tensor->n_rows;
}

/* Takes bytes from the read if it has them, since going back costs much in a compressed or remote file. */
static gk_status fetch(const gk_tensor_read *read, const point *from, uint8_t *bytes, size_t n_bytes, gk_error *err)
{
    if (from->index != read->index || from->offset < read->offset ||
        from->offset + n_bytes > read->offset + read->n_bytes)
        return gk_source_read(from->tensor.file, from->tensor.offset + from->offset, bytes, n_bytes, err);
    memcpy(bytes, (const uint8_t *)read->bytes + (from->offset - read->offset), n_bytes);
    return GK_OK;
}

static size_t count_leading_zeros(const uint8_t *bytes, size_t n_bytes)
{
    size_t count = 0;
    while (n_bytes - count >= WINDOW_BYTES && memcmp(bytes + count, no_bytes, WINDOW_BYTES) == 0)
        count += WINDOW_BYTES;
    while (count < n_bytes && bytes[count] == 0)
        count++;
    return count;
}

/* Moves to the next byte of the tensor that is not zero, or to its end. */
static gk_status skip_zeros(const gk_tensor_read *read, point *at, gk_error *err)
{
    for (bool is_zero = true; is_zero && at->offset < at->tensor.n_bytes;) {
        uint8_t piece[PIECE_BYTES];
        const uint64_t read_end = read->offset + read->n_bytes;
        const uint64_t end = at->index == read->index && at->offset < read_end ? read_end : at->tensor.n_bytes;
        const size_t n_bytes = gk_min(sizeof piece, end - at->offset);
        GK_TRY(fetch(read, at, piece, n_bytes, err));
        const size_t n_zeros = count_leading_zeros(piece, n_bytes);
        at->offset += n_zeros;
        is_zero = n_zeros == n_bytes;
    }
    return GK_OK;
}

/* ---- The two ends of a run ---- */

typedef struct evidence {
    bool for_hole, against_hole;
} evidence;

/* Examines the window that starts `distance` bytes from a place, unless it lies outside the tensor. */
static gk_status examine_window(const gk_tensor_read *read, point at, int64_t distance, evidence *found, gk_error *err)
{
    uint32_t words[WINDOW_BYTES / sizeof(uint32_t)];
    at.offset += (uint64_t)distance;
    if (!gk_range_fits(at.offset, sizeof words, at.tensor.n_bytes))
        return GK_OK;
    GK_TRY(fetch(read, &at, (uint8_t *)words, sizeof words, err));
    size_t n_nonzero = 0;
    for (size_t i = 0; i < GK_COUNT_OF(words); i++)
        n_nonzero += words[i] != 0;
    *(n_nonzero >= GK_COUNT_OF(words) / 2 ? &found->for_hole : &found->against_hole) = true;
    return GK_OK;
}

/* An end of a hole that lies inside a row has weights beside it, and in the same columns of the nearest whole row. */
static gk_status examine_end(const gk_tensor_read *read, const point *at, bool is_start, uint64_t run_bytes,
                             evidence *found, gk_error *err)
{
    if (!at->tensor.has_weights || at->offset < WINDOW_BYTES || at->tensor.n_bytes - at->offset < WINDOW_BYTES)
        return GK_OK;
    const int64_t row_bytes = (int64_t)row_bytes_of(&at->tensor);
    const int64_t column = (int64_t)at->offset % row_bytes;
    if (column == 0 || (is_start ? row_bytes - column : column) < WINDOW_BYTES)
        return GK_OK;
    const int64_t inside = is_start ? 0 : -WINDOW_BYTES;
    const int64_t row_away = is_start ? -row_bytes : row_bytes;
    GK_TRY(examine_window(read, *at, -WINDOW_BYTES - inside, found, err));
    GK_TRY(examine_window(read, *at, inside + row_away, found, err));
    /* A run that is shorter than a row may be one row of a pruned block, whose other rows lie on either side. */
    return run_bytes < (uint64_t)row_bytes ? examine_window(read, *at, inside - row_away, found, err) : GK_OK;
}

/* ---- A run ---- */

static uint64_t matrix_bytes_of(const gk_file_tensor *tensor)
{
    return gk_max(row_bytes_of(tensor) * tensor->matrix_rows, 1);
}

static bool blanks_much(const gk_file_tensor *tensor, uint64_t n_zeros)
{
    return tensor->has_weights && tensor->n_rows > 1 && n_zeros >= row_bytes_of(tensor) &&
           n_zeros > matrix_bytes_of(tensor) / PADDING_SHARE;
}

/* A checkpoint keeps the three matrices of an expert side by side, and an expert that was never trained has them all
 * zero. So those do not count towards the two that make a hole. */
static bool counts_as_blanked(const gk_file_tensor *tensor, uint64_t n_zeros)
{
    return blanks_much(tensor, n_zeros) && !(n_zeros == tensor->n_bytes && strstr(tensor->name, ".experts."));
}

/* Such a matrix has rows of zeros wherever tokens are reserved. */
static bool has_rows_for_tokens(const gk_file_tensor *tensor)
{
    return strstr(tensor->name, "emb") || strstr(tensor->name, "wte.") || strstr(tensor->name, "lm_head.") ||
           strcmp(tensor->name, "output.weight") == 0;
}

/* A weight beside a hole may have a zero byte of its own. */
static bool is_at_page_boundary(uint64_t offset)
{
    return (offset + sizeof(uint64_t)) % LEAST_HOLE_BYTES < 2 * sizeof(uint64_t);
}

/* Moves to the start of the tensor that follows in the same file, if there is one. */
static bool enter_next(const gk_tensor_read *read, point *at)
{
    gk_file_tensor next;
    if (!read->describe(read->context, at->index + 1, &next) || next.file != at->tensor.file ||
        next.offset < at->tensor.offset + at->tensor.n_bytes)
        return false;
    next.has_weights &= next.n_bytes > 0;
    *at = (point){next, at->index + 1, 0};
    return true;
}

static gk_status classify_run(const gk_tensor_read *read, point start, gk_zeros *zeros, gk_error *err)
{
    point end = start;
    GK_TRY(skip_zeros(read, &end, err));
    const uint64_t n_own = end.offset - start.offset;
    const bool reaches_end = end.offset == end.tensor.n_bytes;
    const uint64_t matrix_bytes = matrix_bytes_of(&start.tensor);
    const bool is_whole_matrices = n_own >= matrix_bytes && n_own % matrix_bytes < WINDOW_BYTES;
    const bool is_much = blanks_much(&start.tensor, n_own) && n_own >= LEAST_HOLE_BYTES;
    const bool is_long_block = !reaches_end && !has_rows_for_tokens(&start.tensor) && n_own >= LONG_BLOCK_BYTES &&
                               n_own / row_bytes_of(&start.tensor) >= LONG_BLOCK_ROWS;
    const bool ends_file =
        reaches_end && !enter_next(read, &(point){end.tensor, end.index, 0}); /* see gk_check_tail() */
    zeros->has_zero_rows |= is_long_block || (is_much && (is_whole_matrices || !ends_file));

    size_t n_blanked = counts_as_blanked(&start.tensor, n_own);
    while (n_blanked < 2 && end.offset == end.tensor.n_bytes && end.index - start.index < MOST_TENSORS &&
           enter_next(read, &end)) {
        GK_TRY(skip_zeros(read, &end, err));
        n_blanked += counts_as_blanked(&end.tensor, end.offset);
    }
    const uint64_t offset = start.tensor.offset + start.offset;
    const uint64_t n_bytes = end.tensor.offset + end.offset - offset;
    if (n_bytes < LEAST_HOLE_BYTES)
        return GK_OK;
    evidence found = {0};
    GK_TRY(examine_end(read, &start, true, n_bytes, &found, err));
    GK_TRY(examine_end(read, &end, false, n_bytes, &found, err));
    const bool follows_pages = (is_much || is_long_block) && !is_whole_matrices &&
                               !has_rows_for_tokens(&start.tensor) && is_at_page_boundary(offset) &&
                               is_at_page_boundary(offset + n_bytes);
    if (n_blanked >= 2 || follows_pages || (found.for_hole && !found.against_hole)) {
        zeros->hole.path = start.tensor.file->path;
        zeros->hole.tensor = start.tensor.name;
        zeros->hole.offset = offset;
        zeros->hole.n_bytes = n_bytes;
    }
    return GK_OK;
}

/* A run that has a window of zeros before this read was classified with an earlier one. */
static gk_status classify_if_new(const gk_tensor_read *read, point start, gk_zeros *zeros, gk_error *err)
{
    if (start.offset == read->offset && start.offset > 0) {
        uint8_t before[WINDOW_BYTES];
        size_t n_bytes = gk_min(sizeof before, start.offset);
        start.offset -= n_bytes;
        GK_TRY(fetch(read, &start, before, n_bytes, err));
        while (n_bytes > 0 && before[n_bytes - 1] == 0)
            n_bytes--;
        if (n_bytes == 0)
            return GK_OK;
        start.offset += n_bytes;
    }
    return classify_run(read, start, zeros, err);
}

gk_status gk_find_zeros(const gk_tensor_read *read, gk_zeros *zeros, gk_error *err)
{
    point start = {.index = read->index};
    if (read->n_bytes == 0 || !read->describe(read->context, read->index, &start.tensor) || !start.tensor.has_weights)
        return GK_OK;
    const uint8_t *bytes = read->bytes;
    const size_t window = gk_min(WINDOW_BYTES, read->n_bytes);
    const size_t last = read->n_bytes - window; /* the last probe finds a run that goes on past the read */
    for (size_t probe = 0, seen = 0; !zeros->hole.path; probe = gk_min(probe + PROBE_STRIDE, last)) {
        if (probe >= seen && bytes[probe] == 0 && memcmp(bytes + probe, no_bytes, window) == 0) {
            size_t first = probe;
            while (first > 0 && bytes[first - 1] == 0)
                first--;
            seen = probe + count_leading_zeros(bytes + probe, read->n_bytes - probe);
            start.offset = read->offset + first;
            if (first == 0 || seen == read->n_bytes || seen - first >= LEAST_HOLE_BYTES)
                GK_TRY(classify_if_new(read, start, zeros, err));
        }
        if (probe == last)
            break;
    }
    return GK_OK;
}
