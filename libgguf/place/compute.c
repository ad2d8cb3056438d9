/* An estimate of each device's compute buffer, which holds the intermediate results of one micro-batch.
 *
 * ggml reuses the memory of a result once it has been read. So a buffer holds the graph's inputs, and after them the
 * largest stage that runs on its device: a layer's attention, a layer's FFN, or the logits. The sizes of the stages
 * come from the shapes of their matrices. The constants were read from the allocations of llama.cpp at commit f5e6915,
 * and tests/oracle/test_place_memory.py compares the results with it. Sizes are doubles, which no key can overflow. */
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/place/placement.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#define FLOAT_BYTES 4.0
#define HALF_BYTES 2.0
#define INDEX_BYTES 8.0

/* A recurrent layer holds its projections, the input and the output of their convolution, and the scan's result. */
#define RECURRENT_COPIES 2.5

/* A GPU that copies each layer's K and V from the CPU is often left with a gap as large as one of them. */
#define CACHE_COPIES 1.5

enum {
    PIPELINE_COPIES = 4, /* of every input, when several GPUs work on successive micro-batches */
    STREAM_COPIES = 4,   /* of each stream of a hyper-connection */
};

/* How many copies of the micro-batch's embeddings a device holds, beside its largest stage. */
typedef struct embedding_copies {
    double cpu, first_gpu, later_gpu;
} embedding_copies;
static const embedding_copies usual_copies = {4, 4, 3};
static const embedding_copies pipeline_copies = {10, 16, 11};

typedef struct stage {
    double n_bytes;

    /* The rest depend on the assignment. */
    uint32_t runners;     /* a bit for each device */
    double copied_weight; /* the largest that the first GPU copies from the CPU */
} stage;

typedef struct slot_work {
    double projected; /* floats for each token, from the matrices of attention or of a recurrent mixer */
    double dense;     /* likewise from a dense FFN, or the logits */
    double routed[3]; /* likewise for each expert that is used: up and gate, their product, and the result */
    double cache;     /* these are bytes */
    double widened;   /* the cache as F16, if it has another type */
    double state;
    stage mixer, ffn; /* the logits count as an FFN */
} slot_work;

typedef struct gk_work {
    double embeddings; /* bytes of one copy */
    double inputs;     /* bytes of the masks, and of other inputs that every layer may read */
    double n_outputs;
    slot_work slots[];
} gk_work;

static uint32_t slot_of(const gk_placement *p, const gk_load *load)
{
    return load->use.layer < 0 ? p->n_layers : (uint32_t)load->use.layer;
}

static bool is_in_ffn(const gk_load *load)
{
    return load->use.layer < 0 || load->use.op == GK_OP_MUL_MAT_ID ||
           gk_name_has(gk_name_in_layer(load->tensor->name), "^ffn_");
}

static void measure_load(gk_placement *p, const gk_load *load)
{
    if (load->use.tensor_class == GK_CLASS_INPUT || load->use.op == GK_OP_NONE)
        return;
    const gk_tensor *tensor = load->tensor;
    slot_work *slot = &p->work->slots[slot_of(p, load)];
    const char *name = gk_name_in_layer(tensor->name);
    const double n_columns = (double)tensor->shape[0];
    const double n_rows = (double)tensor->shape[1];
    const bool is_down = gk_name_has(name, "^ffn_down");
    if (load->pool == GK_POOL_STATE) {
        slot->state += (double)tensor->n_bytes;
    } else if (load->pool == GK_POOL_CACHE || load->pool == GK_POOL_SLIDING_CACHE) {
        slot->cache += (double)tensor->n_bytes;
        slot->widened += tensor->type == GK_TYPE_F16 ? 0 : HALF_BYTES * (double)tensor->n_weights;
    } else if (load->use.op == GK_OP_MUL_MAT_ID) {
        slot->routed[is_down ? 2 : 0] += n_rows;
        slot->routed[1] += is_down ? n_columns : 0;
    } else if (load->use.op != GK_OP_MUL_MAT) {
        return;
    } else if (load->use.layer < 0) {
        slot->dense = fmax(slot->dense, n_rows);
    } else if (is_in_ffn(load)) {
        slot->dense += is_down ? n_columns : n_rows;
    } else if (!gk_name_has(name, "^attn_output") && !gk_name_has(name, "^ssm_out")) {
        slot->projected += n_rows * (double)tensor->shape[2];
    }
}

/* How many tokens a token of the layer can attend to. Without a cache, those of the micro-batch. */
static double cells_of(const gk_placement *p, const gk_layer_hparams *layer)
{
    if (p->hparams.arch->traits & GK_ARCH_NO_KV)
        return (double)p->micro_batch;
    return (double)gk_stream_cells(p, layer->kind == GK_LAYER_SLIDING ? GK_CACHE_WINDOW : GK_CACHE_CONTEXT);
}

/* Returns the bytes for each token that the architecture's rows of one kind give a slot. */
static double sum_rows(const gk_placement *p, uint32_t slot, gk_memory_kind kind)
{
    const gk_memory *memory = p->hparams.arch->memory;
    const bool is_for_pairs = kind == GK_MEMORY_PAIR_WORK || kind == GK_MEMORY_PAIR_INPUT;
    double sum = 0;
    for (const gk_memory_row *row = memory ? memory->rows : NULL; row && row->length; row++) {
        if (row->kind != kind)
            continue;
        uint64_t n_cells;
        const double length = (double)gk_memory_length(p, row, slot, &n_cells);
        sum += length * (is_for_pairs ? (double)n_cells : 1);
    }
    return sum;
}

static bool attends(const gk_layer_hparams *layer)
{
    return layer->kind != GK_LAYER_RECURRENT && layer->n_kv_heads > 0;
}

static void measure_layer(gk_placement *p, uint32_t index, double n_streams)
{
    const gk_layer_hparams *layer = gk_placed_layer(p, index);
    slot_work *slot = &p->work->slots[index];
    const double n_tokens = (double)p->micro_batch;

    const double head = (double)layer->key_length + (gk_has_values(p) ? layer->value_length : 0);
    const double heads = attends(layer) ? layer->n_heads * (head + (p->has_flash ? 0 : cells_of(p, layer))) : 0;
    const double pairs = sum_rows(p, index, GK_MEMORY_PAIR_WORK) + n_tokens * sum_rows(p, index, GK_MEMORY_BATCH_WORK);
    const double mixer = FLOAT_BYTES * slot->projected * (slot->state > 0 ? RECURRENT_COPIES : 1) +
                         fmax(FLOAT_BYTES * heads + pairs, sum_rows(p, index, GK_MEMORY_TOKEN_WORK));
    const double streams = STREAM_COPIES * n_streams * p->work->embeddings;
    slot->mixer.n_bytes = streams + n_tokens * mixer + 2 * slot->state;

    /* The experts' results take the place of their up and gate projections, if they fit there. */
    const double *routed = slot->routed;
    const double expert = routed[0] + routed[1] + (routed[2] > routed[0] ? routed[2] : 0);
    const double ffn = fmax(slot->dense, expert * (double)gk_max(layer->n_experts_used, 1));
    slot->ffn.n_bytes = streams + n_tokens * FLOAT_BYTES * ffn;
}

static double measure_inputs(const gk_placement *p)
{
    double masks[2] = {0}; /* of the whole context, and of a window */
    double others = 0;
    double value_row = 0;
    for (uint32_t i = 0; i < p->n_layers; i++) {
        const gk_layer_hparams *layer = gk_placed_layer(p, i);
        if (attends(layer) && gk_layer_runs(p, i))
            masks[layer->kind == GK_LAYER_SLIDING] = cells_of(p, layer);
        if (gk_has_values(p) && layer->cache != GK_CACHE_NONE)
            value_row = fmax(value_row, (double)layer->n_kv_heads * layer->value_length);
        others = fmax(others, sum_rows(p, i, GK_MEMORY_TOKEN_INPUT) + sum_rows(p, i, GK_MEMORY_PAIR_INPUT));
    }
    /* Without flash attention, each value has its own index into the transposed cache. */
    const double indices = p->has_flash ? 0 : INDEX_BYTES * value_row * ((masks[0] > 0) + (masks[1] > 0));
    const double cell_lists = p->n_streams < p->n_sequences ? FLOAT_BYTES * (double)p->n_sequences : 0;
    return (double)p->micro_batch * (indices + others) +
           (masks[0] + masks[1]) * ((double)p->micro_batch * (p->has_flash ? HALF_BYTES : FLOAT_BYTES) + cell_lists);
}

static double count_outputs(const gk_placement *p)
{
    const uint32_t pooling = gk_hparam_or(&(gk_outline){.model = p->model}, "pooling_type", 0);
    const bool pools =
        p->options.pooling ? strcasecmp(p->options.pooling, "none") != 0 : pooling > 0 && pooling < UINT32_MAX;
    if (p->options.flags & GK_PLACE_EMBEDDINGS)
        return pools ? 0 : (double)p->micro_batch;
    return (double)gk_min(p->micro_batch, p->options.flags & GK_PLACE_SERVER ? p->n_sequences : UINT64_MAX);
}

gk_status gk_prepare_compute(gk_placement *p, gk_error *err)
{
    if (p->context == 0)
        return GK_OK;
    gk_work *work = p->work = calloc(1, sizeof *work + ((size_t)p->n_layers + 1) * sizeof *work->slots);
    if (!work)
        return gk_fail_memory(err);
    const gk_outline outline = {.model = p->model};
    const double n_streams = gk_hparam_or(&outline, "hyper_connection.count", 0);
    work->embeddings = FLOAT_BYTES * p->hparams.width * (double)p->micro_batch;
    work->inputs = measure_inputs(p);
    work->n_outputs = count_outputs(p);
    for (const gk_load *load = p->loads; load < p->loads + p->n_loads; load++)
        measure_load(p, load);
    for (uint32_t i = 0; i < p->n_layers; i++)
        if (gk_layer_runs(p, i))
            measure_layer(p, i, n_streams);
    work->slots[p->n_layers].ffn.n_bytes = FLOAT_BYTES * work->slots[p->n_layers].dense * work->n_outputs;
    return GK_OK;
}

/* ---- Under an assignment ---- */

/* For a large batch, the first GPU copies what it needs from the CPU and does the CPU's work. */
static bool takes_over(const gk_placement *p, uint32_t slot)
{
    const double batch = slot == p->n_layers ? p->work->n_outputs : (double)p->micro_batch;
    return p->n_gpus > 0 && !p->choice.leaves_gpus && !(p->options.flags & GK_PLACE_NO_OP_OFFLOAD) &&
           batch >= GK_OFFLOAD_BATCH;
}

static uint8_t first_gpu(const gk_placement *p)
{
    if (p->mode == GK_SPLIT_TENSOR)
        return GK_ON_ALL_GPUS;
    return (uint8_t)(GK_ON_FIRST_GPU + (p->mode == GK_SPLIT_NONE ? p->options.main_gpu : 0));
}

static void find_runners(gk_placement *p)
{
    for (slot_work *slot = p->work->slots; slot <= p->work->slots + p->n_layers; slot++) {
        slot->mixer = (stage){.n_bytes = slot->mixer.n_bytes};
        slot->ffn = (stage){.n_bytes = slot->ffn.n_bytes};
    }
    for (const gk_load *load = p->loads; load < p->loads + p->n_loads; load++) {
        const bool multiplies = load->use.op == GK_OP_MUL_MAT || load->use.op == GK_OP_MUL_MAT_ID;
        if (load->use.tensor_class == GK_CLASS_INPUT || !(multiplies || gk_is_cache(load->pool)))
            continue;
        const uint32_t index = slot_of(p, load);
        stage *part = is_in_ffn(load) ? &p->work->slots[index].ffn : &p->work->slots[index].mixer;
        uint8_t runner = load->device == GK_ON_NONE ? p->slots[index] : load->device;
        if (runner == GK_ON_CPU && load->pool != GK_POOL_STATE && !multiplies)
            runner = p->slots[index] == GK_ON_CPU && takes_over(p, index) ? first_gpu(p) : p->slots[index];
        if (runner == GK_ON_CPU && multiplies && takes_over(p, index) &&
            gk_device_multiplies(&p->devices[GK_ON_FIRST_GPU], load->tensor->type)) {
            runner = first_gpu(p);
            part->copied_weight = fmax(part->copied_weight, (double)load->tensor->n_bytes);
        }
        part->runners |= UINT32_C(1) << runner;
    }
}

static bool runs(const stage *part, size_t device)
{
    return part->runners & (UINT32_C(1) << device | (device == GK_ON_CPU ? 0 : UINT32_C(1) << GK_ON_ALL_GPUS));
}

static bool is_first_gpu(const gk_placement *p, size_t device)
{
    return device != GK_ON_CPU && (p->mode == GK_SPLIT_TENSOR || device == first_gpu(p));
}

/* Returns the bytes of the larger of a slot's stages that run on the device, or 0. */
static double stage_on(const gk_placement *p, uint32_t index, size_t device)
{
    const slot_work *slot = &p->work->slots[index];
    const bool is_cache_on_cpu = p->slots[index] == GK_ON_CPU || (p->options.flags & GK_PLACE_KV_ON_CPU);
    const double copied_cache = device != GK_ON_CPU && is_cache_on_cpu ? slot->cache : 0;
    const double copies_weights = is_first_gpu(p, device);
    const double widened = p->has_flash && p->devices[device].kind->widens_cache ? slot->widened : 0;
    const double mixer =
        slot->mixer.n_bytes + widened + fmax(copies_weights * slot->mixer.copied_weight, CACHE_COPIES * copied_cache);
    const double ffn = slot->ffn.n_bytes +
                       copies_weights * (slot->ffn.copied_weight + fmin(slot->ffn.copied_weight, copied_cache) / 2);
    if (index < p->n_layers && !gk_layer_runs(p, index))
        return 0;
    return fmax(runs(&slot->mixer, device) ? mixer : 0, runs(&slot->ffn, device) ? ffn : 0);
}

static bool is_pipelined(const gk_placement *p)
{
    const bool has_overrides =
        (p->options.overrides && p->options.overrides[0]) || p->choice.cpu_moe > 0 || p->options.cpu_ffn > 0;
    return p->n_gpus > 1 && p->mode == GK_SPLIT_LAYER && p->choice.gpu_layers > p->n_layers && !has_overrides &&
           !(p->options.flags & GK_PLACE_KV_ON_CPU);
}

static double estimate(const gk_placement *p, size_t device)
{
    const gk_work *work = p->work;
    double layers = 0;
    double logits = stage_on(p, p->n_layers, device);
    for (uint32_t i = 0; i < p->n_layers; i++)
        layers = fmax(layers, stage_on(p, i, device));
    if (device != GK_ON_CPU && layers == 0)
        return logits > 0 ? logits + 2 * work->embeddings : 0;

    const embedding_copies *copies = is_pipelined(p) ? &pipeline_copies : &usual_copies;
    const bool is_first = is_first_gpu(p, device) || runs(&work->slots[0].mixer, device);
    const double n_copies = device == GK_ON_CPU ? copies->cpu + (layers > 0)
                            : is_first          ? copies->first_gpu
                                                : copies->later_gpu;
    if (!is_pipelined(p) && logits <= work->inputs) /* they then take the place of the masks */
        logits = 0;
    return n_copies * work->embeddings + work->inputs * (is_pipelined(p) ? PIPELINE_COPIES : 1) + fmax(layers, logits);
}

void gk_count_compute(gk_placement *p)
{
    if (p->work)
        find_runners(p);
    for (size_t i = 0; i <= p->n_gpus; i++) {
        gk_placed_device *shown = &p->devices[i].shown;
        const double n_bytes = (p->work ? estimate(p, i) : 0) + (i == gk_projector_device(p) ? p->projector_work : 0);
        shown->compute_bytes = gk_min((uint64_t)fmin(n_bytes, (double)INT64_MAX), INT64_MAX - shown->used_bytes);
        shown->used_bytes += shown->compute_bytes;
    }
}
