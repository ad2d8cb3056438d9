/* The keys of a quantized model. Those that we set go last, in llama-quantize's order. */
#include "libgguf/keys.h"
#include "quant/budget/budget.h"
#include "quant/quantize/stages.h"

#define QUANTIZATION_VERSION 2 /* ggml's GGML_QNT_VERSION */

static gk_status append_u32(gk_writer *writer, const char *key, uint32_t value, gk_error *err)
{
    GK_TRY(gk_writer_remove(writer, key, err));
    return gk_writer_set_u32(writer, key, value, err);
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
    GK_TRY(gk_writer_copy_keys(writer, plan->model, err));
    GK_TRY(gk_pruning_edit_keys(&plan->pruning, plan->model, writer, err));
    GK_TRY(append_u32(writer, "general.quantization_version", QUANTIZATION_VERSION, err));
    uint64_t file_type = mix->file_type;
    if (!mix->copies || gk_value_uint(gk_model_find_value(plan->model, "general.file_type"), &file_type))
        GK_TRY(append_u32(writer, "general.file_type", (uint32_t)file_type, err));
    if (plan->imatrix)
        GK_TRY(declare_imatrix(plan->imatrix, writer, err));
    if (!mix->copies)
        GK_TRY(gk_writer_remove(writer, GK_KEY_ESTIMATED, err));
    if (plan->estimate.values)
        GK_TRY(gk_writer_set(writer, GK_KEY_ESTIMATED, GK_VALUE_BOOL, &(bool){true}, err));
    return gk_edits_apply(&plan->edits, writer, err); /* last, so that nothing undoes one */
}
