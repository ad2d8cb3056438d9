/* Give each byte a price, and every set has a cheapest option. The lowest price at which those options fit gives the
 * best choice for the bytes that they take, but one large tensor can leave much of the room unused. So a dynamic
 * programme then keeps, for each of a few thousand sizes, the choice that is cheapest at that price. */
#include "quant/budget/knapsack.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_SIZES = 4096,
    MAX_LINKS = 1 << 22, /* 16 MiB, and a fraction of a second; with more sets there are fewer sizes */
    HALVINGS = 128,
};

/* The best choice so far whose bytes lie in one range. */
typedef struct state {
    bool is_reached;
    uint64_t bytes;
    double damage;
} state;

typedef struct link {
    uint16_t size_before;
    uint8_t option;
} link;

typedef struct table {
    uint64_t room, width; /* of all the sizes, and of one */
    size_t n_sizes;
    double price;
} table;

static int compare_options(const void *a, const void *b)
{
    const gk_option *x = a;
    const gk_option *y = b;
    if (x->bytes != y->bytes)
        return x->bytes < y->bytes ? -1 : 1;
    if (x->damage != y->damage)
        return x->damage < y->damage ? -1 : 1;
    return x->type < y->type ? -1 : x->type > y->type;
}

void gk_option_set_prune(gk_option_set *set)
{
    qsort(set->options, set->count, sizeof *set->options, compare_options);
    size_t n_kept = 1;
    for (size_t i = 1; i < set->count; i++) {
        if (set->options[i].damage < set->options[n_kept - 1].damage)
            set->options[n_kept++] = set->options[i];
    }
    set->count = n_kept;
}

static uint64_t extra_bytes(const gk_option_set *set, size_t option)
{
    return set->options[option].bytes - set->options[0].bytes;
}

static double cost(double damage, uint64_t bytes, double price)
{
    return damage + price * (double)bytes;
}

static uint64_t bytes_at(const gk_option_set *sets, size_t n_sets, double price)
{
    uint64_t bytes = 0;
    for (const gk_option_set *set = sets; set < sets + n_sets; set++) {
        const gk_option *best = set->options;
        for (const gk_option *other = best + 1; other < set->options + set->count; other++)
            best = cost(other->damage, other->bytes, price) < cost(best->damage, best->bytes, price) ? other : best;
        bytes += best->bytes - set->options[0].bytes;
    }
    return bytes;
}

static double find_price(const gk_option_set *sets, size_t n_sets, uint64_t room)
{
    double low = 0;
    double high = 0; /* a price at which no byte is worth buying */
    for (size_t i = 0; i < n_sets; i++)
        high += sets[i].options[0].damage;
    for (int i = 0; i < HALVINGS; i++) {
        const double middle = (low + high) / 2;
        *(bytes_at(sets, n_sets, middle) <= room ? &high : &low) = middle;
    }
    return high;
}

static void add_menu(const table *t, const gk_option_set *set, const state *before, state *after, link *links)
{
    memset(after, 0, t->n_sizes * sizeof *after);
    for (size_t size = 0; size < t->n_sizes; size++) {
        for (size_t i = 0; i < set->count && before[size].is_reached; i++) {
            const state next = {true, before[size].bytes + extra_bytes(set, i),
                                before[size].damage + set->options[i].damage};
            if (next.bytes > t->room)
                break;
            const size_t at = next.bytes / t->width;
            if (!after[at].is_reached ||
                cost(next.damage, next.bytes, t->price) < cost(after[at].damage, after[at].bytes, t->price)) {
                after[at] = next;
                links[at] = (link){(uint16_t)size, (uint8_t)i};
            }
        }
    }
}

static size_t best_size(const table *t, const state *states, uint64_t slack)
{
    size_t best = t->n_sizes;
    for (size_t size = t->n_sizes; size-- > 0;) {
        if (!states[size].is_reached)
            continue;
        if (best < t->n_sizes && t->room - states[best].bytes <= slack && t->room - states[size].bytes > slack)
            break;
        if (best == t->n_sizes || states[size].damage < states[best].damage)
            best = size;
    }
    return best;
}

/* Spends what is left on upgrades that are too small for the table of sizes to see. */
static void spend_the_rest(gk_option_set *sets, size_t n_sets, uint64_t left)
{
    for (gk_option_set *set = sets; set < sets + n_sets; set++) {
        const gk_option *now = &set->options[set->chosen];
        if (set->chosen + 1 < set->count && now[1].bytes - now->bytes <= left) {
            left -= now[1].bytes - now->bytes;
            set->chosen++;
        }
    }
}

gk_status gk_knapsack_solve(gk_option_set *sets, size_t n_sets, uint64_t room, uint64_t slack, gk_error *err)
{
    const size_t n_sizes = gk_max(1, gk_min(MAX_SIZES, MAX_LINKS / (n_sets + 1)));
    const table t = {room, room / n_sizes + 1, n_sizes, find_price(sets, n_sets, room)};
    state *states = calloc(2 * n_sizes, sizeof *states); /* the halves alternate as before and after */
    link *links = calloc(n_sets * n_sizes + 1, sizeof *links);
    if (!states || !links) {
        free(states);
        free(links);
        return gk_fail_memory(err);
    }
    states[0].is_reached = true;
    for (size_t i = 0; i < n_sets; i++)
        add_menu(&t, &sets[i], states + i % 2 * n_sizes, states + (i + 1) % 2 * n_sizes, links + i * n_sizes);

    const state *last = states + n_sets % 2 * n_sizes;
    size_t size = best_size(&t, last, slack);
    const uint64_t left = room - last[size].bytes;
    for (size_t i = n_sets; i-- > 0;) {
        sets[i].chosen = links[i * n_sizes + size].option;
        size = links[i * n_sizes + size].size_before;
    }
    spend_the_rest(sets, n_sets, left);
    free(states);
    free(links);
    return GK_OK;
}
