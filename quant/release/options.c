/* Keeps a forgotten option from changing a release. */
#include "libgguf/base/checked.h"
#include "quant/release/release.h"

typedef enum omission {
    LOSES_WORK,
    CHANGES_MODELS, /* this is taken to be meant, if the list of types is the same */
    CHANGES_CARD,   /* the option brings back all that it takes away */
} omission;

/* The ledger stores a bit for each, so new ones go last. */
static const struct {
    const char *name;
    omission effect;
} options[] = {
    {"`calibration`", LOSES_WORK},
    {"`imatrix`", LOSES_WORK},
    {"`projector`", LOSES_WORK},
    {"`no_imatrix`", CHANGES_MODELS},
    {"`tensor_types` or `recipe`", CHANGES_MODELS},
    {"`key_overrides`", CHANGES_MODELS},
    {"`effort`", CHANGES_MODELS},
    {"`max_shard_bytes`", CHANGES_MODELS},
    {"`evaluation`", CHANGES_CARD},
    {"`repository`", CHANGES_CARD},
};

uint64_t gk_release_option_bits(const gk_release *r)
{
    const gk_release_options *o = &r->options;
    const bool is_given[GK_COUNT_OF(options)] = {o->calibration,
                                                 o->imatrix || o->calibration,
                                                 r->projector,
                                                 o->flags & GK_RELEASE_NO_IMATRIX,
                                                 o->tensor_types && *o->tensor_types,
                                                 o->key_overrides && *o->key_overrides,
                                                 r->effort != GK_EFFORT_DEFAULT,
                                                 o->max_shard_bytes != GK_HUB_FILE_LIMIT,
                                                 o->evaluation,
                                                 o->repository};
    uint64_t bits = 0;
    for (size_t i = 0; i < GK_COUNT_OF(options); i++)
        bits |= (uint64_t)is_given[i] << i;
    return bits;
}

gk_status gk_release_check_omissions(gk_release *r, gk_error *err)
{
    const uint64_t omitted = r->items[GK_ITEM_SOURCE].entry.options & ~gk_release_option_bits(r);
    bool has_models = false, has_other_types = GK_FIRST_MODEL + r->n_asked < r->n_items;
    GK_EACH_MODEL (r, item) {
        has_models |= item->entry.n_files > 0;
        has_other_types |= item->entry.n_files == 0;
    }
    for (size_t i = 0; has_models && !gk_release_may_replace(r) && i < GK_COUNT_OF(options); i++) {
        if (!(omitted >> i & 1))
            continue;
        if (options[i].effect == CHANGES_CARD)
            gk_release_warn(r, "%s: its card was made with %s, and loses what that added", r->folder, options[i].name);
        else if (options[i].effect == LOSES_WORK || has_other_types)
            return gk_fail(err, GK_ERR_EXISTS,
                           "%s: its release was made with %s; give that again, or use `replace` to go without",
                           r->folder, options[i].name);
    }
    return GK_OK;
}
