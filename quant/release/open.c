/* Reads the request for a release, and opens its inputs. */
#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/base/parallel.h"
#include "libgguf/container/keys.h"
#include "libgguf/documents/textfile.h"
#include "quant/convert/conversion.h"
#include "quant/measure/runnable.h"
#include "quant/measure/session.h"
#include "quant/release/release.h"

#include <ggufkit/convert.h>

/* The mixes that most publishers on the hub offer. */
#define TYPES_THAT_NEED_IMPORTANCE "IQ2_XS,IQ2_S,IQ2_M,IQ3_XXS,IQ3_XS,"
#define OTHER_USUAL_TYPES                                                                                              \
    "Q2_K,Q2_K_L,IQ3_M,Q3_K_S,Q3_K_M,Q3_K_L,Q3_K_XL,IQ4_XS,IQ4_NL,Q4_0,Q4_1,Q4_K_S,Q4_K_M,Q4_K_L,Q5_K_S,Q5_K_M,"       \
    "Q5_K_L,Q6_K,Q6_K_L,Q8_0"

enum {
    KNOWN_FLAGS = 2 * GK_RELEASE_ALLOW_REQUANTIZE - 1,
    LONGEST_FOLDER = PATH_MAX - 8 * GK_MOST_NAME_BYTES,
    BYTES_PER_TOKEN = 4, /* of English */
};

static bool is_repository(const char *text)
{
    const size_t owner = strspn(text, GK_NAME_CHARACTERS);
    const size_t name = owner && text[owner] == '/' ? strspn(text + owner + 1, GK_NAME_CHARACTERS) : 0;
    return name && !text[owner + 1 + name];
}

static gk_status read_options(gk_release *r, const gk_release_options *options, gk_error *err)
{
    gk_release_options *o = &r->options;
    GK_TRY(gk_copy_options(o, sizeof *o, options, err));
    GK_TRY(gk_copy_options(&r->checkpoint, sizeof r->checkpoint, o->checkpoint, err));
    GK_TRY(gk_copy_options(&r->measuring, sizeof r->measuring, o->measuring, err));
    r->checkpoint.size = sizeof r->checkpoint;
    r->measuring.size = sizeof r->measuring;
    r->measuring.threads = o->threads = gk_thread_count(o->threads);
    r->measuring.progress = gk_release_progress;
    r->measuring.context = r;
    o->max_shard_bytes = o->max_shard_bytes ? o->max_shard_bytes : GK_HUB_FILE_LIMIT;
    if ((o->flags & ~(uint64_t)KNOWN_FLAGS) || (r->measuring.flags & ~(uint64_t)GK_MEASURE_PARSE_SPECIAL))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "a flag is set that this function lacks");
    if (!o->backend || !o->load_runner)
        return gk_fail(err, GK_ERR_ARGUMENT, "a release needs a backend, and a function that loads the runner");
    if (o->part > o->n_parts || (o->n_parts && !o->part))
        return gk_fail(err, GK_ERR_ARGUMENT, "in `part` K/N, K runs from 1 to N");
    if ((o->flags & GK_RELEASE_NO_IMATRIX) && (o->imatrix || o->calibration))
        return gk_fail(err, GK_ERR_ARGUMENT, "`no_imatrix` cannot go with `imatrix` or `calibration`");
    if (o->repository && !is_repository(o->repository))
        return gk_fail(err, GK_ERR_ARGUMENT, "`repository` takes OWNER/NAME, not '%s'", o->repository);
    if (!*r->folder || gk_name_is_url(r->folder) || strstr(r->folder, "{type}") || strlen(r->folder) > LONGEST_FOLDER)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "'%s': a release needs a folder on this machine, whose path has no {type} and at most %d bytes",
                       r->folder, LONGEST_FOLDER);
    for (char *end = r->folder + strlen(r->folder); end > r->folder + 1 && end[-1] == '/';)
        *--end = '\0';
    struct stat facts;
    if (stat(r->folder, &facts) == 0 && !S_ISDIR(facts.st_mode))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it is a file, and a release needs a folder", r->folder);
    return GK_OK;
}

/* ---- Models ---- */

static void pass_warning(void *release, const char *message)
{
    gk_release_warn(release, "%s", message);
}

/* If the source is no sound checkpoint, opening its model says why. */
static gk_status open_projector(gk_release *r, gk_error *err)
{
    if (r->options.projector)
        return gk_model_open_with(r->options.projector, r->checkpoint.transport, &r->projector, err);
    gk_checkpoint *checkpoint = NULL;
    gk_error cause;
    gk_status status =
        gk_names_gguf(r->source_name) ? GK_OK : gk_checkpoint_load(r->source_name, &r->checkpoint, &checkpoint, &cause);
    if (status == GK_ERR_MEMORY || status == GK_ERR_CANCELLED)
        return gk_fail(err, status, "%s", cause.message);
    status = checkpoint && gk_checkpoint_has_projector(checkpoint)
                 ? gk_checkpoint_model(checkpoint, GK_COMPONENT_PROJECTOR, &r->projector, err)
                 : GK_OK;
    gk_checkpoint_free(checkpoint);
    return status;
}

static gk_status open_source(gk_release *r, gk_error *err)
{
    r->checkpoint.warn = pass_warning;
    r->checkpoint.context = r;
    GK_TRY(open_projector(r, err));
    gk_checkpoint_options how = r->checkpoint;
    how.types = r->options.types ? r->options.types : TYPES_THAT_NEED_IMPORTANCE OTHER_USUAL_TYPES;
    how.opens_projector = r->projector != NULL;
    GK_TRY(gk_model_open_either(r->source_name, &how, &r->source, err));
    const gk_value *kind = gk_model_find_value(r->source, "general.type");
    if ((kind && !gk_value_is(kind, "model")) || gk_companion_of(&(gk_outline){.model = r->source}))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it only goes with a model, and a release is made from the model",
                       gk_model_shard_path(r->source, 0));
    return GK_OK;
}

/* ---- Texts and matrices ---- */

/* Sets *is_model, unless that is NULL, if the file is a GGUF. */
static gk_status digest_text(const gk_release *r, const char *path, bool *is_model, uint64_t *digest,
                             uint64_t *n_tokens, gk_error *err)
{
    const gk_measure_options *m = &r->measuring;
    char *text = NULL;
    if (!is_model || strcmp(path, GK_AUTO_TEXT) != 0) {
        gk_source file; /* a pipe could not be read again */
        GK_TRY(gk_fail_in(err, gk_source_open(&file, path, NULL, err), "%s", path));
        gk_source_close(&file);
        GK_TRY(gk_text_read(path, &gk_text_to_run, &text, is_model, err));
    }
    *digest = gk_digest_text(text, GK_DIGEST_OF(m->max_chunks, m->chunk_tokens, m->flags));
    const uint64_t most = m->max_chunks * (m->chunk_tokens ? m->chunk_tokens : GK_USUAL_CHUNK_TOKENS);
    *n_tokens = text   ? gk_min(strlen(text) / BYTES_PER_TOKEN, most ? most : UINT64_MAX)
                : most ? most
                       : GK_LEAST_WRITTEN_TOKENS;
    free(text);
    return GK_OK;
}

static gk_status read_calibration(gk_release *r, const char *name, gk_error *err)
{
    bool is_file = gk_name_is_url(name);
    GK_TRY(is_file ? GK_OK : digest_text(r, name, &is_file, &r->calibration_digest, &r->calibration_tokens, err));
    *(is_file ? &r->calibration_file : &r->calibration_text) = name;
    r->calibration_digest += gk_digest_calibrated_keys(r->source) + (r->options.calibration != NULL);
    return is_file ? gk_digest_imatrix(name, r->checkpoint.transport, r->source, &r->calibration_digest, err) : GK_OK;
}

static gk_status read_inputs(gk_release *r, gk_error *err)
{
    const gk_release_options *o = &r->options;
    bool is_weighted = false;
    GK_EACH_MODEL (r, item)
        is_weighted |= item->takes_imatrix;
    GK_TRY(o->imatrix ? gk_digest_imatrix(o->imatrix, r->checkpoint.transport, r->source, &r->imatrix_digest, err)
                      : GK_OK);
    GK_TRY(o->calibration ? read_calibration(r, o->calibration, err) : GK_OK);
    GK_TRY(is_weighted && !o->imatrix && !o->calibration ? read_calibration(r, GK_AUTO_TEXT, err) : GK_OK);
    if (o->evaluation) {
        GK_TRY(digest_text(r, o->evaluation, NULL, &r->evaluation_digest, &r->evaluation_tokens, err));
        r->evaluation_digest += gk_digest_computing_keys(r->source);
    }
    const gk_measure_options *m = &r->measuring;
    if ((m->max_chunks || m->chunk_tokens || m->flags) && !o->evaluation && !r->calibration_text)
        gk_release_warn(r, "the options for texts have no effect, since no model is run");
    if (m->memory && !(o->calibration && r->calibration_text))
        return gk_fail(err, GK_ERR_ARGUMENT, "`memory` has no effect unless `calibration` names a text");
    return GK_OK;
}

/* ---- Items ---- */

GK_PRINTF(2, 3) static void name_item(gk_item *item, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(item->file, sizeof item->file, format, args);
    va_end(args);
}

static void name_items(gk_release *r)
{
    gk_item *items = r->items;
    name_item(&items[GK_ITEM_SOURCE], GK_WORK_FOLDER "/source.gguf");
    items[GK_ITEM_SOURCE].key = gk_digest_files(r->source);
    for (const char *const *setting = r->checkpoint.settings; setting && *setting; setting++)
        items[GK_ITEM_SOURCE].key = gk_digest_text(*setting, items[GK_ITEM_SOURCE].key);
    if (r->calibration_text)
        name_item(&items[GK_ITEM_CALIBRATION], GK_WORK_FOLDER "/calibration.gguf");
    if (r->calibration_text || r->calibration_file || r->options.imatrix)
        name_item(&items[GK_ITEM_IMATRIX], "%s-imatrix.gguf", r->name);
    if (r->projector) {
        const char *type =
            gk_file_type_name(gk_value_uint_or(gk_model_find_value(r->projector, "general.file_type"), UINT64_MAX));
        name_item(&items[GK_ITEM_PROJECTOR], "mmproj-%s%s%s.gguf", r->name, type ? "-" : "", type ? type : "");
        items[GK_ITEM_PROJECTOR].key =
            gk_digest_text(r->name, GK_DIGEST_OF(gk_digest_files(r->projector), items[GK_ITEM_SOURCE].key));
    }
    if (r->options.evaluation)
        name_item(&items[GK_ITEM_PLOT], "divergence.svg");
    name_item(&items[GK_ITEM_SUMS], "SHA256SUMS");
    name_item(&items[GK_ITEM_CARD], "README.md");
    GK_EACH_MODEL (r, item)
        name_item(item, "%s-%s.gguf", r->name, item->label);
    gk_release_set_keys(r);
}

/* Neighbours in the usual list share most of their tensors, so a part takes a run of them. */
static gk_status list_models(gk_release *r, gk_error *err)
{
    gk_release_options *o = &r->options;
    const bool is_encoder = gk_is_encoder(r->source);
    if (is_encoder && (o->evaluation || o->calibration))
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "%s: it is an encoder, which does not predict the next token, so %s cannot run it",
                       gk_model_shard_path(r->source, 0), o->evaluation ? "`evaluation`" : "`calibration`");
    if (is_encoder && !o->imatrix)
        o->flags |= GK_RELEASE_NO_IMATRIX; /* an encoder cannot write a text */
    const char *usual =
        o->flags & GK_RELEASE_NO_IMATRIX ? OTHER_USUAL_TYPES : TYPES_THAT_NEED_IMPORTANCE OTHER_USUAL_TYPES;
    GK_TRY(o->types ? GK_OK : gk_release_list_types(r, usual, err));
    const size_t n_asked = r->n_asked = r->n_items - GK_FIRST_MODEL;
    GK_TRY(gk_release_add_earlier_types(r, err));
    for (size_t i = 0; o->n_parts && i < r->n_items - GK_FIRST_MODEL; i++)
        r->items[GK_FIRST_MODEL + i].is_foreign = (i < n_asked ? i * o->n_parts / n_asked : 0) != o->part - 1;
    return GK_OK;
}

static gk_status check_folder(gk_release *r, gk_error *err)
{
    const gk_item *source = &r->items[GK_ITEM_SOURCE];
    if (source->entry.key && source->entry.shapes != gk_digest_shapes(r->source))
        GK_TRY(gk_release_refuse_other_model(r, err));
    GK_TRY(gk_release_check_omissions(r, err));
    for (gk_item *item = r->items; item < r->items + r->n_items; item++) {
        if (!*item->file || item->entry.n_files || gk_item_check_name(r, item, item->file, NULL) == GK_OK)
            continue;
        GK_TRY(gk_item_load(r, item, err)); /* another part may have made it just now */
        GK_TRY(gk_item_check_name(r, item, item->file, err));
    }
    return gk_release_load_runner(r, err);
}

static gk_status fill(gk_release *r, const gk_release_options *options, gk_error *err)
{
    static const char *const labels[GK_FIRST_MODEL] = {"source", "calibration", "imatrix", "projector",
                                                       "plot",   "sums",        "card"};
    GK_TRY(read_options(r, options, err));
    for (gk_item *item = r->items; r->n_items < GK_FIRST_MODEL; item++) {
        snprintf(item->label, sizeof item->label, "%s", labels[r->n_items++]);
        GK_TRY(gk_item_load(r, item, err));
    }
    GK_TRY(r->options.types ? gk_release_list_types(r, r->options.types, err) : GK_OK);
    GK_TRY(open_source(r, err));
    GK_TRY(list_models(r, err));
    GK_TRY(gk_release_choose_name(r, err));
    GK_TRY(gk_release_estimate_models(r, err));
    GK_TRY(read_inputs(r, err));
    name_items(r);
    GK_TRY(check_folder(r, err));
    gk_release_forecast(r);
    gk_release_update_summary(r);
    return GK_OK;
}

gk_status gk_release_open(const char *source, const char *folder, const gk_release_options *options, gk_release **out,
                          gk_error *err)
{
    gk_release *r = *out = calloc(1, sizeof *r);
    if (!r)
        return gk_fail_memory(err);
    r->source_name = strdup(source);
    r->folder = strdup(folder);
    const gk_status status = r->source_name && r->folder ? fill(r, options, err) : gk_fail_memory(err);
    if (status != GK_OK) {
        gk_release_free(r);
        *out = NULL;
    }
    return status;
}

void gk_release_free(gk_release *release)
{
    if (!release)
        return;
    for (size_t i = 0; i < release->n_items; i++)
        free(release->items[i].entry.files);
    gk_model_close(release->copy);
    gk_model_close(release->projector);
    gk_model_close(release->source);
    gk_string_list_free(&release->warnings);
    free(release->source_name);
    free(release->folder);
    free(release);
}
