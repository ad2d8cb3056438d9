#include "libgguf/container/loadable.h"

#include "libgguf/container/container.h"
#include "libgguf/container/keys.h"

#include <string.h>

enum {
    GGML_LONGEST_NAME = 63,
};

gk_refusal gk_key_refusal(const gk_key *key)
{
    gk_array array;
    uint32_t alignment;
    if (key->name_length == 0)
        return (gk_refusal){GK_RULE_EMPTY_KEY, "llama.cpp cannot load a key with an empty name"};
    if (gk_value_array(&key->value, &array) && array.type == GK_VALUE_ARRAY)
        return (gk_refusal){GK_RULE_NESTED_ARRAY, "llama.cpp cannot load a nested array"};
    if (gk_key_is(key, GK_KEY_ALIGNMENT) && gk_alignment_of(&key->value, &alignment, NULL) == GK_OK &&
        (alignment & (alignment - 1)))
        return (gk_refusal){GK_RULE_ALIGNMENT, "llama.cpp needs a power of two"};
    return (gk_refusal){0};
}

gk_refusal gk_tensor_refusal(const gk_tensor *tensor)
{
    if (strlen(tensor->name) > GGML_LONGEST_NAME)
        return (gk_refusal){GK_RULE_LONG_NAME, "llama.cpp cannot load a name of over 63 bytes"};
    if (gk_tensor_shape(tensor).n_dims > GK_MAX_DIMS)
        return (gk_refusal){GK_RULE_MANY_DIMENSIONS, "llama.cpp cannot load a tensor of over 4 dimensions"};
    return (gk_refusal){0};
}

gk_status gk_key_check_loadable(const gk_key *key, gk_error *err)
{
    const char *cause = gk_key_refusal(key).cause;
    if (cause && key->name_length == 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s", cause);
    return cause ? gk_fail(err, GK_ERR_UNSUPPORTED, "key '%s': %s", key->name, cause) : GK_OK;
}

gk_status gk_tensor_check_loadable(const gk_tensor *tensor, gk_error *err)
{
    const char *cause = gk_tensor_refusal(tensor).cause;
    return cause ? gk_fail(err, GK_ERR_UNSUPPORTED, "tensor '%.200s': %s", tensor->name, cause) : GK_OK;
}
