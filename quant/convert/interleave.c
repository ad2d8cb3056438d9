/* Interleaves the two halves of each group of rows. It works in the caller's buffer, so it needs no memory. */
#include "quant/convert/chain.h"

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

/* Gives as many of the values as one or two reads can. */
gk_status gk_read_interleaved(const gk_chain *input, const gk_transform_step *step, uint64_t first, size_t *n,
                              char *out, gk_error *err)
{
    const uint64_t row_length = step->shape.row_length;
    const size_t row_bytes = row_length * input->value_bytes;
    const uint64_t group_rows = (uint64_t)step->number;
    const uint64_t group_length = group_rows * row_length;
    const uint64_t row = first / row_length % group_rows;
    const uint64_t column = first % row_length;
    const uint64_t source = first - first % group_length + origin(row, group_rows) * row_length + column;

    if (first % group_length == 0 && *n >= group_length) { /* whole groups */
        *n -= *n % group_length;
        GK_TRY(gk_chain_read(input, first, *n, out, err));
        for (size_t i = 0; i < *n / group_length; i++)
            interleave(out + i * group_rows * row_bytes, group_rows, row_bytes);
        return GK_OK;
    }
    const size_t n_pairs = column == 0 && row % 2 == 0 ? gk_min(*n / row_length, group_rows - row) / 2 : 0;
    if (n_pairs == 0) { /* within a row */
        *n = gk_min(*n, row_length - column);
        return gk_chain_read(input, source, *n, out, err);
    }
    *n = 2 * n_pairs * row_length;
    GK_TRY(gk_chain_read(input, source, *n / 2, out, err));
    GK_TRY(gk_chain_read(input, source + group_length / 2, *n / 2, out + n_pairs * row_bytes, err));
    interleave(out, 2 * n_pairs, row_bytes);
    return GK_OK;
}
