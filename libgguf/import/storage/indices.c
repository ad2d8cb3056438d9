/* Tables of whole numbers that choose among experts. Checkpoints store them in 32 or 64 bits, and llama.cpp needs 32.
 */
#include "libgguf/import/storage/store.h"

#include <inttypes.h>
#include <string.h>

static gk_status read_indices(const gk_store *store, const gk_stored *tensor, uint64_t first, size_t n, gk_type type,
                              char *out, gk_error *err)
{
    (void)type;
    char stored[8192];
    const size_t size = tensor->value_bytes;
    for (size_t done = 0, count; done < n; done += count) {
        count = gk_min(n - done, sizeof stored / size);
        GK_TRY(gk_store_read(store, tensor, first + done, count, stored, err));
        for (size_t i = 0; i < count; i++) {
            uint64_t index = 0;
            memcpy(&index, stored + i * size, size);
            if (index >= tensor->n_choices) {
                gk_fail(err, GK_ERR_FORMAT, "value %" PRIu64 " is not the number of one of the %u experts",
                        first + done + i, tensor->n_choices);
                return gk_store_blame(store, tensor, GK_ERR_FORMAT, err);
            }
            memcpy(out + (done + i) * sizeof(int32_t), &(int32_t){(int32_t)index}, sizeof(int32_t));
        }
    }
    return GK_OK;
}

gk_status gk_store_take_indices(const gk_store *store, gk_stored *tensor, uint32_t n_choices, gk_error *err)
{
    static const gk_codec codec = {.read = read_indices};
    if (!gk_key_is_among(tensor->dtype, GK_KEYS("I32", "I64", "U32", "U64"))) {
        gk_fail(err, GK_ERR_FORMAT, "its type is %s, and must be I32 or I64", tensor->dtype);
        return gk_store_blame(store, tensor, GK_ERR_FORMAT, err);
    }
    tensor->codec = &codec;
    tensor->type = GK_TYPE_I32;
    tensor->n_choices = n_choices;
    return GK_OK;
}
