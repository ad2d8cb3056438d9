/* Cuts each load into its devices' parts, and hands those to the buffer planner a pool at a time. */
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/place/placement.h"

#include <stdlib.h>

#define N_LISTS ((GK_MAX_GPUS + 1) * GK_POOL_COUNT)

/* The parts, in the planner's form. Each pair of a device and a pool has a list, and the lists lie end to end. */
typedef struct lists {
    gk_buffer_item *items;
    gk_part **parts; /* of each item */
    size_t starts[N_LISTS + 1];
    size_t counts[N_LISTS];
} lists;

static void add_part(gk_placement *p, lists *all, const gk_load *load, size_t device, gk_buffer_item item)
{
    const size_t list = device * GK_POOL_COUNT + load->pool;
    const size_t at = all->starts[list] + all->counts[list]++;
    all->items[at] = item;
    all->parts[at] = &p->parts[p->n_parts++];
    *all->parts[at] = (gk_part){.shown = {.device = &p->devices[device].shown, .n_bytes = item.n_bytes}};
}

static gk_buffer_item slice_of(const gk_load *load, gk_buffer_item whole, uint64_t length)
{
    const gk_tensor *tensor = load->tensor;
    const uint64_t whole_length = tensor->shape[load->cut.axis];
    if (!gk_type_size(tensor->type, tensor->n_weights / whole_length * length, &whole.n_bytes))
        whole.n_bytes = tensor->n_bytes / whole_length * length;
    whole.row_length = load->cut.axis == 0 ? length : whole.row_length;
    return whole;
}

static void add_parts(gk_placement *p, lists *all, const gk_load *load)
{
    const gk_tensor *tensor = load->tensor;
    const gk_buffer_item whole = {tensor->name, tensor->n_bytes, tensor->type, .row_length = tensor->shape[0]};
    if (load->device == GK_ON_NONE || tensor->n_bytes == 0)
        return;
    if (load->device != GK_ON_ALL_GPUS) {
        add_part(p, all, load, load->device, whole);
        return;
    }
    uint64_t lengths[GK_MAX_GPUS];
    gk_cut_lengths(&load->cut, p->choice.shares, p->n_gpus, lengths);
    for (size_t i = 0; i < p->n_gpus; i++) {
        if (load->cut.axis == GK_MIRRORED)
            add_part(p, all, load, GK_ON_FIRST_GPU + i, whole);
        else if (lengths[i] > 0)
            add_part(p, all, load, GK_ON_FIRST_GPU + i, slice_of(load, whole, lengths[i]));
    }
}

/* Sets where each list starts, with room for the most parts that it can get. Returns the room of all the lists. */
static size_t space_lists(const gk_placement *p, lists *all)
{
    for (const gk_load *load = p->loads; load < p->loads + p->n_loads; load++) {
        if (load->device <= p->n_gpus)
            all->starts[(size_t)load->device * GK_POOL_COUNT + load->pool + 1]++;
        for (size_t i = GK_ON_FIRST_GPU; load->device == GK_ON_ALL_GPUS && i <= p->n_gpus; i++)
            all->starts[i * GK_POOL_COUNT + load->pool + 1]++;
    }
    for (size_t i = 0; i < N_LISTS; i++)
        all->starts[i + 1] += all->starts[i];
    return all->starts[N_LISTS];
}

/* A row split allocates each slice by itself. */
static size_t always_a_new_buffer(void *context, const gk_buffers *so_far, const gk_buffer_item *item, size_t usual)
{
    (void)context, (void)item, (void)usual;
    return so_far->count;
}

/* Appends the pool's buffers to the device's, at *sizes. */
static gk_status pack_pool(gk_placement *p, const lists *all, size_t device, gk_pool pool, uint64_t **sizes,
                           gk_error *err)
{
    gk_placed_device *shown = &p->devices[device].shown;
    const size_t list = device * GK_POOL_COUNT + pool;
    gk_buffer_item *items = all->items + all->starts[list];
    gk_buffer_device rules = gk_device_buffers(&p->devices[device], p->options.max_buffer);
    if (pool == GK_POOL_CUT_WEIGHTS && p->mode == GK_SPLIT_ROW)
        rules.choose_buffer = always_a_new_buffer;
    if (all->counts[list] == 0)
        return GK_OK;
    gk_buffers plan;
    GK_TRY(gk_buffers_plan(&rules, items, all->counts[list], &plan, err));

    size_t *n_buffers = gk_is_cache(pool) ? &shown->n_kv_buffers : &shown->n_buffers;
    for (size_t i = 0; i < all->counts[list]; i++) {
        gk_part *part = all->parts[all->starts[list] + i];
        part->shown.buffer = *n_buffers + items[i].buffer;
        part->shown.offset = items[i].offset;
        part->room = items[i].room;
    }
    for (size_t i = 0; pool != GK_POOL_STATE && i < plan.count; i++, ++*n_buffers)
        *(*sizes)++ = plan.list[i].n_bytes;

    /* Keep each device's total within 63 bits, so that any sum of its figures fits a JSON integer. */
    const bool is_countable = gk_range_fits(shown->used_bytes, plan.n_bytes, INT64_MAX);
    uint64_t *context_bytes = pool == GK_POOL_STATE ? &shown->state_bytes : &shown->kv_bytes;
    *(gk_is_cache(pool) ? context_bytes : &shown->weight_bytes) += plan.n_bytes;
    shown->used_bytes += plan.n_bytes;
    gk_buffers_free(NULL, &plan);
    if (!is_countable)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: from '%s' on, the size passes 63 bits", shown->name,
                       items[0].name);
    return GK_OK;
}

static gk_status pack_all(gk_placement *p, lists *all, gk_error *err)
{
    p->n_parts = 0;
    for (gk_load *load = p->loads; load < p->loads + p->n_loads; load++) {
        load->first_part = p->n_parts;
        add_parts(p, all, load);
        load->n_parts = p->n_parts - load->first_part;
    }
    uint64_t *sizes = p->buffer_sizes;
    for (size_t i = 0; i <= p->n_gpus; i++) {
        gk_placed_device *shown = &p->devices[i].shown;
        *shown = (gk_placed_device){shown->name, shown->kind, shown->size, shown->margin, .buffers = sizes};
        for (gk_pool pool = GK_POOL_WEIGHTS; pool < GK_POOL_COUNT; pool++)
            GK_TRY(pack_pool(p, all, i, pool, &sizes, err));
        shown->kv_buffers = shown->buffers + shown->n_buffers;
    }
    return GK_OK;
}

gk_status gk_pack(gk_placement *p, gk_error *err)
{
    lists all = {0};
    const size_t most = space_lists(p, &all) + 1;
    free(p->parts);
    free(p->buffer_sizes);
    p->parts = calloc(most, sizeof *p->parts);
    p->buffer_sizes = calloc(most, sizeof *p->buffer_sizes);
    all.items = calloc(most, sizeof *all.items);
    all.parts = calloc(most, sizeof(gk_part *));
    const bool has_memory = p->parts && p->buffer_sizes && all.items && all.parts;
    const gk_status status = has_memory ? pack_all(p, &all, err) : gk_fail_memory(err);
    free(all.items);
    free(all.parts);
    return status == GK_OK ? GK_OK : gk_fail_in(err, status, "%s", gk_model_shard_path(p->model, 0));
}
