/* Selects rows or columns. It lists the pieces of the input that a range needs, and reads neighbours together, since a
 * few large reads are faster than many small ones. */
#include "quant/convert/chain.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_PIECES = 1024,
    PASS_BYTES = 1 << 20, /* read at a time, for pieces that are not in their final order */
    GAP_BYTES = 64 << 10, /* reading this much in vain costs less than another read */
};

/* Consecutive values of the input, and their place in the caller's buffer. */
typedef struct piece {
    uint64_t from;
    size_t to, length;
} piece;

static int compare_origins(const void *a, const void *b)
{
    const piece *x = a;
    const piece *y = b;
    return (x->from > y->from) - (x->from < y->from);
}

/* Lists the pieces for up to *n values, sets *n to how many they hold, and writes any zeros among them. */
static size_t list_pieces(const gk_chain *input, const gk_transform_step *step, uint64_t first, size_t *n, char *out,
                          piece *pieces)
{
    const gk_selection *selection = &input->transform->selections[input->n_steps];
    const uint64_t unit = step->kind == GK_STEP_SELECT_ROWS ? step->shape.row_length : 1;
    size_t count = 0;
    size_t done = 0;
    for (size_t length; done < *n && count < MAX_PIECES; done += length) {
        const uint64_t within = (first + done) % unit;
        uint64_t n_items;
        const uint64_t origin = gk_selection_origin(selection, (first + done) / unit, &n_items);
        const uint64_t from = origin * unit + within;
        piece *last = count ? &pieces[count - 1] : NULL;
        length = gk_min(*n - done, n_items * unit - within);
        if (origin == GK_ZEROS)
            memset(out + done * input->value_bytes, 0, length * input->value_bytes);
        else if (last && last->from + last->length == from && last->to + last->length == done)
            last->length += length;
        else
            pieces[count++] = (piece){from, done, length};
    }
    *n = done;
    return count;
}

/* Reads pieces that all lie between `start` and `end`. */
static gk_status read_together(const gk_chain *input, const piece *pieces, size_t count, uint64_t start, uint64_t end,
                               char *out, gk_error *err)
{
    const size_t size = input->value_bytes;
    if (count == 1)
        return gk_chain_read(input, start, end - start, out + pieces->to * size, err);
    char *pass = malloc((end - start) * size);
    const gk_status status = pass ? gk_chain_read(input, start, end - start, pass, err) : gk_fail_memory(err);
    for (const piece *p = pieces; status == GK_OK && p < pieces + count; p++)
        memcpy(out + p->to * size, pass + (p->from - start) * size, p->length * size);
    free(pass);
    return status;
}

gk_status gk_read_selected(const gk_chain *input, const gk_transform_step *step, uint64_t first, size_t *n, char *out,
                           gk_error *err)
{
    piece pieces[MAX_PIECES];
    const size_t count = list_pieces(input, step, first, n, out, pieces);
    const uint64_t pass = PASS_BYTES / input->value_bytes;
    const uint64_t gap = GAP_BYTES / input->value_bytes;
    uint64_t start = UINT64_MAX;
    uint64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        start = gk_min(start, pieces[i].from);
        end = gk_max(end, pieces[i].from + pieces[i].length);
    }
    if (count > 0 && end - start <= gk_min(pass, *n + gap)) /* many short pieces would take long to sort */
        return read_together(input, pieces, count, start, end, out, err);

    qsort(pieces, count, sizeof *pieces, compare_origins);
    for (size_t i = 0, next; i < count; i = next) {
        start = pieces[i].from;
        end = start + pieces[i].length;
        for (next = i + 1; next < count && pieces[next].from <= end + gap; next++) {
            const uint64_t further = gk_max(end, pieces[next].from + pieces[next].length);
            if (further - start > pass)
                break;
            end = further;
        }
        GK_TRY(read_together(input, pieces + i, next - i, start, end, out, err));
    }
    return GK_OK;
}
