/* Shapes and view expressions as people write them. gk_view_apply() is the other way in. */
#ifndef GK_LIBGGUF_LAYOUT_EXPRESSION_H
#define GK_LIBGGUF_LAYOUT_EXPRESSION_H

#include "libgguf/layout/view.h"

/* A view of a whole tensor whose shape is written as "8,48", "[8, 48]", "(8, 48)" or "8x48". */
gk_status gk_view_from_text(gk_view *view, gk_type type, const char *shape, gk_error *err);

#endif
