#include "libgguf/arch/outline.h"

#include "libgguf/container/keys.h"
#include "libgguf/container/writer.h"

#include <string.h>

const gk_value *gk_outline_value(const gk_outline *outline, const char *key)
{
    return outline->keys ? gk_writer_find_value(outline->keys, key) : gk_model_find_value(outline->model, key);
}

const char *gk_outline_arch_key(const gk_outline *outline, const char *suffix, char *key)
{
    return gk_arch_key(gk_outline_value(outline, GK_KEY_ARCHITECTURE), suffix, key) ? key : NULL;
}

const gk_value *gk_outline_arch_value(const gk_outline *outline, const char *suffix)
{
    char key[GK_ARCH_KEY_BYTES];
    return gk_outline_arch_key(outline, suffix, key) ? gk_outline_value(outline, key) : NULL;
}

const gk_key *gk_outline_key(const gk_outline *outline, size_t position)
{
    return outline->keys ? gk_writer_key(outline->keys, position) : gk_model_key(outline->model, position);
}

const gk_tensor *gk_outline_tensor(const gk_outline *outline, size_t position)
{
    if (!outline->tensors)
        return gk_model_tensor(outline->model, position);
    return position < outline->n_tensors ? &outline->tensors[position] : NULL;
}

const gk_tensor *gk_outline_find_tensor(const gk_outline *outline, const char *name)
{
    if (!outline->tensors)
        return gk_model_find_tensor(outline->model, name);
    return gk_outline_tensor(outline, gk_names_find(&outline->positions, name, strlen(name)));
}
