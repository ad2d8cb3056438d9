/* Interleaves the two halves of each head's rows, in the caller's buffer, so that it costs no memory. */
#include "libgguf/base/checked.h"
#include "quant/convert/transforms.h"

#include <string.h>

/* Where a row comes from, among `n_rows` whose halves are to be interleaved. */
static uint64_t origin(uint64_t row, uint64_t n_rows)
{
    return row % 2 * (n_rows / 2) + row / 2;
}

/* Moves rows along each cycle of the permutation, starting from the cycle's lowest. */
static void interleave(char *rows, size_t n_rows, size_t row_bytes)
{
    char held[8192];
    for (size_t start = 1; start + 1 < n_rows; start++) {
        size_t row = origin(start, n_rows);
        while (row > start)
            row = origin(row, n_rows);
        for (size_t at = 0; row == start && at < row_bytes; at += sizeof held) {
            const size_t n_bytes = gk_min(sizeof held, row_bytes - at);
            size_t to = start;
            memcpy(held, rows + start * row_bytes + at, n_bytes);
            for (size_t from; (from = origin(to, n_rows)) != start; to = from)
                memcpy(rows + to * row_bytes + at, rows + from * row_bytes + at, n_bytes);
            memcpy(rows + to * row_bytes + at, held, n_bytes);
        }
    }
}

/* Gives as many of the weights as it can with one or two reads, and sets *n to that number. */
static gk_status read_some(const gk_store *store, const gk_transform *t, uint64_t first, size_t *n, char *out,
                           gk_error *err)
{
    const uint64_t row_length = t->tensor.n_dims > 1 ? t->tensor.shape[0] : 1; /* a bias has a value for each row */
    const size_t row_bytes = row_length * gk_weight_bytes(t);
    const uint64_t head_length = t->head_rows * row_length;
    const uint64_t row = first / row_length % t->head_rows;
    const uint64_t column = first % row_length;
    const uint64_t stored = first - first % head_length + origin(row, t->head_rows) * row_length + column;

    if (first % head_length == 0 && *n >= head_length) { /* whole heads */
        *n -= *n % head_length;
        GK_TRY(gk_read_values(store, t, first, *n, out, err));
        for (size_t i = 0; i < *n / head_length; i++)
            interleave(out + i * t->head_rows * row_bytes, t->head_rows, row_bytes);
        return GK_OK;
    }
    const size_t n_pairs = column == 0 && row % 2 == 0 ? gk_min(*n / row_length, t->head_rows - row) / 2 : 0;
    if (n_pairs == 0) { /* within a row */
        *n = gk_min(*n, row_length - column);
        return gk_read_values(store, t, stored, *n, out, err);
    }
    *n = 2 * n_pairs * row_length;
    GK_TRY(gk_read_values(store, t, stored, *n / 2, out, err));
    GK_TRY(gk_read_values(store, t, stored + head_length / 2, *n / 2, out + n_pairs * row_bytes, err));
    interleave(out, 2 * n_pairs, row_bytes);
    return GK_OK;
}

gk_status gk_read_heads(const gk_store *store, const gk_transform *transform, uint64_t first, size_t n, char *out,
                        gk_error *err)
{
    for (size_t done = 0, count; done < n; done += count) {
        count = n - done;
        GK_TRY(read_some(store, transform, first + done, &count, out + done * gk_weight_bytes(transform), err));
    }
    return GK_OK;
}
