/* hadamard_packing.json lists the matrices whose rows were multiplied by a Hadamard matrix, in blocks, and perhaps by
 * signs. The keys prism.hadamard.* make llama.cpp do the same to those matrices' inputs, which undoes it. */
#include "libgguf/arch/roles.h"
#include "libgguf/import/import.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEY "prism.hadamard."

typedef struct rotation {
    gk_import *job;
    uint32_t block;
    json_t *signs; /* a list of signs for each row length, or NULL if every sign is 1 */
    bool has_embedding;
} rotation;

static gk_status expect(const json_t *object, const char *key, const char *wanted, gk_error *err)
{
    char cause[96];
    snprintf(cause, sizeof cause, ", and only \"%s\" is known", wanted);
    const json_t *value = json_object_get(object, key);
    return gk_json_is(value, wanted) ? GK_OK : gk_member_refuse(key, value, cause, err);
}

static gk_status read_transform(rotation *r, const json_t *manifest, gk_error *err)
{
    const json_t *transform = json_object_get(manifest, "transform");
    GK_TRY(expect(manifest, "kind", "hadamard-weight-fold", err));
    GK_TRY(expect(manifest, "status", "requires-matching-runtime", err));
    GK_TRY(expect(transform, "name", "normalized-signed-sylvester-walsh-hadamard", err));
    const json_t *size = json_object_get(transform, "block_size");
    const json_int_t block = json_integer_value(size);
    if (block < 1 || block > INT32_MAX || (block & (block - 1)) != 0)
        return gk_member_refuse("block_size", size, ", and must be a power of 2", err);
    r->block = (uint32_t)block;
    const json_t *mode = json_object_get(transform, "sign_mode");
    if (gk_json_is(mode, "identity"))
        return GK_OK;
    if (!gk_json_is(mode, "explicit"))
        return gk_member_refuse("sign_mode", mode, ", and must be \"identity\" or \"explicit\"", err);
    r->signs = json_object_get(manifest, "signs");
    return json_object_size(r->signs) > 0 ? GK_OK : gk_member_refuse("signs", r->signs, ", and must hold lists", err);
}

/* ---- The tensors ---- */

static gk_status mark(gk_import *job, const json_t *record, gk_error *err)
{
    const json_t *name = json_object_get(record, "name");
    gk_stored *stored = json_is_string(name) ? gk_store_find(&job->store, json_string_value(name)) : NULL;
    if (!stored)
        return gk_member_refuse("name", name, ", which is no tensor of the checkpoint", err);
    const json_t *axis = json_object_get(record, "axis");
    gk_status status = json_integer_value(axis) == -1 ? GK_OK : gk_member_refuse("axis", axis, ", and must be -1", err);
    const bool is_embedding = stored == gk_transform_find(&job->transforms, GK_EMBEDDING_TENSOR)->parts[0].stored;
    if (status == GK_OK && (is_embedding || json_object_get(record, "role")))
        status = expect(record, "role", is_embedding ? "inverse-after-lookup" : "fold-before-matmul", err);
    stored->is_rotated = true;
    return status == GK_OK ? GK_OK : gk_fail_in(err, status, "tensor '%.200s'", stored->name);
}

static const json_t *signs_for(const rotation *r, uint64_t width)
{
    char key[24];
    snprintf(key, sizeof key, "%" PRIu64, width);
    return json_object_get(r->signs, key);
}

static gk_status check_rotated(const rotation *r, const gk_transform *t, gk_error *err)
{
    const gk_role role = gk_role_of(t->tensor.name);
    const bool is_of_delta_net = gk_key_is_among(t->tensor.name, GK_KEYS("*.attn_gate.weight", "*.ssm_out.weight"));
    const uint64_t width = t->tensor.shape[0];
    if (t->tensor.n_dims < 2 || role == GK_ROLE_DELICATE || (role == GK_ROLE_OTHER && !is_of_delta_net))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "llama.cpp cannot undo a rotation of it");
    if (width % r->block != 0)
        return gk_fail(err, GK_ERR_FORMAT, "its rows of %" PRIu64 " are not whole blocks of %u", width, r->block);
    if (r->signs && !signs_for(r, width))
        return gk_fail(err, GK_ERR_FORMAT, "'signs' has no list for its rows of %" PRIu64, width);
    return GK_OK;
}

/* A rotation mixes the columns, so those of a delta net's output cannot be reordered. With this key, llama.cpp reorders
 * the matrix's input in their place. */
static gk_status keep_columns(const rotation *r, gk_transform *t, gk_error *err)
{
    if (t->steps[0].kind != GK_STEP_SELECT_COLUMNS)
        return GK_OK;
    t->n_steps = 0;
    return gk_writer_set(r->job->writer, KEY "gdn_v_grouped", GK_VALUE_BOOL, &(bool){true}, err);
}

/* Sets `names` to the rotated tensors other than the embedding. */
static gk_status list_rotated(rotation *r, gk_string *names, size_t *count, gk_error *err)
{
    gk_import *job = r->job;
    for (gk_transform *t = job->transforms.items; t < job->transforms.items + job->transforms.count; t++) {
        for (size_t i = 1; i < t->n_parts; i++) {
            if (t->parts[i].stored->is_rotated != t->parts[0].stored->is_rotated)
                return gk_fail(err, GK_ERR_UNSUPPORTED,
                               "it lists only one of '%.200s' and '%.200s', but llama.cpp rotates all experts alike",
                               t->parts[0].stored->name, t->parts[i].stored->name);
        }
        if (t->n_parts == 0 || !t->parts[0].stored->is_rotated)
            continue;
        const gk_status status = check_rotated(r, t, err);
        if (status != GK_OK)
            return gk_fail_in(err, status, "tensor '%.200s'", t->parts[0].stored->name);
        GK_TRY(keep_columns(r, t, err));
        if (strcmp(t->tensor.name, GK_EMBEDDING_TENSOR) == 0)
            r->has_embedding = true;
        else
            names[(*count)++] = gk_text_of(t->tensor.name);
    }
    return *count > 0 ? GK_OK : gk_fail(err, GK_ERR_FORMAT, "'tensors' lists no matrix of the model");
}

static gk_status set_list(const rotation *r, const char *key, gk_list list, gk_error *err)
{
    return gk_writer_set(r->job->writer, key, GK_VALUE_ARRAY, &list, err);
}

static gk_status set_names(rotation *r, const json_t *records, gk_error *err)
{
    for (size_t i = 0; i < json_array_size(records); i++)
        GK_TRY(mark(r->job, json_array_get(records, i), err));
    gk_string *names = calloc(r->job->transforms.count, sizeof *names);
    size_t count = 0;
    gk_status status = names ? list_rotated(r, names, &count, err) : gk_fail_memory(err);
    if (status == GK_OK)
        status = set_list(r, KEY "weight_names", (gk_list){GK_VALUE_STRING, count, names}, err);
    free(names);
    if (status != GK_OK || !r->has_embedding)
        return status;
    const gk_string embedding = {GK_EMBEDDING_TENSOR, strlen(GK_EMBEDDING_TENSOR)};
    return set_list(r, KEY "inverse_weight_names", (gk_list){GK_VALUE_STRING, 1, &embedding}, err);
}

/* ---- The signs ---- */

/* `widths` and `values` are room to work in. */
static gk_status set_signs(const rotation *r, gk_buffer *widths, gk_buffer *values, gk_error *err)
{
    const char *key;
    json_t *list;
    json_object_foreach(r->signs, key, list)
    {
        const int32_t width = (int32_t)json_array_size(list);
        bool is_sound = width > 0 && (uint32_t)width % r->block == 0 && signs_for(r, (uint64_t)width) == list;
        for (size_t i = 0; is_sound && i < (size_t)width; i++) {
            const double sign = json_number_value(json_array_get(list, i));
            is_sound = sign == 1 || sign == -1;
            gk_put_bytes(values, &(int32_t){sign < 0 ? -1 : 1}, sizeof(int32_t));
        }
        if (!is_sound)
            return gk_fail(err, GK_ERR_FORMAT,
                           "'signs.%.40s' must be a list of that many signs, each 1 or -1, in whole blocks", key);
        gk_put_bytes(widths, &width, sizeof width);
    }
    GK_TRY(gk_buffer_check(widths, err));
    GK_TRY(gk_buffer_check(values, err));
    GK_TRY(set_list(r, KEY "sign_widths", (gk_list){GK_VALUE_I32, widths->size / sizeof(int32_t), widths->bytes}, err));
    return set_list(r, KEY "sign_values", (gk_list){GK_VALUE_I32, values->size / sizeof(int32_t), values->bytes}, err);
}

/* ---- The manifest ---- */

/* A rotated embedding that is also the output needs version 3 of the manifest, and gives version 2 of the keys. */
static gk_status set_version(const rotation *r, const json_t *manifest, gk_error *err)
{
    const bool is_tied = r->has_embedding && !gk_transform_find(&r->job->transforms, GK_OUTPUT_TENSOR);
    if (json_is_true(json_object_get(manifest, "tied_output")) != is_tied ||
        (json_integer_value(json_object_get(manifest, "schema_version")) == 3) != is_tied)
        return gk_fail(err, GK_ERR_FORMAT,
                       "'tied_output' must be true, and 'schema_version' 3, just when a rotated embedding is also the "
                       "output, which here it %s",
                       is_tied ? "is" : "is not");
    if (is_tied)
        GK_TRY(gk_writer_set(r->job->writer, KEY "tied_output", GK_VALUE_BOOL, &is_tied, err));
    return gk_writer_set_u32(r->job->writer, KEY "version", is_tied ? 2 : 1, err);
}

static gk_status describe(gk_import *job, const json_t *manifest, gk_error *err)
{
    if (!(job->hparams.arch->traits & GK_ARCH_HADAMARD))
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "the weights are rotated, which llama.cpp's %s cannot undo; start from the original model",
                       job->family->info.architecture);
    const json_t *schema = json_object_get(manifest, "schema_version");
    if (json_integer_value(schema) < 1 || json_integer_value(schema) > 3)
        return gk_member_refuse("schema_version", schema, ", and only 1, 2 and 3 are known", err);
    rotation r = {.job = job};
    GK_TRY(read_transform(&r, manifest, err));
    GK_TRY(set_names(&r, json_object_get(manifest, "tensors"), err));
    GK_TRY(set_version(&r, manifest, err));
    GK_TRY(gk_writer_set_u32(job->writer, KEY "block_size", r.block, err));
    GK_TRY(gk_writer_set_string(job->writer, KEY "transform", "normalized-sylvester-walsh-hadamard", err));
    GK_TRY(gk_writer_set_string(job->writer, KEY "axis", "input-last-dimension", err));
    GK_TRY(gk_writer_set_string(job->writer, KEY "sign_mode", r.signs ? "explicit" : "identity", err));
    gk_buffer widths = {0};
    gk_buffer values = {0};
    const gk_status status = r.signs ? set_signs(&r, &widths, &values, err) : GK_OK;
    free(widths.bytes);
    free(values.bytes);
    return status;
}

gk_status gk_tensors_rotations(gk_import *job, gk_error *err)
{
    json_t *manifest;
    GK_TRY(gk_folder_json(job->folder, GK_ROTATIONS_FILE, GK_OPTIONAL, &manifest, err));
    const gk_status status = manifest ? describe(job, manifest, err) : GK_OK;
    json_decref(manifest);
    return gk_folder_blame(job->folder, GK_ROTATIONS_FILE, status, err);
}
