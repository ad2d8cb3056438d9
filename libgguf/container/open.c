/* Joins the headers of one file, or of a set of shards, into a model. */
#include "libgguf/container/model.h"

#include "libgguf/base/bounds.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/container/container.h"
#include "libgguf/container/header.h"
#include "libgguf/container/keys.h"
#include "libgguf/io/files.h"
#include "libgguf/io/gzip.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_OPEN_SHARDS = 16, /* later ones are opened for each read, so that no model meets the descriptor limit */
};

typedef struct opener {
    gk_model *model;
    const gk_model_audit *audit;
    char *name; /* of the file in hand: it is rewritten for each shard */
    char *path; /* the same, fit to show */
    gk_error error;
} opener;

/* Reports a fault as a finding, and returns true, if the audit allows the model to have it. */
static bool tolerate(opener *o, gk_rule_id rule, gk_where where, const char *cause)
{
    const bool is_misplaced =
        rule == GK_RULE_OVERLAP || rule == GK_RULE_OFFSET || (rule == GK_RULE_TRUNCATED && where.tensor);
    const gk_condition condition = is_misplaced ? GK_CONDITION_MISPLACED : GK_CONDITION_BROKEN;
    if (condition > o->audit->worst)
        return false;
    if (condition > o->model->condition)
        o->model->condition = condition;
    gk_report(o->audit->findings, rule, where, "%s", cause);
    return true;
}

/* Handles a fault of the file as a whole, which o->error describes. */
static gk_status on_fault(opener *o, gk_rule_id rule)
{
    const gk_status status = o->error.status;
    const bool is_the_files = status == GK_ERR_FORMAT || status == GK_ERR_UNSUPPORTED;
    return is_the_files && tolerate(o, rule, (gk_where){.file = o->path}, o->error.message) ? GK_OK : status;
}

static gk_status on_problem(void *context, const gk_problem *problem)
{
    opener *o = context;
    const char *name = problem->key ? problem->key->name : problem->tensor->name;
    const gk_where where = {.file = o->path, .tensor = problem->key ? NULL : name, .key = problem->key ? name : NULL};
    if (tolerate(o, problem->id, where, problem->cause))
        return GK_OK;
    return gk_fail(&o->error, GK_ERR_FORMAT, "%s '%.200s': %s", problem->key ? "key" : "tensor", name, problem->cause);
}

static gk_status set_name(opener *o, const char *name)
{
    o->name = strdup(name);
    o->path = gk_name_shown(name);
    return o->name && o->path ? GK_OK : gk_fail_memory(&o->error);
}

/* Returns where the last tensor's data ends, according to a header that is not yet validated, or 0 if the header does
 * not tell. */
static uint64_t expected_end(const gk_header *header, uint32_t alignment)
{
    uint64_t last = 0;
    bool is_known = true;
    for (size_t i = 0; i < header->n_tensors; i++) {
        gk_tensor tensor = header->tensors[i];
        uint64_t end;
        if (gk_tensor_measure(&tensor, NULL) != GK_OK || !gk_add(tensor.offset, tensor.n_bytes, &end))
            return 0;
        if (end >= last) {
            last = end;
            is_known = gk_type_name(tensor.type) != NULL;
        }
    }
    uint64_t start = header->size;
    if (header->n_tensors > 0)
        gk_round_up(header->size, alignment, &start);
    return is_known && gk_add(start, last, &last) ? last : 0;
}

static gk_status measure_compressed(gk_model_file *file, gk_error *err)
{
    uint32_t alignment = GK_DEFAULT_ALIGNMENT;
    const gk_value *value = gk_header_find(&file->header, GK_KEY_ALIGNMENT);
    const bool is_aligned = !value || gk_alignment_of(value, &alignment, NULL) == GK_OK;
    GK_TRY(gk_gzip_measure(&file->source, is_aligned ? expected_end(&file->header, alignment) : 0, alignment, err));
    file->header.file_size = file->source.size;
    return GK_OK;
}

/* Reads a file whose source is open. */
static gk_status read_file(opener *o, gk_model_file *file)
{
    gk_error *err = &o->error;
    GK_TRY(gk_gzip_unpack(&file->source, err));
    if (o->model->n_shards > 1)
        gk_gzip_share(&file->source, o->model->n_shards);
    if (gk_header_read(&file->header, &file->source, err) != GK_OK)
        return on_fault(o, file->header.fault);
    if (file->source.gzip && measure_compressed(file, err) != GK_OK)
        return on_fault(o, GK_RULE_DAMAGED_GZIP);
    GK_TRY(gk_header_validate(&file->header, on_problem, o, err));
    if (o->audit->check_file)
        GK_TRY(o->audit->check_file(&file->header, o->path, o->audit->findings, err));
    if (gk_split_read(&file->header, &file->split, err) != GK_OK)
        return on_fault(o, GK_RULE_SHARD_KEYS);
    if (file->split.count > 1 && gk_split_check_name(&file->split, o->path, err) != GK_OK)
        return on_fault(o, GK_RULE_SHARD_NAME);
    file->is_read = true;
    return GK_OK;
}

static gk_status add_tensors(opener *o, size_t shard)
{
    gk_model *model = o->model;
    const gk_header *header = &model->shards[shard].header;
    size_t total = model->n_tensors + header->n_tensors;
    if (total > GK_MAX_TENSORS) {
        gk_fail(&o->error, GK_ERR_UNSUPPORTED, "%zu tensors is past the limit of %d", total, GK_MAX_TENSORS);
        return on_fault(o, GK_RULE_HEADER_LIMIT);
    }
    gk_tensor *tensors = realloc(model->tensors, (total + 1) * sizeof *tensors);
    if (!tensors)
        return gk_fail_memory(&o->error);
    model->tensors = tensors;

    for (size_t i = 0; i < header->n_tensors; i++) {
        gk_tensor tensor = header->tensors[i];
        const gk_tensor *earlier = gk_model_find_tensor(model, tensor.name);
        if (earlier && earlier->shard != shard) { /* validation finds two in one file */
            char cause[64];
            snprintf(cause, sizeof cause, "duplicate: shard %zu has it too", earlier->shard + 1);
            GK_TRY(on_problem(o, &(gk_problem){.id = GK_RULE_DUPLICATE_TENSOR, .tensor = &tensor, .cause = cause}));
        }
        tensor.shard = shard;
        tensor.index = model->n_tensors;
        tensors[model->n_tensors++] = tensor;
        GK_TRY(gk_names_put(&model->tensor_index, tensor.name, strlen(tensor.name), tensor.index, &o->error));
    }
    return GK_OK;
}

static gk_status join_shard(opener *o, size_t shard)
{
    const gk_model_file *file = &o->model->shards[shard];
    const gk_model_file *first = o->model->shards[0].is_read ? &o->model->shards[0] : file;
    gk_split expected = {.number = shard, .count = o->model->n_shards, .n_tensors = first->split.n_tensors};
    if (gk_split_check_same(&file->split, &expected, &o->error) == GK_OK)
        return add_tensors(o, shard);
    o->model->shards[shard].is_read = false;
    return on_fault(o, GK_RULE_SHARD_MISMATCH);
}

/* Opens a shard, unless it is the one that the caller named, and adds its tensors. */
static gk_status add_shard(opener *o, size_t shard)
{
    gk_model_file *file = &o->model->shards[shard];
    if (!file->source.path) {
        const gk_status status = gk_source_open(&file->source, o->name, o->audit->transport, &o->error);
        if (file->source.is_missing) {
            char *staged = gk_path_with(o->name, GK_STAGED_SUFFIX);
            const bool is_staged = staged && access(staged, F_OK) == 0;
            free(staged);
            gk_fail(&o->error, GK_ERR_FORMAT, "the file is missing%s",
                    is_staged ? ", since a run was stopped while it named its shards; repeat that command" : "");
            return on_fault(o, GK_RULE_SHARD_MISSING);
        }
        GK_TRY(status);
        GK_TRY(read_file(o, file));
    }
    if (file->is_read)
        GK_TRY(join_shard(o, shard));

    if (shard >= MAX_OPEN_SHARDS)
        gk_source_park(&file->source);
    if (shard > 0) {
        gk_header kept = {.size = file->header.size, .alignment = file->header.alignment, .names = file->header.names};
        file->header.names = NULL;
        gk_header_free(&file->header);
        file->header = kept;
    }
    return GK_OK;
}

static gk_status add_shards(opener *o)
{
    const gk_model *model = o->model;
    for (size_t shard = 0; shard < model->n_shards; shard++) {
        if (model->n_shards > 1) {
            const gk_split split = {.number = shard, .count = model->n_shards};
            gk_split_rename(&split, o->name);
            gk_split_rename(&split, o->path);
        }
        gk_status status = add_shard(o, shard);
        if (status != GK_OK)
            return gk_fail_in(&o->error, status, "%s: shard %zu of %zu", o->path, shard + 1, model->n_shards);
    }
    const gk_model_file *first = &model->shards[0];
    if (model->condition == GK_CONDITION_BROKEN || model->n_tensors == first->split.n_tensors)
        return GK_OK;
    gk_fail(&o->error, GK_ERR_FORMAT, "key '%s' is %" PRIu64 ", but the shards hold %zu tensors", GK_KEY_SPLIT_TENSORS,
            first->split.n_tensors, model->n_tensors);
    if (tolerate(o, GK_RULE_SHARD_MISMATCH, gk_at_key(model, NULL), o->error.message))
        return GK_OK;
    return gk_fail_in(&o->error, GK_ERR_FORMAT, "%s", first->source.path);
}

/* Opens the file that the caller named, and makes room for every shard. */
static gk_status start_model(opener *o, const char *name, gk_model_file *named)
{
    const gk_status opened = gk_source_open(&named->source, name, o->audit->transport, &o->error);
    GK_TRY(set_name(o, opened == GK_OK ? named->source.name : name)); /* a transport may have completed it */
    GK_TRY(opened);
    GK_TRY(read_file(o, named));
    if (!named->is_read && !gk_split_of_path(o->path, &named->split)) /* its name may yet lead to other shards */
        named->split = (gk_split){.count = 1};
    gk_model *model = o->model;
    if (!(model->shards = calloc((size_t)named->split.count, sizeof *model->shards)))
        return gk_fail_memory(&o->error);
    model->n_shards = (size_t)named->split.count;
    gk_gzip_share(&named->source, model->n_shards);
    model->shards[named->split.number] = *named;
    *named = (gk_model_file){0};
    return GK_OK;
}

gk_status gk_model_open_audited(const char *path, const gk_model_audit *audit, gk_model **out, gk_error *err)
{
    gk_model *model = calloc(1, sizeof *model);
    opener o = {.model = model, .audit = audit};
    gk_model_file named = {0};
    gk_status status = model ? start_model(&o, path, &named) : gk_fail_memory(&o.error);
    if (status == GK_OK)
        status = add_shards(&o);
    else if (o.path)
        gk_fail_in(&o.error, status, "%s", o.path);
    if (status == GK_OK && model->n_shards > 1) /* so that all the shards were there at one moment */
        status = gk_model_check_files(model, &o.error);
    if (status == GK_OK && audit->findings)
        status = gk_findings_check(audit->findings, &o.error);

    free(o.name);
    free(o.path);
    gk_model_file_close(&named);
    if (status != GK_OK)
        gk_model_close(model);
    if (status != GK_OK && err)
        *err = o.error;
    *out = status == GK_OK ? model : NULL;
    return status;
}

gk_status gk_model_open_with(const char *name, const gk_transport *transport, gk_model **out, gk_error *err)
{
    return gk_model_open_audited(name, &(gk_model_audit){.worst = GK_CONDITION_SOUND, .transport = transport}, out,
                                 err);
}

gk_status gk_model_open(const char *path, gk_model **out, gk_error *err)
{
    return gk_model_open_with(path, NULL, out, err);
}
