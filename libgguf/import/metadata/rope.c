/* Writes the keys and tensors of rotary position embedding. The formulas are those of transformers'
 * modeling_rope_utils.py. */
#include "libgguf/import/import.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ORIGINAL_CONTEXT "original_max_position_embeddings"

enum {
    DEFAULT_BASE = 10000,
    MAX_ROTATED = 1 << 16, /* real heads have at most 512 */
};

struct gk_rope {
    gk_import *job;
    const char *member; /* the name of the configuration's member that holds the parameters */
    const gk_config *parameters;
    double base;
    double share; /* of a head that turns */
    uint32_t n_rotated;
    uint32_t original_context;
};

static gk_status set_type(const gk_rope *r, const char *type, gk_error *err)
{
    return gk_metadata_set(r->job, "rope.scaling.type", GK_VALUE_STRING, &(gk_string){type, strlen(type)}, err);
}

/* Adds a tensor with a divisor for each frequency. */
static gk_status add_divisors(const gk_rope *r, const char *name, float **divisors, gk_error *err)
{
    gk_transform *transform;
    GK_TRY(gk_transform_add(&r->job->transforms, name, 0, &transform, err));
    *divisors = transform->values = calloc(r->n_rotated / 2, sizeof(float));
    return *divisors ? GK_OK : gk_fail_memory(err);
}

/* Reads `factor`, whose default is the context length over the original one. */
static gk_status read_stretch(const gk_rope *r, double *factor, gk_error *err)
{
    return gk_config_real(r->parameters, "factor", (double)r->job->hparams.context / r->original_context, factor, err);
}

gk_status gk_rope_linear(const gk_rope *r, gk_error *err)
{
    double factor;
    GK_TRY(gk_config_real(r->parameters, "factor", GK_REQUIRED_NUMBER, &factor, err));
    GK_TRY(set_type(r, "linear", err));
    return gk_metadata_set_real(r->job, "rope.scaling.factor", factor, err);
}

static double yarn_magnitude(double factor, double weight)
{
    return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

static const struct {
    const char *member, *key, *option;
    double usual;
} betas[] = {{"beta_fast", "rope.scaling.yarn_beta_fast", "--yarn-beta-fast", 32},
             {"beta_slow", "rope.scaling.yarn_beta_slow", "--yarn-beta-slow", 1}};

static gk_status check_truncation(const gk_rope *r, gk_error *err)
{
    const json_t *truncate = gk_config_get(r->parameters, "truncate");
    return json_is_false(truncate)
               ? gk_config_refuse("truncate", truncate, ", but llama.cpp's YaRN always truncates", err)
               : GK_OK;
}

/* llama.cpp has keys for the parameters of YaRN's ramp, but in most architectures does not read them. */
static gk_status check_yarn_ramp(const gk_rope *r, gk_error *err)
{
    for (size_t i = 0; i < GK_COUNT_OF(betas); i++) {
        const json_t *value = gk_config_get(r->parameters, betas[i].member);
        if (value && json_number_value(value) != betas[i].usual)
            return gk_config_refuse(betas[i].member, value, ", but llama.cpp's YaRN has 32 and 1 for its betas", err);
    }
    return check_truncation(r, err);
}

/* Writes the ramp's keys, for a family whose published models have another ramp than llama.cpp's. */
static gk_status write_yarn_ramp(const gk_rope *r, gk_error *err)
{
    for (size_t i = 0; i < GK_COUNT_OF(betas); i++) {
        double beta;
        if (!gk_config_get(r->parameters, betas[i].member))
            continue;
        GK_TRY(gk_config_real(r->parameters, betas[i].member, GK_REQUIRED_NUMBER, &beta, err));
        GK_TRY(gk_metadata_set_real(r->job, betas[i].key, beta, err));
        if (beta != betas[i].usual)
            gk_folder_warn(r->job->folder, "", "llama.cpp does not read '%s' from a model, so run it with %s %g",
                           betas[i].member, betas[i].option, beta);
    }
    const json_t *truncate = gk_config_get(r->parameters, "truncate");
    if (json_is_false(truncate))
        gk_folder_warn(r->job->folder, "",
                       "'truncate' is false, but llama.cpp rounds the ends of YaRN's ramp, so a few of rope's "
                       "frequencies differ from the checkpoint's, as in any GGUF of this model");
    return truncate ? gk_metadata_set(r->job, "rope.scaling.yarn_truncate", GK_VALUE_BOOL,
                                      &(bool){!json_is_false(truncate)}, err)
                    : GK_OK;
}

typedef struct yarn {
    double factor;
    double magnitude; /* what transformers multiplies the rotated values by */
    double all_dims;  /* "mscale_all_dim", or 0 */
} yarn;

static gk_status write_yarn(const gk_rope *r, yarn *y, gk_error *err)
{
    GK_TRY(read_stretch(r, &y->factor, err));
    const double above = json_number_value(gk_config_get(r->parameters, "mscale"));
    y->all_dims = json_number_value(gk_config_get(r->parameters, "mscale_all_dim"));
    y->magnitude = above != 0 && y->all_dims != 0
                       ? yarn_magnitude(y->factor, above) / yarn_magnitude(y->factor, y->all_dims)
                       : yarn_magnitude(y->factor, 1);
    GK_TRY(gk_config_real(r->parameters, "attention_factor", y->magnitude, &y->magnitude, err));
    GK_TRY(set_type(r, "yarn", err));
    GK_TRY(gk_metadata_set_real(r->job, "rope.scaling.factor", y->factor, err));
    return gk_metadata_set_count(r->job, "rope.scaling.original_context_length", r->original_context, err);
}

/* Makes up for a difference from the magnitude that llama.cpp applies by itself. */
static gk_status correct_magnitude(const gk_rope *r, const yarn *y, double applied, gk_error *err)
{
    const double ratio = y->magnitude / applied;
    return (float)ratio == 1 ? GK_OK : gk_metadata_set_real(r->job, "rope.scaling.attn_factor", ratio, err);
}

gk_status gk_rope_yarn(const gk_rope *r, gk_error *err)
{
    yarn y;
    GK_TRY(check_yarn_ramp(r, err));
    GK_TRY(write_yarn(r, &y, err));
    return correct_magnitude(r, &y, yarn_magnitude(y.factor, 1), err);
}

static gk_status write_yarn_and_betas(const gk_rope *r, yarn *y, gk_error *err)
{
    GK_TRY(check_truncation(r, err));
    for (size_t i = 0; i < GK_COUNT_OF(betas); i++) {
        double beta;
        GK_TRY(gk_config_real(r->parameters, betas[i].member, betas[i].usual, &beta, err));
        GK_TRY(gk_metadata_set_real(r->job, betas[i].key, beta, err));
    }
    return write_yarn(r, y, err);
}

gk_status gk_rope_yarn_with_betas(const gk_rope *r, gk_error *err)
{
    yarn y;
    GK_TRY(write_yarn_and_betas(r, &y, err));
    return correct_magnitude(r, &y, yarn_magnitude(y.factor, 1), err);
}

gk_status gk_rope_mistral_yarn(const gk_rope *r, gk_error *err)
{
    static const char key[] = "llama_4_scaling_beta";
    const json_t *growth = gk_config_get(r->parameters, key);
    if (growth && !(json_is_number(growth) && fabs(json_number_value(growth)) <= FLT_MAX))
        return gk_config_refuse(key, growth, ", and must be a finite number", err);
    GK_TRY(gk_metadata_set_real(r->job, "attention.temperature_scale", json_number_value(growth), err));
    yarn y;
    GK_TRY(write_yarn_and_betas(r, &y, err));
    GK_TRY(gk_metadata_set_real(r->job, "rope.scaling.yarn_log_multiplier", y.all_dims, err));
    return correct_magnitude(r, &y, yarn_magnitude(y.factor, 1) / yarn_magnitude(y.factor, y.all_dims), err);
}

gk_status gk_rope_yarn_with_any_ramp(const gk_rope *r, gk_error *err)
{
    yarn y;
    GK_TRY(write_yarn_ramp(r, err));
    GK_TRY(write_yarn(r, &y, err));
    return correct_magnitude(r, &y, yarn_magnitude(y.factor, 1), err);
}

gk_status gk_rope_yarn_without_magnitude(const gk_rope *r, gk_error *err)
{
    yarn y;
    GK_TRY(write_yarn_ramp(r, err));
    GK_TRY(write_yarn(r, &y, err));
    const json_t *magnitude = gk_config_get(r->parameters, "attention_factor");
    if (magnitude && y.magnitude != 1)
        return gk_config_refuse("attention_factor", magnitude, ", but llama.cpp computes as if it were 1", err);
    return GK_OK;
}

/* With latent attention, transformers multiplies the scores by the square of the magnitude for "mscale_all_dim".
 * llama.cpp multiplies them by the square of the rotated values' magnitude times that for a weight in a key. */
static gk_status write_latent_yarn(const gk_rope *r, bool has_equal_mscales, gk_error *err)
{
    yarn y;
    GK_TRY(write_yarn_ramp(r, err));
    GK_TRY(write_yarn(r, &y, err));
    if (y.factor <= 1)
        return y.magnitude == 1 ? GK_OK : gk_fail(err, GK_ERR_UNSUPPORTED, "'factor' must be above 1");
    const double tenth = (yarn_magnitude(y.factor, y.all_dims) / y.magnitude - 1) / log(y.factor);
    if (tenth == 0)
        return correct_magnitude(r, &y, yarn_magnitude(y.factor, 1), err);
    GK_TRY(gk_metadata_set_real(r->job, "rope.scaling.yarn_log_multiplier", tenth, err));
    const double ratio = yarn_magnitude(y.factor, 1) / yarn_magnitude(y.factor, 10 * tenth);
    return correct_magnitude(r, &y, has_equal_mscales ? 1 : ratio, err);
}

/* llama.cpp assumes that "mscale" is 1. */
gk_status gk_rope_latent_yarn(const gk_rope *r, gk_error *err)
{
    return write_latent_yarn(r, false, err);
}

/* In this one architecture it assumes that "mscale" equals "mscale_all_dim". */
gk_status gk_rope_deepseek2_yarn(const gk_rope *r, gk_error *err)
{
    return write_latent_yarn(r, true, err);
}

/* Mistral 4's queries also grow with the number of original contexts that lie before them. */
gk_status gk_rope_mistral4_yarn(const gk_rope *r, gk_error *err)
{
    GK_TRY(gk_rope_latent_yarn(r, err));
    gk_config_get(r->parameters, "max_position_embeddings"); /* which repeats the context length */
    const double growth = json_number_value(gk_config_get(r->parameters, "llama_4_scaling_beta"));
    if (growth == 0)
        return GK_OK;
    GK_TRY(gk_metadata_set_real(r->job, "attention.temperature_scale", growth, err));
    return gk_metadata_set_count(r->job, "attention.temperature_length", r->original_context, err);
}

/* Only the fastest pairs turn, at the frequencies of a whole head. A huge divisor stops the others. */
gk_status gk_rope_proportional(const gk_rope *r, gk_error *err)
{
    double factor;
    float *divisors;
    GK_TRY(gk_config_real(r->parameters, "factor", 1, &factor, err));
    GK_TRY(add_divisors(r, "rope_freqs.weight", &divisors, err));
    for (uint32_t i = 0; i < r->n_rotated / 2; i++)
        divisors[i] = i < (uint32_t)(r->share * r->n_rotated / 2) ? (float)factor : 1e30f;
    return GK_OK;
}

/* A frequency that turns fewer than `low` times in the original context is divided by `factor`, one that turns more
 * than `high` times is kept, and those between are blended. */
gk_status gk_rope_llama3(const gk_rope *r, gk_error *err)
{
    double factor;
    double low;
    double high;
    float *divisors;
    GK_TRY(gk_config_real(r->parameters, "factor", GK_REQUIRED_NUMBER, &factor, err));
    GK_TRY(gk_config_real(r->parameters, "low_freq_factor", GK_REQUIRED_NUMBER, &low, err));
    GK_TRY(gk_config_real(r->parameters, "high_freq_factor", GK_REQUIRED_NUMBER, &high, err));
    GK_TRY(add_divisors(r, "rope_freqs.weight", &divisors, err));
    for (uint32_t i = 0; i < r->n_rotated / 2; i++) {
        const double turns = r->original_context * pow(r->base, -2.0 * i / r->n_rotated) / (2 * M_PI);
        const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
        divisors[i] = (float)(1 / (kept + (1 - kept) / factor));
    }
    return GK_OK;
}

static gk_status copy_divisors(const gk_rope *r, const char *key, const char *name, gk_error *err)
{
    const json_t *list = gk_config_get(r->parameters, key);
    float *divisors;
    GK_TRY(add_divisors(r, name, &divisors, err));
    bool is_sound = json_array_size(list) == r->n_rotated / 2;
    for (size_t i = 0; is_sound && i < r->n_rotated / 2; i++) {
        divisors[i] = (float)json_number_value(json_array_get(list, i));
        is_sound = divisors[i] > 0 && isfinite(divisors[i]);
    }
    char cause[64];
    snprintf(cause, sizeof cause, ", and must be a list of %u numbers above 0", r->n_rotated / 2);
    return is_sound ? GK_OK : gk_config_refuse(key, list, cause, err);
}

gk_status gk_rope_longrope(const gk_rope *r, gk_error *err)
{
    double factor;
    GK_TRY(read_stretch(r, &factor, err));
    double magnitude = factor <= 1 ? 1 : sqrt(1 + log(factor) / log(r->original_context));
    GK_TRY(gk_config_real(r->parameters, "attention_factor", magnitude, &magnitude, err));
    GK_TRY(copy_divisors(r, "long_factor", "rope_factors_long.weight", err));
    GK_TRY(copy_divisors(r, "short_factor", "rope_factors_short.weight", err));
    GK_TRY(set_type(r, "longrope", err));
    GK_TRY(gk_metadata_set_count(r->job, "rope.scaling.original_context_length", r->original_context, err));
    return gk_metadata_set_real(r->job, "rope.scaling.attn_factor", magnitude, err);
}

/* Dynamic scaling changes nothing within the context length. */
static gk_status warn_of_dynamic(const gk_rope *r)
{
    gk_folder_warn(r->job->folder, "",
                   "llama.cpp has no dynamic rope scaling, so past %u tokens it differs from the checkpoint",
                   r->job->hparams.context);
    return GK_OK;
}

gk_status gk_rope_alpha(const gk_rope *r, gk_error *err)
{
    if (json_number_value(gk_config_get(r->parameters, "alpha")) == 0)
        return warn_of_dynamic(r);
    double alpha;
    GK_TRY(gk_config_real(r->parameters, "alpha", GK_REQUIRED_NUMBER, &alpha, err));
    const double base = r->base * pow(alpha, r->n_rotated / (r->n_rotated - 2.0));
    if (!(base >= FLT_MIN && base <= FLT_MAX))
        return gk_config_refuse("alpha", gk_config_get(r->parameters, "alpha"), ", which gives no usable base", err);
    return gk_metadata_set_real(r->job, "rope.freq_base", base, err);
}

static const json_t *type_of(const gk_config *parameters)
{
    const json_t *type = gk_config_get(parameters, "rope_type");
    return type ? type : gk_config_get(parameters, "type");
}

/* Returns NULL if nothing is scaled. "mrope" only says that there are sections. */
static const json_t *scaling_of(const gk_config *parameters)
{
    const json_t *type = type_of(parameters);
    return gk_json_is(type, "default") || gk_json_is(type, "mrope") ? NULL : type;
}

static gk_status fail_scaling(const gk_rope *r, const char *member, const json_t *type, gk_error *err)
{
    return gk_fail(err, GK_ERR_UNSUPPORTED,
                   "unknown rope type '%.100s' for llama.cpp's %s (`settings` %s.rope_type=default leaves the "
                   "scaling out)",
                   json_is_string(type) ? json_string_value(type) : "", r->job->family->info.architecture, member);
}

static gk_status scale(const gk_rope *r, gk_error *err)
{
    const json_t *type = scaling_of(r->parameters);
    static const gk_rope_scaling usual[] = {{"linear", gk_rope_linear}, {"yarn", gk_rope_yarn}, {0}};
    const gk_rope_scaling *own = r->job->family->rope_scalings;
    for (const gk_rope_scaling *scaling = own ? own : usual; scaling->name; scaling++) {
        if (gk_json_is(type, scaling->name)) {
            const gk_status status = scaling->write(r, err);
            return status == GK_OK ? GK_OK : gk_fail_in(err, status, "in '%s'", r->member);
        }
    }
    if (gk_json_is(type, "dynamic"))
        return warn_of_dynamic(r);
    if (gk_config_get(r->parameters, "factor") && !type_of(r->parameters))
        return gk_config_refuse(r->member, r->parameters->members, ", and has a factor but no 'rope_type'", err);
    return type ? fail_scaling(r, r->member, type, err) : GK_OK;
}

/* Reads a parameter that older configurations keep at the top. */
static gk_status read_real(const gk_rope *r, const gk_config *parameters, const char *key, const char *old_key,
                           double fallback, double *out, gk_error *err)
{
    GK_TRY(gk_config_real(r->job->config, old_key, fallback, out, err));
    return gk_config_real(parameters, key, *out, out, err);
}

/* Reads a base. Here a null is an error and not the default, because a NaN in the file is read as null. */
static gk_status read_base(const gk_rope *r, const gk_config *parameters, const char *old_key, double *out,
                           gk_error *err)
{
    const json_t *value = gk_config_get_or_null(parameters, "rope_theta");
    if (json_is_null(value ? value : gk_config_get_or_null(r->job->config, old_key)))
        return gk_config_refuse(value ? "rope_theta" : old_key, json_null(), " or NaN, and must be a number", err);
    return read_real(r, parameters, "rope_theta", old_key, DEFAULT_BASE, out, err);
}

static gk_status set_local_length(const gk_rope *r, const gk_config *local, gk_error *err)
{
    double share;
    GK_TRY(gk_config_real(local, "partial_rotary_factor", 1, &share, err));
    const uint32_t n_rotated = share <= 1 ? (uint32_t)(r->job->hparams.layers[0].key_length * share) : 0;
    if (n_rotated == 0 || n_rotated % 2 != 0)
        return gk_config_refuse("rope_parameters.sliding_attention", local->members,
                                ", and must turn an even number of a head's values", err);
    return gk_metadata_set_count(r->job, "rope.dimension_count_swa", n_rotated, err);
}

static gk_status set_local_base(const gk_rope *r, const gk_config *local, gk_error *err)
{
    double base = 0;
    if (scaling_of(local))
        return fail_scaling(r, "rope_parameters.sliding_attention", scaling_of(local), err);
    if (r->job->family->has_sliding_rope_length)
        GK_TRY(set_local_length(r, local, err));
    GK_TRY(read_base(r, local, "rope_local_base_freq", &base, err));
    return gk_metadata_set_real(r->job, r->job->all_layers_slide ? "rope.freq_base" : "rope.freq_base_swa", base, err);
}

static gk_status read_sizes(gk_rope *r, gk_error *err)
{
    static const char share_key[] = "partial_rotary_factor";
    const gk_import *job = r->job;
    double share;
    GK_TRY(read_base(r, r->parameters, "rope_theta", &r->base, err));
    GK_TRY(read_real(r, r->parameters, share_key, share_key, 1, &share, err));
    r->share = share;
    if (share > 1 || (share < 1 && job->hparams.arch->traits & GK_ARCH_WHOLE_ROPE))
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "'%s' is %g, but llama.cpp's %s turns %s (`settings` KEY=VALUE overrides it)", share_key, share,
                       job->family->info.architecture, share > 1 ? "at most a whole head" : "only whole heads");
    r->n_rotated = gk_metadata_has(job, "rope.dimension_count") ? gk_metadata_count(job, "rope.dimension_count")
                                                                : (uint32_t)(job->hparams.layers[0].key_length * share);
    if (r->n_rotated == 0 || r->n_rotated % 2 != 0 || r->n_rotated > MAX_ROTATED)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "rope would turn %u values of a head, and needs an even number up to %d", r->n_rotated,
                       MAX_ROTATED);
    GK_TRY(gk_config_count(r->parameters, ORIGINAL_CONTEXT, job->hparams.context, &r->original_context, err));
    return gk_config_count(job->config, ORIGINAL_CONTEXT, r->original_context, &r->original_context, err);
}

/* Says how many of a head's pairs turn with an image's time, height and width. A family may give a default. */
static gk_status write_sections(const gk_rope *r, gk_error *err)
{
    static const char key[] = "mrope_section";
    const json_t *list = gk_config_get(r->parameters, key);
    if (!list && !(list = gk_config_get(r->job->config, key)))
        return GK_OK;
    gk_config_get(r->parameters, "mrope_interleaved"); /* in both programs, the architecture decides that */
    int32_t sections[4] = {0};
    int64_t sum = 0;
    bool is_sound = json_array_size(list) == 3 || json_array_size(list) == 4;
    for (size_t i = 0; is_sound && i < json_array_size(list); i++) {
        const json_int_t count = json_integer_value(json_array_get(list, i));
        is_sound = json_is_integer(json_array_get(list, i)) && count >= 0 && count <= MAX_ROTATED;
        sum += sections[i] = is_sound ? (int32_t)count : 0;
    }
    if (!is_sound || sum < r->n_rotated / 2 || sum > r->job->hparams.layers[0].key_length) {
        char cause[80];
        snprintf(cause, sizeof cause, ", and must be three whole numbers that add up to %u", r->n_rotated / 2);
        return gk_config_refuse(key, list, cause, err);
    }
    const gk_list value = {GK_VALUE_I32, GK_COUNT_OF(sections), sections};
    return gk_metadata_set(r->job, "rope.dimension_sections", GK_VALUE_ARRAY, &value, err);
}

/* `local` has the sliding layers' parameters. */
static gk_status describe(gk_rope *r, const gk_config *local, gk_error *err)
{
    gk_import *job = r->job;
    GK_TRY(read_sizes(r, err));
    GK_TRY(gk_metadata_set_count(job, "rope.dimension_count", r->n_rotated, err));
    GK_TRY(gk_metadata_set_real(job, "rope.freq_base", r->base, err));
    if (job->hparams.arch->traits & GK_ARCH_MROPE)
        GK_TRY(write_sections(r, err));
    if (!job->family->has_sliding_rope)
        return scale(r, err);
    GK_TRY(set_local_base(r, local, err));
    return job->all_layers_slide ? GK_OK : scale(r, err);
}

/* The objects of the configuration that hold rope's parameters, and what has been read of them. */
typedef struct sources {
    json_t *scaling, *parameters;
    json_t *full, *sliding; /* within `parameters`, if it has a set for each kind of layer */
    gk_config outer, global, local;
} sources;

static gk_status note_unread(const gk_import *job, const sources *s, gk_error *err)
{
    /* As in transformers, a kind of scaling ignores the parameters of the other kinds. */
    const char *const *known = GK_KEYS("rope_type", "type", "factor", ORIGINAL_CONTEXT, "attention_factor", "beta_fast",
                                       "beta_slow", "truncate", "mscale", "mscale_all_dim", "low_freq_factor",
                                       "high_freq_factor", "long_factor", "short_factor", "sliding_attention");
    gk_config_ignore(&s->global, known);
    gk_config_ignore(&s->local, known);
    const gk_config *local = job->family->has_sliding_rope ? &s->local : &s->global;
    GK_TRY(gk_config_note_inner(job->config, "rope_scaling", s->scaling, &s->global, err));
    GK_TRY(gk_config_note_inner(job->config, "rope_parameters", s->parameters, s->full ? &s->outer : &s->global, err));
    GK_TRY(gk_config_note_inner(job->config, "rope_parameters.full_attention", s->full, &s->global, err));
    return gk_config_note_inner(job->config, "rope_parameters.sliding_attention", s->sliding, local, err);
}

static gk_status read_sources(gk_import *job, sources *s, gk_error *err)
{
    s->scaling = gk_config_get(job->config, "rope_scaling");
    s->parameters = gk_config_get(job->config, "rope_parameters");
    GK_TRY(gk_config_add(&s->outer, s->parameters, err));
    s->full = gk_config_get(&s->outer, "full_attention");
    s->sliding = gk_config_get(&s->outer, "sliding_attention");
    if (s->scaling && (!json_is_object(s->scaling) || json_is_object(json_object_get(s->scaling, "full_attention"))))
        return gk_config_refuse("rope_scaling", s->scaling, ", and must be an object that serves all layers", err);
    if (s->parameters && !json_is_object(s->full ? s->full : s->parameters))
        return gk_config_refuse("rope_parameters", s->parameters, ", and must be an object", err);
    if (s->sliding && !job->family->has_sliding_rope && !json_equal(s->sliding, s->full))
        return gk_config_refuse("rope_parameters", s->parameters, ", but llama.cpp gives every layer the same rope",
                                err);

    /* People add rope_scaling to a configuration that has rope_parameters, so rope_scaling overrides its members. */
    GK_TRY(gk_config_add(&s->global, s->full ? s->full : s->parameters, err));
    if (json_is_string(json_object_get(s->scaling, "type")))
        json_object_del(s->global.members, "rope_type");
    GK_TRY(gk_config_add(&s->global, s->scaling, err));
    GK_TRY(gk_config_add(&s->local, s->sliding, err));

    gk_rope r = {.job = job, .parameters = &s->global};
    r.member = s->scaling ? "rope_scaling" : s->full ? "rope_parameters.full_attention" : "rope_parameters";
    GK_TRY(describe(&r, &s->local, err));
    return note_unread(job, s, err);
}

gk_status gk_metadata_rope(gk_import *job, gk_error *err)
{
    if (job->hparams.arch->traits & GK_ARCH_NO_ROPE || job->family->has_own_rope)
        return GK_OK;
    sources s = {0};
    const gk_status status = read_sources(job, &s, err);
    gk_config_free(&s.outer);
    gk_config_free(&s.global);
    gk_config_free(&s.local);
    return status;
}
