/* Writes the author's advice on sampling, which llama.cpp takes for its defaults. */
#include "libgguf/import/import.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#define GENERATION_FILE "generation_config.json"

/* A later row overrides an earlier one with the same key. */
static const struct {
    const char *from, *to;
    gk_value_type type;
} settings[] = {
    {"sequence", "sequence", GK_VALUE_STRING},
    {"top_k", "top_k", GK_VALUE_I32},
    {"temperature", "temp", GK_VALUE_F32},
    {"top_p", "top_p", GK_VALUE_F32},
    {"min_p", "min_p", GK_VALUE_F32},
    {"xtc_probability", "xtc_probability", GK_VALUE_F32},
    {"xtc_threshold", "xtc_threshold", GK_VALUE_F32},
    {"penalty_last_n", "penalty_last_n", GK_VALUE_I32},
    {"repetition_penalty", "penalty_repeat", GK_VALUE_F32},
    {"penalty_repeat", "penalty_repeat", GK_VALUE_F32},
    {"mirostat", "mirostat", GK_VALUE_I32},
    {"mirostat_tau", "mirostat_tau", GK_VALUE_F32},
    {"mirostat_eta", "mirostat_eta", GK_VALUE_F32},
};

static gk_status copy_setting(gk_import *job, size_t row, const json_t *value, gk_error *err)
{
    const gk_value_type type = settings[row].type;
    const double number = json_number_value(value);
    char key[64];
    snprintf(key, sizeof key, "general.sampling.%s", settings[row].to);
    if (type == GK_VALUE_STRING && json_is_string(value))
        return gk_writer_set_string(job->writer, key, json_string_value(value), err);
    if (type == GK_VALUE_I32 && json_is_number(value) && number >= -1 && number <= INT32_MAX && number == floor(number))
        return gk_writer_set(job->writer, key, type, &(int32_t){(int32_t)number}, err);
    if (type == GK_VALUE_F32 && json_is_number(value) && fabs(number) <= FLT_MAX)
        return gk_writer_set(job->writer, key, type, &(float){(float)number}, err);
    if (!value || json_is_null(value))
        return GK_OK;
    return gk_folder_warn(job->folder, GENERATION_FILE, "going on without '%s', whose value llama.cpp cannot take",
                          settings[row].from);
}

gk_status gk_metadata_sampling(gk_import *job, gk_error *err)
{
    json_t *generation;
    gk_status status = gk_folder_json(job->folder, GENERATION_FILE, GK_OPTIONAL, &generation, err);
    for (size_t i = 0; status == GK_OK && i < GK_COUNT_OF(settings); i++)
        status = copy_setting(job, i, json_object_get(generation, settings[i].from), err);
    json_decref(generation);
    return status;
}
