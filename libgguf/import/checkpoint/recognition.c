/* Finds a checkpoint's family, or suggests the nearest ones. */
#include "libgguf/import/checkpoint/checkpoint.h"

#include <string.h>
#include <strings.h>

/* A class's name without its task, as "Qwen3" is of "Qwen3ForCausalLM". */
static gk_string stem_of(const char *name)
{
    size_t length = strlen(name);
    for (const char *const *task = GK_KEYS("For", "LMHead", "Model"); *task; task++) {
        const char *found = *name ? strstr(name + 1, *task) : NULL;
        length = found ? gk_min(length, (size_t)(found - name)) : length;
    }
    return (gk_string){name, length};
}

/* A later version mostly keeps the start of its name, so a common start counts for more than an edit. */
static int64_t distance_to(const char *name, const char *known)
{
    const gk_string a = stem_of(name);
    const gk_string b = stem_of(known);
    size_t n_common = 0;
    while (n_common < gk_min(a.length, b.length) && strncasecmp(name, known, n_common + 1) == 0)
        n_common++;
    return (int64_t)gk_edit_distance(a, b) - (n_common < 3 ? 0 : 2 * (int64_t)n_common);
}

static void say_unknown(const char *name, const char *hint, gk_error *err)
{
    const gk_family_info *nearest[3] = {gk_family_at(0), gk_family_at(0), gk_family_at(0)};
    for (size_t rank = 0; rank < GK_COUNT_OF(nearest); rank++) {
        int64_t least = INT64_MAX;
        const gk_family_info *family;
        for (size_t i = 0; (family = gk_family_at(i)); i++) {
            const int64_t by_class = distance_to(name, family->class_name);
            const int64_t by_type = distance_to(name, family->model_type);
            const int64_t distance = by_class < by_type ? by_class : by_type;
            if (distance < least && (rank < 1 || family != nearest[0]) && (rank < 2 || family != nearest[1])) {
                least = distance;
                nearest[rank] = family;
            }
        }
    }
    gk_fail(err, GK_ERR_UNSUPPORTED, "unknown architecture '%.100s'%s; the nearest known ones are %s, %s and %s", name,
            hint, nearest[0]->class_name, nearest[1]->class_name, nearest[2]->class_name);
}

static gk_status find_family(gk_checkpoint *c, gk_error *err)
{
    if (c->options.architecture) {
        c->family = gk_family_find(c->options.architecture);
        if (!c->family)
            say_unknown(c->options.architecture, " for `architecture`", err);
        return c->family ? GK_OK : GK_ERR_UNSUPPORTED;
    }
    const char *class_name = json_string_value(json_array_get(json_object_get(c->document, "architectures"), 0));
    const char *type = json_string_value(json_object_get(c->document, "model_type"));
    const char *wrapped = gk_wrapper_text_type(c->document, class_name ? class_name : type);
    const char *name = wrapped ? wrapped : class_name ? class_name : type;
    if (name && (c->family = gk_family_find(name)))
        return GK_OK;
    const gk_family *similar = type ? gk_family_find(type) : NULL;
    if (similar)
        gk_fail(err, GK_ERR_UNSUPPORTED,
                "unknown architecture '%.100s'; if it computes just what %s does, give `architecture` %s", name,
                similar->info.class_name, similar->info.model_type);
    else if (name)
        say_unknown(name, " (if it computes just what a known one does, name that with `architecture`)", err);
    else
        gk_fail(err, GK_ERR_UNSUPPORTED, "it has neither 'architectures' nor 'model_type'; `architecture` gives one");
    gk_folder_blame(&c->folder, GK_CONFIG_FILE, GK_ERR_UNSUPPORTED, err);
    return GK_ERR_UNSUPPORTED;
}

/* A joined matrix could not keep its parts' scales, and llama.cpp cannot undo a rotation of one. */
static gk_status choose_variant(gk_checkpoint *c, gk_error *err)
{
    const json_t *nested = json_object_get(c->document, "text_config");
    const gk_family *variant = c->family->variant ? c->family->variant(c, nested ? nested : c->document) : NULL;
    c->family = variant ? variant : c->family;
    if (!c->family->unjoined)
        return GK_OK;
    bool stays_apart = json_is_object(json_object_get(c->document, GK_QUANTIZATION)) ||
                       json_is_object(json_object_get(nested, GK_QUANTIZATION));
    for (const char *const *name = GK_KEYS(GK_ROTATIONS_FILE, "hf_quant_config.json"); !stays_apart && *name; name++) {
        gk_string file;
        GK_TRY(gk_folder_bytes(&c->folder, *name, GK_OPTIONAL, &file, err));
        stays_apart = file.data != NULL;
    }
    c->family = stays_apart ? c->family->unjoined : c->family;
    return GK_OK;
}

gk_status gk_checkpoint_recognize(gk_checkpoint *c, gk_error *err)
{
    GK_TRY(find_family(c, err));
    return choose_variant(c, err);
}
