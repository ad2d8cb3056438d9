/* Decides where each of an output's shards ends. */
#include "libgguf/base/checked.h"
#include "libgguf/container/writer.h"
#include "quant/kernels/decode.h"
#include "quant/plan/plan.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct shard {
    uint64_t header_bytes, data_bytes;
    size_t n_tensors;
} shard;

/* What the keys take is the same whatever numbers the split keys hold, so it is known before they are. */
static gk_status measure_empty(const gk_plan *plan, const gk_output *output, size_t number, shard *empty, gk_error *err)
{
    gk_writer *writer;
    GK_TRY(gk_writer_new(&writer, err));
    gk_status status = gk_plan_declare_file_keys(plan, output, number, writer, err);
    if (status == GK_OK)
        status = gk_writer_layout(writer, NULL, err);
    *empty = (shard){.header_bytes = gk_writer_header(writer).length};
    gk_writer_free(writer);
    return status == GK_OK ? GK_OK : gk_fail_in(err, status, "%s", gk_model_shard_path(plan->model, 0));
}

/* A size that would wrap is past any limit, and the writer refuses it later. */
static uint64_t padded_sum(const gk_plan *plan, uint64_t a, uint64_t b)
{
    uint64_t sum;
    return gk_add(a, b, &sum) && gk_round_up(sum, plan->alignment, &sum) ? sum : UINT64_MAX;
}

static shard with_tensor(const gk_plan *plan, shard s, const gk_planned_tensor *tensor)
{
    s.header_bytes += gk_tensor_entry_bytes(tensor->name, gk_tensor_shape(tensor->source).n_dims);
    s.data_bytes = padded_sum(plan, s.data_bytes, gk_bytes_of(tensor->type, tensor->source->n_weights));
    s.n_tensors++;
    return s;
}

static uint64_t bytes_of(const gk_plan *plan, shard s)
{
    return padded_sum(plan, s.header_bytes, s.data_bytes);
}

static bool is_too_large(const gk_plan *plan, shard s)
{
    return plan->max_shard_bytes && bytes_of(plan, s) > plan->max_shard_bytes;
}

static gk_status warn_of_large_tensors(gk_plan *plan, const gk_output *output, shard empty, gk_error *err)
{
    const gk_planned_tensor *largest = NULL;
    uint64_t most = 0;
    size_t count = 0;
    for (size_t i = 0; i < plan->n_steps; i++) {
        const shard alone = with_tensor(plan, empty, &output->tensors[i]);
        if (!is_too_large(plan, alone))
            continue;
        count++;
        largest = bytes_of(plan, alone) > most ? &output->tensors[i] : largest;
        most = gk_max(most, bytes_of(plan, alone));
    }
    if (!largest)
        return GK_OK;
    char more[64] = "";
    if (count > 1)
        snprintf(more, sizeof more, "; and %zu more like it", count - 1);
    return gk_warn(&plan->warnings, err,
                   "tensor '%s' cannot be cut, so it stands alone in a shard of %" PRIu64
                   " bytes, past the limit of %" PRIu64 "%s",
                   largest->name, most, plan->max_shard_bytes, more);
}

static gk_status cut(gk_plan *plan, gk_output *output, gk_error *err)
{
    shard current;
    shard empty;
    GK_TRY(measure_empty(plan, output, 0, &current, err));
    GK_TRY(measure_empty(plan, output, 1, &empty, err));
    if (is_too_large(plan, current))
        GK_TRY(gk_warn(&plan->warnings, err,
                       "the metadata cannot be cut, so it stands alone in a shard of %" PRIu64
                       " bytes, past the limit of %" PRIu64,
                       bytes_of(plan, current), plan->max_shard_bytes));

    size_t number = 0;
    for (size_t i = 0; i < plan->n_steps; i++) {
        current = with_tensor(plan, current, &output->tensors[i]);
        const bool too_many = plan->max_shard_tensors && current.n_tensors > plan->max_shard_tensors;
        if (too_many || is_too_large(plan, current) || (i == 0 && (plan->flags & GK_PLAN_METADATA_SHARD))) {
            current = with_tensor(plan, empty, &output->tensors[i]);
            number++;
        }
        output->tensors[i].file = number;
    }
    output->summary.n_files = number + 1;
    if (output->summary.n_files > UINT16_MAX)
        return gk_fail(err, GK_ERR_ARGUMENT, "that makes %zu shards, and llama.cpp's keys can count %d",
                       output->summary.n_files, UINT16_MAX);
    return warn_of_large_tensors(plan, output, empty, err);
}

gk_status gk_plan_cut_shards(gk_plan *plan, gk_error *err)
{
    if (gk_plan_cuts(plan) && (plan->in_place || (plan->flags & GK_PLAN_KEEP_SPLIT)))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s keeps the input's shards, so they cannot be cut anew",
                       plan->in_place ? "`in_place`" : "`keep_split`");
    for (size_t i = 0; i < plan->n_outputs; i++) {
        gk_output *output = &plan->outputs[i];
        output->first_file = plan->n_files;
        output->summary.n_files = plan->n_shards;
        if (gk_plan_cuts(plan))
            GK_TRY(cut(plan, output, err));
        plan->n_files += output->summary.n_files;
    }
    return GK_OK;
}
