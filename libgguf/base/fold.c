#include "libgguf/base/fold.h"

#include "libgguf/base/grow.h"

#include <stdio.h>
#include <stdlib.h>

/* Takes over `key`, which starts with the row's text and its terminator. NULL if memory ran out. */
static gk_fold_row *row_for(gk_fold *fold, char *key, size_t length, bool folds)
{
    const size_t found = folds ? gk_names_find(&fold->index, key, length) : GK_NOT_FOUND;
    if (found != GK_NOT_FOUND) {
        free(key);
        return &fold->rows[found];
    }
    gk_fold_row *rows = gk_grow(fold->rows, fold->count, sizeof *rows);
    fold->rows = rows ? rows : fold->rows;
    if (!rows || (folds && gk_names_put(&fold->index, key, length, fold->count, NULL) != GK_OK)) {
        free(key);
        return NULL;
    }
    fold->rows[fold->count] = (gk_fold_row){.text = key};
    return &fold->rows[fold->count++];
}

void gk_fold_add(gk_fold *fold, const gk_tensor_layout *of, int tag, const char *format, ...)
{
    char text[sizeof(gk_error)];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    const int64_t layer = of->layer;
    const bool folds = !fold->keep_apart && layer >= 0 && layer < GK_FOLD_LAYERS;
    char *key;
    const int length = asprintf(&key, "%s%c%d %s", text, '\0', tag, folds ? of->name_in_layer : "");
    gk_fold_row *row = length < 0 ? NULL : row_for(fold, key, (size_t)length, folds);
    if (!row) {
        fold->is_incomplete = true;
        return;
    }
    if (!row->count++)
        row->first = of->tensor;
    row->name_in_layer = of->name_in_layer;
    row->tag = tag;
    if (folds)
        row->layers[layer / 8] |= (uint8_t)(1U << (layer % 8));
}

void gk_fold_free(gk_fold *fold)
{
    for (size_t i = 0; i < fold->count; i++)
        free(fold->rows[i].text);
    free(fold->rows);
    gk_names_free(&fold->index);
    *fold = (gk_fold){0};
}
