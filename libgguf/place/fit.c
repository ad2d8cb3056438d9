/* Searches for the options that put the most on the GPUs. gk_assign() tests each candidate. */
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/place/placement.h"

#include <stdlib.h>
#include <string.h>

/* Shares by size are whole numbers, so that they print exactly. */
#define SHARE_STEPS 1000

typedef struct slot_cost {
    uint64_t dense;
    uint64_t experts; /* what -ncmoe can take away */
} slot_cost;

typedef struct search {
    gk_placement *p;
    gk_error *err;
    gk_status status; /* once it is not GK_OK, nothing fits */
    bool chooses_shares;

    /* These are set only if the search gives whole slots to several GPUs. */
    slot_cost *costs;            /* for each GPU, of each slot */
    uint64_t fixed[GK_MAX_GPUS]; /* what a GPU holds whichever slots it gets */

    /* The compute buffer of each GPU under the current choice, without the output and with it, as far as known. */
    uint64_t compute[GK_MAX_GPUS][2];
} search;

static uint64_t room_of(const gk_placement *p, size_t gpu)
{
    const gk_placed_device *device = &p->devices[GK_ON_FIRST_GPU + gpu].shown;
    return device->size - device->margin;
}

static bool choice_fits(search *s)
{
    if (s->status == GK_OK)
        s->status = gk_assign(s->p, s->err);
    for (size_t i = GK_ON_FIRST_GPU; i <= s->p->n_gpus; i++)
        if (gk_device_overflows(&s->p->devices[i]))
            return false;
    return s->status == GK_OK;
}

static bool is_shared_by_layers(const gk_load *load)
{
    return load->use.op == GK_OP_ROPE;
}

/* Measures what each slot costs on each GPU. Kinds of device pad differently, so each GPU in turn is given the whole
 * model. */
static gk_status measure_slots(search *s)
{
    gk_placement *p = s->p;
    const gk_choice given = p->choice;
    const size_t n_slots = (size_t)p->n_layers + 1;
    s->costs = calloc(p->n_gpus * n_slots, sizeof *s->costs);
    if (!s->costs)
        return gk_fail_memory(s->err);
    for (size_t gpu = 0; gpu < p->n_gpus; gpu++) {
        p->choice = (gk_choice){.gpu_layers = p->n_layers + 1, .cpu_moe = given.cpu_moe};
        p->choice.shares[gpu] = 1;
        GK_TRY(gk_assign(p, s->err));
        for (const gk_load *load = p->loads; load < p->loads + p->n_loads; load++) {
            if (load->device != GK_ON_FIRST_GPU + gpu || load->n_parts == 0)
                continue;
            const uint64_t room = p->parts[load->first_part].room;
            if (load->forced != GK_ON_NONE || load->pool == GK_POOL_PROJECTOR || is_shared_by_layers(load))
                s->fixed[gpu] += room;
            else if (load->expert_layer == load->slot)
                s->costs[gpu * n_slots + load->slot].experts += room;
            else
                s->costs[gpu * n_slots + load->slot].dense += room;
        }
    }
    p->choice = given;
    return GK_OK;
}

/* Gives each GPU in turn as many slots as it can hold, and returns whether all found a place. When the shares are
 * counts of slots, llama.cpp gives each GPU exactly that many. */
static bool fill_gpus(search *s)
{
    gk_placement *p = s->p;
    const size_t n_slots = (size_t)p->n_layers + 1;
    size_t slot = n_slots - p->choice.gpu_layers;
    for (size_t gpu = 0; gpu < p->n_gpus; gpu++) {
        const size_t first = slot;
        for (uint64_t used = s->fixed[gpu]; slot < n_slots; slot++) {
            const slot_cost *cost = &s->costs[gpu * n_slots + slot];
            used += cost->dense + (slot < p->choice.cpu_moe ? 0 : cost->experts);
            if (used + s->compute[gpu][slot == p->n_layers] > room_of(p, gpu))
                break;
        }
        p->choice.shares[gpu] = (float)(slot - first);
    }
    return slot == n_slots;
}

static void share_by_room(gk_placement *p)
{
    uint64_t largest = 1;
    bool is_even = true;
    for (size_t i = 0; i < p->n_gpus; i++) {
        largest = gk_max(largest, room_of(p, i));
        is_even &= room_of(p, i) == room_of(p, 0);
    }
    for (size_t i = 0; i < p->n_gpus; i++)
        p->choice.shares[i] = is_even ? 1 : (float)(int)(SHARE_STEPS * (double)room_of(p, i) / (double)largest);
}

/* Records the compute buffers of the latest assignment, and returns whether any is larger than was known. */
static bool learn_compute(search *s)
{
    const gk_placement *p = s->p;
    bool has_grown = false;
    for (size_t gpu = 0; s->status == GK_OK && gpu < p->n_gpus; gpu++) {
        const uint64_t n_bytes = p->devices[GK_ON_FIRST_GPU + gpu].shown.compute_bytes;
        uint64_t *known = &s->compute[gpu][p->slots[p->n_layers] == GK_ON_FIRST_GPU + gpu];
        has_grown |= n_bytes > *known;
        *known = gk_max(*known, n_bytes);
    }
    return has_grown;
}

/* Tests whether the current choice can fit. It tries shares in proportion to the GPUs' room first, because they leave
 * the most room on the fullest GPU. A compute buffer depends on the shares, so filling may take several rounds. */
static bool attempt(search *s)
{
    memset(s->compute, 0, sizeof s->compute);
    if (s->costs && !fill_gpus(s))
        return false;
    if (s->chooses_shares)
        share_by_room(s->p);
    if (choice_fits(s))
        return true;
    while (s->costs && fill_gpus(s)) {
        if (choice_fits(s))
            return true;
        if (!learn_compute(s))
            break;
    }
    return false;
}

/* Sets *value to the value nearest to `bad` that still fits, given that `good` fits and `bad` does not. */
static void bisect(search *s, uint32_t *value, uint32_t good, uint32_t bad)
{
    while (gk_max(good, bad) - gk_min(good, bad) > 1) {
        *value = (uint32_t)(((uint64_t)good + bad) / 2);
        *(attempt(s) ? &good : &bad) = *value;
    }
    *value = good;
}

static bool has_experts(const gk_placement *p)
{
    for (const gk_load *load = p->loads; load < p->loads + p->n_loads; load++)
        if (load->expert_layer >= 0)
            return true;
    return false;
}

/* Experts move to the CPU before whole layers do, because a token reads only a few of them. The exception is -sm
 * tensor, under which older builds of llama.cpp abort if experts are on the CPU. */
static void choose(search *s)
{
    gk_placement *p = s->p;
    gk_choice *choice = &p->choice;
    const bool moves_experts =
        !(p->options.flags & GK_PLACE_SET_CPU_MOE) && p->mode != GK_SPLIT_TENSOR && has_experts(p);
    if (attempt(s))
        return;
    if (moves_experts)
        choice->cpu_moe = p->n_layers;
    if (!(p->options.flags & GK_PLACE_SET_GPU_LAYERS) && !(moves_experts && attempt(s)))
        bisect(s, &choice->gpu_layers, 0, choice->gpu_layers);
    else if (moves_experts)
        bisect(s, &choice->cpu_moe, p->n_layers, 0);
    if (moves_experts && choice->gpu_layers <= 1) /* no layer is left on a GPU */
        choice->cpu_moe = 0;
    if (attempt(s))
        return;
    if (s->chooses_shares)
        share_by_room(p);
    /* A GPU that has no layer still computes prompts, unless llama.cpp is told not to use it. */
    choice->leaves_gpus |= choice->gpu_layers == 0;
}

gk_status gk_fit(gk_placement *p, gk_error *err)
{
    search s = {p, err, .chooses_shares = !p->options.tensor_split && p->n_gpus > 1 && p->mode != GK_SPLIT_NONE};
    if (s.chooses_shares && !p->cuts)
        s.status = measure_slots(&s);
    if (s.status == GK_OK)
        choose(&s);
    free(s.costs);
    return s.status;
}
