/* Copies a member of the configuration to a key, as a row of a family's tables says. */
#include "libgguf/container/writer.h"
#include "libgguf/import/import.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* The types of arrays are those that llama.cpp's converter writes. */
static const struct {
    gk_value_type type, item_type;
    double least, most;
    const char *demand;
} kinds[] = {
    [GK_COPY_COUNT] = {GK_VALUE_U32, GK_VALUE_I32, 1, INT32_MAX, ", and must be a whole number from 1 to 2^31 - 1"},
    [GK_COPY_COUNT_OR_ZERO] = {GK_VALUE_U32, GK_VALUE_I32, 0, INT32_MAX,
                               ", and must be a whole number from 0 to 2^31 - 1"},
    [GK_COPY_REAL] = {GK_VALUE_F32, GK_VALUE_F32, FLT_MIN, FLT_MAX, ", and must be a finite number above 0"},
    [GK_COPY_ANY_REAL] = {GK_VALUE_F32, GK_VALUE_F32, -FLT_MAX, FLT_MAX, ", and must be a finite number"},
    [GK_COPY_BOOL] = {GK_VALUE_BOOL, GK_VALUE_BOOL, 0, 1, ", and must be true or false"},
    [GK_COPY_STRING] = {GK_VALUE_STRING, GK_VALUE_STRING, 0, 0, ", and must be a string"},
};

typedef union items {
    uint32_t counts[GK_MAX_LAYERS];
    float reals[GK_MAX_LAYERS];
    bool truths[GK_MAX_LAYERS];
    gk_string strings[GK_MAX_LAYERS];
} items;

/* Returns false if the value is not of that kind. */
static bool take(gk_key_map_kind kind, const json_t *value, items *out, size_t index)
{
    const gk_value_type type = kinds[kind].type;
    if (type == GK_VALUE_STRING) {
        out->strings[index] = (gk_string){json_string_value(value), json_string_length(value)};
        return json_is_string(value);
    }
    const double number = json_is_true(value) ? 1 : json_number_value(value);
    if (!(json_is_number(value) || (type == GK_VALUE_BOOL && json_is_boolean(value))) || number < kinds[kind].least ||
        number > kinds[kind].most || (type != GK_VALUE_F32 && number != floor(number)))
        return false;
    if (type == GK_VALUE_F32)
        out->reals[index] = (float)number;
    else if (type == GK_VALUE_BOOL)
        out->truths[index] = number != 0;
    else
        out->counts[index] = (uint32_t)number;
    return true;
}

static gk_status refuse_choice(const char *key, const json_t *value, json_t *choices, gk_error *err)
{
    char cause[256] = ", and must be one of";
    const char *choice;
    json_t *unused;
    json_object_foreach(choices, choice, unused)
    {
        snprintf(cause + strlen(cause), sizeof cause - strlen(cause), " \"%s\"", choice);
    }
    return gk_config_refuse(key, value, cause, err);
}

static gk_status write_value(gk_import *job, const gk_key_map *row, const char *key, const json_t *value,
                             json_t *choices, gk_error *err)
{
    const bool is_list = json_is_array(value) && (row->is_per_layer || !row->from);
    const size_t count = is_list ? json_array_size(value) : 1;
    if (count > GK_MAX_LAYERS || (is_list && row->from && count != gk_metadata_count(job, "block_count")))
        return gk_config_refuse(key, value, ", and must have one item for each layer", err);
    items all;
    for (size_t i = 0; i < count; i++) {
        const json_t *given = is_list ? json_array_get(value, i) : value;
        const json_t *item = row->choices ? json_object_get(choices, json_string_value(given)) : given;
        if (!take(row->kind, item, &all, i))
            return row->choices ? refuse_choice(key, given, choices, err)
                                : gk_config_refuse(key, given, kinds[row->kind].demand, err);
    }
    if (is_list)
        return gk_metadata_set(job, row->to, GK_VALUE_ARRAY, &(gk_list){kinds[row->kind].item_type, count, &all}, err);
    return gk_metadata_set(job, row->to, kinds[row->kind].type, &all, err);
}

static gk_status write_constant(gk_import *job, const gk_key_map *row, gk_error *err)
{
    json_t *value;
    GK_TRY(gk_json_load(gk_text_of(row->constant), 0, NULL, &value, err));
    const gk_status status = write_value(job, row, row->to, value, NULL, err);
    json_decref(value);
    return status;
}

static gk_status write_dense_layers(gk_import *job, const gk_key_map *row, const char *key, gk_error *err)
{
    const json_t *list = gk_config_get(job->config, key);
    uint32_t n_dense = 0;
    while (gk_json_is(json_array_get(list, n_dense), "dense"))
        n_dense++;
    size_t count = n_dense;
    while (gk_json_is(json_array_get(list, count), "sparse"))
        count++;
    if (count == 0 || count != json_array_size(list))
        return gk_config_refuse(key, list, ", but llama.cpp needs \"dense\" layers and then only \"sparse\" ones", err);
    return gk_metadata_set_count(job, row->to, n_dense, err);
}

static gk_status write_product(gk_import *job, const gk_key_map *row, const char *key, gk_error *err)
{
    uint32_t count;
    GK_TRY(gk_config_count(job->config, key, GK_REQUIRED_NUMBER, &count, err));
    const json_t *times = row->times ? gk_config_get(job->config, row->times) : NULL;
    items factor = {.counts = {row->factor}};
    if (row->times && !take(row->kind, times, &factor, 0))
        return gk_config_refuse(row->times, times, kinds[row->kind].demand, err);
    if ((uint64_t)count * factor.counts[0] > INT32_MAX)
        return gk_config_refuse(key, gk_config_get(job->config, key), ", which is too large", err);
    return gk_metadata_set_count(job, row->to, count * factor.counts[0], err);
}

gk_status gk_metadata_copy(gk_import *job, const gk_key_map *row, gk_error *err)
{
    if (!row->from)
        return write_constant(job, row, err);
    const bool by_alias =
        row->alias && !gk_config_get(job->config, row->from) && gk_config_get(job->config, row->alias);
    const char *key = by_alias ? row->alias : row->from;
    if (row->alias && json_equal(gk_config_get(job->config, key), json_object_get(job->config->members, row->alias)))
        gk_config_get(job->config, row->alias); /* the alias only repeats the value */
    if (row->is_optional && !gk_config_get(job->config, key))
        return GK_OK;
    if (row->kind == GK_COPY_DENSE_LAYERS)
        return write_dense_layers(job, row, key, err);
    if (row->factor || row->times)
        return write_product(job, row, key, err);
    json_t *choices = NULL;
    if (row->choices)
        GK_TRY(gk_members_parse(row->choices, &choices, err));
    const gk_status status = write_value(job, row, key, gk_config_get_or_null(job->config, key), choices, err);
    json_decref(choices);
    return status;
}
