/* The state that the files of this folder share, and their steps. gk_place() calls the steps in order. */
#ifndef GK_LIBGGUF_PLACE_PLACEMENT_H
#define GK_LIBGGUF_PLACE_PLACEMENT_H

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
    GK_POOL_CACHE,
    GK_POOL_SLIDING_CACHE,
    GK_POOL_COUNT,
} gk_pool;

/* A load is one request of llama.cpp's for a tensor. The tensor is a layer's K or V cache, or a weight, which may be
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

    /* Set by gk_assign() */
    uint8_t device;
    bool is_copy;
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
    const gk_model *model;
    gk_place_options options; /* its pointers are the caller's, and last only for gk_place() */
    bool caveats[GK_CAVEAT_COUNT];

    /* gk_read_request() */
    gk_hparams hparams;
    uint32_t n_layers;
    gk_device devices[GK_MAX_GPUS + 1];
    size_t n_gpus;
    gk_split_mode mode;
    bool cuts; /* whether that mode, on these devices, spreads a tensor over them */
    gk_choice choice;
    uint64_t context; /* 0 if no cache is counted */
    gk_type cache_types[2];

    /* gk_add_weights() and gk_add_caches() */
    gk_load *loads;
    size_t n_loads;
    struct gk_cache_tensor *caches;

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

/* overrides.c: applies the user's roles and -ot patterns to the loads. */
gk_status gk_apply_roles(gk_placement *p, gk_error *err);
gk_status gk_apply_overrides(gk_placement *p, gk_error *err);

/* caches.c */
gk_status gk_add_caches(gk_placement *p, gk_error *err);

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

/* Returns a layer's hyperparameters. A layer past llama.cpp's limit gets those of the last layer within it. */
static inline const gk_layer_hparams *gk_placed_layer(const gk_placement *p, uint32_t layer)
{
    return &p->hparams.layers[layer < GK_MAX_LAYERS ? layer : GK_MAX_LAYERS - 1];
}

static inline bool gk_is_cache(gk_pool pool)
{
    return pool == GK_POOL_CACHE || pool == GK_POOL_SLIDING_CACHE;
}

#endif
