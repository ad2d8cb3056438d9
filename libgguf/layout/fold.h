/* Gathers what is said of tensors, so that what holds alike in many layers is said once. */
#ifndef GK_LIBGGUF_LAYOUT_FOLD_H
#define GK_LIBGGUF_LAYOUT_FOLD_H

#include "libgguf/arch/hparams.h"
#include "libgguf/base/error.h"
#include "libgguf/base/names.h"

typedef struct gk_fold_row {
    char *text;
    int tag;
    const gk_tensor *first;
    size_t count;
    uint8_t layers[GK_MAX_LAYERS / 8]; /* a bit for each */
} gk_fold_row;

/* All zeros is an empty one. */
typedef struct gk_fold {
    bool keep_apart; /* fold nothing */
    bool lost_one;   /* memory ran out */
    gk_fold_row *rows;
    size_t count;
    size_t capacity;
    gk_names index;
} gk_fold;

/* Adds a row, or counts it with the one that has the same tag, text and name within a layer. */
void gk_fold_add(gk_fold *fold, const gk_tensor *tensor, int tag, const char *format, ...) GK_PRINTF(4, 5);

static inline bool gk_fold_has_layer(const gk_fold_row *row, size_t layer)
{
    return layer < GK_MAX_LAYERS && (row->layers[layer / 8] >> (layer % 8) & 1);
}

void gk_fold_free(gk_fold *fold);

#endif
