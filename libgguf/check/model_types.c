/* Whether the operation that reads a tensor takes its type. The facts are those of ggml's kernels for the CPU. */
#include "libgguf/arch/roles.h"
#include "libgguf/base/text.h"
#include "libgguf/check/model.h"

typedef enum type_need {
    NEED_NOTHING,
    NEED_F32,
    NEED_FLOATS,
    NEED_WEIGHTS,
    NEED_I32,
    NEED_INDICES,
} type_need;

static const char *const words[] = {
    [NEED_F32] = "F32", [NEED_FLOATS] = "F32 or F16",  [NEED_WEIGHTS] = "a float or quantized type",
    [NEED_I32] = "I32", [NEED_INDICES] = "I32 or I64",
};

/* The graph reads these otherwise than their operation says. Each is the end of a name. */
static const struct {
    const char *part;
    type_need need;
} exceptions[] = {
    {".input_scale", NEED_NOTHING}, /* only some GPUs read it */
    {"_exps.scale", NEED_WEIGHTS},  /* the chosen experts' rows are looked up */
    {".scale", NEED_F32},
    {"ffn_gate_tid2eid.weight", NEED_I32},
    {"ple_conv1d.weight", NEED_WEIGHTS},
    {"attn_rel_bias.weight", NEED_F32},
    {"depth_mem_entry_bias.weight", NEED_F32},
    {"depth_mem_stream_gate.weight", NEED_F32},
};

/* Element-wise operations need both operands in one type, and the activations are F32. */
static type_need need_of(const char *name, gk_op op)
{
    for (size_t i = 0; i < GK_COUNT_OF(exceptions); i++)
        if (gk_ends_with(name, exceptions[i].part))
            return exceptions[i].need;
    switch (op) {
    case GK_OP_NONE:
        return NEED_NOTHING;
    case GK_OP_GET_ROWS:
    case GK_OP_MUL_MAT:
    case GK_OP_MUL_MAT_ID:
        return NEED_WEIGHTS;
    case GK_OP_IM2COL:
        return NEED_FLOATS;
    case GK_OP_SET_ROWS:
        return NEED_INDICES;
    default:
        return NEED_F32;
    }
}

static bool meets(gk_type type, type_need need)
{
    const bool is_float = type == GK_TYPE_F32 || type == GK_TYPE_F16;
    const bool met[] = {
        [NEED_NOTHING] = true,
        [NEED_F32] = type == GK_TYPE_F32,
        [NEED_FLOATS] = is_float,
        [NEED_WEIGHTS] = is_float || gk_type_is_quantized(type) || type == GK_TYPE_BF16 || type == GK_TYPE_F8_E4M3,
        [NEED_I32] = type == GK_TYPE_I32,
        [NEED_INDICES] = type == GK_TYPE_I32 || type == GK_TYPE_I64,
    };
    return met[need];
}

void gk_check_type(gk_model_check *check, const gk_wanted *wanted)
{
    const gk_tensor *tensor = wanted->tensor;
    const gk_op op = gk_use_of(tensor->name, tensor->n_weights > tensor->shape[0] ? 2 : 1).op;
    const type_need need = wanted->row->needs_f32 ? NEED_F32 : need_of(tensor->name, op);
    if (gk_type_name(tensor->type) && !meets(tensor->type, need))
        GK_REPORT_TENSOR(check, GK_RULE_TENSOR_TYPE, tensor, "its type is %s, but llama.cpp needs %s for it",
                         gk_type_name(tensor->type), words[need]);
}
