/* A codec reads one way of storing weights. It groups a weight with its scales, and decodes any range of its values.
 * Each codec has a file here, and a row in codecs.c. */
#ifndef GK_LIBGGUF_IMPORT_STORAGE_CODECS_H
#define GK_LIBGGUF_IMPORT_STORAGE_CODECS_H

#include "libgguf/import/checkpoint/config.h"
#include "libgguf/import/storage/store.h"

#define GK_QUANTIZATION "quantization_config"

/* Gives `n` values from number `first`, in `type`, which is F32 unless the codec is that of floats. `out` needs no
 * alignment. Any number of threads may call this at once. */
typedef gk_status gk_codec_read(const gk_store *store, const gk_stored *tensor, uint64_t first, size_t n, gk_type type,
                                char *out, gk_error *err);

typedef struct gk_codec {
    const char *method; /* its "quant_method" in GK_QUANTIZATION, or NULL */

    /* Checks the members of GK_QUANTIZATION, if that names this codec's method. */
    gk_status (*check_settings)(const gk_config *settings, gk_error *err);

    /* Sets tensor->codec if the tensor is stored in this way, and sets `is_scales` in its other tensors. `settings` is
     * NULL unless GK_QUANTIZATION names this codec's method. */
    gk_status (*claim)(const gk_store *store, const json_t *settings, gk_stored *tensor, gk_error *err);
    gk_codec_read *read;
} gk_codec;

extern const gk_codec gk_codec_floats, gk_codec_fp8;

/* Refuses a checkpoint that is quantized in a way that no codec reads. An error leaves config.json to the caller. */
gk_status gk_codecs_check_config(const gk_config *config, gk_error *err);

/* Gives each tensor the first codec that claims it, if any does. */
gk_status gk_codecs_assign(gk_store *store, const gk_config *config, gk_error *err);

#endif
