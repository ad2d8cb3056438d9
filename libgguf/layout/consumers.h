/* What takes a view, beyond gk_view_suits(). */
#ifndef GK_LIBGGUF_LAYOUT_CONSUMERS_H
#define GK_LIBGGUF_LAYOUT_CONSUMERS_H

#include "libgguf/layout/view.h"

/* The batch is every dimension before the last two. Returns whether one stride walks it, and gives that as a run.
 * Otherwise only the run's size is of use, and `why` (which may be NULL) gives the reason. */
bool gk_view_batch(const gk_view *view, gk_run *batch, gk_error *why);

#endif
