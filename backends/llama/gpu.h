/* A GPU of ggml's, with a budget of memory. libllama never sees it: its scheduler would upload the weights of every
 * layer for each batch, whether or not the layer is skipped. The model's graph stays on the CPU, and hands over its
 * products.
 *
 * A GPU is not trusted. Each result is multiplied by a vector of random signs, and compared with what the CPU gets by
 * multiplying in the other order, which costs it little. Work that fails that check, or does not fit, goes to the CPU.
 */
#ifndef GK_BACKENDS_LLAMA_GPU_H
#define GK_BACKENDS_LLAMA_GPU_H

#include "quant/measure/runner.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>

#define GK_NO_ROOM "it does not fit on the GPU"
#define GK_WRONG_RESULT "the GPU's result differs from the CPU's"
#define GK_NO_KERNEL "the GPU has no kernel for it"
#define GK_RUN_FAILED "the GPU fails to run it"

typedef struct gk_gpu_weight gk_gpu_weight;

typedef struct gk_llama_gpu {
    ggml_backend_t backend;
    ggml_gallocr_t allocator; /* of each graph's own tensors */
    gk_device_use *use;
    uint64_t max_buffer;
    uint64_t memory; /* that was free at the start */
    uint64_t weight_bytes, sum_bytes;
    gk_gpu_weight *weights; /* a list */
    bool sums_failed;
} gk_llama_gpu;

/* Returns NULL, or why there is no such GPU or it fails a trial. Close *gpu in either case. It starts as all zeros. */
const char *gk_llama_gpu_open(gk_llama_gpu *gpu, const gk_gpu_request *request, gk_device_use *use);
void gk_llama_gpu_close(gk_llama_gpu *gpu);

/* Keeps the first reason why some work went to the CPU, and returns false. */
bool gk_llama_gpu_decline(gk_llama_gpu *gpu, const char *subject, const char *reason);

/* A context for that many tensors and, if `has_graph`, a graph of them. It holds no data. */
struct ggml_context *gk_llama_gpu_context(size_t n_tensors, bool has_graph);

/* Gives memory to all the tensors of a context, and adds its size to *held, which is one of the GPU's two counts. */
ggml_backend_buffer_t gk_llama_gpu_hold(gk_llama_gpu *gpu, struct ggml_context *context, uint64_t *held);

/* Gives memory to a graph whose own tensors take about `n_bytes` at a time. Returns NULL, or why it cannot run. */
const char *gk_llama_gpu_plan(gk_llama_gpu *gpu, struct ggml_cgraph *graph, uint64_t n_bytes);

/* Asks that a product be summed in F32. The function for this differs between builds, and the field does not. */
static inline struct ggml_tensor *gk_summed_exactly(struct ggml_tensor *product)
{
    product->op_params[0] = GGML_PREC_F32;
    return product;
}

/* Fills an array with 1 and -1, in a fixed order that looks random. */
void gk_random_signs(float *signs, size_t count);

float gk_dot(const float *a, const float *b, size_t count);

/* ---- gpu_products.c ---- */

/* Computes a node whose sources are ready, if it is a product with a weight. Otherwise it returns false, and the CPU
 * must do that. The weight stays on the GPU until the second is called. */
bool gk_llama_gpu_multiply(gk_llama_gpu *gpu, struct ggml_tensor *node);
void gk_llama_gpu_drop_weights(gk_llama_gpu *gpu);

/* ---- gpu_sums.c, as in gk_runner ---- */

gk_gpu_sums *gk_gpu_sums_start(gk_llama_gpu *gpu, size_t length);
void gk_gpu_sums_add(gk_gpu_sums *sums, const float *rows, size_t n_rows);
bool gk_gpu_sums_end(gk_gpu_sums *sums, float *bands);

#endif
