/* The state that the files of this folder share, and their steps. gk_place() calls the steps in order. */
#ifndef GK_LIBGGUF_PLACE_PLACEMENT_H
#define GK_LIBGGUF_PLACE_PLACEMENT_H

#include "libgguf/arch/memory.h"
#include "libgguf/arch/roles.h"
#include "libgguf/layout/cuts.h"
#include "libgguf/place/buffers.h"
#include "libgguf/place/devices.h"

#include <ggufkit/place.h>

/* Where a tensor goes: an index into the devices, or one of these. */
enum {
    GK_ON_CPU = 0,
    GK_ON_FIRST_GPU = 1,
    GK_ON_ALL_GPUS = GK_MAX_GPUS + 1,
    GK_ON_NONE,
};

/* From this batch size on, ggml runs an operation on a GPU even if its weight is on the CPU. */
#define GK_OFFLOAD_BATCH 32

/* Layer N is slot N, and the output is the slot after the last layer. */
#define GK_CPU_SLOT UINT32_MAX

typedef enum gk_split_mode {
    GK_SPLIT_NONE,
    GK_SPLIT_LAYER,
    GK_SPLIT_ROW,
    GK_SPLIT_TENSOR,
    GK_SPLIT_COUNT,
} gk_split_mode;

/* llama.cpp packs each pool into its own buffers on each device. */
typedef enum gk_pool {
    GK_POOL_WEIGHTS,
    GK_POOL_CUT_WEIGHTS,
    GK_POOL_PROJECTOR,
    GK_POOL_CACHE, /* the pools from here on belong to the context */
    GK_POOL_CACHE_ROTATIONS,
    GK_POOL_SLIDING_CACHE,
    GK_POOL_SLIDING_ROTATIONS,
    GK_POOL_INDEX,
    GK_POOL_STATE,
    GK_POOL_COUNT,
} gk_pool;

/* A load is one request of llama.cpp's for a tensor. The tensor is part of a layer's memory, or a weight, which may be
 * requested more than once. */
typedef struct gk_load {
    const gk_tensor *tensor;
    gk_use use;
    uint32_t slot;
    gk_pool pool;
    gk_cut cut; /* if the split mode cuts tensors */

    uint8_t forced;       /* the device of the first override that matches, or GK_ON_NONE */
    bool forced_first;    /* that override takes precedence over -ncmoe */
    int64_t expert_layer; /* a larger -ncmoe moves the tensor to the CPU; GK_NO_LAYER if it is no expert */
    bool is_copy;
    uint32_t copied_slot; /* for a copy of a cache, which is needed only on another device than that slot's */

    /* Set by gk_assign() */
    uint8_t device;
    size_t first_part;
    size_t n_parts;
} gk_load;

/* A tensor that a role names, but that the file lacks. */
typedef struct gk_absent {
    char name[128];
    gk_use use;
} gk_absent;

/* The options that a fit may choose. */
typedef struct gk_choice {
    uint32_t gpu_layers; /* at most the number of slots */
    uint32_t cpu_moe;    /* at most the number of layers */
    float shares[GK_MAX_GPUS];
    bool leaves_gpus; /* -dev none */
} gk_choice;

typedef struct gk_part {
    gk_placed_part shown;
    uint64_t room; /* with its padding */
} gk_part;

typedef struct gk_listed {
    gk_placed_tensor shown;
    const gk_load *load;
} gk_listed;

typedef enum gk_caveat {
#define CAVEAT(name, text) GK_CAVEAT_##name,
#include "libgguf/place/caveats.h"
#undef CAVEAT
    GK_CAVEAT_COUNT
} gk_caveat;

struct gk_placement {
    const gk_model *model; /* the caller's, or `retyped` */
    gk_model *retyped, *retyped_projector;
    gk_place_options options; /* its pointers are the caller's, and last only for gk_place() */
    bool caveats[GK_CAVEAT_COUNT];

    /* gk_read_request() */
    gk_hparams hparams;
    uint32_t n_stored_layers;
    uint32_t n_layers; /* as llama.cpp counts them: a layer that runs again has another slot and cache */
    uint32_t loop_start, loop_length;
    gk_device devices[GK_MAX_GPUS + 1];
    size_t n_gpus;
    gk_split_mode mode;
    bool cuts; /* whether that mode, on these devices, spreads a tensor over them */
    gk_choice choice;
    uint64_t context; /* 0 if no cache is counted */
    uint64_t n_sequences;
    uint64_t n_streams; /* 1 in a unified cache */
    uint64_t micro_batch;
    gk_type cache_types[2];
    bool allows_flash; /* attention */
    bool has_flash;    /* the model uses it too */

    /* gk_add_weights(), gk_add_caches() and gk_add_projector() */
    gk_load *loads;
    size_t n_loads;
    struct gk_cache_tensor *caches;
    double projector_work; /* the bytes of its compute buffer */

    /* gk_prepare_compute() */
    struct gk_work *work;

    /* gk_apply_roles() */
    gk_absent *absent;
    size_t n_absent;

    /* gk_assign() */
    uint8_t *slots; /* the device of each */
    gk_part *parts;
    size_t n_parts;
    uint64_t *buffer_sizes; /* which the devices point into */

    gk_listed *listed;
    size_t n_listed;
    char **arguments; /* gk_write_arguments() */
    size_t n_arguments;
};

/* request.c: checks the options, and reads the devices, the layers and the cache's settings. */
gk_status gk_read_request(gk_placement *p, gk_error *err);
const char *gk_split_mode_name(gk_split_mode mode);

/* weights.c: adds the weights' loads, in llama.cpp's order. */
gk_status gk_add_weights(gk_placement *p, gk_error *err);
gk_status gk_add_load(gk_placement *p, gk_load load, gk_error *err);

/* Unless `types` is NULL, replaces *model by a copy of its header that has those types. *owned is then for free(). */
gk_status gk_retype(const gk_model **model, const gk_type *types, gk_model **owned, gk_error *err);

/* overrides.c: applies the user's roles and -ot patterns to the loads. */
gk_status gk_apply_roles(gk_placement *p, gk_error *err);
gk_status gk_apply_overrides(gk_placement *p, gk_error *err);

/* caches.c */
gk_status gk_add_caches(gk_placement *p, gk_error *err);
void gk_free_caches(gk_placement *p);
uint64_t gk_stream_cells(const gk_placement *p, gk_layer_cache cache);

/* projector.c */
gk_status gk_add_projector(gk_placement *p, gk_findings *findings, gk_error *err);

/* compute.c: the first works out what each slot needs, and the second what each device needs, for gk_assign(). */
gk_status gk_prepare_compute(gk_placement *p, gk_error *err);
void gk_count_compute(gk_placement *p);

/* assign.c: gives each load its slot and its cut. Call it once. */
gk_status gk_prepare_loads(gk_placement *p, gk_error *err);

/* Places every load under p->choice, and packs the buffers. It may be called again. */
gk_status gk_assign(gk_placement *p, gk_error *err);

/* pack.c: packs the buffers, for gk_assign(). */
gk_status gk_pack(gk_placement *p, gk_error *err);

/* fit.c: sets p->choice to the one that puts the most on the GPUs. */
gk_status gk_fit(gk_placement *p, gk_error *err);

/* findings.c */
void gk_report_placement(const gk_placement *p, gk_findings *findings);

/* arguments.c */
gk_status gk_write_arguments(gk_placement *p, gk_error *err);

/* Returns the stored layer that runs in a slot. A layer past llama.cpp's limit counts as the last one within it. */
static inline uint32_t gk_stored_layer(const gk_placement *p, uint32_t slot)
{
    if (slot >= p->n_stored_layers && p->loop_length)
        slot = p->loop_start + (slot - p->n_stored_layers) % p->loop_length;
    return slot < GK_MAX_LAYERS ? slot : GK_MAX_LAYERS - 1;
}

static inline const gk_layer_hparams *gk_placed_layer(const gk_placement *p, uint32_t slot)
{
    return &p->hparams.layers[gk_stored_layer(p, slot)];
}

/* Whether a slot's layer is part of the graph, which one for multi-token prediction is not. */
static inline bool gk_layer_runs(const gk_placement *p, uint32_t slot)
{
    const uint32_t n_main = p->hparams.n_layers - p->hparams.n_mtp_layers;
    return n_main == 0 || gk_stored_layer(p, slot) < n_main;
}

/* Returns the length of one of the architecture's memory rows in a slot, or 0. It also counts the row's cells. */
uint64_t gk_memory_length(const gk_placement *p, const gk_memory_row *row, uint32_t slot, uint64_t *n_cells);

static inline uint8_t gk_projector_device(const gk_placement *p)
{
    const bool has_gpu = p->n_gpus > 0 && !p->choice.leaves_gpus;
    return has_gpu && !(p->options.flags & GK_PLACE_PROJECTOR_ON_CPU) ? GK_ON_FIRST_GPU : GK_ON_CPU;
}

static inline bool gk_has_values(const gk_placement *p)
{
    return !p->hparams.is_mla && !gk_memory_has(p->hparams.arch, GK_MEMORY_KEYS_ONLY);
}

static inline bool gk_is_cache(gk_pool pool)
{
    return pool >= GK_POOL_CACHE;
}

static inline bool gk_is_model_weight(gk_pool pool)
{
    return pool < GK_POOL_PROJECTOR;
}

#endif
