/* Writes the general.* keys. */
#include "libgguf/arch/roles.h"
#include "libgguf/base/text.h"
#include "libgguf/container/keys.h"
#include "libgguf/import/import.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* ---- The name ---- */

static char *last_of(char *text, const char *word)
{
    char *last = NULL;
    for (char *found = text; (found = strstr(found, word)); found++)
        last = found;
    return last;
}

/* Finds the model's name in its folder's path, which this cuts short. It knows Hugging Face's cache, which has
 * models--OWNER--NAME/snapshots/COMMIT, and its URLs, which have NAME/resolve/REVISION or NAME@REVISION. */
static const char *name_in(char *path, bool is_local)
{
    const bool is_cached = is_local && strstr(path, "/models--");
    char *revision = last_of(path, is_local ? "/snapshots/" : "/resolve/");
    if (!is_local && !revision)
        revision = strrchr(path, '@');
    if (revision && (is_cached || !is_local))
        *revision = '\0';
    for (size_t length = strlen(path); length > 0 && path[length - 1] == '/';)
        path[--length] = '\0';
    char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *dashes = is_cached && revision ? last_of(name, "--") : NULL;
    return dashes ? dashes + 2 : name;
}

gk_status gk_metadata_name(gk_import *job, gk_error *err)
{
    const bool is_local = !gk_name_is_url(job->folder->path);
    char *path = is_local ? realpath(job->folder->path, NULL) : NULL;
    if (!path && !(path = gk_name_shown(job->folder->path)))
        return gk_fail_memory(err);
    const char *name = name_in(path, is_local);
    const char *shown = name[0] ? name : job->family->info.model_type;
    gk_escape(job->name, sizeof job->name, shown, strlen(shown));
    free(path);
    return gk_writer_set_string(job->writer, "general.name", job->name, err);
}

gk_status gk_metadata_hide_phi3(gk_import *job, gk_error *err)
{
    char name[2 * sizeof job->name] = "";
    size_t length = 0;
    for (const char *at = job->name; *at; at++) {
        name[length++] = *at;
        if (length >= 5 && strncasecmp(name + length - 5, "phi-3", 5) == 0) {
            name[length - 2] = ' ';
        } else if (length >= 4 && strncasecmp(name + length - 4, "phi3", 4) == 0) {
            name[length - 1] = ' ';
            name[length++] = '3';
        }
    }
    return gk_writer_set_string(job->writer, "general.name", name, err);
}

gk_status gk_metadata_identity(gk_import *job, const char *type, gk_error *err)
{
    GK_TRY(gk_writer_set_string(job->writer, GK_KEY_ARCHITECTURE, job->family->info.architecture, err));
    GK_TRY(gk_writer_set_string(job->writer, "general.type", type, err));
    GK_TRY(gk_metadata_name(job, err));
    return gk_writer_set_string(job->writer, "general.size_label", "", err); /* this reserves the key's place */
}

gk_status gk_metadata_general(gk_import *job, gk_error *err)
{
    GK_TRY(gk_metadata_identity(job, "model", err));
    GK_TRY(gk_metadata_sampling(job, err));
    return gk_metadata_provenance(job, NULL, err);
}

/* ---- What depends on the tensors and the tokenizer ---- */

/* The label is as in "135M", "7.2B" and "8x7.2B", which counts one expert of each layer. */
static gk_status set_size_label(gk_import *job, gk_error *err)
{
    const gk_transforms *all = &job->transforms;
    double count = 0;
    for (const gk_transform *t = all->items; t < all->items + all->count; t++)
        count += (double)(t->tensor.shape[0] * t->tensor.shape[1]);
    const char *unit = "KMBT";
    for (count /= 1000; count >= 999.5 && unit[1]; unit++)
        count /= 1000;

    char label[64] = "";
    const size_t at = job->hparams.n_experts ? (size_t)snprintf(label, sizeof label, "%ux", job->hparams.n_experts) : 0;
    const long tenths = lround(10 * count);
    if (tenths < 100) /* "%.1f" would follow the caller's locale */
        snprintf(label + at, sizeof label - at, "%ld.%ld%c", tenths / 10, tenths % 10, *unit);
    else
        snprintf(label + at, sizeof label - at, "%ld%c", lround(count), *unit);
    return gk_writer_set_string(job->writer, "general.size_label", label, err);
}

gk_status gk_metadata_summary(gk_import *job, gk_error *err)
{
    static const struct {
        gk_type type;
        uint32_t file_type;
    } precisions[] = {{GK_TYPE_BF16, 32}, {GK_TYPE_F16, 1}, {GK_TYPE_F32, 0}};
    static const uint8_t repacked[] = {[GK_TYPE_Q4_0] = 2,   [GK_TYPE_Q5_0] = 8,   [GK_TYPE_Q8_0] = 7,
                                       [GK_TYPE_MXFP4] = 38, [GK_TYPE_NVFP4] = 39, [GK_TYPE_F8_E4M3] = 42};

    uint64_t n_weights[GK_TYPE_F8_E4M3 + 1] = {0}; /* the last is for all that are quantized */
    for (const gk_transform *t = job->transforms.items; t < job->transforms.items + job->transforms.count; t++) {
        const bool is_matrix = t->tensor.n_dims > 1 && gk_role_of(t->tensor.name) != GK_ROLE_DELICATE;
        for (size_t i = 0; is_matrix && i < t->n_parts; i++)
            n_weights[t->parts[i].stored->packing ? GK_TYPE_F8_E4M3 : t->parts[i].stored->type] +=
                t->is_joined ? gk_part_length(t, i) : t->tensor.n_weights / t->n_parts;
    }
    size_t commonest = 0;
    size_t n_types = 0;
    for (size_t i = 0; i < GK_COUNT_OF(precisions); i++) {
        n_types += n_weights[precisions[i].type] > 0;
        if (n_weights[precisions[i].type] > n_weights[precisions[commonest].type])
            commonest = i;
    }
    const bool is_mixed = n_types > 1 && n_weights[GK_TYPE_F8_E4M3] == 0;
    job->precision = is_mixed || job->repacked ? "COPY" : gk_type_name(precisions[commonest].type);
    const uint32_t file_type = job->repacked ? repacked[job->repacked] : precisions[commonest].file_type;
    GK_TRY(gk_writer_set_u32(job->writer, "general.file_type", file_type, err));
    GK_TRY((job->family->adjust_name ? job->family->adjust_name : gk_metadata_hide_phi3)(job, err));
    return set_size_label(job, err);
}
