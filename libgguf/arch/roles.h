/* What a tensor's name says about it. The names are llama.cpp's. */
#ifndef GK_LIBGGUF_ARCH_ROLES_H
#define GK_LIBGGUF_ARCH_ROLES_H

#include <ggufkit/gguf.h>

typedef enum gk_role {
    GK_ROLE_OTHER,
    GK_ROLE_TOKEN_EMBEDDING,
    GK_ROLE_OUTPUT,
    GK_ROLE_ATTN_Q,
    GK_ROLE_ATTN_K,
    GK_ROLE_ATTN_V, /* and the fused projections that hold the values */
    GK_ROLE_ATTN_OUTPUT,
    GK_ROLE_FFN_UP, /* the three FFN roles include experts, shared experts and biases */
    GK_ROLE_FFN_GATE,
    GK_ROLE_FFN_DOWN,
    GK_ROLE_NORM,
    GK_ROLE_DELICATE, /* it is too small to be worth quantizing, or its operation needs floats */
    GK_ROLE_COUNT,
} gk_role;

#define GK_PER_LAYER_EMBEDDING "per_layer_token_embd.weight"

/* Whether the name contains `part`. A "^part" must be at the start of the name, and a "^part$" must be all of it. */
bool gk_name_has(const char *name, const char *part);

/* Whether the name has any part in a list that ends with NULL. The list itself may be NULL. */
bool gk_name_has_any(const char *name, const char *const *parts);

/* Like llama.cpp, this matches a part of the name, so "hc_ffn_up.weight" counts as an up projection. */
gk_role gk_role_of(const char *name);

/* Whether the name, without any "blk.N.", is STEM.weight for one of the stems. */
bool gk_is_weight_among(const char *name, const char *const *stems, size_t count);

/* Whether the name is exactly that of an embedding or a usual matrix, which can be quantized in any architecture. */
bool gk_role_is_certain(const char *name);

/* Whether the tensor is a stack of experts' matrices. */
bool gk_is_experts(const char *name);

/* Returns N for a name that starts with "blk.N", or else -1. */
int64_t gk_layer_of(const char *name);

/* Returns the name without its "blk.N." */
const char *gk_name_in_layer(const char *name);

/* The part of the model that a tensor is loaded with, which decides its device. */
typedef enum gk_class {
    GK_CLASS_INPUT,
    GK_CLASS_REPEATING,
    GK_CLASS_OUTPUT,
    GK_CLASS_COUNT,
} gk_class;

/* The ggml operation that reads a tensor. */
typedef enum gk_op {
    GK_OP_NONE,     /* never read, so never loaded */
    GK_OP_GET_ROWS, /* it only looks up rows, while the operations below compute */
    GK_OP_MUL_MAT,
    GK_OP_MUL_MAT_ID, /* the two _ID operations pick experts by the router's top-k */
    GK_OP_ADD,
    GK_OP_ADD_ID,
    GK_OP_MUL,
    GK_OP_DIV,
    GK_OP_SCALE,
    GK_OP_ROPE,
    GK_OP_SSM_CONV,
    GK_OP_SSM_SCAN,
    GK_OP_RWKV_WKV6,
    GK_OP_IM2COL,
    GK_OP_SET_ROWS, /* it holds the numbers of rows */
    GK_OP_COUNT,
} gk_op;

/* These return a name in lower case, such as "input" and "mul_mat". */
const char *gk_class_name(gk_class tensor_class);
const char *gk_op_name(gk_op op);

#define GK_NO_LAYER (-1)
#define GK_EVERY_LAYER (-2) /* one tensor that all the layers read */

typedef struct gk_use {
    gk_class tensor_class;
    int64_t layer; /* a repeating tensor's layer, or GK_NO_LAYER or GK_EVERY_LAYER */
    gk_op op;
    bool is_guess; /* the name is unknown and has no layer, so the tensor is assumed to go with the output */
} gk_use;

/* Says how llama.cpp loads and reads a tensor. `n_dims` leaves out trailing 1s, and decides the operation if the name
 * is unknown. */
gk_use gk_use_of(const char *name, uint32_t n_dims);

/* Returns the tensor "blk.LAYER.NAME", or NULL. */
const gk_tensor *gk_find_in_layer(const gk_model *model, int64_t layer, const char *name);

#endif
