/* Which device gets each layer, and each tensor. */
#include "libgguf/base/error.h"
#include "libgguf/place/placement.h"

#include <stdlib.h>

/* The rows that SYCL's kernels take at once, for most types. */
#define ROW_UNIT 128

static uint32_t slot_of(const gk_placement *p, const gk_load *load)
{
    if (load->use.tensor_class == GK_CLASS_INPUT ||
        (gk_is_cache(load->pool) && (p->options.flags & GK_PLACE_KV_ON_CPU)))
        return GK_CPU_SLOT;
    return load->use.tensor_class == GK_CLASS_OUTPUT ? p->n_layers : (uint32_t)load->use.layer;
}

static gk_cut cut_of(const gk_placement *p, const gk_load *load)
{
    const gk_tensor *tensor = load->tensor;
    if (p->mode == GK_SPLIT_TENSOR)
        return gk_cut_of(p->model, &p->hparams, tensor->name, tensor->shape, p->n_gpus);
    const bool is_matrix = load->use.op == GK_OP_MUL_MAT && tensor->shape[2] == 1 && tensor->shape[3] == 1;
    if (!p->cuts || !is_matrix || gk_is_cache(load->pool))
        return (gk_cut){.axis = GK_MIRRORED};
    return (gk_cut){.axis = 1, .n_segments = 1, .segments = {{tensor->shape[1], ROW_UNIT, 0}}};
}

gk_status gk_prepare_loads(gk_placement *p, gk_error *err)
{
    bool moves_experts = false;
    for (gk_load *load = p->loads; load < p->loads + p->n_loads; load++) {
        load->slot = slot_of(p, load);
        load->cut = cut_of(p, load);
        p->caveats[GK_CAVEAT_GUESS] |= load->use.is_guess;
        moves_experts |= load->expert_layer >= 0 && load->expert_layer < p->choice.cpu_moe;
    }
    p->caveats[GK_CAVEAT_IDLE_CPU_MOE] = p->choice.cpu_moe > 0 && !moves_experts;
    p->slots = malloc((size_t)p->n_layers + 1);
    return p->slots ? GK_OK : gk_fail_memory(err);
}

/* Gives each slot a device. Shares divide the slots, not the bytes. The arithmetic is in float32, as llama.cpp's is,
 * because wider arithmetic would move some layers. */
static void assign_slots(gk_placement *p)
{
    const uint32_t n_offloaded = p->choice.gpu_layers;
    const uint32_t first = p->n_layers + 1 - n_offloaded;
    float total = 0;
    for (size_t i = 0; i < p->n_gpus; i++)
        total += p->choice.shares[i];

    size_t gpu = 0;
    float so_far = p->choice.shares[0];
    for (uint32_t slot = 0; slot <= p->n_layers; slot++) {
        if (slot < first) {
            p->slots[slot] = GK_ON_CPU;
        } else if (p->mode == GK_SPLIT_TENSOR) {
            p->slots[slot] = GK_ON_ALL_GPUS;
        } else if (p->mode == GK_SPLIT_NONE) {
            p->slots[slot] = (uint8_t)(GK_ON_FIRST_GPU + p->options.main_gpu);
        } else {
            while (gpu + 1 < p->n_gpus && so_far / total <= (float)(slot - first) / (float)n_offloaded)
                so_far += p->choice.shares[++gpu];
            p->slots[slot] = (uint8_t)(GK_ON_FIRST_GPU + gpu);
        }
    }
}

static bool can_run(const gk_placement *p, uint8_t device, const gk_load *load)
{
    if (load->use.op != GK_OP_MUL_MAT && load->use.op != GK_OP_MUL_MAT_ID)
        return true;
    for (size_t i = GK_ON_FIRST_GPU; i <= p->n_gpus; i++)
        if ((device == i || device == GK_ON_ALL_GPUS) && !gk_device_multiplies(&p->devices[i], load->tensor->type))
            return false;
    return true;
}

/* Under -sm row a matrix stays whole if its layer's GPU would get none of it. */
static bool is_cut_by_rows(const gk_placement *p, uint8_t device, const gk_load *load)
{
    if (p->mode != GK_SPLIT_ROW || device == GK_ON_CPU || load->cut.axis == GK_MIRRORED)
        return false;
    uint64_t lengths[GK_MAX_GPUS];
    gk_cut_lengths(&load->cut, p->choice.shares, p->n_gpus, lengths);
    return lengths[device - GK_ON_FIRST_GPU] > 0;
}

static uint8_t device_of(gk_placement *p, const gk_load *load)
{
    if (load->pool == GK_POOL_PROJECTOR)
        return gk_projector_device(p);
    if (load->use.op == GK_OP_NONE)
        return GK_ON_NONE;
    if (gk_is_cache(load->pool) && load->is_copy &&
        (load->slot == GK_CPU_SLOT || p->slots[load->slot] == p->slots[load->copied_slot]))
        return GK_ON_NONE;
    const bool is_cpu_expert = load->expert_layer >= 0 && load->expert_layer < p->choice.cpu_moe;
    if (load->forced != GK_ON_NONE && (load->forced_first || !is_cpu_expert))
        return load->forced;
    if (is_cpu_expert || load->slot == GK_CPU_SLOT)
        return GK_ON_CPU;
    const uint8_t device = p->slots[load->slot];
    if (!can_run(p, device, load)) {
        p->caveats[GK_CAVEAT_CPU_TYPE] = true;
        return GK_ON_CPU;
    }
    return is_cut_by_rows(p, device, load) ? GK_ON_ALL_GPUS : device;
}

gk_status gk_assign(gk_placement *p, gk_error *err)
{
    uint32_t *held_by = calloc(gk_model_tensor_count(p->model) + 1, sizeof *held_by); /* a bit for each device */
    if (!held_by)
        return gk_fail_memory(err);
    assign_slots(p);
    p->caveats[GK_CAVEAT_CPU_TYPE] = false;
    for (gk_load *load = p->loads; load < p->loads + p->n_loads; load++) {
        load->device = device_of(p, load);
        if (!gk_is_model_weight(load->pool))
            continue;
        uint32_t *holders = &held_by[load->tensor->index];
        const uint32_t bit = UINT32_C(1) << load->device;
        if (*holders & bit)
            load->device = GK_ON_NONE;
        *holders |= bit;
        load->pool = load->device == GK_ON_ALL_GPUS ? GK_POOL_CUT_WEIGHTS : GK_POOL_WEIGHTS;
    }
    free(held_by);
    GK_TRY(gk_pack(p, err));
    gk_count_compute(p);
    return GK_OK;
}
