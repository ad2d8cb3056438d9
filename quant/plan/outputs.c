/* A plan's outputs: their mixes, where their shards end, and the layout of their files. */
#include "libgguf/base/checked.h"
#include "libgguf/check/check.h"
#include "libgguf/container/container.h"
#include "libgguf/container/keys.h"
#include "libgguf/container/writer.h"
#include "quant/kernels/decode.h"
#include "quant/plan/plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* ---- Mixes ---- */

static gk_status add_output(gk_plan *plan, const char *type, size_t length, gk_error *err)
{
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)length, type);
    const gk_mix *mix = gk_mix_find(name);
    if (!mix)
        return gk_fail(err, GK_ERR_ARGUMENT, "'%s' is not a type that this release can make (`gk_mix_name` lists them)",
                       name);
    for (size_t i = 0; i < plan->n_outputs; i++) {
        if (plan->outputs[i].mix == mix)
            return gk_fail(err, GK_ERR_ARGUMENT, "the type %s is asked for twice", mix->name);
    }
    gk_output *output = &plan->outputs[plan->n_outputs++];
    *output = (gk_output){
        .summary = {.type = mix->name}, .mix = mix, .tensors = calloc(plan->n_steps + 1, sizeof *output->tensors)};
    return output->tensors ? GK_OK : gk_fail_memory(err);
}

gk_status gk_plan_add_outputs(gk_plan *plan, const char *types, gk_error *err)
{
    size_t n_types = 1;
    for (const char *c = types; *c; c++)
        n_types += *c == ',';
    plan->outputs = calloc(n_types, sizeof *plan->outputs);
    if (!plan->outputs)
        return gk_fail_memory(err);
    for (size_t i = 0; i < n_types; i++) {
        types += strspn(types, " ");
        const size_t length = strcspn(types, ",");
        GK_TRY(add_output(plan, types, length, err));
        types += length + 1;
    }
    return GK_OK;
}

/* ---- Layout ---- */

static gk_status declare_shard(const gk_plan *plan, const gk_output *output, size_t shard, gk_writer *writer,
                               gk_error *err)
{
    const uint16_t count = (uint16_t)output->summary.n_files;
    if (shard > 0 && plan->alignment != GK_DEFAULT_ALIGNMENT) /* each shard is parsed alone */
        GK_TRY(gk_writer_set_u32(writer, GK_KEY_ALIGNMENT, plan->alignment, err));
    GK_TRY(gk_writer_set(writer, GK_KEY_SPLIT_NO, GK_VALUE_U16, &(uint16_t){(uint16_t)shard}, err));
    GK_TRY(gk_writer_set(writer, GK_KEY_SPLIT_COUNT, GK_VALUE_U16, &count, err));
    return gk_writer_set(writer, GK_KEY_SPLIT_TENSORS, GK_VALUE_I32, &(int32_t){(int32_t)plan->n_steps}, err);
}

gk_status gk_plan_declare_file_keys(const gk_plan *plan, const gk_output *output, size_t shard, gk_writer *writer,
                                    gk_error *err)
{
    GK_TRY(plan->kind->declare_keys(plan, output->mix, shard, writer, err));
    const bool lacks_split_keys = gk_plan_cuts(plan) || (output->summary.n_files > 1 && !plan->rewrite);
    return lacks_split_keys ? declare_shard(plan, output, shard, writer, err) : GK_OK;
}

gk_output *gk_plan_output_of(const gk_plan *plan, size_t file)
{
    gk_output *output = plan->outputs;
    while (file >= output->first_file + output->summary.n_files)
        output++;
    return output;
}

gk_span gk_plan_tensors_of(const gk_plan *plan, size_t file)
{
    const gk_output *output = gk_plan_output_of(plan, file);
    const size_t shard = file - output->first_file;
    gk_span span = {0, plan->n_steps};
    while (span.first < span.end) { /* there may be as many shards as tensors */
        const size_t middle = (span.first + span.end) / 2;
        if (output->tensors[middle].file < shard)
            span.first = middle + 1;
        else
            span.end = middle;
    }
    while (span.end < plan->n_steps && output->tensors[span.end].file == shard)
        span.end++;
    return span;
}

gk_status gk_plan_declare(const gk_plan *plan, size_t file, gk_writer **writer, gk_error *err)
{
    const gk_output *output = gk_plan_output_of(plan, file);
    GK_TRY(gk_writer_new(writer, err));
    GK_TRY(gk_plan_declare_file_keys(plan, output, file - output->first_file, *writer, err));
    const gk_span span = gk_plan_tensors_of(plan, file);
    for (size_t i = span.first; i < span.end; i++) {
        const gk_planned_tensor *tensor = &output->tensors[i];
        const gk_shape shape = gk_tensor_shape(tensor->source);
        GK_TRY(gk_writer_add_tensor(*writer, tensor->name, tensor->type, shape.n_dims, shape.lengths, err));
    }
    /* A rewrite copies what its input has, and checks each change as it is made. */
    if (!plan->rewrite && gk_model_is_for_llama_cpp(plan->model))
        GK_TRY(gk_writer_check_loadable(*writer, err));
    return gk_writer_layout(*writer, NULL, err);
}

static gk_status measure(gk_plan *plan, size_t file, gk_writer *writer, gk_error *err)
{
    gk_output *output = gk_plan_output_of(plan, file);
    GK_TRY(gk_writer_layout(writer, &plan->file_bytes[file], err));
    const gk_string header = gk_writer_header(writer);
    plan->header_digest = XXH3_64bits_withSeed(header.data, header.length, plan->header_digest);

    const gk_span span = gk_plan_tensors_of(plan, file);
    for (size_t i = span.first; i < span.end; i++) {
        const gk_tensor *placed = gk_writer_tensor(writer, i - span.first);
        output->tensors[i].offset = placed->offset;
        output->tensors[i].bytes = placed->n_bytes;
    }
    if (plan->kind->review_file)
        GK_TRY(plan->kind->review_file(plan, file, writer, err));
    output->summary.file_bytes = plan->file_bytes + output->first_file;
    output->summary.bytes += plan->file_bytes[file];
    return GK_OK;
}

/* Shards of a projector can only serve to move it, which is a job for a rewrite. */
static gk_status check_projector_shards(gk_plan *plan, const char *path, gk_error *err)
{
    const gk_arch *kind = gk_companion_of(&(gk_outline){.model = plan->model});
    if (!kind || !kind->name || plan->n_files == plan->n_outputs)
        return GK_OK;
    if (plan->rewrite)
        return gk_warn(&plan->warnings, err, "%s: llama.cpp reads a projector only once its shards are merged", path);
    return gk_fail(err, GK_ERR_ARGUMENT, "%s: llama.cpp cannot read a projector that is in shards", path);
}

gk_status gk_plan_lay_out(gk_plan *plan, gk_error *err)
{
    const char *model_path = gk_model_shard_path(plan->model, 0);
    GK_TRY(check_projector_shards(plan, model_path, err));
    if (!(plan->file_bytes = calloc(plan->n_files, sizeof *plan->file_bytes)))
        return gk_fail_memory(err);
    for (size_t file = 0; file < plan->n_files; file++) {
        gk_writer *writer = NULL;
        gk_status status = gk_plan_declare(plan, file, &writer, err);
        if (status == GK_OK)
            status = measure(plan, file, writer, err);
        gk_writer_free(writer);
        GK_TRY(gk_fail_in(err, status, "%s", model_path));
    }
    if (plan->alignment >= GK_DEFAULT_ALIGNMENT)
        return GK_OK;
    return gk_warn(&plan->warnings, err,
                   "%s: key '" GK_KEY_ALIGNMENT "': the output's is %" PRIu32 ", and llama.cpp may abort on mapping a "
                   "file with less than 32 (%s mends it)",
                   model_path, plan->alignment,
                   plan->rewrite ? "edit `align` 32" : "`key_overrides` " GK_KEY_ALIGNMENT "=int:32");
}

/* ---- Cutting shards ---- */

typedef struct shard_size {
    uint64_t header_bytes, data_bytes;
    size_t n_tensors;
} shard_size;

/* The size of the keys does not depend on the numbers in the split keys, so it is known before the shards are cut. */
static gk_status measure_empty(const gk_plan *plan, const gk_output *output, size_t number, shard_size *empty,
                               gk_error *err)
{
    gk_writer *writer;
    GK_TRY(gk_writer_new(&writer, err));
    gk_status status = gk_plan_declare_file_keys(plan, output, number, writer, err);
    if (status == GK_OK)
        status = gk_writer_layout(writer, NULL, err);
    *empty = (shard_size){.header_bytes = gk_writer_header(writer).length};
    gk_writer_free(writer);
    return gk_fail_in(err, status, "%s", gk_model_shard_path(plan->model, 0));
}

/* A size that would wrap is past any limit, and the writer refuses it later. */
static uint64_t padded_sum(const gk_plan *plan, uint64_t a, uint64_t b)
{
    uint64_t sum;
    return gk_add(a, b, &sum) && gk_round_up(sum, plan->alignment, &sum) ? sum : UINT64_MAX;
}

static shard_size with_tensor(const gk_plan *plan, shard_size s, const gk_planned_tensor *tensor)
{
    s.header_bytes += gk_tensor_entry_bytes(tensor->name, gk_tensor_shape(tensor->source).n_dims);
    s.data_bytes = padded_sum(plan, s.data_bytes, gk_bytes_of(tensor->type, tensor->source->n_weights));
    s.n_tensors++;
    return s;
}

static uint64_t bytes_of(const gk_plan *plan, shard_size s)
{
    return padded_sum(plan, s.header_bytes, s.data_bytes);
}

static bool is_too_large(const gk_plan *plan, shard_size s)
{
    return plan->max_shard_bytes && bytes_of(plan, s) > plan->max_shard_bytes;
}

static gk_status warn_of_large_tensors(gk_plan *plan, const gk_output *output, shard_size empty, gk_error *err)
{
    const gk_planned_tensor *largest = NULL;
    uint64_t most = 0;
    size_t count = 0;
    for (size_t i = 0; i < plan->n_steps; i++) {
        const shard_size alone = with_tensor(plan, empty, &output->tensors[i]);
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
    shard_size current;
    shard_size empty;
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

gk_status gk_plan_try_layout(const gk_plan *plan, uint64_t *bytes, gk_error *err)
{
    gk_output output = plan->outputs[0];
    gk_plan trial = *plan;
    trial.outputs = &output;
    trial.warnings = (gk_warnings){0};
    gk_status status = gk_plan_cut_shards(&trial, err);
    if (status == GK_OK)
        status = gk_plan_lay_out(&trial, err);
    *bytes = output.summary.bytes;
    gk_string_list_free(&trial.warnings);
    free(trial.file_bytes);
    return status;
}
