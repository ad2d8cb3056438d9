/* The keys of a quantized model. Those that we set go last, in llama-quantize's order. */
#include "libgguf/container/shards.h"
#include "quant/budget/budget.h"
#include "quant/quantize/stages.h"

#include <stdlib.h>

#define QUANTIZATION_VERSION 2 /* ggml's GGML_QNT_VERSION */

static gk_status append_u32(gk_writer *writer, const char *key, uint32_t value, gk_error *err)
{
    GK_TRY(gk_writer_remove(writer, key, err));
    return gk_writer_set_u32(writer, key, value, err);
}

static gk_status copy_public_keys(const gk_model *model, gk_writer *writer, gk_error *err)
{
    for (size_t i = 0; i < gk_model_key_count(model); i++) {
        gk_key key = *gk_model_key(model, i);
        void *storage;
        gk_status status = gk_value_scrub(model, key.name, &key.value, &storage, err);
        if (status == GK_OK && !gk_key_is_split(&key))
            status = gk_writer_copy_key(writer, &key, err);
        free(storage);
        GK_TRY(status);
    }
    return GK_OK;
}

static gk_status declare_imatrix(const gk_imatrix *imatrix, gk_writer *writer, gk_error *err)
{
    GK_TRY(gk_writer_remove(writer, "quantize.imatrix.file", err));
    GK_TRY(gk_writer_remove(writer, "quantize.imatrix.dataset", err));
    GK_TRY(gk_writer_remove(writer, "quantize.imatrix.chunks_count", err));
    GK_TRY(gk_writer_set_string(writer, "quantize.imatrix.file", imatrix->file_name, err));
    if (imatrix->dataset[0])
        GK_TRY(gk_writer_set_string(writer, "quantize.imatrix.dataset", imatrix->dataset, err));
    GK_TRY(append_u32(writer, "quantize.imatrix.entries_count", (uint32_t)imatrix->n_entries, err));
    if (imatrix->n_chunks > 0)
        GK_TRY(gk_writer_set_u32(writer, "quantize.imatrix.chunks_count", imatrix->n_chunks, err));
    return GK_OK;
}

gk_status gk_quantize_declare_keys(const gk_plan *plan, const gk_mix *mix, size_t shard, gk_writer *writer,
                                   gk_error *err)
{
    if (shard > 0)
        return GK_OK;
    GK_TRY(copy_public_keys(plan->model, writer, err));
    GK_TRY(gk_pruning_edit_keys(&plan->pruning, plan->model, writer, err));
    GK_TRY(append_u32(writer, "general.quantization_version", QUANTIZATION_VERSION, err));
    uint64_t file_type = mix->file_type;
    const bool copies = mix->copies || !gk_plan_has_matrices(plan);
    if (!copies || gk_value_uint(gk_model_find_value(plan->model, "general.file_type"), &file_type))
        GK_TRY(append_u32(writer, "general.file_type", (uint32_t)file_type, err));
    if (plan->imatrix)
        GK_TRY(declare_imatrix(plan->imatrix, writer, err));
    if (!copies)
        GK_TRY(gk_writer_remove(writer, GK_KEY_ESTIMATED, err));
    if (plan->estimate.values)
        GK_TRY(gk_writer_set(writer, GK_KEY_ESTIMATED, GK_VALUE_BOOL, &(bool){true}, err));
    return gk_edits_apply(&plan->edits, writer, err); /* last, so that nothing undoes an override */
}
