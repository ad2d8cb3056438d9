/* The arguments that make llama.cpp repeat a placement. */
#include "libgguf/base/error.h"
#include "libgguf/place/placement.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_PLAIN_OPTIONS = 16, /* all but the overrides */
    NUMBER_BYTES = 24,
};

/* A copy that fails leaves a NULL, which gk_write_arguments() finds. */
static void add(gk_placement *p, const char *option, const char *value)
{
    p->arguments[p->n_arguments++] = strdup(option);
    if (value)
        p->arguments[p->n_arguments++] = strdup(value);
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
    bool in_order = true;
    for (size_t i = 0; i < p->n_gpus; i++) {
        const gk_device *gpu = &p->devices[GK_ON_FIRST_GPU + i];
        const int number = gk_device_number(gpu);
        if (number < 0)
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
        if (i < count)
            add(p, "-ot", p->options.overrides[i]);
    }
}

static void add_cache_type(gk_placement *p, const char *option, gk_type type)
{
    char name[NUMBER_BYTES];
    snprintf(name, sizeof name, "%s", gk_type_name(type));
    for (char *c = name; *c; c++)
        *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
    if (type != GK_TYPE_F16)
        add(p, option, name);
}

static void add_cache(gk_placement *p)
{
    add_unless_zero(p, "-c", p->context);
    /* By default llama-server takes four sequences, and a sliding layer would then cache four windows. */
    add_unless_zero(p, "-np", p->options.sequences ? p->options.sequences : p->context && p->hparams.window);
    add_unless_zero(p, "-b", p->options.batch);
    add_unless_zero(p, "-ub", p->options.micro_batch);
    add_cache_type(p, "-ctk", p->cache_types[0]);
    add_cache_type(p, "-ctv", p->cache_types[1]);
    if (p->options.flags & GK_PLACE_KV_ON_CPU)
        add(p, "-nkvo", NULL);
    if (p->options.flags & GK_PLACE_KV_UNIFIED)
        add(p, "-kvu", NULL);
    if (p->options.flags & GK_PLACE_SWA_FULL)
        add(p, "--swa-full", NULL);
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
    add_cache(p);
    for (size_t i = 0; i < p->n_arguments; i++)
        if (!p->arguments[i])
            return gk_fail_memory(err);
    return GK_OK;
}
