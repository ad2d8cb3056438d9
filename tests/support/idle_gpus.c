/* Preloaded into llama.cpp, this adds GPUs that hold tensors in host memory, accept every operation and compute
 * nothing. llama.cpp then places, schedules and allocates as it does on real ones. They have the names, the alignment
 * and the variables of Vulkan's devices on Mesa's lavapipe, and they claim to have events, as real GPUs do. */
#include "ggml-backend-impl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_GPUS = 16,
    ALIGNMENT = 16,
    OFFLOAD_BATCH = 32
};

static struct gpu {
    char name[32];
    struct ggml_backend_device device;
    struct ggml_backend_buffer_type type;
} gpus[MAX_GPUS];
static size_t n_gpus;

// clang-format off
static void free_buffer(ggml_backend_buffer_t b) { free(b->context); }
static void *base(ggml_backend_buffer_t b) { return b->context; }
static void clear(ggml_backend_buffer_t b, uint8_t value) { memset(b->context, value, b->size); }
static void set(ggml_backend_buffer_t b, struct ggml_tensor *t, const void *from, size_t at, size_t n)
{
    memcpy((char *)t->data + at, from, n);
}
static void get(ggml_backend_buffer_t b, const struct ggml_tensor *t, void *to, size_t at, size_t n)
{
    memcpy(to, (char *)t->data + at, n);
}
static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size)
{
    const struct ggml_backend_buffer_i calls = {
        .free_buffer = free_buffer, .get_base = base, .set_tensor = set, .get_tensor = get, .clear = clear};
    return ggml_backend_buffer_init(type, calls, calloc(size + 1, 1), size);
}
static const char *type_name(ggml_backend_buffer_type_t type) { return type->context; }
static size_t alignment(ggml_backend_buffer_type_t type) { return ALIGNMENT; }
static size_t max_size(ggml_backend_buffer_type_t type)
{
    const char *limit = getenv("GGML_VK_SUBALLOCATION_BLOCK_SIZE");
    return limit ? strtoull(limit, NULL, 10) : SIZE_MAX;
}

static const char *name(ggml_backend_dev_t d) { return ((struct gpu *)d->context)->name; }
static const char *backend_name(ggml_backend_t b) { return name(b->device); }
static void free_backend(ggml_backend_t b) { free(b); }
static enum ggml_status compute(ggml_backend_t b, struct ggml_cgraph *graph) { return GGML_STATUS_SUCCESS; }
static void pass_event(ggml_backend_t b, ggml_backend_event_t event) {}
static ggml_backend_t start(ggml_backend_dev_t d, const char *options)
{
    static ggml_guid guid = "idle";
    const struct ggml_backend_i calls = {.get_name = backend_name, .free = free_backend, .graph_compute = compute,
                                         .event_record = pass_event, .event_wait = pass_event};
    ggml_backend_t backend = malloc(sizeof *backend);
    *backend = (struct ggml_backend){&guid, calls, d};
    return backend;
}

static void memory(ggml_backend_dev_t d, size_t *unused, size_t *total) { *unused = *total = (size_t)1 << 40; }
static enum ggml_backend_dev_type kind(ggml_backend_dev_t d) { return GGML_BACKEND_DEVICE_TYPE_GPU; }
static void describe(ggml_backend_dev_t d, struct ggml_backend_dev_props *out)
{
    *out = (struct ggml_backend_dev_props){
        .name = name(d), .description = name(d), .type = kind(d), .caps = {.async = true, .events = true}};
    memory(d, &out->memory_free, &out->memory_total);
}
static ggml_backend_buffer_type_t type_of(ggml_backend_dev_t d) { return &((struct gpu *)d->context)->type; }
static ggml_backend_buffer_type_t host_type(ggml_backend_dev_t d) { return ggml_backend_cpu_buffer_type(); }
static bool runs(ggml_backend_dev_t d, const struct ggml_tensor *op) { return true; }
static bool holds(ggml_backend_dev_t d, ggml_backend_buffer_type_t type) { return type == type_of(d); }
static bool takes_over(ggml_backend_dev_t d, const struct ggml_tensor *op)
{
    const int64_t batch = op->op == GGML_OP_MUL_MAT ? op->ne[1] : op->op == GGML_OP_MUL_MAT_ID ? op->ne[2] : ggml_nrows(op);
    return op->op != GGML_OP_GET_ROWS && batch >= OFFLOAD_BATCH;
}

static const char *family_name(ggml_backend_reg_t family) { return "Vulkan"; }
static size_t count(ggml_backend_reg_t family) { return n_gpus; }
static ggml_backend_dev_t device_at(ggml_backend_reg_t family, size_t index) { return &gpus[index].device; }
// clang-format on

__attribute__((constructor)) static void add_gpus(void)
{
    static struct ggml_backend_reg family = {
        GGML_BACKEND_API_VERSION, {.get_name = family_name, .get_device_count = count, .get_device = device_at}};
    const struct ggml_backend_buffer_type_i type = {
        .get_name = type_name, .alloc_buffer = allocate, .get_alignment = alignment, .get_max_size = max_size};
    const struct ggml_backend_device_i device = {.get_name = name,
                                                 .get_description = name,
                                                 .get_memory = memory,
                                                 .get_type = kind,
                                                 .get_props = describe,
                                                 .init_backend = start,
                                                 .get_buffer_type = type_of,
                                                 .get_host_buffer_type = host_type,
                                                 .supports_op = runs,
                                                 .supports_buft = holds,
                                                 .offload_op = takes_over};
    n_gpus = (strlen(getenv("GGML_VK_VISIBLE_DEVICES")) + 1) / 2; /* "0,0" */
    for (size_t i = 0; i < n_gpus; i++) {
        snprintf(gpus[i].name, sizeof gpus[i].name, "Vulkan%zu", i);
        gpus[i].device = (struct ggml_backend_device){device, &family, &gpus[i]};
        gpus[i].type = (struct ggml_backend_buffer_type){type, &gpus[i].device, gpus[i].name};
    }
    ggml_backend_register(&family);
}
