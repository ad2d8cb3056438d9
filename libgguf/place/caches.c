/* The tensors of a context's memory: K and V caches, indexers' keys and recurrent state. */
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/place/placement.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* These values are llama.cpp's. */
enum {
    CELL_STEP = 256,
    ROTATION_STEP = 64,
};

typedef struct gk_cache_tensor {
    struct gk_cache_tensor *next;
    gk_tensor tensor;
    char name[32];
} gk_cache_tensor;

/* This cannot wrap, because the request's numbers fit in 32 bits. */
static uint64_t whole_steps(uint64_t n_cells)
{
    gk_round_up(n_cells, CELL_STEP, &n_cells);
    return n_cells;
}

uint64_t gk_stream_cells(const gk_placement *p, gk_layer_cache cache)
{
    const uint64_t n_cells =
        whole_steps(whole_steps(p->context) / (p->options.flags & GK_PLACE_KV_UNIFIED ? 1 : p->n_sequences));
    if (cache != GK_CACHE_WINDOW || (p->options.flags & GK_PLACE_SWA_FULL))
        return n_cells;
    return whole_steps(gk_min(n_cells, p->hparams.window * (p->n_sequences / p->n_streams) + p->micro_batch));
}

static gk_scope scope_of(const gk_placement *p, const gk_outline *outline, uint32_t slot)
{
    return (gk_scope){outline, &p->hparams, gk_stored_layer(p, slot), gk_placed_layer(p, slot), ""};
}

uint64_t gk_memory_length(const gk_placement *p, const gk_memory_row *row, uint32_t slot, uint64_t *n_cells)
{
    const gk_outline outline = {.model = p->model};
    const gk_scope at = scope_of(p, &outline, slot);
    const uint64_t ratio = row->ratio ? gk_max(row->ratio(&at).value, 1) : 1;
    *n_cells = (gk_stream_cells(p, GK_CACHE_CONTEXT) + ratio - 1) / ratio;
    *n_cells = row->most ? gk_min(*n_cells, row->most(&at).value) : *n_cells;
    return gk_layer_runs(p, slot) && (!row->when || row->when(&at)) ? row->length(&at).value : 0;
}

static gk_status add_tensor(gk_placement *p, uint32_t slot, gk_pool pool, const char *stem, gk_type type,
                            uint64_t row_length, uint64_t n_rows, gk_error *err)
{
    gk_cache_tensor *cache = calloc(1, sizeof *cache);
    if (!cache)
        return gk_fail_memory(err);
    cache->next = p->caches;
    p->caches = cache;

    gk_tensor *tensor = &cache->tensor;
    snprintf(cache->name, sizeof cache->name, "cache_%s_l%" PRIu32, stem, slot);
    *tensor = (gk_tensor){cache->name, type, 2, .shape = {row_length, n_rows, 1, 1}};
    if (!gk_mul(row_length, n_rows, &tensor->n_weights) || !gk_type_size(type, tensor->n_weights, &tensor->n_bytes))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: '%s': its size passes 64 bits", gk_model_shard_path(p->model, 0),
                       cache->name);
    const gk_load load = {
        .tensor = tensor,
        .use = {GK_CLASS_REPEATING, slot, GK_OP_MUL, false},
        .pool = pool,
        .expert_layer = GK_NO_LAYER,
    };
    return gk_add_load(p, load, err);
}

/* `side` is 0 for K and 1 for V. */
static gk_status check_head(const gk_placement *p, int side, uint64_t head, gk_error *err)
{
    const gk_type type = p->cache_types[side];
    if (head % gk_type_block_weights(type) == 0)
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT, "%s: -ct%c %s: its heads of %" PRIu64 " are no whole blocks of %" PRIu32,
                   gk_model_shard_path(p->model, 0), "kv"[side], gk_type_name(type), head, gk_type_block_weights(type));
}

/* Without flash attention the V caches are transposed, and all are as wide as the widest. */
static uint64_t least_value_row(const gk_placement *p)
{
    uint64_t widest = 0;
    for (uint32_t i = 0; !p->has_flash && i < p->hparams.n_layers; i++)
        widest = gk_max(widest, (uint64_t)p->hparams.layers[i].n_kv_heads * p->hparams.layers[i].value_length);
    return widest;
}

/* llama.cpp rotates what it quantizes, by a matrix that each layer has. Keys get the largest that divides a head. */
static gk_status add_rotation(gk_placement *p, uint32_t slot, int side, uint64_t head, gk_error *err)
{
    if (!gk_type_is_quantized(p->cache_types[side]) || head % ROTATION_STEP != 0)
        return GK_OK;
    const uint64_t size = side ? ROTATION_STEP : head & -head;
    const bool slides = gk_placed_layer(p, slot)->cache == GK_CACHE_WINDOW;
    return add_tensor(p, slot, slides ? GK_POOL_SLIDING_ROTATIONS : GK_POOL_CACHE_ROTATIONS, side ? "v_rot" : "k_rot",
                      GK_TYPE_F32, size, size, err);
}

static gk_status add_kv(gk_placement *p, uint32_t slot, uint64_t value_row, gk_error *err)
{
    const gk_layer_hparams *layer = gk_placed_layer(p, slot);
    const gk_pool pool = layer->cache == GK_CACHE_WINDOW ? GK_POOL_SLIDING_CACHE : GK_POOL_CACHE;
    const uint64_t n_cells = gk_stream_cells(p, layer->cache) * p->n_streams;
    if (layer->cache == GK_CACHE_NONE || layer->key_length == 0)
        return GK_OK;
    for (int side = 0; side <= gk_has_values(p); side++) {
        const uint64_t head = side ? layer->value_length : layer->key_length;
        const uint64_t row = gk_max(head * layer->n_kv_heads, side ? value_row : 0);
        GK_TRY(check_head(p, side, head, err));
        GK_TRY(add_tensor(p, slot, pool, side ? "v" : "k", p->cache_types[side], row, n_cells, err));
        GK_TRY(add_rotation(p, slot, side, head, err));
    }
    return GK_OK;
}

/* Makes the latest load a copy of the row's tensor in an earlier layer, if the architecture says so. */
static void link_copy(gk_placement *p, uint32_t slot, const gk_memory_row *row)
{
    const gk_outline outline = {.model = p->model};
    const gk_scope at = scope_of(p, &outline, slot);
    gk_load *load = &p->loads[p->n_loads - 1];
    for (uint32_t earlier = slot; row->reuses && row->reuses(&at) && !load->is_copy && earlier-- > 0;) {
        load->is_copy = gk_memory_length(p, row, earlier, &(uint64_t){0}) > 0;
        load->copied_slot = earlier;
    }
}

static gk_status add_row(gk_placement *p, uint32_t slot, const gk_memory_row *row, gk_error *err)
{
    uint64_t n_cells;
    const uint64_t length = row->kind < GK_MEMORY_TOKEN_WORK ? gk_memory_length(p, row, slot, &n_cells) : 0;
    if (length == 0)
        return GK_OK;
    if (row->kind == GK_MEMORY_STATE)
        return add_tensor(p, slot, GK_POOL_STATE, row->name, GK_TYPE_F32, length, p->n_sequences, err);
    if (row->kind == GK_MEMORY_ROTATION)
        return add_tensor(p, slot, GK_POOL_CACHE_ROTATIONS, row->name, GK_TYPE_F32, length, length, err);
    const int side = row->kind == GK_MEMORY_VALUES;
    GK_TRY(check_head(p, side, length, err));
    GK_TRY(add_tensor(p, slot, GK_POOL_INDEX, row->name, p->cache_types[side], length,
                      whole_steps(n_cells) * p->n_streams, err));
    link_copy(p, slot, row);
    return GK_OK;
}

gk_status gk_add_caches(gk_placement *p, gk_error *err)
{
    if (p->context == 0)
        return GK_OK;
    const gk_arch *arch = p->hparams.arch;
    const uint64_t value_row = least_value_row(p);
    for (uint32_t slot = 0; slot < p->n_layers; slot++) {
        GK_TRY(add_kv(p, slot, value_row, err));
        for (const gk_memory_row *row = arch->memory ? arch->memory->rows : NULL; row && row->length; row++)
            GK_TRY(add_row(p, slot, row, err));
    }
    p->caveats[GK_CAVEAT_NO_HEADS] = !p->caches && !(arch->traits & GK_ARCH_NO_KV);
    return GK_OK;
}

void gk_free_caches(gk_placement *p)
{
    while (p->caches) {
        gk_cache_tensor *next = p->caches->next;
        free(p->caches);
        p->caches = next;
    }
}
