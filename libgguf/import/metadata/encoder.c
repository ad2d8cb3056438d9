/* What encoders such as BERT share: their attention is never causal, their checkpoints often hold heads that llama.cpp
 * cannot run, and a head that classifies a whole text makes them rerankers. */
#include "libgguf/import/import.h"

#include <stdio.h>
#include <stdlib.h>

#define HEAD "classifier.*"

enum {
    MAX_LABELS = 1 << 16,
    LABEL_BYTES = 16
};

const gk_key_map gk_encoder_keys[] = {
    {.to = "attention.causal", .kind = GK_COPY_BOOL, .constant = "false"},
    {0},
};

void gk_leave_out_heads(gk_import *job, const char *const *patterns)
{
    size_t count = 0;
    for (; *patterns; patterns++)
        count += gk_leave_out(job, *patterns);
    if (count > 0)
        gk_folder_warn(job->folder, "",
                       "the output gives embeddings alone, without the %zu tensor%s of the checkpoint's other heads",
                       GK_COUNTED(count));
}

/* Some checkpoints list no labels, and then transformers numbers them. */
static gk_status write_labels(gk_import *job, size_t count, gk_string *labels, char (*numbered)[LABEL_BYTES],
                              gk_error *err)
{
    const json_t *listed = gk_config_get(job->config, "id2label");
    for (size_t i = 0; i < count; i++) {
        snprintf(numbered[i], LABEL_BYTES, "LABEL_%u", (unsigned)i);
        const json_t *label = json_object_get(listed, numbered[i] + strlen("LABEL_"));
        if (listed && (!json_is_string(label) || json_object_size(listed) != count))
            return gk_config_refuse("id2label", listed, ", and must name each row of the classifier", err);
        labels[i] = listed ? gk_json_text(label) : gk_text_of(numbered[i]);
    }
    return gk_metadata_set(job, "classifier.output_labels", GK_VALUE_ARRAY, &(gk_list){GK_VALUE_STRING, count, labels},
                           err);
}

static gk_status make_classifier(gk_import *job, gk_error *err)
{
    const gk_stored *matrix = gk_find_stored(job, "classifier.out_proj.weight");
    matrix = matrix ? matrix : gk_find_stored(job, "classifier.weight");
    const uint64_t n_rows = matrix ? matrix->shape[1] : json_object_size(gk_config_get(job->config, "id2label"));
    const size_t count = (size_t)gk_min(gk_max(n_rows, 1), MAX_LABELS);
    gk_string *labels = calloc(count, sizeof *labels);
    char(*numbered)[LABEL_BYTES] = calloc(count, sizeof *numbered);
    const gk_status status = labels && numbered ? write_labels(job, count, labels, numbered, err) : gk_fail_memory(err);
    free(labels);
    free(numbered);
    GK_TRY(status);
    job->pooling = GK_POOLING_RANK;
    return gk_metadata_set_count(job, "pooling_type", job->pooling, err);
}

static bool has_left_out_head(const gk_import *job)
{
    for (const gk_stored *stored = job->store.tensors; stored < job->store.tensors + job->store.n_tensors; stored++) {
        if (stored->is_skipped && gk_key_is_among(stored->name, GK_KEYS(HEAD)))
            return true;
    }
    return false;
}

/* sentence-transformers loads the encoder alone, so its pooling comes before any head. */
gk_status gk_metadata_classifier(gk_import *job, gk_error *err)
{
    const char *name = json_string_value(json_array_get(gk_config_get(job->config, "architectures"), 0));
    const bool is_named = name && gk_ends_with(name, "ForSequenceClassification") && !has_left_out_head(job);
    if (job->pooling == GK_POOLING_NONE && (is_named || gk_has_stored(job, HEAD)))
        return make_classifier(job, err);
    return GK_OK;
}
