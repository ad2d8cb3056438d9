/* Writes the general.* keys. */
#include "libgguf/arch/arch.h"
#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/text.h"
#include "libgguf/container/keys.h"
#include "libgguf/container/writer.h"
#include "libgguf/import/checkpoint.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    NAME_BYTES = 256,
};

/* ---- The name ---- */

static char *last_of(char *text, const char *word)
{
    char *last = NULL;
    for (char *found = text; (found = strstr(found, word)); found++)
        last = found;
    return last;
}

/* The model's name within the folder's, which this cuts short. It knows Hugging Face's cache, which has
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

static gk_status set_name(gk_checkpoint *c, gk_error *err)
{
    const bool is_local = !gk_name_is_url(c->folder.path);
    char *path = is_local ? realpath(c->folder.path, NULL) : NULL;
    if (!path && !(path = gk_name_shown(c->folder.path)))
        return gk_fail_memory(err);
    const char *name = name_in(path, is_local);
    char text[NAME_BYTES];
    gk_escape(text, sizeof text, name, strlen(name));
    free(path);
    return gk_writer_set_string(c->header, "general.name", text[0] ? text : c->family->info.model_type, err);
}

/* Phi-3's own tokenizer, or one with the tokens that llama.cpp looks up in it. */
static bool has_phi3_tokenizer(const gk_checkpoint *c)
{
    static const char *const needed[] = {GK_PHI3_TOKENS};
    gk_array tokens;
    if (strcmp(c->family->info.architecture, "phi3") != 0 ||
        !gk_value_is(gk_writer_find_value(c->header, "tokenizer.ggml.model"), "llama") ||
        !gk_value_array(gk_writer_find_value(c->header, "tokenizer.ggml.tokens"), &tokens))
        return false;
    size_t n_found = 0;
    for (gk_value token; gk_array_next(&tokens, &token);)
        n_found += gk_value_is_one_of(&token, needed, GK_COUNT_OF(needed));
    return n_found >= GK_COUNT_OF(needed);
}

/* If the name holds "phi3" or "phi-3", llama.cpp strips the blanks after special tokens, as Phi-3's tokenizer does,
 * and fails to load any other vocabulary. So the name must say it just when it is so, whatever the folder is called. */
static gk_status reconcile_name(gk_checkpoint *c, gk_error *err)
{
    gk_string old = {0};
    gk_value_string(gk_writer_find_value(c->header, "general.name"), &old);
    const bool is_phi3 = has_phi3_tokenizer(c);
    bool says_phi3 = false;
    char name[2 * NAME_BYTES];
    size_t length = 0;
    for (size_t i = 0; i < old.length; i++) {
        name[length++] = old.data[i];
        const bool has_dash = length >= 5 && strncasecmp(name + length - 5, "phi-3", 5) == 0;
        if (!has_dash && !(length >= 4 && strncasecmp(name + length - 4, "phi3", 4) == 0))
            continue;
        says_phi3 = true;
        if (!is_phi3) {
            length += !has_dash;
            name[length - 2] = ' ';
            name[length - 1] = '3';
        }
    }
    snprintf(name + length, sizeof name - length, "%s", is_phi3 && !says_phi3 ? " (Phi-3)" : "");
    return gk_writer_set_string(c->header, "general.name", name, err);
}

/* ---- The author's advice on sampling, which llama.cpp takes for its defaults ---- */

static gk_status set_sampling(gk_checkpoint *c, const json_t *generation, gk_error *err)
{
    static const char *const reals[][2] = {
        {"temperature", "general.sampling.temp"},
        {"top_p", "general.sampling.top_p"},
        {"min_p", "general.sampling.min_p"},
    };
    const json_t *top_k = json_object_get(generation, "top_k");
    const json_int_t count = json_integer_value(top_k);
    if (json_is_integer(top_k) && count >= 0 && count <= INT32_MAX)
        GK_TRY(gk_writer_set(c->header, "general.sampling.top_k", GK_VALUE_I32, &(int32_t){(int32_t)count}, err));
    for (size_t i = 0; i < GK_COUNT_OF(reals); i++) {
        const json_t *value = json_object_get(generation, reals[i][0]);
        const float real = (float)json_number_value(value);
        if (json_is_number(value) && isfinite(real))
            GK_TRY(gk_writer_set(c->header, reals[i][1], GK_VALUE_F32, &real, err));
    }
    return GK_OK;
}

gk_status gk_import_general(gk_checkpoint *c, gk_error *err)
{
    GK_TRY(gk_writer_set_string(c->header, GK_KEY_ARCHITECTURE, c->family->info.architecture, err));
    GK_TRY(gk_writer_set_string(c->header, "general.type", "model", err));
    GK_TRY(set_name(c, err));
    GK_TRY(gk_writer_set_string(c->header, "general.size_label", "", err)); /* to give it this place */
    json_t *generation;
    GK_TRY(gk_folder_json(&c->folder, "generation_config.json", GK_OPTIONAL, &generation, err));
    const gk_status status = set_sampling(c, generation, err);
    json_decref(generation);
    return status;
}

/* ---- What depends on the tensors and the tokenizer ---- */

/* As in "135M", "7.2B" and "8x7.2B", which counts one expert of each layer. */
static gk_status set_size_label(gk_checkpoint *c, gk_error *err)
{
    double count = 0;
    for (const gk_transform *t = c->transforms; t < c->transforms + c->n_transforms; t++)
        count += (double)(t->tensor.shape[0] * t->tensor.shape[1]);
    const char *unit = "KMBT";
    for (count /= 1000; count >= 999.5 && unit[1]; unit++)
        count /= 1000;

    char label[64] = "";
    const size_t at = c->hparams.n_experts ? (size_t)snprintf(label, sizeof label, "%ux", c->hparams.n_experts) : 0;
    const long tenths = lround(10 * count);
    if (tenths < 100) /* not by "%.1f", which follows the caller's locale */
        snprintf(label + at, sizeof label - at, "%ld.%ld%c", tenths / 10, tenths % 10, *unit);
    else
        snprintf(label + at, sizeof label - at, "%ld%c", lround(count), *unit);
    return gk_writer_set_string(c->header, "general.size_label", label, err);
}

gk_status gk_import_summary(gk_checkpoint *c, gk_error *err)
{
    static const struct {
        gk_type type;
        uint32_t file_type;
    } precisions[] = {{GK_TYPE_BF16, 32}, {GK_TYPE_F16, 1}, {GK_TYPE_F32, 0}};

    uint64_t n_weights[GK_TYPE_F8_E4M3 + 1] = {0};
    for (const gk_transform *t = c->transforms; t < c->transforms + c->n_transforms; t++) {
        const bool is_matrix = t->tensor.n_dims > 1 && gk_role_of(t->tensor.name) != GK_ROLE_DELICATE;
        for (size_t i = 0; is_matrix && i < t->n_parts; i++)
            n_weights[t->parts[i].stored->type] += t->tensor.n_weights / t->n_parts;
    }
    size_t commonest = 0;
    size_t n_types = 0;
    for (size_t i = 0; i < GK_COUNT_OF(precisions); i++) {
        n_types += n_weights[precisions[i].type] > 0;
        if (n_weights[precisions[i].type] > n_weights[precisions[commonest].type])
            commonest = i;
    }
    const bool is_mixed = n_types > 1 && n_weights[GK_TYPE_F8_E4M3] == 0;
    c->precision = is_mixed ? "COPY" : gk_type_name(precisions[commonest].type);
    GK_TRY(gk_writer_set_u32(c->header, "general.file_type", precisions[commonest].file_type, err));
    GK_TRY(reconcile_name(c, err));
    return set_size_label(c, err);
}
