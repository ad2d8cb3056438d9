#include "libgguf/loadable.h"

#include "libgguf/error.h"
#include "libgguf/keys.h"

#include <string.h>

enum {
    GGML_LONGEST_NAME = 63,
};

gk_status gk_key_check_loadable(const gk_key *key, gk_error *err)
{
    gk_array array;
    uint64_t alignment;
    if (key->name_length == 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "llama.cpp cannot load a key with an empty name");
    if (gk_value_array(&key->value, &array) && array.type == GK_VALUE_ARRAY)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "key '%s': llama.cpp cannot load a nested array", key->name);
    if (gk_key_is(key, GK_KEY_ALIGNMENT) && gk_value_uint(&key->value, &alignment) && (alignment & (alignment - 1)))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "key '%s': llama.cpp needs a power of two", key->name);
    return GK_OK;
}

gk_status gk_tensor_check_loadable(const gk_tensor *tensor, gk_error *err)
{
    if (strlen(tensor->name) > GGML_LONGEST_NAME)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "tensor '%.200s': llama.cpp cannot load a name of over %d bytes",
                       tensor->name, GGML_LONGEST_NAME);
    for (size_t i = 1; i < GK_MAX_DIMS; i++)
        if (tensor->shape[i] == 0)
            return gk_fail(err, GK_ERR_UNSUPPORTED, "tensor '%s': llama.cpp cannot load a tensor with no rows",
                           tensor->name);
    return GK_OK;
}
