/* Products with weights, on a GPU. */
#include "backends/llama/gpu.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

/* The most error in a result, as a share of each row's size. Kernels round inputs to 16 bits, which gives up to 0.2%,
 * and to 8 bits for a quantized weight, which gives about 1%. */
#define MOST_ERROR 0.01
#define MOST_QUANTIZED_ERROR 0.03

enum {
    GRAPH_TENSORS = 8,
};

struct gk_gpu_weight {
    gk_gpu_weight *next;
    const struct ggml_tensor *original;
    struct ggml_context *context;
    ggml_backend_buffer_t buffer; /* NULL once the weight is left to the CPU */
    struct ggml_tensor *copy;
    float *signs;       /* one for each row of a matrix */
    float *signed_sums; /* for each matrix, the sum of its rows with those signs */
};

/* A router stays on the CPU, since it is small, and less precision would change the experts that it picks. */
static bool is_plain_product(const struct ggml_tensor *node)
{
    const bool is_routed = node->op == GGML_OP_MUL_MAT_ID;
    if (node->op != GGML_OP_MUL_MAT && !is_routed)
        return false;
    const struct ggml_tensor *weight = node->src[0], *input = node->src[1];
    return weight->op == GGML_OP_NONE && weight->buffer && ggml_backend_buffer_is_host(weight->buffer) &&
           ggml_backend_buffer_get_usage(weight->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
           !strstr(weight->name, "gate_inp") && (is_routed || weight->ne[2] == 1) && weight->ne[3] == 1 &&
           (weight->type == GGML_TYPE_F32 || ggml_get_type_traits(weight->type)->to_float) &&
           !node->src[is_routed ? 3 : 2] && input->type == GGML_TYPE_F32 && ggml_is_contiguous(input) &&
           node->type == GGML_TYPE_F32 && ggml_is_contiguous(node) && !ggml_is_empty(node);
}

/* ---- Weights ---- */

static void release(gk_llama_gpu *gpu, gk_gpu_weight *weight)
{
    gpu->weight_bytes -= weight->buffer ? ggml_backend_buffer_get_size(weight->buffer) : 0;
    ggml_backend_buffer_free(weight->buffer);
    ggml_free(weight->context);
    free(weight->signs);
    *weight = (gk_gpu_weight){.next = weight->next, .original = weight->original};
}

static bool give_up(gk_llama_gpu *gpu, gk_gpu_weight *weight, const char *reason)
{
    release(gpu, weight);
    return gk_llama_gpu_decline(gpu, weight->original->name, reason);
}

static bool add_up_rows(gk_gpu_weight *weight)
{
    const struct ggml_tensor *original = weight->original;
    const size_t length = (size_t)original->ne[0], n_rows = (size_t)original->ne[1];
    if (!(weight->signs = calloc(n_rows + length * (1 + (size_t)original->ne[2]), sizeof(float))))
        return false;
    gk_random_signs(weight->signs, n_rows);
    float *decoded = weight->signs + n_rows;
    weight->signed_sums = decoded + length;
    for (size_t row = 0; row < (size_t)ggml_nrows(original); row++) {
        const void *stored = (const char *)original->data + row * original->nb[1];
        if (original->type == GGML_TYPE_F32)
            memcpy(decoded, stored, length * sizeof *decoded);
        else
            ggml_get_type_traits(original->type)->to_float(stored, decoded, (int64_t)length);
        float *sums = weight->signed_sums + row / n_rows * length;
        const float sign = weight->signs[row % n_rows];
        for (size_t i = 0; i < length; i++)
            sums[i] += sign * decoded[i];
    }
    return true;
}

static gk_gpu_weight *find_or_upload(gk_llama_gpu *gpu, const struct ggml_tensor *original)
{
    gk_gpu_weight *weight = gpu->weights;
    while (weight && weight->original != original)
        weight = weight->next;
    if (weight || !(weight = malloc(sizeof *weight)))
        return weight;
    *weight = (gk_gpu_weight){.next = gpu->weights, .original = original, .context = gk_llama_gpu_context(1, false)};
    gpu->weights = weight;
    if (weight->context) {
        weight->copy = ggml_set_name(ggml_dup_tensor(weight->context, original), original->name);
        weight->buffer = gk_llama_gpu_hold(gpu, weight->context, &gpu->weight_bytes);
    }
    if (weight->buffer && add_up_rows(weight)) {
        ggml_backend_buffer_set_usage(weight->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        ggml_backend_tensor_set(weight->copy, original->data, 0, ggml_nbytes(original));
    } else {
        give_up(gpu, weight, GK_NO_ROOM);
    }
    return weight;
}

void gk_llama_gpu_drop_weights(gk_llama_gpu *gpu)
{
    for (gk_gpu_weight *weight; (weight = gpu->weights);) {
        gpu->weights = weight->next;
        release(gpu, weight);
        free(weight);
    }
}

/* ---- A product. `experts` has one for each row of the result, or is NULL. ---- */

static int32_t *list_experts(const struct ggml_tensor *routing)
{
    const size_t n_slots = (size_t)routing->ne[0];
    int32_t *experts = malloc((size_t)ggml_nelements(routing) * sizeof *experts);
    for (size_t i = 0; experts && i < (size_t)ggml_nelements(routing); i++)
        memcpy(&experts[i], (const char *)routing->data + i / n_slots * routing->nb[1] + i % n_slots * routing->nb[0],
               sizeof *experts);
    return experts;
}

static const char *compute(gk_llama_gpu *gpu, struct ggml_context *context, const gk_gpu_weight *weight,
                           struct ggml_tensor *node, const int32_t *experts)
{
    const struct ggml_tensor *source = node->src[1];
    struct ggml_tensor *input = experts ? ggml_dup_tensor(context, source)
                                        : ggml_new_tensor_2d(context, GGML_TYPE_F32, source->ne[0], ggml_nrows(source));
    struct ggml_tensor *routing = experts ? ggml_dup_tensor(context, node->src[2]) : NULL;
    struct ggml_tensor *result = gk_summed_exactly(routing ? ggml_mul_mat_id(context, weight->copy, input, routing)
                                                           : ggml_mul_mat(context, weight->copy, input));
    struct ggml_cgraph *graph = ggml_new_graph_custom(context, GRAPH_TENSORS, false);
    ggml_build_forward_expand(graph, ggml_set_name(result, "gk_product"));
    const char *cause = gk_llama_gpu_plan(gpu, graph, ggml_nbytes(input) + ggml_nbytes(result));
    if (cause)
        return cause;
    ggml_backend_tensor_set(input, source->data, 0, ggml_nbytes(input));
    if (routing)
        ggml_backend_tensor_set(routing, experts, 0, ggml_nbytes(routing));
    if (ggml_backend_graph_compute(gpu->backend, graph) != GGML_STATUS_SUCCESS)
        return GK_RUN_FAILED;
    ggml_backend_tensor_get(result, node->data, 0, ggml_nbytes(result));
    return NULL;
}

/* The signed sum of a row's errors is about as large as their norm. A value that is not finite fails too. */
static bool is_right(const gk_gpu_weight *weight, const struct ggml_tensor *node, const int32_t *experts)
{
    const struct ggml_tensor *input = node->src[1];
    const size_t length = (size_t)input->ne[0], width = (size_t)node->ne[0], n_rows = (size_t)ggml_nrows(node);
    const size_t sharers = n_rows / (size_t)ggml_nrows(input); /* a token's experts may share one row */
    double squares = 0;
    for (size_t row = 0; row < n_rows; row++) {
        const float *result = (const float *)node->data + row * width;
        const float *sums = weight->signed_sums + (experts ? (size_t)experts[row] * length : 0);
        const double error = (double)gk_dot(weight->signs, result, width) -
                             gk_dot(sums, (const float *)input->data + row / sharers * length, length);
        const double size = gk_dot(result, result, width);
        squares += size <= FLT_MAX ? error * error / (size + FLT_MIN) : size;
    }
    const double most = ggml_is_quantized(weight->original->type) ? MOST_QUANTIZED_ERROR : MOST_ERROR;
    return squares <= most * most * (double)n_rows;
}

static bool is_usual_routing(const struct ggml_tensor *node, const int32_t *experts)
{
    bool is_usual = node->src[1]->ne[1] == 1 || node->src[1]->ne[1] == node->ne[1];
    for (int64_t i = 0; i < ggml_nrows(node); i++)
        is_usual &= experts[i] >= 0 && experts[i] < node->src[0]->ne[2];
    return is_usual;
}

bool gk_llama_gpu_multiply(gk_llama_gpu *gpu, struct ggml_tensor *node)
{
    gk_gpu_weight *weight = is_plain_product(node) ? find_or_upload(gpu, node->src[0]) : NULL;
    if (!weight || !weight->buffer)
        return false;
    const bool is_routed = node->op == GGML_OP_MUL_MAT_ID;
    int32_t *experts = is_routed ? list_experts(node->src[2]) : NULL;
    struct ggml_context *context = gk_llama_gpu_context(GRAPH_TENSORS, true);
    const char *cause = !context || (is_routed && !experts)           ? "out of memory"
                        : experts && !is_usual_routing(node, experts) ? GK_NO_KERNEL
                                                                      : compute(gpu, context, weight, node, experts);
    if (!cause && !is_right(weight, node, experts))
        cause = GK_WRONG_RESULT;
    ggml_free(context);
    free(experts);
    return !cause || give_up(gpu, weight, cause);
}
