/* Plans a copy of a model: its keys and tensors as they are, then each change, then the stages that all plans share. */
#include "quant/rewrite/rewrite.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/check/check.h"
#include "libgguf/container/container.h"
#include "libgguf/container/keys.h"
#include "libgguf/container/writer.h"
#include "quant/run/publish.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define KNOWN_FLAGS ((uint64_t)GK_PLAN_REPLACE | GK_PLAN_NO_CHECK | GK_PLAN_KEEP_SPLIT | GK_PLAN_METADATA_SHARD)

typedef enum purpose {
    TO_COPY,
    IN_PLACE,
    TO_DELETE,
} purpose;

/* ---- Keys ---- */

static gk_status declare_list(const gk_key *keys, size_t count, gk_writer *writer, gk_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (keys[i].name)
            GK_TRY(gk_writer_copy_key(writer, &keys[i], err));
    }
    return GK_OK;
}

/* Reads a later shard's keys again, since a model holds only its first shard's and tools order them differently. */
static gk_status declare_later_shard(const gk_plan *plan, size_t shard, gk_writer *writer, gk_error *err)
{
    gk_header header = {0};
    gk_status status = gk_header_read(&header, gk_shard_source(plan->model, shard), err);
    if (status == GK_OK) {
        gk_writer_set_version(writer, header.version);
        status = declare_list(header.keys, header.n_keys, writer, err);
    }
    gk_header_free(&header);
    GK_TRY(gk_fail_in(err, status, "%s", gk_model_shard_path(plan->model, shard)));
    if (!plan->rewrite->realigns || gk_model_shard_alignment(plan->model, shard) == plan->alignment)
        return GK_OK;
    return gk_writer_set_u32(writer, GK_KEY_ALIGNMENT, plan->alignment, err);
}

static gk_status declare_keys(const gk_plan *plan, const gk_mix *mix, size_t shard, gk_writer *writer, gk_error *err)
{
    (void)mix;
    const gk_rewrite *rewrite = plan->rewrite;
    gk_writer_set_version(writer, gk_model_version(plan->model));
    if (shard == 0)
        GK_TRY(declare_list(rewrite->keys, rewrite->n_keys, writer, err));
    else if (rewrite->keeps_files)
        GK_TRY(declare_later_shard(plan, shard, writer, err));
    if (plan->n_steps == gk_model_tensor_count(plan->model) || !gk_writer_find_value(writer, GK_KEY_SPLIT_TENSORS))
        return GK_OK;
    return gk_writer_set(writer, GK_KEY_SPLIT_TENSORS, GK_VALUE_I32, &(int32_t){(int32_t)plan->n_steps}, err);
}

/* ---- The input's files, and the output's ---- */

static gk_status warn_of_trailing_bytes(gk_plan *plan, size_t shard, uint64_t data_end, gk_error *err)
{
    const gk_source *source = gk_shard_source(plan->model, shard);
    gk_round_up(data_end, gk_model_shard_alignment(plan->model, shard), &data_end);
    if (source->size <= data_end)
        return GK_OK;
    return gk_warn(&plan->warnings, err, "%s: the %" PRIu64 " bytes after its last tensor are left out", source->path,
                   source->size - data_end);
}

static gk_status warn_of_losses(gk_plan *plan, gk_error *err)
{
    const gk_rewrite *rewrite = plan->rewrite;
    size_t next = 0;
    for (size_t shard = 0; shard < gk_model_shard_count(plan->model); shard++) {
        uint64_t end = gk_model_shard_data_offset(plan->model, shard);
        for (const gk_tensor *tensor; (tensor = gk_model_tensor(plan->model, next)) && tensor->shard == shard; next++)
            end = gk_max(end, tensor->offset + tensor->n_bytes);
        if (rewrite->method == GK_METHOD_COPY || (rewrite->method == GK_METHOD_REPLACE && rewrite->file == shard))
            GK_TRY(warn_of_trailing_bytes(plan, shard, end, err));
    }
    return GK_OK;
}

/* gguf-py does not pad a file of metadata alone, and nothing needs it to. */
static bool stays_unpadded(const gk_plan *plan, size_t file, const gk_writer *writer)
{
    return !gk_writer_tensor(writer, 0) && file < gk_model_shard_count(plan->model) &&
           gk_model_shard_size(plan->model, file) < gk_model_shard_data_offset(plan->model, file);
}

static gk_status review_file(gk_plan *plan, size_t file, const gk_writer *writer, gk_error *err)
{
    const gk_string header = gk_writer_header(writer);
    if (stays_unpadded(plan, file, writer))
        plan->file_bytes[file] = header.length;
    gk_error fault;
    if (gk_model_is_for_llama_cpp(plan->model) && gk_writer_check_loadable(writer, &fault) != GK_OK)
        GK_TRY(gk_warn(&plan->warnings, err, "%s: %s", gk_model_shard_path(plan->model, 0), fault.message));
    return plan->in_place ? gk_in_place_review(plan, file, header, err) : GK_OK;
}

/* ---- The stages ---- */

/* Whether each output file matches an input file. A set of one shard does not: its copy has no split keys. */
static bool keeps_files(const gk_plan *plan)
{
    if (plan->in_place || (plan->flags & GK_PLAN_KEEP_SPLIT))
        return true;
    return !gk_plan_cuts(plan) && gk_model_shard_count(plan->model) == 1 &&
           !gk_split_of_path(gk_model_shard_path(plan->model, 0), &(gk_split){0});
}

static gk_status take_input(gk_plan *plan, gk_error *err)
{
    const gk_model *model = plan->model;
    gk_rewrite *rewrite = plan->rewrite;
    rewrite->keeps_files = keeps_files(plan);
    plan->n_shards = rewrite->keeps_files ? gk_model_shard_count(model) : 1;
    for (size_t i = 0; i < gk_model_key_count(model); i++) {
        if (rewrite->keeps_files || !gk_key_is_split(gk_model_key(model, i)))
            GK_TRY(gk_rewrite_add_key(rewrite, gk_model_key(model, i), err));
    }
    if (!(plan->steps = calloc(gk_model_tensor_count(model) + 1, sizeof *plan->steps)))
        return gk_fail_memory(err);
    for (const gk_tensor *source; (source = gk_model_tensor(model, plan->n_steps));) {
        gk_step *step = &plan->steps[plan->n_steps++];
        *step = (gk_step){
            .source = source, .name = strdup(source->name), .shard = rewrite->keeps_files ? source->shard : 0};
        if (!step->name)
            return gk_fail_memory(err);
    }
    return GK_OK;
}

static gk_status settle_alignment(gk_plan *plan, gk_error *err)
{
    const gk_key *key = gk_rewrite_find_key(plan->rewrite, GK_KEY_ALIGNMENT);
    GK_TRY(gk_alignment_of(key ? &key->value : NULL, &plan->alignment, err));
    plan->rewrite->realigns |= plan->alignment != gk_model_alignment(plan->model);
    return GK_OK;
}

/* This comes after the changes, so that a tensor of an unknown type can be dropped. */
static gk_status add_output(gk_plan *plan, gk_error *err)
{
    GK_TRY(gk_plan_add_outputs(plan, "COPY", err));
    for (size_t i = 0; i < plan->n_steps; i++) {
        const gk_step *step = &plan->steps[i];
        char unused;
        GK_TRY(gk_model_read(plan->model, step->source, 0, &unused, 0, err)); /* refuses an unknown type */
        plan->outputs[0].tensors[i] = (gk_planned_tensor){.source = step->source,
                                                          .name = step->name,
                                                          .file = step->shard,
                                                          .type = step->source->type,
                                                          .wanted_type = step->source->type};
    }
    return GK_OK;
}

static gk_status fill(gk_plan *plan, const char *output, const gk_rewrite_options *options, purpose why, gk_error *err)
{
    if (options->flags & ~KNOWN_FLAGS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "a flag is set that a rewrite does not take");
    if (!(plan->rewrite = calloc(1, sizeof *plan->rewrite)))
        return gk_fail_memory(err);
    if (why != TO_COPY)
        GK_TRY(gk_rewrite_check_local(plan->model, why == IN_PLACE ? "`in_place`" : "`delete_shards`", err));
    if (why == IN_PLACE) {
        plan->rewrite->method = GK_METHOD_UNCHANGED;
        GK_TRY(gk_in_place_check(plan, err));
    }
    GK_TRY(take_input(plan, err));
    GK_TRY(gk_rewrite_change(plan, options, err));
    GK_TRY(settle_alignment(plan, err));
    GK_TRY(add_output(plan, err));
    if (!(plan->flags & GK_PLAN_NO_CHECK))
        GK_TRY(gk_plan_check_rewrite(plan, why == TO_DELETE, err));
    GK_TRY(gk_plan_cut_shards(plan, err));
    if (plan->can_run)
        GK_TRY(gk_plan_name_files(plan, output, err));
    if (output)
        GK_TRY(gk_plan_check_files(plan, err));
    GK_TRY(gk_plan_lay_out(plan, err));
    return warn_of_losses(plan, err);
}

static void free_rewrite(gk_rewrite *rewrite)
{
    for (size_t i = 0; i < rewrite->n_changes; i++) {
        free((char *)rewrite->changes[i].name);
        free((char *)rewrite->changes[i].new_name);
    }
    free(rewrite->changes);
    gk_names_free(&rewrite->steps);
    gk_names_free(&rewrite->key_positions);
    gk_string_list_free(&rewrite->owned);
    free(rewrite->keys);
    free(rewrite);
}

static const gk_plan_kind kind = {
    .declare_keys = declare_keys, .run = gk_rewrite_run, .review_file = review_file, .free_rewrite = free_rewrite};

static gk_status create(const gk_model *model, const char *output, const gk_rewrite_options *options, purpose why,
                        gk_plan **out, gk_error *err)
{
    *out = NULL;
    gk_rewrite_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    gk_plan *plan = malloc(sizeof *plan);
    if (!plan)
        return gk_fail_memory(err);
    *plan = (gk_plan){.kind = &kind,
                      .model = model,
                      .flags = ours.flags,
                      .can_run = output || why == IN_PLACE,
                      .in_place = why == IN_PLACE,
                      .max_shard_bytes = ours.max_shard_bytes,
                      .max_shard_tensors = ours.max_shard_tensors};
    const gk_status status = fill(plan, output, &ours, why, err);
    if (status == GK_OK)
        *out = plan;
    else
        gk_plan_free(plan);
    return status;
}

gk_status gk_plan_rewrite(const gk_model *model, const char *output, const gk_rewrite_options *options, gk_plan **out,
                          gk_error *err)
{
    return create(model, output, options, TO_COPY, out, err);
}

gk_status gk_plan_rewrite_in_place(const gk_model *model, const gk_rewrite_options *options, gk_plan **out,
                                   gk_error *err)
{
    return create(model, NULL, options, IN_PLACE, out, err);
}

gk_status gk_plan_deleting(const gk_model *model, const char *output, uint64_t flags, gk_plan **out, gk_error *err)
{
    return create(model, output, &(gk_rewrite_options){.size = sizeof(gk_rewrite_options), .flags = flags}, TO_DELETE,
                  out, err);
}

const gk_planned_change *gk_plan_change(const gk_plan *plan, size_t index)
{
    return plan->rewrite && index < plan->rewrite->n_changes ? &plan->rewrite->changes[index] : NULL;
}

gk_method gk_plan_method(const gk_plan *plan, size_t *file, size_t *patch_bytes)
{
    const gk_method method = plan->rewrite ? plan->rewrite->method : GK_METHOD_COPY;
    *file = method == GK_METHOD_COPY ? 0 : plan->rewrite->file;
    *patch_bytes = method == GK_METHOD_PATCH ? plan->rewrite->patch.n_bytes : 0;
    return method;
}
