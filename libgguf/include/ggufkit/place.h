/* Where llama.cpp puts a model's weights and its context's memory, worked out from the header alone. */
#ifndef GGUFKIT_PLACE_H
#define GGUFKIT_PLACE_H

#include <ggufkit/findings.h>
#include <ggufkit/gguf.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In `gpu_layers` and `cpu_moe` this means every layer. In `context` it means the length that the model was trained
 * for. */
#define GK_PLACE_ALL UINT64_MAX

enum {
    GK_PLACE_SET_GPU_LAYERS = 1 << 0, /* a field that has a SET flag is read only if that flag is set */
    GK_PLACE_SET_CPU_MOE = 1 << 1,
    GK_PLACE_SET_MARGIN = 1 << 2,
    GK_PLACE_FIT = 1 << 3,              /* choose whichever of gpu_layers, tensor_split and cpu_moe are not set */
    GK_PLACE_KV_ON_CPU = 1 << 4,        /* -nkvo */
    GK_PLACE_KV_UNIFIED = 1 << 5,       /* -kvu */
    GK_PLACE_SWA_FULL = 1 << 6,         /* --swa-full */
    GK_PLACE_NO_OP_OFFLOAD = 1 << 7,    /* --no-op-offload */
    GK_PLACE_PROJECTOR_ON_CPU = 1 << 8, /* --no-mmproj-offload */
    GK_PLACE_EMBEDDINGS = 1 << 9,       /* --embeddings */

    /* Follow llama-server, which computes logits for one token of each sequence. By default it has four sequences in a
     * unified cache, and the context that the model was trained for. */
    GK_PLACE_SERVER = 1 << 10,
};

/* Zero it, set `size`, and then set what is wanted. Texts are as `ggufkit place` takes them, and lists end in NULL. */
typedef struct gk_place_options {
    size_t size; /* sizeof(gk_place_options) */
    uint64_t flags;

    /* "NAME=SIZE[:KIND]", in llama.cpp's order. If none is a GPU, an option that needs GPUs implies unlimited ones. */
    const char *const *devices;
    uint64_t max_buffer; /* 0 for each kind of device's own limit */
    uint64_t margin;     /* what a fit leaves free on each GPU; by default an eighth of it, and at most 1 GiB */

    uint64_t gpu_layers;          /* -ngl; all by default */
    const char *split_mode;       /* -sm */
    const char *tensor_split;     /* -ts; the devices' sizes by default */
    uint64_t main_gpu;            /* -mg */
    const char *const *overrides; /* -ot */
    uint64_t cpu_moe;             /* -ncmoe */
    size_t cpu_moe_after;         /* how many of `overrides` come before it, and so take precedence */
    const char *const *roles;     /* "NAME=CLASS[:LAYER][:OP]" */

    uint64_t context;         /* -c; with 0 only weights are counted, but a fit counts up to 4096 tokens */
    uint64_t sequences;       /* -np; 0 for 1 */
    uint64_t batch;           /* -b; 0 for 2048 */
    uint64_t micro_batch;     /* -ub; 0 for 512 */
    const char *cache_type_k; /* -ctk; F16 by default */
    const char *cache_type_v; /* -ctv */

    const char *flash_attention; /* -fa; "auto", the default, counts as "on" */
    const char *used_devices;    /* -dev; it picks from `devices`, or else names unlimited GPUs */
    const char *load_mode;       /* -lm, which changes no size */
    const char *fit_target;      /* -fitt, in place of `margin` */
    uint64_t cpu_ffn;            /* -ncffn */
    size_t cpu_ffn_after;        /* as `cpu_moe_after` */
    const gk_model *projector;   /* --mmproj */

    /* If not NULL, a type for each of the model's tensors, such as a gk_plan gives it. The placement is then that of
     * the model that would be written, and points to its own copies of the tensors. */
    const gk_type *types;
    const gk_type *projector_types; /* likewise */

    const char *pooling; /* --pooling; the model's own by default */
} gk_place_options;

/* Only the library makes the next three, so later releases may add fields at the end. */

typedef struct gk_placed_device {
    const char *name;
    const char *kind;
    uint64_t size;   /* 0 if unlimited */
    uint64_t margin; /* 0 unless fitting */
    uint64_t weight_bytes;
    uint64_t kv_bytes;
    const uint64_t *buffers; /* the sizes that add up to weight_bytes */
    size_t n_buffers;
    const uint64_t *kv_buffers;
    size_t n_kv_buffers;
    uint64_t state_bytes;   /* of recurrent layers */
    uint64_t compute_bytes; /* an estimate */
    uint64_t used_bytes;    /* the sum of the four */
} gk_placed_device;

/* A tensor's bytes on one device. */
typedef struct gk_placed_part {
    const gk_placed_device *device;
    size_t buffer;
    uint64_t offset;
    uint64_t n_bytes;
} gk_placed_part;

typedef struct gk_placed_tensor {
    const gk_tensor *tensor;
    const char *tensor_class; /* "input", "repeating" or "output" */
    int64_t layer;            /* -1 unless it is repeating */
    const char *op;           /* the ggml operation that reads it, as in "mul_mat" */
    const char *device;       /* a name; "split" if it is spread over the GPUs; "none" if it is not loaded */
    bool is_copy;             /* loaded once more, on another device */
} gk_placed_tensor;

/* A placement never changes, and points into its model. Its pointers last until gk_placement_free(). */
typedef struct gk_placement gk_placement;

/* Works out the placement. `options` may be NULL. A model that does not fit is not a failure, but adds an error to
 * `findings`. On failure *out is NULL. */
GK_API gk_status gk_place(const gk_model *model, const gk_place_options *options, gk_findings *findings,
                          gk_placement **out, gk_error *err);

/* Accepts NULL. */
GK_API void gk_placement_free(gk_placement *placement);

/* Each of these gives NULL past the last. The CPU is the first device. Tensors are in file order, and then come the
 * copies. A tensor has one part on each device that holds any of it. */
GK_API const gk_placed_device *gk_placement_device(const gk_placement *placement, size_t index);
GK_API const gk_placed_tensor *gk_placement_tensor(const gk_placement *placement, size_t index);
GK_API const gk_placed_part *gk_placement_part(const gk_placement *placement, size_t tensor, size_t index);

/* Lists the unquoted arguments that make llama.cpp place the model in this way. Returns NULL past the last. */
GK_API const char *gk_placement_argument(const gk_placement *placement, size_t index);

/* Lists sentences that say where the figures are approximate, and which options had no effect. Returns NULL past the
 * last. */
GK_API const char *gk_placement_caveat(const gk_placement *placement, size_t index);

#ifdef __cplusplus
}
#endif

#endif
