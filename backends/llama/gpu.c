#include "backends/llama/gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    /* Of the memory that was free, sums may take a third, sums and weights two thirds, and a graph a sixth. The rest is
     * for ggml's own buffers, since it aborts if it cannot have those. */
    SUM_SIXTHS = 2,
    HELD_SIXTHS = 4,

    TRIAL_LENGTH = 64,
    TRIAL_ROWS = 32,
    LANES = 16,
};

void gk_random_signs(float *signs, size_t count)
{
    uint64_t state = 1;
    for (size_t i = 0; i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U; /* Knuth's */
        signs[i] = state >> 63 ? 1 : -1;
    }
}

float gk_dot(const float *a, const float *b, size_t count)
{
    float lanes[LANES] = {0}, sum = 0;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++)
        sum += a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

/* ---- Opening ---- */

static uint64_t free_memory(ggml_backend_dev_t device)
{
    size_t n_free = 0, total = 0;
    ggml_backend_dev_memory(device, &n_free, &total);
    return n_free;
}

/* An integrated GPU comes after the others. */
static ggml_backend_dev_t find_device(const gk_gpu_request *request)
{
    ggml_backend_dev_t integrated = NULL;
    for (size_t i = 0, number = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_dev_t device = ggml_backend_dev_get(i);
        if (strcasecmp(ggml_backend_reg_name(ggml_backend_dev_backend_reg(device)), request->backend) != 0)
            continue;
        const bool is_any = request->number == GK_ANY_GPU;
        if (is_any ? ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_GPU : number++ == request->number)
            return device;
        integrated = is_any && !integrated ? device : integrated;
    }
    return integrated;
}

static bool passes_trial(gk_llama_gpu *gpu)
{
    float rows[TRIAL_ROWS * TRIAL_LENGTH], bands[TRIAL_LENGTH * TRIAL_LENGTH];
    gk_random_signs(rows, sizeof rows / sizeof *rows);
    gk_gpu_sums *sums = gk_gpu_sums_start(gpu, TRIAL_LENGTH);
    if (sums)
        gk_gpu_sums_add(sums, rows, TRIAL_ROWS);
    return sums && gk_gpu_sums_end(sums, bands);
}

const char *gk_llama_gpu_open(gk_llama_gpu *gpu, const gk_gpu_request *request, gk_device_use *use)
{
    ggml_backend_dev_t device = find_device(request);
    if (!device)
        return GK_NO_SUCH_GPU;
    gk_device_use trial = {0};
    *gpu = (gk_llama_gpu){.backend = ggml_backend_dev_init(device, NULL),
                          .allocator = ggml_gallocr_new(ggml_backend_dev_buffer_type(device)),
                          .use = &trial,
                          .max_buffer = UINT64_MAX,
                          .memory = free_memory(device)};
    const bool works = gpu->backend && gpu->allocator && passes_trial(gpu);
    gpu->use = use;
    if (!works)
        return gpu->sums_failed ? "the GPU fails a trial against the CPU" : "the GPU cannot start, or is out of memory";
    gpu->max_buffer = request->max_buffer ? request->max_buffer : UINT64_MAX;
    snprintf(use->backend, sizeof use->backend, "%s", request->backend);
    snprintf(use->device, sizeof use->device, "%s", ggml_backend_dev_description(device));
    return NULL;
}

void gk_llama_gpu_close(gk_llama_gpu *gpu)
{
    gk_llama_gpu_drop_weights(gpu);
    ggml_gallocr_free(gpu->allocator);
    ggml_backend_free(gpu->backend);
    *gpu = (gk_llama_gpu){0};
}

bool gk_llama_gpu_decline(gk_llama_gpu *gpu, const char *subject, const char *reason)
{
    if (!*gpu->use->fallback)
        snprintf(gpu->use->fallback, sizeof gpu->use->fallback, "%s: %s", subject, reason);
    return false;
}

/* ---- Memory ---- */

struct ggml_context *gk_llama_gpu_context(size_t n_tensors, bool has_graph)
{
    const size_t n_bytes =
        n_tensors * ggml_tensor_overhead() + (has_graph ? ggml_graph_overhead_custom(n_tensors, false) : 0);
    return ggml_init((struct ggml_init_params){.mem_size = n_bytes, .no_alloc = true});
}

ggml_backend_buffer_t gk_llama_gpu_hold(gk_llama_gpu *gpu, struct ggml_context *context, uint64_t *held)
{
    ggml_backend_buffer_type_t kind = ggml_backend_get_default_buffer_type(gpu->backend);
    uint64_t n_bytes = 0;
    for (struct ggml_tensor *t = ggml_get_first_tensor(context); t; t = ggml_get_next_tensor(context, t))
        n_bytes += ggml_nbytes(t);
    const uint64_t sixth = gpu->memory / 6;
    if (n_bytes > gpu->max_buffer || gpu->weight_bytes + gpu->sum_bytes + n_bytes > HELD_SIXTHS * sixth ||
        (held == &gpu->sum_bytes && *held + n_bytes > SUM_SIXTHS * sixth))
        return NULL;
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(context, kind);
    *held += buffer ? ggml_backend_buffer_get_size(buffer) : 0;
    return buffer;
}

/* Mesa's software device (22.3) follows descriptors that an earlier graph left, to buffers that have since been freed.
 * A new backend has none. */
static bool renew_if_software(gk_llama_gpu *gpu)
{
    ggml_backend_dev_t device = ggml_backend_get_device(gpu->backend);
    if (!strstr(ggml_backend_dev_description(device), "llvmpipe"))
        return true;
    ggml_backend_t renewed = ggml_backend_dev_init(device, NULL);
    if (renewed) {
        ggml_backend_free(gpu->backend);
        gpu->backend = renewed;
    }
    return renewed != NULL;
}

const char *gk_llama_gpu_plan(gk_llama_gpu *gpu, struct ggml_cgraph *graph, uint64_t n_bytes)
{
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++)
        if (!ggml_backend_supports_op(gpu->backend, ggml_graph_node(graph, i)))
            return GK_NO_KERNEL;
    if (!renew_if_software(gpu))
        return GK_RUN_FAILED;
    const bool fits = n_bytes <= gpu->max_buffer && n_bytes <= gpu->memory / 6;
    return fits && ggml_gallocr_alloc_graph(gpu->allocator, graph) ? NULL : GK_NO_ROOM;
}
