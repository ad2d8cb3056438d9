#include "libgguf/base/checked.h"
#include "libgguf/base/sizes.h"
#include "libgguf/base/text.h"
#include "libgguf/place/placement.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define CONTEXT_FLAGS                                                                                                  \
    (GK_PLACE_KV_ON_CPU | GK_PLACE_KV_UNIFIED | GK_PLACE_SWA_FULL | GK_PLACE_NO_OP_OFFLOAD | GK_PLACE_EMBEDDINGS)
#define KNOWN_FLAGS (2 * GK_PLACE_SERVER - 1)

enum {
    FIT_CONTEXT = 4096,   /* the least that llama.cpp's own fit leaves */
    FIT_MARGIN = 1 << 30, /* the margin of llama.cpp's own fit */
    MARGIN_DIVISOR = 8,   /* a device under 8 GiB keeps only this fraction free instead */
    MAX_SEQUENCES = 256,  /* the rest are llama.cpp's too */
    SERVER_SEQUENCES = 4,
    DEFAULT_BATCH = 2048,
    DEFAULT_MICRO_BATCH = 512,
};

const char *gk_split_mode_name(gk_split_mode mode)
{
    static const char *const names[GK_SPLIT_COUNT] = {"none", "layer", "row", "tensor"};
    return names[mode];
}

static gk_status read_mode(gk_placement *p, gk_error *err)
{
    const char *text = p->options.split_mode ? p->options.split_mode : "layer";
    for (p->mode = GK_SPLIT_NONE; p->mode < GK_SPLIT_COUNT; p->mode++)
        if (strcasecmp(text, gk_split_mode_name(p->mode)) == 0)
            return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT, "-sm takes none, layer, row or tensor, not '%s'", text);
}

static gk_status add_device(gk_placement *p, const char *text, gk_error *err)
{
    const size_t length = strcspn(text, "=");
    gk_device *cpu = &p->devices[GK_ON_CPU];
    for (size_t i = 0; i <= p->n_gpus; i++)
        if (p->devices[i].shown.size && gk_device_is(&p->devices[i], text, length))
            return gk_fail(err, GK_ERR_ARGUMENT, "that device was given before");
    if (gk_device_is(cpu, text, length)) {
        GK_TRY(gk_device_parse(cpu, text, err));
        memcpy(cpu->name, "CPU", sizeof "CPU");
        return GK_OK;
    }
    if (p->n_gpus == GK_MAX_GPUS)
        return gk_fail(err, GK_ERR_ARGUMENT, "llama.cpp takes at most %d GPUs", GK_MAX_GPUS);
    return gk_device_parse(&p->devices[++p->n_gpus], text, err);
}

/* Applies -dev: keeps the GPUs that it names, in its order. If none was given, it names unlimited ones. */
static gk_status pick_gpus(gk_placement *p, gk_error *err)
{
    gk_device given[GK_MAX_GPUS];
    const size_t n_given = p->n_gpus;
    memcpy(given, &p->devices[GK_ON_FIRST_GPU], sizeof given);
    p->n_gpus = 0;
    p->choice.leaves_gpus = strcmp(p->options.used_devices, "none") == 0;
    for (const char *name = p->choice.leaves_gpus ? NULL : p->options.used_devices; name;) {
        const size_t length = strcspn(name, ",");
        size_t i = 0;
        while (i < n_given && !gk_device_is(&given[i], name, length))
            i++;
        bool is_repeated = false;
        for (size_t earlier = 0; earlier <= p->n_gpus; earlier++)
            is_repeated |= gk_device_is(&p->devices[earlier], name, length);
        if (length == 0 || length >= sizeof given->name || is_repeated || p->n_gpus == GK_MAX_GPUS)
            return gk_fail(err, GK_ERR_ARGUMENT, "expected none, or the names of up to %d different GPUs", GK_MAX_GPUS);
        if (n_given > 0 && i == n_given)
            return gk_fail(err, GK_ERR_ARGUMENT, "`devices` gives no size for %.*s", (int)length, name);

        gk_device *gpu = &p->devices[++p->n_gpus];
        char text[sizeof gpu->name];
        snprintf(text, sizeof text, "%.*s", (int)length, name);
        if (n_given > 0)
            *gpu = given[i];
        else
            gk_device_init(gpu, text);
        gpu->shown.name = gpu->name;
        name = name[length] ? name + length + 1 : NULL;
    }
    return GK_OK;
}

/* -fitt has one margin for all the GPUs, or one for each, in MiB. */
static gk_status read_margins(gk_placement *p, gk_error *err)
{
    const gk_place_options *options = &p->options;
    float targets[GK_MAX_GPUS];
    size_t n_targets;
    if (gk_parse_shares(options->fit_target, targets, GK_MAX_GPUS, &n_targets, err) != GK_OK)
        return gk_fail(err, GK_ERR_ARGUMENT, "-fitt takes MiB for all GPUs or for each, such as 1024,512, not '%s'",
                       options->fit_target);
    if (n_targets > 0 && (options->flags & GK_PLACE_SET_MARGIN))
        return gk_fail(err, GK_ERR_ARGUMENT, "-fitt is llama.cpp's `margin`: give only one of them");
    for (size_t i = 0; i < p->n_gpus && (options->flags & GK_PLACE_FIT); i++) {
        gk_placed_device *gpu = &p->devices[GK_ON_FIRST_GPU + i].shown;
        uint64_t margin = gk_min(gpu->size / MARGIN_DIVISOR, FIT_MARGIN);
        if (options->flags & GK_PLACE_SET_MARGIN)
            margin = options->margin;
        if (n_targets == 1 || i < n_targets) {
            const double bytes = (double)targets[n_targets == 1 ? 0 : i] * (1 << 20);
            margin = bytes < (double)gpu->size ? (uint64_t)bytes : gpu->size;
        }
        gpu->margin = gk_min(margin, gpu->size);
    }
    p->caveats[GK_CAVEAT_IDLE_MARGIN] =
        (n_targets > 0 || (options->flags & GK_PLACE_SET_MARGIN)) && !(options->flags & GK_PLACE_FIT);
    return GK_OK;
}

/* Adds unlimited GPUs if the options need some, so that `-ngl 20` alone shows how much memory that takes. */
static void imply_gpus(gk_placement *p, size_t n_shares)
{
    const gk_place_options *options = &p->options;
    const bool offloads = (options->flags & GK_PLACE_SET_GPU_LAYERS) && options->gpu_layers > 0;
    const bool wants_one =
        offloads || options->split_mode || options->cpu_ffn || (options->flags & GK_PLACE_SET_CPU_MOE);
    p->n_gpus = gk_max(n_shares, wants_one);
    if (options->main_gpu > 0)
        p->n_gpus = gk_max(p->n_gpus, gk_min(options->main_gpu, GK_MAX_GPUS - 1) + 1);
    for (size_t i = 0; i < p->n_gpus; i++) {
        char name[32];
        snprintf(name, sizeof name, "GPU%zu", i);
        gk_device_init(&p->devices[GK_ON_FIRST_GPU + i], name);
    }
}

static gk_status read_devices(gk_placement *p, gk_error *err)
{
    const gk_place_options *options = &p->options;
    const bool fits = options->flags & GK_PLACE_FIT;
    size_t n_shares;
    GK_TRY(gk_parse_shares(p->options.tensor_split, p->choice.shares, GK_MAX_GPUS, &n_shares, err));
    gk_device_init(&p->devices[GK_ON_CPU], "CPU");
    for (const char *const *text = options->devices; text && *text; text++) {
        const gk_status status = add_device(p, *text, err);
        if (status != GK_OK)
            return gk_fail_in(err, status, "`devices` '%s'", *text);
    }
    if (p->n_gpus == 0 && fits)
        return gk_fail(err, GK_ERR_ARGUMENT, "`fit` needs a GPU to fit, such as `devices` CUDA0=24GiB");
    if (options->used_devices && pick_gpus(p, err) != GK_OK)
        return gk_fail_in(err, GK_ERR_ARGUMENT, "-dev '%s'", options->used_devices);
    if (p->n_gpus == 0 && !options->used_devices)
        imply_gpus(p, n_shares);
    if (p->n_gpus > 0 && options->main_gpu >= p->n_gpus)
        return gk_fail(err, GK_ERR_ARGUMENT, "-mg %" PRIu64 ": the GPUs are numbered from 0 to %zu", options->main_gpu,
                       p->n_gpus - 1);

    bool has_shares = false;
    p->cuts = p->mode == GK_SPLIT_TENSOR || (p->mode == GK_SPLIT_ROW && p->n_gpus > 1);
    for (size_t i = 0; i < p->n_gpus; i++) {
        const gk_device *gpu = &p->devices[GK_ON_FIRST_GPU + i];
        has_shares |= p->choice.shares[i] > 0;
        p->cuts &= p->mode == GK_SPLIT_TENSOR || gpu->kind->cuts_rows;
    }
    for (size_t i = 0; i < p->n_gpus && !has_shares; i++) {
        const uint64_t size = p->devices[GK_ON_FIRST_GPU + i].shown.size;
        p->choice.shares[i] = size && p->mode != GK_SPLIT_TENSOR ? (float)size : 1;
    }
    if (!has_shares)
        p->options.tensor_split = NULL; /* zeros ask for the default */

    p->caveats[GK_CAVEAT_ROWS] = p->cuts && p->mode == GK_SPLIT_ROW;
    p->caveats[GK_CAVEAT_IDLE_SHARES] = n_shares > 0 && p->mode == GK_SPLIT_NONE;
    p->caveats[GK_CAVEAT_SPARE_SHARES] = n_shares > p->n_gpus;
    p->caveats[GK_CAVEAT_IDLE_MAIN_GPU] = options->main_gpu > 0 && p->mode != GK_SPLIT_NONE;
    return read_margins(p, err);
}

/* Some architectures run a range of layers several times. */
static void count_loops(gk_placement *p)
{
    const gk_outline outline = {.model = p->model};
    const gk_quant_rules *rules = &p->hparams.arch->quant;
    const uint64_t n_passes = rules->loop_count ? gk_hparam_or(&outline, rules->loop_count, 1) : 1;
    const uint32_t start = rules->loop_start ? gk_hparam_or(&outline, rules->loop_start, 0) : 0;
    const uint32_t end = rules->loop_end ? gk_hparam_or(&outline, rules->loop_end, 0) : p->n_stored_layers;
    p->n_layers = p->n_stored_layers + rules->extra_layers;
    if (n_passes < 2 || start >= end || end > p->n_stored_layers)
        return;
    const uint64_t count = p->n_layers + (n_passes - 1) * (end - start);
    p->caveats[GK_CAVEAT_MANY_LAYERS] |= count > GK_MAX_LAYERS;
    p->n_layers = (uint32_t)gk_min(count, gk_max(p->n_layers, GK_MAX_LAYERS));
    p->loop_start = start;
    p->loop_length = end - start;
}

/* A layer has at least one tensor, which bounds the work that a damaged count can cause. */
static gk_status count_layers(gk_placement *p, gk_error *err)
{
    const gk_outline outline = {.model = p->model};
    const size_t n_tensors = gk_model_tensor_count(p->model);
    uint64_t count = gk_value_uint_or(gk_model_arch_value(p->model, "block_count"), 0);
    gk_hparams_of(&outline, &p->hparams);
    if (count == 0) {
        p->caveats[GK_CAVEAT_NO_LAYERS] = true;
        for (size_t i = 0; i < n_tensors; i++)
            count = gk_max(count, (uint64_t)(gk_use_of(gk_model_tensor(p->model, i)->name, 1).layer + 2));
        count -= count > 0;
    }
    if (count > gk_max(gk_min(n_tensors, INT32_MAX), GK_MAX_LAYERS))
        return gk_fail(err, GK_ERR_FORMAT, "%s: its %s gives it %" PRIu64 " layers, but it has only %zu tensors",
                       gk_model_shard_path(p->model, 0),
                       p->caveats[GK_CAVEAT_NO_LAYERS] ? "last layer's number" : "block_count", count, n_tensors);
    p->n_stored_layers = (uint32_t)count;
    p->caveats[GK_CAVEAT_MANY_LAYERS] = count > GK_MAX_LAYERS;
    count_loops(p);
    return GK_OK;
}

static gk_status read_cache_type(const char *option, const char *name, gk_type *out, gk_error *err)
{
    static const gk_type allowed[] = {GK_TYPE_F32,  GK_TYPE_F16,  GK_TYPE_BF16, GK_TYPE_F8_E4M3, GK_TYPE_Q8_0,
                                      GK_TYPE_Q4_0, GK_TYPE_Q4_1, GK_TYPE_Q5_0, GK_TYPE_Q5_1,    GK_TYPE_IQ4_NL};
    const bool is_type = gk_type_from_name(name ? name : "F16", out);
    for (size_t i = 0; is_type && i < GK_COUNT_OF(allowed); i++)
        if (*out == allowed[i])
            return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT,
                   "%s takes f32, f16, bf16, f8_e4m3, q8_0, q4_0, q4_1, q5_0, q5_1 or iq4_nl, not '%s'", option, name);
}

static gk_status read_words(gk_placement *p, gk_error *err)
{
    const char *flash = p->options.flash_attention ? p->options.flash_attention : "auto";
    const bool is_off = gk_is_listed(gk_text_of(flash), "off disabled false 0", true);
    if (!is_off && !gk_is_listed(gk_text_of(flash), "on enabled true 1 auto -1", true))
        return gk_fail(err, GK_ERR_ARGUMENT, "-fa takes on, off or auto, not '%s'", flash);
    p->allows_flash = !is_off;
    p->has_flash = !is_off && !gk_memory_has(p->hparams.arch, GK_MEMORY_NO_FLASH);
    if (p->options.load_mode &&
        !gk_is_listed(gk_text_of(p->options.load_mode), "auto none mmap mlock mmap+mlock dio", true))
        return gk_fail(err, GK_ERR_ARGUMENT, "-lm takes auto, none, mmap, mlock, mmap+mlock or dio, not '%s'",
                       p->options.load_mode);
    const char *pooling = p->options.pooling;
    if (pooling && !gk_is_listed(gk_text_of(pooling), "none mean cls last rank", true))
        return gk_fail(err, GK_ERR_ARGUMENT, "`pooling` takes none, mean, cls, last or rank, not '%s'", pooling);
    p->caveats[GK_CAVEAT_IDLE_POOLING] = pooling && !(p->options.flags & GK_PLACE_EMBEDDINGS);
    return GK_OK;
}

static void count_sequences(gk_placement *p)
{
    gk_place_options *options = &p->options;
    if ((options->flags & GK_PLACE_SERVER) && options->sequences == 0) {
        options->sequences = SERVER_SEQUENCES;
        options->flags |= GK_PLACE_KV_UNIFIED;
    }
    p->n_sequences = gk_max(options->sequences, 1);
    const bool shares =
        (options->flags & GK_PLACE_KV_UNIFIED) && !gk_memory_has(p->hparams.arch, GK_MEMORY_OWN_STREAMS);
    p->n_streams = shares ? 1 : p->n_sequences;
    const uint64_t batch = gk_min(p->context, options->batch ? options->batch : DEFAULT_BATCH);
    p->micro_batch = gk_min(batch, options->micro_batch ? options->micro_batch : DEFAULT_MICRO_BATCH);
}

static gk_status read_context(gk_placement *p, gk_error *err)
{
    const gk_place_options *options = &p->options;
    const uint32_t trained = p->hparams.context;
    GK_TRY(read_cache_type("-ctk", options->cache_type_k, &p->cache_types[0], err));
    GK_TRY(read_cache_type("-ctv", options->cache_type_v, &p->cache_types[1], err));
    if (options->sequences > MAX_SEQUENCES)
        return gk_fail(err, GK_ERR_ARGUMENT, "-np %" PRIu64 ": llama.cpp takes at most %d sequences",
                       options->sequences, MAX_SEQUENCES);
    if (options->context == GK_PLACE_ALL && trained == 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it has no context_length, so -c needs a length other than 0",
                       gk_model_shard_path(p->model, 0));

    p->context = options->context == GK_PLACE_ALL ? trained : options->context;
    if (p->context == 0 && (options->flags & GK_PLACE_FIT))
        p->context = trained ? gk_min(trained, FIT_CONTEXT) : FIT_CONTEXT;
    if (p->context == 0 && (options->flags & GK_PLACE_SERVER))
        p->context = trained;
    if (gk_max(p->context, gk_max(options->batch, options->micro_batch)) > UINT32_MAX)
        return gk_fail(err, GK_ERR_ARGUMENT, "-c, -b and -ub must fit in 32 bits");
    p->caveats[GK_CAVEAT_IDLE_CACHE] =
        p->context == 0 && ((options->flags & CONTEXT_FLAGS) || options->flash_attention || options->cache_type_k ||
                            options->cache_type_v || options->sequences || options->batch || options->micro_batch);
    count_sequences(p);
    return GK_OK;
}

gk_status gk_read_request(gk_placement *p, gk_error *err)
{
    const gk_place_options *options = &p->options;
    if (options->flags & ~(uint64_t)KNOWN_FLAGS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "a flag is set that this release of ggufkit lacks");
    const gk_arch *kind = gk_companion_of(&(gk_outline){.model = p->model});
    if (kind)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: this is %s, and no model; name the model that it goes with%s",
                       gk_model_shard_path(p->model, 0), kind->companion,
                       kind->name ? ", and give this file to `mmproj`" : "");
    GK_TRY(read_mode(p, err));
    GK_TRY(read_devices(p, err));
    GK_TRY(count_layers(p, err));

    const uint64_t gpu_layers = options->flags & GK_PLACE_SET_GPU_LAYERS ? options->gpu_layers : GK_PLACE_ALL;
    p->choice.gpu_layers = p->n_gpus ? (uint32_t)gk_min(gpu_layers, p->n_layers + 1) : 0;
    p->choice.cpu_moe = options->flags & GK_PLACE_SET_CPU_MOE ? (uint32_t)gk_min(options->cpu_moe, p->n_layers) : 0;
    GK_TRY(read_words(p, err));
    return read_context(p, err);
}
