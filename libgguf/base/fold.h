/* Collects lines of text about tensors, and folds those that are equal in several layers into one row. */
#ifndef GK_LIBGGUF_BASE_FOLD_H
#define GK_LIBGGUF_BASE_FOLD_H

#include "libgguf/base/error.h"
#include "libgguf/base/names.h"

#include <ggufkit/layout.h>

#define GK_FOLD_LAYERS 512 /* llama.cpp's limit; tensors of later layers are never folded */

typedef struct gk_fold_row {
    char *text;
    int tag;
    const gk_tensor *first;
    const char *name_in_layer;
    size_t count;
    uint8_t layers[GK_FOLD_LAYERS / 8]; /* a bit for each */
} gk_fold_row;

/* All zeros is an empty list. */
typedef struct gk_fold {
    bool keep_apart;    /* fold nothing */
    bool is_incomplete; /* memory ran out */
    gk_fold_row *rows;
    size_t count;
    gk_names index;
} gk_fold;

/* Adds a row, or adds the tensor's layer to the row that has the same tag, text and name within a layer. */
void gk_fold_add(gk_fold *fold, const gk_tensor_layout *of, int tag, const char *format, ...) GK_PRINTF(4, 5);

static inline bool gk_fold_has_layer(const gk_fold_row *row, size_t layer)
{
    return layer < GK_FOLD_LAYERS && (row->layers[layer / 8] >> (layer % 8) & 1);
}

void gk_fold_free(gk_fold *fold);

#endif
