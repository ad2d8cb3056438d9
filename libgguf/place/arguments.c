/* The arguments that make llama.cpp repeat a placement. */
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/place/placement.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_PLAIN_OPTIONS = 25, /* all but the overrides */
    NUMBER_BYTES = 24,
};

/* A copy that fails leaves a NULL, which gk_write_arguments() finds. */
static void add(gk_placement *p, const char *option, const char *value)
{
    p->arguments[p->n_arguments++] = strdup(option);
    if (value)
        p->arguments[p->n_arguments++] = strdup(value);
}

/* llama.cpp takes its words only in lower case. A NULL word adds nothing. */
static void add_word(gk_placement *p, const char *option, const char *word)
{
    if (!word)
        return;
    add(p, option, word);
    for (char *c = p->arguments[p->n_arguments - 1]; c && *c; c++)
        *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
}

static void add_number(gk_placement *p, const char *option, uint64_t number)
{
    char text[NUMBER_BYTES];
    snprintf(text, sizeof text, "%" PRIu64, number);
    add(p, option, text);
}

static void add_unless_zero(gk_placement *p, const char *option, uint64_t number)
{
    if (number)
        add_number(p, option, number);
}

/* llama.cpp's default shares depend on the memory that is free when it starts, so we always give -ts. */
static void add_shares(gk_placement *p)
{
    if (p->n_gpus < 2 || p->mode == GK_SPLIT_NONE || p->choice.gpu_layers == 0)
        return;
    if (p->options.tensor_split) {
        add(p, "-ts", p->options.tensor_split);
        return;
    }
    uint64_t n_slots[GK_ON_NONE] = {0};
    for (uint32_t slot = 0; slot <= p->n_layers; slot++)
        n_slots[p->slots[slot]]++;
    char text[GK_MAX_GPUS * NUMBER_BYTES];
    size_t used = 0;
    for (size_t i = 0; i < p->n_gpus; i++)
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%" PRIu64, i ? "," : "",
                                 p->cuts ? (uint64_t)p->choice.shares[i] : n_slots[GK_ON_FIRST_GPU + i]);
    add(p, "-ts", text);
}

/* Adds -dev unless the GPUs are llama.cpp's default, which is in the order of their numbers from 0. */
static void add_devices(gk_placement *p)
{
    char text[GK_MAX_GPUS * sizeof p->devices->name];
    size_t used = 0;
    bool in_order = !p->options.used_devices;
    if (p->choice.leaves_gpus) {
        add(p, "-dev", "none");
        return;
    }
    for (size_t i = 0; i < p->n_gpus; i++) {
        const gk_device *gpu = &p->devices[GK_ON_FIRST_GPU + i];
        const int number = gk_device_number(gpu);
        if (number < 0 && !p->options.used_devices)
            return;
        in_order &= (size_t)number == i;
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%s", i ? "," : "", gpu->name);
    }
    if (!in_order)
        add(p, "-dev", text);
}

static void add_overrides(gk_placement *p, size_t count)
{
    const bool is_given = (p->options.flags & GK_PLACE_SET_CPU_MOE) && p->options.cpu_moe_after < count;
    for (size_t i = 0; i <= count; i++) {
        if (i == (is_given ? p->options.cpu_moe_after : count))
            add_unless_zero(p, "-ncmoe", p->choice.cpu_moe);
        if (i == gk_min(p->options.cpu_ffn_after, count))
            add_unless_zero(p, "-ncffn", p->options.cpu_ffn);
        if (i < count)
            add(p, "-ot", p->options.overrides[i]);
    }
}

static void add_context(gk_placement *p)
{
    add_unless_zero(p, "-c", p->context);
    /* By default llama-server takes four sequences, each with its own window and its own state. */
    const bool depends_on_sequences = p->context && (p->hparams.window || p->hparams.has_state);
    add_unless_zero(p, "-np", p->options.sequences ? p->options.sequences : depends_on_sequences);
    add_unless_zero(p, "-b", p->options.batch);
    add_unless_zero(p, "-ub", p->options.micro_batch);
    for (int side = 0; side < 2; side++)
        if (p->cache_types[side] != GK_TYPE_F16)
            add_word(p, side ? "-ctv" : "-ctk", gk_type_name(p->cache_types[side]));
    add_word(p, "-fa", p->options.flash_attention);
}

static void add_switches(gk_placement *p)
{
    static const struct {
        uint64_t flag;
        const char *option;
    } switches[] = {
        {GK_PLACE_KV_ON_CPU, "-nkvo"},
        {GK_PLACE_KV_UNIFIED, "-kvu"},
        {GK_PLACE_SWA_FULL, "--swa-full"},
        {GK_PLACE_NO_OP_OFFLOAD, "--no-op-offload"},
        {GK_PLACE_PROJECTOR_ON_CPU, "--no-mmproj-offload"},
        {GK_PLACE_EMBEDDINGS, "--embeddings"},
    };
    for (size_t i = 0; i < GK_COUNT_OF(switches); i++)
        if (p->options.flags & switches[i].flag)
            add(p, switches[i].option, NULL);
}

gk_status gk_write_arguments(gk_placement *p, gk_error *err)
{
    size_t n_overrides = 0;
    while (p->options.overrides && p->options.overrides[n_overrides])
        n_overrides++;
    p->arguments = calloc(2 * (MAX_PLAIN_OPTIONS + n_overrides), sizeof *p->arguments);
    if (!p->arguments)
        return gk_fail_memory(err);

    add_devices(p);
    add_number(p, "-ngl", p->choice.gpu_layers);
    if (p->mode != GK_SPLIT_LAYER)
        add(p, "-sm", gk_split_mode_name(p->mode));
    add_unless_zero(p, "-mg", p->options.main_gpu);
    add_shares(p);
    add_overrides(p, n_overrides);
    add_context(p);
    add_switches(p);
    add_word(p, "--pooling", p->options.pooling);
    add_word(p, "-lm", p->options.load_mode);
    for (size_t i = 0; i < p->n_arguments; i++)
        if (!p->arguments[i])
            return gk_fail_memory(err);
    return GK_OK;
}
