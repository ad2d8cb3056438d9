#include "libgguf/container/keys.h"
#include "libgguf/base/text.h"

#include <stdio.h>
#include <string.h>

bool gk_arch_key(const gk_value *architecture, const char *suffix, char name[GK_ARCH_KEY_BYTES])
{
    gk_string arch;
    if (!gk_value_string(architecture, &arch) || arch.length + 1 + strlen(suffix) >= GK_ARCH_KEY_BYTES)
        return false;
    snprintf(name, GK_ARCH_KEY_BYTES, "%.*s.%s", (int)arch.length, arch.data, suffix);
    return true;
}

bool gk_model_arch_key(const gk_model *model, const char *suffix, char name[GK_ARCH_KEY_BYTES])
{
    return gk_arch_key(gk_model_find_value(model, GK_KEY_ARCHITECTURE), suffix, name);
}

const gk_value *gk_model_arch_value(const gk_model *model, const char *suffix)
{
    char name[GK_ARCH_KEY_BYTES];
    return gk_model_arch_key(model, suffix, name) ? gk_model_find_value(model, name) : NULL;
}

uint64_t gk_value_uint_or(const gk_value *value, uint64_t fallback)
{
    gk_array array;
    gk_value first;
    if (gk_value_array(value, &array) && gk_array_next(&array, &first))
        value = &first;
    uint64_t number;
    return gk_value_uint(value, &number) ? number : fallback;
}

bool gk_value_is(const gk_value *value, const char *text)
{
    gk_string string;
    return gk_value_string(value, &string) && gk_same_text(string, gk_text_of(text));
}

bool gk_value_is_one_of(const gk_value *value, const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (gk_value_is(value, texts[i]))
            return true;
    }
    return false;
}

bool gk_key_is(const gk_key *key, const char *name)
{
    return gk_same_text((gk_string){key->name, key->name_length}, gk_text_of(name));
}

bool gk_is_weight(const char *name)
{
    return gk_ends_with(name, "weight") && strcmp(name, "token_types.weight") != 0;
}
