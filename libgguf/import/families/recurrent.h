/* What the families with recurrent layers share: which layers attend, and Mamba's tensors and keys. */
#ifndef GK_LIBGGUF_IMPORT_FAMILIES_RECURRENT_H
#define GK_LIBGGUF_IMPORT_FAMILIES_RECURRENT_H

#include "libgguf/import/import.h"

/* The letters are those of Nemotron-H, which alone has the last two kinds. */
enum {
    GK_RECURS = 'M',
    GK_ATTENDS = '*',
    GK_FEEDS_FORWARD = '-',
    GK_HAS_EXPERTS = 'E',
};

typedef struct gk_layers {
    uint32_t count;
    char kinds[GK_MAX_LAYERS];
} gk_layers;

/* Returns the kind that an item of "layer_types" names, or 0. */
char gk_layer_kind_named(const json_t *name);

/* Gives as many layers as block_count says. Layer `offset` of each period attends, and with a period of 0 none does. */
gk_layers gk_layers_periodic(const gk_import *job, uint32_t period, uint32_t offset);

/* If the configuration has the member `key`, these set every layer by it. For the first it lists the layers that
 * attend, counting from `first`, and for the second it names each layer's kind. */
gk_status gk_layers_listed(const gk_import *job, const char *key, uint32_t first, gk_layers *layers, gk_error *err);
gk_status gk_layers_named(const gk_import *job, const char *key, gk_layers *layers, gk_error *err);

/* Writes an array that has `count` for the layers of one kind, and 0 for the others. */
gk_status gk_layers_write(gk_import *job, const gk_layers *layers, char kind, const char *suffix, uint32_t count,
                          gk_error *err);

/* Each architecture knows its recurrent layers by one of these two keys. Both refuse a model in which no layer recurs
 * or none attends, on which llama.cpp aborts. If attention.kv_lora_rank is written, a layer has one KV head. */
gk_status gk_layers_write_kv_heads(gk_import *job, const gk_layers *layers, gk_error *err);
gk_status gk_layers_write_recurrent(gk_import *job, const gk_layers *layers, gk_error *err);

/* Writes the sizes of Mamba's layers that no row gives, and checks them. `rank` is the member that holds dt's rank. */
gk_status gk_mamba_write(gk_import *job, const char *rank, gk_error *err);
gk_status gk_mamba2_write(gk_import *job, uint64_t inner_size, gk_error *err);

/* For `needs`: llama.cpp's loader lets these layers lack tensors that its graph then uses. */
bool gk_recurrent_needs(const gk_import *job, const char *gguf_name);

extern const gk_key_map gk_mamba_keys[];       /* the sizes of the kernel and of the state */
extern const gk_key_map gk_mamba2_keys[];      /* the numbers of heads and of groups */
extern const gk_tensor_map gk_jamba_tensors[]; /* the norms and the dense network, as Jamba's descendants name them */

// clang-format off
/* The rows for a layer of Mamba or Mamba 2. `block` is as "layers.{layer}.mixer". */
#define GK_MAMBA_TENSORS(block)                                          \
    {.from = block ".in_proj", .to = "ssm_in"},                          \
    {.from = block ".conv1d", .to = "ssm_conv1d"},                       \
    {.from = block ".x_proj", .to = "ssm_x"},                            \
    {.from = block ".dt_proj", .to = "ssm_dt"},                          \
    {.from = block ".dt_bias", .to = "ssm_dt", NULL, ".bias"},           \
    {.from = block ".A_log", .to = "ssm_a", GK_STEPS(GK_NEGATED_EXP), ""}, \
    {.from = block ".D", .to = "ssm_d", NULL, ""},                       \
    {.from = block ".norm", .to = "ssm_norm", GK_STEPS(GK_RESHAPE)},     \
    {.from = block ".out_proj", .to = "ssm_out"}

/* For `ignored_keys`: these choose kernels or precision, start the weights for training, or repeat other sizes. */
#define GK_MAMBA_IGNORED                                                                                           \
    "*chunk_size", "use_*mamba*", "use_associative_scan", "mamba_ssm_*dtype", "residual_in_fp32", "fused_add_norm", \
    "rescale_prenorm_residual", "time_step_m*", "time_step_floor", "time_step_scale", "time_step_init_scheme",     \
    "num_logits_to_keep", "mamba_d_head"

/* For `fixed`, with either spelling. */
#define GK_MAMBA_BIASES \
    GK_JSON("use_bias": false, "mamba_proj_bias": false, "use_conv_bias": true, "mamba_conv_bias": true)
// clang-format on

#endif
