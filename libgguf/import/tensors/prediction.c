/* Layers for multi-token prediction, which draft the tokens after the next one and do not change the model's own
 * logits. They are counted among the tensors, since transformers saves a model without them and keeps their number in
 * the configuration. */
#include "libgguf/import/import.h"

#include <stdio.h>

const gk_tensor_map gk_prediction_tensors[] = {
    {.from = "layers.{layer}.eh_proj", .to = "nextn.eh_proj"},
    {.from = "layers.{layer}.enorm", .to = "nextn.enorm"},
    {.from = "layers.{layer}.hnorm", .to = "nextn.hnorm"},
    {.from = "layers.{layer}.embed_tokens", .to = "nextn.embed_tokens"},
    {.from = "layers.{layer}.shared_head.head", .to = "nextn.shared_head_head"},
    {.from = "layers.{layer}.shared_head.norm", .to = "nextn.shared_head_norm"},
    {0},
};

/* Returns the number of the layer after the last prediction layer. */
static uint32_t find_end(const gk_import *job)
{
    uint32_t layer = job->hparams.n_layers;
    for (char pattern[64]; layer < GK_MAX_LAYERS; layer++) {
        snprintf(pattern, sizeof pattern, "layers.%u.eh_proj.*", layer);
        if (gk_has_stored(job, pattern))
            continue;
        snprintf(pattern, sizeof pattern, "mtp.layers.%u.eh_proj.*", layer - job->hparams.n_layers);
        if (!gk_has_stored(job, pattern))
            break;
    }
    return layer;
}

gk_status gk_keep_prediction_layers(gk_import *job, gk_error *err)
{
    const uint32_t end = find_end(job);
    if (end == job->hparams.n_layers)
        return GK_OK;
    GK_TRY(gk_metadata_set_count(job, "block_count", end, err));
    return gk_metadata_set_count(job, "nextn_predict_layers", end - job->hparams.n_layers, err);
}

gk_status gk_drop_prediction_layers(gk_import *job, gk_error *err)
{
    (void)err;
    size_t count = gk_leave_out(job, "mtp*");
    for (uint32_t layer = job->hparams.n_layers, end = find_end(job); layer < end; layer++) {
        char pattern[64];
        snprintf(pattern, sizeof pattern, "layers.%u.*", layer);
        count += gk_leave_out(job, pattern);
    }
    if (count > 0)
        gk_folder_warn(
            job->folder, "",
            "the output lacks the %zu tensor%s of the prediction layers, which only speculative decoding uses",
            GK_COUNTED(count));
    return GK_OK;
}
