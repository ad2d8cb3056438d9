#include "libgguf/import/families/family.h"

#include "libgguf/import/families/list.h" /* which meson.build writes */

#include <string.h>
#include <strings.h>

#define DECLARE(name) extern const gk_family gk_##name##_families[];
#define LIST(name) gk_##name##_families,
GK_FAMILY_FILES(DECLARE)

static const gk_family *family_at(size_t index)
{
    static const gk_family *const files[] = {GK_FAMILY_FILES(LIST) NULL};
    for (const gk_family *const *file = files; *file; file++) {
        for (const gk_family *family = *file; family->info.model_type; family++) {
            if (index-- == 0)
                return family;
        }
    }
    return NULL;
}

const gk_family_info *gk_family_at(size_t index)
{
    return family_at(index) ? &family_at(index)->info : NULL;
}

const gk_family *gk_family_find(const char *name)
{
    const gk_family *family;
    for (size_t i = 0; (family = family_at(i)); i++) {
        if (strcasecmp(name, family->info.model_type) == 0 || strcasecmp(name, family->info.class_name) == 0)
            break;
    }
    return family;
}

const gk_tensor_map *gk_family_map_to(const gk_family *family, const char *to)
{
    for (const gk_tensor_map *const *table = family->tensors; *table; table++) {
        for (const gk_tensor_map *row = *table; row->from; row++) {
            if (strcmp(row->to, to) == 0)
                return row;
        }
    }
    return NULL;
}
