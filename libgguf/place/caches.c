/* The KV cache's tensors, as llama.cpp makes them with flash attention. */
#include "libgguf/arch/arch.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/place/placement.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* These values are llama.cpp's. */
enum {
    CELL_STEP = 256,
    DEFAULT_BATCH = 2048,
    DEFAULT_MICRO_BATCH = 512,
};

typedef struct gk_cache_tensor {
    gk_tensor tensor;
    char name[32];
} gk_cache_tensor;

/* This cannot wrap, because the request's numbers fit in 32 bits. */
static uint64_t whole_steps(uint64_t n_cells)
{
    gk_round_up(n_cells, CELL_STEP, &n_cells);
    return n_cells;
}

static uint64_t count_cells(const gk_placement *p, bool slides)
{
    const gk_place_options *options = &p->options;
    const uint64_t n_sequences = gk_max(options->sequences, 1);
    const uint64_t n_streams = options->flags & GK_PLACE_KV_UNIFIED ? 1 : n_sequences;
    uint64_t per_stream = whole_steps(whole_steps(p->context) / n_streams);
    if (slides && !(options->flags & GK_PLACE_SWA_FULL)) {
        const uint64_t batch = gk_min(p->context, options->batch ? options->batch : DEFAULT_BATCH);
        const uint64_t micro_batch = gk_min(batch, options->micro_batch ? options->micro_batch : DEFAULT_MICRO_BATCH);
        per_stream = whole_steps(gk_min(per_stream, p->hparams.window * (n_sequences / n_streams) + micro_batch));
    }
    return per_stream * n_streams;
}

/* `side` is 0 for K and 1 for V. */
static gk_status add_cache(gk_placement *p, uint32_t index, int side, gk_error *err)
{
    const gk_layer_hparams *layer = gk_placed_layer(p, index);
    const uint64_t head = side ? layer->value_length : layer->key_length;
    const bool slides = layer->cache == GK_CACHE_WINDOW;
    const gk_type type = p->cache_types[side];
    const char *path = gk_model_shard_path(p->model, 0);
    if (head % gk_type_block_weights(type) != 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: -ct%c %s: its heads of %" PRIu64 " are no whole blocks of %" PRIu32,
                       path, "kv"[side], gk_type_name(type), head, gk_type_block_weights(type));

    gk_cache_tensor *cache = &p->caches[2 * (size_t)index + (size_t)side];
    gk_tensor *tensor = &cache->tensor;
    snprintf(cache->name, sizeof cache->name, "cache_%c_l%" PRIu32, "kv"[side], index);
    *tensor = (gk_tensor){cache->name, type, 2, .shape = {head * layer->n_kv_heads, count_cells(p, slides), 1, 1}};
    if (!gk_mul(tensor->shape[0], tensor->shape[1], &tensor->n_weights) ||
        !gk_type_size(type, tensor->n_weights, &tensor->n_bytes))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: '%s': its size passes 64 bits", path, cache->name);

    const gk_load load = {
        .tensor = tensor,
        .use = {GK_CLASS_REPEATING, index, GK_OP_MUL_MAT, false},
        .pool = slides ? GK_POOL_SLIDING_CACHE : GK_POOL_CACHE,
        .expert_layer = GK_NO_LAYER,
    };
    return gk_add_load(p, load, err);
}

gk_status gk_add_caches(gk_placement *p, gk_error *err)
{
    if (p->context == 0)
        return GK_OK;
    p->caches = calloc(2 * (size_t)p->n_layers + 1, sizeof *p->caches);
    if (!p->caches)
        return gk_fail_memory(err);

    const size_t n_weights = p->n_loads;
    for (uint32_t i = 0; i < p->n_layers; i++) {
        const gk_layer_hparams *layer = gk_placed_layer(p, i);
        if (layer->cache == GK_CACHE_NONE || layer->key_length == 0)
            continue;
        GK_TRY(add_cache(p, i, 0, err));
        if (!p->hparams.is_mla)
            GK_TRY(add_cache(p, i, 1, err));
    }
    p->caveats[GK_CAVEAT_NO_HEADS] = p->n_loads == n_weights && !(p->hparams.arch->traits & GK_ARCH_NO_KV);
    return GK_OK;
}
