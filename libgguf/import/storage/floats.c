/* Weights that are stored as plain floats: F32, F16, BF16, or FP8 without scales. */
#include "libgguf/import/storage/store.h"

#include <string.h>

static gk_status claim(gk_store *store, const gk_quantization *how, gk_stored *tensor, gk_error *err)
{
    (void)store, (void)how, (void)err;
    tensor->codec = tensor->type != GK_NO_TYPE ? &gk_codec_floats : NULL;
    return GK_OK;
}

static gk_status read_floats(const gk_store *store, const gk_stored *tensor, uint64_t first, size_t n, gk_type type,
                             char *out, gk_error *err)
{
    /* Narrower values go to the end of the buffer, where widening them from the start never overwrites unread ones. */
    const size_t stored_bytes = gk_type_block_bytes(tensor->type);
    char *narrow = out + n * (gk_type_block_bytes(type) - stored_bytes);
    GK_TRY(gk_store_read(store, tensor, first, n, narrow, err));
    float values[2048];
    for (size_t done = 0; type != tensor->type && done < n; done += GK_COUNT_OF(values)) {
        const size_t count = gk_min(GK_COUNT_OF(values), n - done);
        store->widen(tensor->type, narrow + done * stored_bytes, values, count);
        memcpy(out + done * sizeof(float), values, count * sizeof(float));
    }
    return GK_OK;
}

const gk_codec gk_codec_floats = {.claim = claim, .read = read_floats};
