/* A projector, which llama.cpp loads whole on its first GPU, whatever -ngl says. */
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/container/keys.h"
#include "libgguf/place/placement.h"

#include <ggufkit/check.h>

#include <math.h>

enum {
    CHANNELS = 3,
    EMBEDDING_COPIES = 4, /* that a layer holds beside its largest stage */
};

static double key_or(const gk_model *projector, const char *key, uint64_t fallback)
{
    return (double)gk_value_uint_or(gk_model_find_value(projector, key), fallback);
}

/* The stages are those of compute.c, for all the patches of one image. */
static double estimate_work(const gk_placement *p, const gk_model *projector)
{
    const double n_patches = (double)gk_reserved_patches(projector);
    const double patch = key_or(projector, "clip.vision.patch_size", 0);
    const double width = key_or(projector, "clip.vision.embedding_length", 0);
    const double n_heads = key_or(projector, "clip.vision.attention.head_count", 0);
    const bool is_gated = gk_model_find_tensor(projector, "v.blk.0.ffn_gate.weight");
    const double ffn = key_or(projector, "clip.vision.feed_forward_length", 0) * (is_gated ? 3 : 1);
    const double attention = EMBEDDING_COPIES * width + (p->allows_flash ? 0 : n_heads * n_patches);

    /* A mask for windows comes as F32. Flash attention keeps only its copy as F16. */
    const double mask = key_or(projector, "clip.vision.n_wa_pattern", 0) > 0 ? n_patches : 0;
    const double held = CHANNELS * patch * patch + EMBEDDING_COPIES * width + (p->allows_flash ? mask / 2 : mask);
    return sizeof(float) * n_patches * (held + fmax(mask, fmax(ffn, attention)));
}

gk_status gk_add_projector(gk_placement *p, gk_findings *findings, gk_error *err)
{
    const gk_model *projector = p->options.projector;
    const bool is_on_cpu = p->options.flags & GK_PLACE_PROJECTOR_ON_CPU;
    p->caveats[GK_CAVEAT_IDLE_PROJECTOR] = !projector && is_on_cpu;
    if (!projector)
        return GK_OK;
    const gk_arch *kind = gk_companion_of(&(gk_outline){.model = projector});
    if (!kind || !kind->name)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it is no projector, so `mmproj` cannot take it",
                       gk_model_shard_path(projector, 0));
    if (p->hparams.width)
        GK_TRY(gk_check_base(projector, p->model, findings, err));

    GK_TRY(gk_retype(&projector, p->options.projector_types, &p->retyped_projector, err));
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(projector, i)); i++) {
        const gk_load load = {.tensor = tensor,
                              .use = {GK_CLASS_INPUT, GK_NO_LAYER, GK_OP_GET_ROWS, false},
                              .pool = GK_POOL_PROJECTOR,
                              .cut.axis = GK_MIRRORED,
                              .expert_layer = GK_NO_LAYER};
        GK_TRY(gk_add_load(p, load, err));
    }
    bool has_sound = false;
    gk_value_bool(gk_model_find_value(projector, "clip.has_audio_encoder"), &has_sound);
    p->caveats[GK_CAVEAT_AUDIO] = has_sound;
    p->projector_work = estimate_work(p, projector);
    return GK_OK;
}
