/* A plan's files: their names, their keys and their layout. */
#include "libgguf/container.h"
#include "libgguf/encode.h"
#include "libgguf/files.h"
#include "libgguf/keys.h"
#include "libgguf/shards.h"
#include "libgguf/sink.h"
#include "libgguf/writer.h"
#include "quant/journal.h"
#include "quant/plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define TYPE_FIELD "{type}"
#define QUANTIZATION_VERSION 2 /* ggml's GGML_QNT_VERSION */

/* ---- Names ---- */

gk_status gk_plan_fill_name(const gk_plan *plan, size_t output, const char *pattern, char **path, gk_error *err)
{
    if (plan->n_outputs > 1 && !strstr(pattern, TYPE_FIELD)) {
        gk_fail(err, GK_ERR_ARGUMENT, "%s: several types need " TYPE_FIELD " in this name", pattern);
        return GK_ERR_ARGUMENT;
    }
    const char *type = plan->outputs[output].mix->name;
    gk_buffer name = {0};
    for (const char *field; (field = strstr(pattern, TYPE_FIELD)); pattern = field + strlen(TYPE_FIELD)) {
        gk_put_bytes(&name, pattern, (size_t)(field - pattern));
        gk_put_bytes(&name, type, strlen(type));
    }
    gk_put_bytes(&name, pattern, strlen(pattern) + 1);
    if (name.status != GK_OK) {
        free(name.bytes);
        return gk_fail_memory(err);
    }
    *path = (char *)name.bytes;
    return GK_OK;
}

gk_output_options gk_plan_output_options(const gk_plan *plan)
{
    return (gk_output_options){.size = sizeof(gk_output_options),
                               .force = (plan->flags & GK_PLAN_REPLACE) != 0,
                               .source = plan->model,
                               .inputs = (const char *const *)plan->inputs};
}

static gk_status name_file(gk_plan *plan, size_t file, const char *pattern, gk_error *err)
{
    GK_TRY(gk_plan_fill_name(plan, file / plan->n_shards, pattern, &plan->paths[file], err));
    if (!(plan->flags & GK_PLAN_KEEP_SPLIT) || !*pattern)
        return GK_OK;
    char *name = plan->paths[file];
    plan->paths[file] = gk_split_path(&(gk_split){.number = file % plan->n_shards, .count = plan->n_shards}, name);
    free(name);
    return plan->paths[file] ? GK_OK : gk_fail_memory(err);
}

/* llama-quantize opens its output in place, and so writes through a symbolic link. */
static gk_status follow_link(char **path, gk_error *err)
{
    struct stat file;
    if (stat(*path, &file) == 0 && !S_ISREG(file.st_mode)) /* to be refused by the name that was given */
        return GK_OK;
    char *target = gk_path_follow(*path);
    if (!target)
        return gk_fail_memory(err);
    free(*path);
    *path = target;
    return GK_OK;
}

gk_status gk_plan_name_files(gk_plan *plan, const char *pattern, gk_error *err)
{
    plan->paths = calloc(plan->n_files + 1, sizeof *plan->paths);
    if (!plan->paths)
        return gk_fail_memory(err);
    for (size_t i = 0; i < plan->n_files; i++) {
        GK_TRY(name_file(plan, i, pattern, err));
        if (gk_plan_is_drop_in(plan))
            GK_TRY(follow_link(&plan->paths[i], err));
    }
    for (size_t i = 0; i < plan->n_outputs; i++)
        plan->outputs[i].summary.paths = (const char *const *)plan->paths + i * plan->n_shards;
    return GK_OK;
}

gk_status gk_plan_check_files(const gk_plan *plan, gk_error *err)
{
    /* The run to be resumed may have named some of its files already. Resuming tells those from others. */
    const bool has_journal = gk_journal_exists(plan->paths[0]);
    gk_output_options options = gk_plan_output_options(plan);
    options.force |= (plan->flags & GK_PLAN_RESUME) && has_journal;
    for (size_t i = 0; i < plan->n_files; i++) {
        const gk_status status = gk_sink_check(plan->paths[i], &options, err);
        if (status == GK_ERR_EXISTS && has_journal)
            return gk_fail(err, status,
                           "%s: the output already exists, and an earlier run left unfinished work; "
                           "--resume --force continues it, --force discards it",
                           plan->paths[i]);
        GK_TRY(status);
    }
    return GK_OK;
}

/* ---- Mixes ---- */

static gk_status add_output(gk_plan *plan, const char *type, size_t length, gk_error *err)
{
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)length, type);
    const gk_mix *mix = gk_mix_find(name);
    if (!mix)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "'%s' is not a type that this release can make ('ggufkit quantize --help' lists them)", name);
    for (size_t i = 0; i < plan->n_outputs; i++) {
        if (plan->outputs[i].mix == mix)
            return gk_fail(err, GK_ERR_ARGUMENT, "the type %s is asked for twice", mix->name);
    }
    gk_output *output = &plan->outputs[plan->n_outputs++];
    *output = (gk_output){.summary = {.type = mix->name, .n_files = plan->n_shards},
                          .mix = mix,
                          .tensors = calloc(plan->n_steps + 1, sizeof *output->tensors)};
    return output->tensors ? GK_OK : gk_fail_memory(err);
}

gk_status gk_plan_add_outputs(gk_plan *plan, const char *types, gk_error *err)
{
    size_t n_types = 1;
    for (const char *c = types; *c; c++)
        n_types += *c == ',';
    plan->n_files = n_types * plan->n_shards;
    plan->outputs = calloc(n_types, sizeof *plan->outputs);
    plan->file_bytes = calloc(plan->n_files, sizeof *plan->file_bytes);
    if (!plan->outputs || !plan->file_bytes)
        return gk_fail_memory(err);
    for (size_t i = 0; i < n_types; i++) {
        types += strspn(types, " ");
        const size_t length = strcspn(types, ",");
        GK_TRY(add_output(plan, types, length, err));
        types += length + 1;
    }
    return GK_OK;
}

/* ---- Keys. Those that we set go last, in llama-quantize's order. ---- */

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

static gk_status declare_model(const gk_plan *plan, const gk_mix *mix, gk_writer *writer, gk_error *err)
{
    GK_TRY(gk_writer_copy_keys(writer, plan->model, err));
    GK_TRY(gk_pruning_edit_keys(&plan->pruning, plan->model, writer, err));
    GK_TRY(append_u32(writer, "general.quantization_version", QUANTIZATION_VERSION, err));
    uint64_t file_type = mix->file_type;
    if (!mix->copies || gk_value_uint(gk_model_find_value(plan->model, "general.file_type"), &file_type))
        GK_TRY(append_u32(writer, "general.file_type", (uint32_t)file_type, err));
    if (plan->imatrix)
        GK_TRY(declare_imatrix(plan->imatrix, writer, err));
    return gk_edits_apply(&plan->edits, writer, err); /* last, so that nothing undoes one */
}

static uint32_t alignment_of(const gk_plan *plan)
{
    return gk_edits_u32_or(&plan->edits, GK_KEY_ALIGNMENT, gk_model_alignment(plan->model));
}

static gk_status declare_shard(const gk_plan *plan, size_t shard, gk_writer *writer, gk_error *err)
{
    if (shard > 0 && alignment_of(plan) != GK_DEFAULT_ALIGNMENT) /* each is parsed alone */
        GK_TRY(gk_writer_set_u32(writer, GK_KEY_ALIGNMENT, alignment_of(plan), err));
    GK_TRY(gk_writer_set(writer, GK_KEY_SPLIT_NO, GK_VALUE_U16, &(uint16_t){(uint16_t)shard}, err));
    GK_TRY(gk_writer_set(writer, GK_KEY_SPLIT_COUNT, GK_VALUE_U16, &(uint16_t){(uint16_t)plan->n_shards}, err));
    return gk_writer_set(writer, GK_KEY_SPLIT_TENSORS, GK_VALUE_I32, &(int32_t){(int32_t)plan->n_steps}, err);
}

/* ---- Layout ---- */

gk_status gk_plan_declare(const gk_plan *plan, size_t file, gk_writer **writer, gk_error *err)
{
    const gk_output *output = &plan->outputs[file / plan->n_shards];
    const size_t shard = file % plan->n_shards;
    GK_TRY(gk_writer_new(writer, err));
    if (shard == 0)
        GK_TRY(declare_model(plan, output->mix, *writer, err));
    if (plan->n_shards > 1)
        GK_TRY(declare_shard(plan, shard, *writer, err));
    for (const gk_planned_tensor *tensor = output->tensors; tensor < output->tensors + plan->n_steps; tensor++) {
        const gk_tensor *source = tensor->source;
        if (tensor->file == shard)
            GK_TRY(gk_writer_add_tensor(*writer, tensor->name, tensor->type, source->n_dims, source->shape, err));
    }
    GK_TRY(gk_writer_check_loadable(*writer, err));
    return gk_writer_layout(*writer, NULL, err);
}

static gk_status measure(gk_plan *plan, size_t file, gk_writer *writer, gk_error *err)
{
    gk_output *output = &plan->outputs[file / plan->n_shards];
    GK_TRY(gk_writer_layout(writer, &plan->file_bytes[file], err));
    output->summary.bytes += plan->file_bytes[file];
    const gk_string header = gk_writer_header(writer);
    plan->header_digest = XXH3_64bits_withSeed(header.data, header.length, plan->header_digest);

    size_t index = 0;
    for (gk_planned_tensor *tensor = output->tensors; tensor < output->tensors + plan->n_steps; tensor++) {
        if (tensor->file == file % plan->n_shards) {
            const gk_tensor *placed = gk_writer_tensor(writer, index++);
            tensor->offset = placed->offset;
            tensor->bytes = placed->n_bytes;
        }
    }
    return GK_OK;
}

gk_status gk_plan_lay_out(gk_plan *plan, gk_error *err)
{
    const char *model_path = gk_model_shard_path(plan->model, 0);
    for (size_t file = 0; file < plan->n_files; file++) {
        gk_writer *writer = NULL;
        gk_status status = gk_plan_declare(plan, file, &writer, err);
        if (status == GK_OK)
            status = measure(plan, file, writer, err);
        gk_writer_free(writer);
        if (status != GK_OK)
            return gk_fail_in(err, status, "%s", model_path);
    }
    if (alignment_of(plan) >= GK_DEFAULT_ALIGNMENT)
        return GK_OK;
    return gk_warn(&plan->warnings, err,
                   "%s: key '" GK_KEY_ALIGNMENT "': the output's is %" PRIu32 ", and llama.cpp may abort on mapping a "
                   "file with less than 32 (--override-kv " GK_KEY_ALIGNMENT "=int:32 mends it)",
                   model_path, alignment_of(plan));
}
