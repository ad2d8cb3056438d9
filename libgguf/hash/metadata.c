/* The digest of a model's keys and tensor table. It leaves out all that describes the model's files. */
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/container/shards.h"
#include "libgguf/hash/hasher.h"

#include <stdlib.h>
#include <string.h>

static int by_name(const void *a, const void *b)
{
    const gk_key *x = a;
    const gk_key *y = b;
    const int order = memcmp(x->name, y->name, gk_min(x->name_length, y->name_length));
    return order ? order : (x->name_length > y->name_length) - (x->name_length < y->name_length);
}

static void add_count(gk_hasher *hasher, uint64_t count)
{
    gk_hasher_add(hasher, &count, sizeof count);
}

static void add_entry(gk_hasher *hasher, const char *name, size_t length, uint32_t type, const void *rest,
                      size_t n_bytes)
{
    add_count(hasher, length);
    gk_hasher_add(hasher, name, length);
    gk_hasher_add(hasher, &type, sizeof type);
    gk_hasher_add(hasher, rest, n_bytes);
}

gk_status gk_hash_metadata(const gk_model *model, size_t algorithm, gk_hex *out, gk_error *err)
{
    gk_key *keys = calloc(gk_model_key_count(model) + 1, sizeof *keys);
    if (!keys)
        return gk_fail_memory(err);
    size_t n_keys = 0;
    for (size_t i = 0; i < gk_model_key_count(model); i++)
        if (!gk_key_is_split(gk_model_key(model, i)))
            keys[n_keys++] = *gk_model_key(model, i);
    qsort(keys, n_keys, sizeof *keys, by_name);

    gk_hasher hasher;
    gk_hasher_open(&hasher, algorithm);
    add_count(&hasher, n_keys);
    for (const gk_key *key = keys; key < keys + n_keys; key++)
        add_entry(&hasher, key->name, key->name_length, key->value.type, key->value.bytes, key->value.n_bytes);
    free(keys);

    /* The tensors are not sorted, because only their order ties their names to the bytes in the model's digest. */
    add_count(&hasher, gk_model_tensor_count(model));
    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        const gk_shape shape = gk_tensor_shape(tensor);
        const bool fits_in_four = memcmp(shape.lengths, tensor->shape, sizeof tensor->shape) == 0;
        add_entry(&hasher, tensor->name, strlen(tensor->name), tensor->type, shape.lengths,
                  fits_in_four ? sizeof tensor->shape : sizeof shape.lengths);
    }
    *out = gk_hasher_digest(&hasher);
    return gk_hasher_close(&hasher, err);
}
