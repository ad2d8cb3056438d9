/* Takes a checkpoint through the stages that describe its projector. */
#include "libgguf/import/projectors/projector.h"

#include "libgguf/base/text.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#define PROCESSOR_FILE "processor_config.json"
#define PREPROCESSOR_FILE "preprocessor_config.json"

static const struct {
    const char *section, *switch_key, *output_key;
} modalities[] = {
    [GK_MODALITY_VISION] = {"vision_config", "has_vision_encoder", "vision.projection_dim"},
    [GK_MODALITY_AUDIO] = {"audio_config", "has_audio_encoder", "audio.projection_dim"},
};

const gk_key_map gk_vision_keys[] = {
    {.from = GK_VISION "hidden_size", .to = "vision.embedding_length"},
    {.from = GK_VISION "intermediate_size", .to = "vision.feed_forward_length"},
    {.from = GK_VISION "num_hidden_layers", .to = "vision.block_count"},
    {.from = GK_VISION "num_attention_heads", .to = "vision.attention.head_count"},
    {.from = GK_VISION "patch_size", .to = "vision.patch_size"},
    {0},
};

/* ---- The families ---- */

static const gk_projector_family *family_at(size_t index)
{
    static const gk_projector_family *const files[] = {gk_gemma4_projectors, gk_pixtral_projectors, gk_qwen_projectors,
                                                       gk_siglip_projectors};
    for (size_t i = 0; i < GK_COUNT_OF(files); i++) {
        for (const gk_projector_family *f = files[i]; f->family.info.model_type; f++) {
            if (index-- == 0)
                return f;
        }
    }
    return NULL;
}

const gk_family_info *gk_projector_family_at(size_t index)
{
    return family_at(index) ? &family_at(index)->family.info : NULL;
}

static const gk_projector_family *find_family(const gk_checkpoint *c)
{
    const char *names[] = {c->options.architecture,
                           json_string_value(json_array_get(json_object_get(c->document, "architectures"), 0)),
                           json_string_value(json_object_get(c->document, "model_type"))};
    const gk_projector_family *f;
    for (const char *const *name = names; name < names + GK_COUNT_OF(names); name++) {
        for (size_t i = 0; *name && (f = family_at(i)); i++) {
            if (strcasecmp(*name, f->family.info.model_type) == 0 || strcasecmp(*name, f->family.info.class_name) == 0)
                return f;
        }
    }
    return NULL;
}

static bool has_encoders(const gk_checkpoint *c)
{
    return json_is_object(json_object_get(c->document, "vision_config")) ||
           json_is_object(json_object_get(c->document, "audio_config"));
}

bool gk_checkpoint_has_projector(const gk_checkpoint *checkpoint)
{
    return has_encoders(checkpoint) && find_family(checkpoint);
}

static gk_status fail_no_family(const gk_checkpoint *c, gk_error *err)
{
    char known[512] = "";
    for (size_t i = 0; family_at(i); i++)
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                 family_at(i)->family.info.model_type);
    if (!has_encoders(c))
        return GK_FOLDER_FAIL(&c->folder, GK_CONFIG_FILE, err, GK_ERR_UNSUPPORTED,
                              "it has no 'vision_config', so this is a language model alone, and not a projector");
    return GK_FOLDER_FAIL(&c->folder, GK_CONFIG_FILE, err, GK_ERR_UNSUPPORTED,
                          "its projector cannot be converted; only those of these can: %s", known);
}

/* ---- What families share ---- */

gk_status gk_projector_copy_unless(gk_import *job, const char *member, const char *key, uint32_t usual, gk_error *err)
{
    uint32_t count;
    GK_TRY(gk_config_count(job->config, member, usual, &count, err));
    return count == usual ? GK_OK : gk_metadata_set_count(job, key, count, err);
}

gk_status gk_projector_refuse_square(gk_import *job, gk_error *err)
{
    if (gk_metadata_count(job, "vision.feed_forward_length") != gk_metadata_count(job, "vision.embedding_length"))
        return GK_OK;
    return gk_fail(err, GK_ERR_UNSUPPORTED,
                   "the image encoder's feed-forward matrices are square, and llama.cpp would exchange them");
}

/* ---- The image processor ---- */

/* Gives the configuration the members of the processor's file, except those that the user has set. */
static gk_status add_processor(gk_checkpoint *c, const char **file, gk_error *err)
{
    json_t *document;
    GK_TRY(gk_folder_json(&c->folder, *file = PROCESSOR_FILE, GK_OPTIONAL, &document, err));
    json_t *members = json_object_get(document, "image_processor");
    if (!json_is_object(members)) { /* before transformers 5 they had a file of their own */
        json_decref(document);
        GK_TRY(gk_folder_json(&c->folder, *file = PREPROCESSOR_FILE, GK_OPTIONAL, &document, err));
        members = document;
    }
    json_t *own = json_object_get(c->document, "image_processor");
    gk_status status = GK_OK;
    if (!members && !own)
        status = GK_FOLDER_FAIL(&c->folder, "", err, GK_ERR_FORMAT,
                                PREPROCESSOR_FILE " is missing, which says how images are prepared; copy it from the "
                                                  "model that this one was made from");
    else if (members && (json_is_object(own) ? json_object_update_missing(own, members)
                                             : json_object_set(c->document, "image_processor", members)) != 0)
        status = gk_fail_memory(err);
    json_decref(document);
    return status;
}

/* Writes a number for each colour, which is `neutral` if the processor does not normalize. */
static gk_status write_colours(gk_import *job, const char *member, const char *key, float neutral, gk_error *err)
{
    const json_t *given = gk_config_get(job->config, member);
    float colours[] = {neutral, neutral, neutral};
    for (size_t i = 0;
         i < GK_COUNT_OF(colours) && !json_is_false(gk_config_get(job->config, GK_PROCESSOR "do_normalize")); i++) {
        const json_t *item = json_array_size(given) == GK_COUNT_OF(colours) ? json_array_get(given, i) : given;
        const double number = json_number_value(item);
        if (!json_is_number(item) || fabs(number) > FLT_MAX || (neutral != 0 && number < FLT_MIN))
            return gk_config_refuse(
                member, given, neutral != 0 ? ", and must be three numbers above 0" : ", and must be three numbers",
                err);
        colours[i] = (float)number;
    }
    return gk_metadata_set(job, key, GK_VALUE_ARRAY, &(gk_list){GK_VALUE_F32, GK_COUNT_OF(colours), colours}, err);
}

static gk_status read_processor(gk_import *job, const gk_projector_family *f, gk_error *err)
{
    static const char *const scaling[] = {GK_PROCESSOR "do_rescale", GK_PROCESSOR "rescale_factor"};
    const json_t *scales = gk_config_get(job->config, scaling[0]), *factor = gk_config_get(job->config, scaling[1]);
    const bool is_off = json_is_false(scales);
    if (is_off || (factor && fabs(255 * json_number_value(factor) - 1) > 1e-4))
        return gk_config_refuse(scaling[!is_off], is_off ? scales : factor, ", but llama.cpp divides each pixel by 255",
                                err);
    GK_TRY(write_colours(job, GK_PROCESSOR "image_mean", "vision.image_mean", 0, err));
    GK_TRY(write_colours(job, GK_PROCESSOR "image_std", "vision.image_std", 1, err));
    return f->read_processor ? f->read_processor(job, err) : GK_OK;
}

/* ---- The keys ---- */

static gk_status write_encoder(gk_import *job, const gk_encoder_family *encoder, size_t modality, uint32_t text_width,
                               gk_error *err)
{
    if (!encoder->keys)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s has no '%s'", job->family->info.class_name,
                       modalities[modality].section);
    GK_TRY(gk_metadata_set(job, modalities[modality].switch_key, GK_VALUE_BOOL, &(bool){true}, err));
    GK_TRY(gk_metadata_set_count(job, modalities[modality].output_key, text_width, err));
    for (const gk_key_map *const *table = encoder->keys; *table; table++) {
        for (const gk_key_map *row = *table; row->to; row++)
            GK_TRY(gk_metadata_copy(job, row, err));
    }
    return encoder->write_keys ? encoder->write_keys(job, err) : GK_OK;
}

static gk_status write_encoders(gk_import *job, const gk_projector_family *f, uint32_t text_width, gk_error *err)
{
    GK_TRY(gk_codecs_check_config(job->config, err));
    for (size_t i = 0; i < GK_COUNT_OF(modalities); i++) {
        if (json_is_object(json_object_get(job->checkpoint->document, modalities[i].section)))
            GK_TRY(write_encoder(job, &f->encoders[i], i, text_width, err));
    }
    return GK_OK;
}

/* The other members of config.json are the language model's, or else each family reads them. */
static gk_status check_unread(gk_checkpoint *c, gk_error *err)
{
    gk_config_ignore(&c->config, GK_KEYS("architectures", "model_type", "hidden_size"));
    GK_TRY(gk_override_check(c->settings, c->config.unread, "a projector", err));
    gk_config_ignore(&c->config, GK_KEYS("*.model_type", "*.architectures", "*.rope_type", "*.tie_word_embeddings"));
    if (c->family->ignored_keys)
        gk_config_ignore(&c->config, c->family->ignored_keys);
    gk_config own = {.unread = json_object()};
    gk_status status = own.unread ? GK_OK : gk_fail_memory(err);
    const char *key;
    json_t *value;
    json_object_foreach(c->config.unread, key, value)
    {
        const char *name = key;
        if (status == GK_OK && (gk_skip_prefix(&name, GK_VISION) || gk_skip_prefix(&name, GK_AUDIO)) &&
            json_object_set_nocheck(own.unread, name, value) != 0)
            status = gk_fail_memory(err);
    }
    if (status == GK_OK)
        status = gk_checkpoint_check_unread(c, GK_CONFIG_FILE, &own, c->options.architecture || c->has_own_code, err);
    gk_config_free(&own);
    return gk_folder_blame(
        &c->folder, GK_CONFIG_FILE,
        gk_advise(status, "`settings` vision_config.KEY=null leaves out a key that is not needed", err), err);
}

/* Finds a token's id as converting the language model would. */
static gk_status find_token(gk_import *job, const gk_family *text, const char *token, int64_t *id, gk_error *err)
{
    const gk_stored *embedding = gk_find_stored(job, GK_TEXT_EMBEDDING);
    if (!embedding)
        return GK_FOLDER_FAIL(job->folder, "", err, GK_ERR_FORMAT,
                              "tensor '" GK_TEXT_EMBEDDING "' is missing, and the projector needs its row for %s",
                              token);
    gk_writer *own = job->writer;
    gk_status status = gk_writer_new(&job->writer, err);
    if (status == GK_OK)
        status = gk_import_tokenizer(job, text, embedding->shape[1], err);
    if (status == GK_OK && (*id = gk_metadata_token(job, token)) < 0)
        status = GK_FOLDER_FAIL(job->folder, "", err, GK_ERR_FORMAT,
                                "its tokenizer lacks %s, which ends each row of an image", token);
    gk_writer_free(job->writer);
    job->writer = own;
    return status;
}

gk_status gk_import_projector(gk_import *job, const char *source, const gk_checkpoint_options *options, gk_error *err)
{
    GK_TRY(gk_import_start(job, source, options, err));
    gk_checkpoint *c = job->checkpoint;
    const gk_projector_family *f = has_encoders(c) ? find_family(c) : NULL;
    if (!f)
        return fail_no_family(c, err);
    if (c->options.pre_tokenizer && !f->row_end)
        return gk_fail(err, GK_ERR_ARGUMENT, "`pre_tokenizer` changes nothing in a projector, which has no tokenizer");
    uint32_t text_width;
    GK_TRY(gk_folder_blame(&c->folder, GK_CONFIG_FILE,
                           gk_config_count(&c->config, "hidden_size", GK_REQUIRED_NUMBER, &text_width, err), err));
    const gk_family *text = c->family;
    const char *processor_file = NULL;
    if (json_is_object(json_object_get(c->document, "vision_config")))
        GK_TRY(add_processor(c, &processor_file, err));
    GK_TRY(gk_checkpoint_take_family(c, job->family = &f->family, err));

    GK_TRY(gk_metadata_identity(job, "mmproj", err));
    GK_TRY(gk_metadata_provenance(job, NULL, err));
    GK_TRY(gk_folder_blame(&c->folder, GK_CONFIG_FILE, write_encoders(job, f, text_width, err), err));
    if (processor_file)
        GK_TRY(gk_folder_blame(&c->folder, processor_file, read_processor(job, f, err), err));

    GK_TRY(gk_store_open(&job->store, &c->folder, err));
    GK_TRY(gk_codecs_assign(&job->store, &c->config, err));
    GK_TRY(gk_tensors_skip(job, err));
    int64_t row_end = -1;
    if (f->row_end)
        GK_TRY(find_token(job, text, f->row_end, &row_end, err));
    GK_TRY(gk_projector_tensors(job, f, row_end, err));
    GK_TRY(check_unread(c, err));
    GK_TRY(gk_transforms_order(&job->transforms, err));

    GK_TRY(gk_metadata_summary(job, err));
    GK_TRY(gk_checkpoint_list_inputs(c, &job->store, err));
    return gk_writer_layout(job->writer, NULL, err);
}
