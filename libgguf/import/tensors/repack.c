/* Lets the quantized matrices of a checkpoint keep their bits, where a GGUF type holds exactly the same values. Such a
 * transform's parts and steps count in blocks of that type. */
#include "libgguf/arch/products.h"
#include "libgguf/arch/roles.h"
#include "libgguf/container/types.h"
#include "libgguf/import/import.h"
#include "libgguf/import/storage/packing.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define WEIGHT ".weight"

/* Whether a mix in the list is named for the type. Without a list, every type is wanted. */
static bool is_wanted(const char *types, gk_type type)
{
    for (const char *at = types; at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL) {
        at += strspn(at, " ");
        if (strncasecmp(at, "COPY", 4) == 0 || strncasecmp(at, gk_type_name(type), strlen(gk_type_name(type))) == 0)
            return true;
    }
    return !types;
}

/* Whether llama.cpp loads NAME.scale, and multiplies by it. */
static bool takes_scale(const gk_import *job, const char *name)
{
    static const char *const scaled[] = {"attn_q.*",
                                         "attn_k.*",
                                         "attn_v.*",
                                         "attn_qkv.*",
                                         "attn_gate.*",
                                         "attn_output.*",
                                         "ssm_in.*",
                                         "ssm_out.*",
                                         "ffn_gate.*",
                                         "ffn_up.*",
                                         "ffn_down.*",
                                         "ffn_gate_exps.*",
                                         "ffn_up_exps.*",
                                         "ffn_down_exps.*",
                                         "ffn_gate_shexp.*",
                                         "ffn_up_shexp.*",
                                         "ffn_down_shexp.*",
                                         "output.*",
                                         NULL};
    return gk_key_is_among(gk_name_in_layer(name), scaled) &&
           !gk_is_used_bare(&(gk_outline){.keys = job->writer}, name);
}

static bool only_moves(const gk_transform *t)
{
    for (size_t i = 0; i < t->n_steps; i++) {
        if (t->steps[i].kind >= GK_STEP_ADD)
            return false;
    }
    return true;
}

static bool is_matrix(const gk_import *job, const gk_transform *t)
{
    const gk_role role = gk_role_of(t->tensor.name);
    return !t->values && t->tensor.n_dims > 1 && gk_ends_with(t->tensor.name, WEIGHT) && role != GK_ROLE_DELICATE &&
           role != GK_ROLE_NORM && !gk_name_has_any(t->tensor.name, job->hparams.arch->quant.kept) && only_moves(t);
}

static bool divide(uint64_t *number, uint64_t divisor)
{
    const bool is_whole = *number % divisor == 0;
    *number /= divisor;
    return is_whole;
}

/* Makes the steps count in blocks, unless one of them would take a block apart. */
static bool count_in_blocks(gk_transform *t, uint64_t block)
{
    bool is_whole = t->tensor.shape[0] % block == 0 && divide(&t->part_length, block);
    for (size_t i = 0; i < t->n_parts; i++)
        is_whole &= t->parts[i].first == 0 && t->parts[i].stored->shape[0] % block == 0;
    for (size_t i = 0; i < t->n_steps; i++) {
        gk_selection *s = &t->selections[i];
        is_whole &= t->steps[i].kind != GK_STEP_TRANSPOSE && divide(&t->steps[i].shape.row_length, block);
        if (t->steps[i].kind != GK_STEP_SELECT_COLUMNS)
            continue;
        is_whole &= divide(&s->group, block) && divide(&s->n_selected, block);
        for (gk_run *run = s->runs; run < s->runs + GK_COUNT_OF(s->runs); run++) {
            is_whole &= divide(&run->length, block) && (run->first == GK_ZEROS || divide(&run->first, block));
            for (size_t k = 0; k < GK_COUNT_OF(run->repeats); k++)
                is_whole &= divide(&run->repeats[k].stride, block);
        }
    }
    return is_whole;
}

static void name_scale(const gk_transform *t, const char *suffix, char name[96])
{
    snprintf(name, 96, "%.*s%s", (int)(strlen(t->tensor.name) - strlen(WEIGHT)), t->tensor.name, suffix);
}

/* Each matrix of the result must have one factor. The model may have one of its own, if that is stored as it is. */
static bool can_keep_factors(const gk_import *job, const gk_transform *t)
{
    char name[96];
    name_scale(t, ".scale", name);
    const gk_transform *own = gk_transform_find(&job->transforms, name);
    if (own && (own->values || own->n_parts != 1 || own->n_steps > 0 || own->part_length != t->tensor.shape[2]))
        return false;
    return (own || takes_scale(job, t->tensor.name)) && !t->is_joined &&
           t->tensor.shape[2] == t->n_parts * t->parts[0].stored->shape[2];
}

/* Gives the type that all the parts have in common, if the tensor can have it. */
static gk_status find_exact_type(const gk_import *job, const gk_transform *t, gk_type *type, gk_error *err)
{
    const gk_packing *first = t->parts[0].stored->packing;
    *type = GK_NO_TYPE;
    for (size_t i = 0; i < t->n_parts; i++) {
        const gk_packing *p = t->parts[i].stored->packing;
        if (!p || p->exact == GK_NO_TYPE || p->exact != first->exact || !p->factor != !first->factor)
            return GK_OK;
    }
    const bool is_free = first->exact == GK_TYPE_BF16; /* no mix makes anything else of it than of F32 */
    gk_transform trial = *t;
    if (!is_free && (!is_wanted(job->checkpoint->options.types, first->exact) ||
                     !count_in_blocks(&trial, gk_type_block_weights(first->exact))))
        return GK_OK;
    if (first->factor ? !can_keep_factors(job, t)
                      : first->exact == GK_TYPE_F8_E4M3 && !takes_scale(job, t->tensor.name))
        return GK_OK;
    bool is_exact = true;
    for (size_t i = 0; is_exact && first->layout && i < t->n_parts; i++)
        GK_TRY(gk_integers_confirm(&job->store, t->parts[i].stored, &is_exact, err));
    *type = is_exact ? first->exact : GK_NO_TYPE;
    return GK_OK;
}

/* Adds to the model, or multiplies into its own, a tensor with a number for each matrix of transform `index`, if they
 * all have one. */
static gk_status add_factors(gk_import *job, size_t index, bool is_input, gk_error *err)
{
    const gk_transform from = job->transforms.items[index];
    const uint64_t n_matrices = from.tensor.shape[2];
    for (size_t i = 0; i < from.n_parts; i++) {
        const gk_packing *p = from.parts[i].stored->packing;
        if (!p->factor || (is_input && !p->input_factor))
            return GK_OK;
    }
    char name[96];
    name_scale(&from, is_input ? ".input_scale" : ".scale", name);
    gk_transform *t = gk_transform_find(&job->transforms, name);
    const gk_stored *own = t ? t->parts[0].stored : NULL;
    if (!t)
        GK_TRY(gk_transform_add(&job->transforms, name, 0, &t, err));
    free(t->parts);
    if (!(t->parts = calloc(n_matrices, sizeof *t->parts)))
        return gk_fail_memory(err);
    t->n_parts = n_matrices;
    t->times = own;
    for (size_t i = 0; i < n_matrices; i++) {
        const gk_packing *p = from.parts[i * from.n_parts / n_matrices].stored->packing;
        const gk_stored *numbers = is_input ? p->input_factor : p->factor;
        t->parts[i] = (gk_transform_part){numbers, i % gk_count_stored(numbers)};
    }
    t->part_length = 1;
    t->tensor.n_dims = 1;
    memcpy(t->tensor.shape, (uint64_t[]){n_matrices, 1, 1, 1}, sizeof t->tensor.shape);
    t->tensor.shard = t->parts[0].stored->file;
    t->tensor.offset = t->parts[0].stored->offset;
    return GK_OK;
}

/* ---- Activations. On GPUs that can, llama.cpp rounds those of an NVFP4 matrix to four bits, unless a key says no.
 * ---- */

/* ModelOpt names an algorithm for the model, or for any module. */
static bool is_for_wide_activations(const json_t *settings, const gk_stored *weights)
{
    const json_t *modules = json_object_get(settings, "quantized_layers");
    const json_t *own = NULL;
    for (size_t length = strlen(weights->name); !own && length > 0; length--)
        own = weights->name[length] == '.' ? json_object_getn(modules, weights->name, length) : NULL;
    return !weights->packing->input_factor ||
           gk_json_is(json_object_get(own ? own : settings, "quant_algo"), "W4A16_NVFP4");
}

static gk_status keep_wide_activations(gk_import *job, gk_error *err)
{
    json_t *file;
    GK_TRY(gk_folder_json(job->folder, "hf_quant_config.json", GK_OPTIONAL, &file, err));
    const json_t *settings = file ? json_object_get(file, "quantization") : gk_config_get(job->config, GK_QUANTIZATION);
    gk_string *names = calloc(job->transforms.count, sizeof *names);
    bool *allowed = calloc(job->transforms.count, sizeof *allowed);
    gk_status status = names && allowed ? GK_OK : gk_fail_memory(err);
    size_t count = 0;
    for (size_t i = 0; names && i < job->transforms.count; i++) {
        const gk_transform *t = &job->transforms.items[i];
        if (t->tensor.type == GK_TYPE_NVFP4 && is_for_wide_activations(settings, t->parts[0].stored))
            names[count++] = gk_text_of(t->tensor.name);
    }
    if (status == GK_OK && count > 0)
        status = gk_writer_set(job->writer, "general.tensor_extra.name", GK_VALUE_ARRAY,
                               &(gk_list){GK_VALUE_STRING, count, names}, err);
    if (status == GK_OK && count > 0)
        status = gk_writer_set(job->writer, "general.tensor_extra.prec_a4", GK_VALUE_ARRAY,
                               &(gk_list){GK_VALUE_BOOL, count, allowed}, err);
    free(names);
    free(allowed);
    json_decref(file);
    return status;
}

/* ---- The whole ---- */

/* Beside repacked matrices the precision is COPY, which would leave the decoded ones as F32. */
static void narrow_the_rest(gk_import *job)
{
    for (gk_transform *t = job->transforms.items; t < job->transforms.items + job->transforms.count; t++) {
        bool is_narrow = t->tensor.type == GK_TYPE_F32 && is_matrix(job, t);
        for (size_t i = 0; is_narrow && i < t->n_parts; i++)
            is_narrow = t->parts[i].stored->packing || t->parts[i].stored->type == GK_TYPE_BF16;
        if (is_narrow)
            t->tensor.type = GK_TYPE_BF16;
    }
}

static bool is_floats(const char *types)
{
    return strcasecmp(types, "F32") == 0 || strcasecmp(types, "F16") == 0 || strcasecmp(types, "BF16") == 0;
}

gk_status gk_tensors_repack(gk_import *job, gk_error *err)
{
    const char *types = job->checkpoint->options.types;
    uint64_t n_weights[GK_TYPE_ID_LIMIT] = {0};
    gk_type unwanted = GK_NO_TYPE;
    for (size_t i = 0, count = job->transforms.count; i < count; i++) {
        gk_transform *t = &job->transforms.items[i];
        if (!is_matrix(job, t) || !t->parts[0].stored->packing)
            continue;
        gk_type type = t->parts[0].stored->packing->exact;
        if (gk_type_is_quantized(type) && !is_wanted(types, type))
            unwanted = type;
        GK_TRY(find_exact_type(job, t, &type, err));
        if (type == GK_NO_TYPE)
            continue;
        t->tensor.type = type;
        if (type == GK_TYPE_BF16)
            continue;
        count_in_blocks(t, gk_type_block_weights(type));
        n_weights[type] += gk_count_values(t->tensor.shape);
        if (n_weights[type] >= n_weights[job->repacked])
            job->repacked = type;
        GK_TRY(add_factors(job, i, false, err));
        GK_TRY(add_factors(job, i, true, err));
    }
    if (unwanted != GK_NO_TYPE && !is_floats(types))
        gk_folder_warn(job->folder, "",
                       "its matrices are quantized already, and are rounded again; without a type they become %s, "
                       "with no loss",
                       gk_type_name(unwanted));
    if (job->repacked && !types)
        narrow_the_rest(job);
    return n_weights[GK_TYPE_NVFP4] ? keep_wide_activations(job, err) : GK_OK;
}
