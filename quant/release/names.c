/* The types of a release, and the name that its files start with. */
#include "libgguf/base/checked.h"
#include "libgguf/base/sizes.h"
#include "libgguf/io/files.h"
#include "libgguf/remote/hub_name.h"
#include "quant/release/release.h"

#include <ggufkit/convert.h>

#include <ctype.h>
#include <strings.h>
#include <unistd.h>

/* ---- Types ---- */

static bool parse_type(const char *text, size_t length, gk_item *item)
{
    *item = (gk_item){0};
    size_t used = 0;
    for (size_t i = 0; i < length && used < sizeof item->label - 1; i++)
        if (text[i] != ' ')
            item->label[used++] = text[i];
    if (used == sizeof item->label - 1 || item->label[strspn(item->label, GK_NAME_CHARACTERS)])
        return false;
    if ((item->mix = gk_mix_find(item->label))) {
        snprintf(item->label, sizeof item->label, "%s", item->mix->name);
        return !item->mix->copies;
    }
    const int n_digits = (int)strspn(item->label, "0123456789.");
    const bool is_rate = strcasecmp(item->label + n_digits, "bpw") == 0;
    for (char *unit = item->label + n_digits; *unit; unit++)
        *unit = (char)(is_rate || tolower(*unit) == 'i' ? tolower(*unit) : toupper(*unit));
    if (!is_rate)
        return gk_parse_size(item->label, &item->target_bytes) && item->target_bytes > 0;
    char millionths[sizeof item->label + 1]; /* strtod() would follow the caller's locale */
    uint64_t count = 0;
    snprintf(millionths, sizeof millionths, "%.*sM", n_digits, item->label);
    item->target_bits = gk_parse_size(millionths, &count) ? (double)count / 1e6 : 0;
    return item->target_bits > 0;
}

static bool is_listed(gk_release *r, const gk_item *item)
{
    GK_EACH_MODEL (r, other)
        if (strcmp(other->label, item->label) == 0)
            return true;
    return false;
}

static gk_status add_type(gk_release *r, const gk_item *item, gk_error *err)
{
    if (r->n_items == GK_MOST_ITEMS)
        return gk_fail(err, GK_ERR_ARGUMENT, "a release has at most %d types", GK_MOST_ITEMS - GK_FIRST_MODEL);
    r->items[r->n_items++] = *item;
    return gk_item_load(r, &r->items[r->n_items - 1], err);
}

gk_status gk_release_list_types(gk_release *r, const char *types, gk_error *err)
{
    for (size_t length;; types += length + 1) {
        gk_item item;
        length = strcspn(types, ",");
        if (!parse_type(types, length, &item))
            return gk_fail(err, GK_ERR_ARGUMENT,
                           "`types`: '%.*s' is not a mix (`gk_mix_name` lists them), a size such as 12GiB or a bit "
                           "rate such as 3.5bpw",
                           (int)length, types);
        if (is_listed(r, &item))
            return gk_fail(err, GK_ERR_ARGUMENT, "the type %s is asked for twice", item.label);
        GK_TRY(add_type(r, &item, err));
        if (!types[length])
            return GK_OK;
    }
}

/* An entry with no stamp is that of files that a stopped run was moving. */
static gk_status add_if_it_has_a_file(gk_release *r, const char *path, gk_error *err)
{
    const char *entry_name = gk_path_base(path);
    gk_item item;
    if (!gk_ends_with(entry_name, ".json") || !parse_type(entry_name, strlen(entry_name) - strlen(".json"), &item) ||
        is_listed(r, &item))
        return GK_OK;
    GK_TRY(add_type(r, &item, err));
    gk_item *added = &r->items[r->n_items - 1];
    bool exists = added->entry.n_files && !added->entry.files->stamp;
    for (size_t i = 0; !exists && i < added->entry.n_files; i++)
        GK_TRY(gk_path_allows(gk_release_path(r, added->entry.files[i].name).text, F_OK, &exists, err));
    if (!exists)
        free(r->items[--r->n_items].entry.files);
    return GK_OK;
}

static int compare_labels(const void *a, const void *b)
{
    return strcmp(((const gk_item *)a)->label, ((const gk_item *)b)->label);
}

gk_status gk_release_add_earlier_types(gk_release *r, gk_error *err)
{
    const size_t first = r->n_items;
    GK_TRY(gk_release_visit(r, gk_release_path(r, GK_WORK_FOLDER).text, add_if_it_has_a_file, err));
    qsort(r->items + first, r->n_items - first, sizeof *r->items, compare_labels);
    return GK_OK;
}

/* ---- The name ---- */

static bool names_type(const char *word, size_t length)
{
    char text[16] = "";
    memcpy(text, word, length < sizeof text ? length : 0);
    const gk_mix *mix = gk_mix_find(text);
    return (mix && !mix->copies) || strcasecmp(text, "fp16") == 0 || strcasecmp(text, "fp32") == 0;
}

/* llama.cpp takes the first file that has the wanted type as a word of its name, and passes over a file whose name has
 * a companion's word in lower case. So types are dropped, and those words get a capital. */
static void make_name(gk_string from, char name[GK_MOST_NAME_BYTES])
{
    char text[GK_MOST_NAME_BYTES - 1] = "";
    for (size_t i = 0; i < gk_min(from.length, sizeof text - 1); i++)
        text[i] = (char)(from.data[i] && strchr(GK_NAME_CHARACTERS, from.data[i]) ? from.data[i] : '-');
    char *end = name;
    for (size_t at = 0, length; at < strlen(text); at += length + 1) {
        length = strcspn(text + at, "-.");
        const size_t separator = end > name;
        if (length > 0 && !names_type(text + at, length))
            end = (char *)memcpy(end, text + at - separator, length + separator) + length + separator;
    }
    if (end == name)
        end = stpcpy(name, "model");
    memcpy(end, "-", 2);
    for (const char *word; (word = gk_hub_companion_word(name));)
        name[word - name] = (char)toupper(*word);
    *end = '\0';
}

gk_status gk_release_choose_name(gk_release *r, gk_error *err)
{
    gk_string from = {0};
    if (gk_checkpoint_precision(r->source)) {
        gk_value_string(gk_model_find_value(r->source, "general.name"), &from);
    } else {
        gk_path_text file;
        const char *base = gk_path_base(gk_model_shard_path(r->source, 0));
        snprintf(file.text, sizeof file.text, "%.*s", (int)gk_name_stem_length(base), base);
        from = (gk_string){base, gk_split_prefix_length(file.text)};
    }
    make_name(from, r->derived_name);

    const gk_ledger_entry *earlier = &r->items[GK_ITEM_SOURCE].entry;
    const bool starts_anew = gk_release_may_replace(r) && strcmp(earlier->source_name, r->derived_name) != 0;
    const char *chosen = r->options.model_name;
    make_name(gk_text_of(chosen ? chosen : *earlier->name && !starts_anew ? earlier->name : r->derived_name), r->name);
    if (chosen && strcmp(chosen, r->name) != 0)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "`model_name`: llama.cpp or the hub would misread files that start with '%s'; '%s' would do",
                       chosen, r->name);
    return GK_OK;
}
