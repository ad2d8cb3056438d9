/* Arrays that grow one item at a time. */
#ifndef GK_LIBGGUF_BASE_GROW_H
#define GK_LIBGGUF_BASE_GROW_H

#include <stdlib.h>

/* Returns `items` with room for one more than `count`. If memory runs out it returns NULL, and `items` stays valid.
 * The array doubles whenever its count is a power of two, so it needs no capacity, but must grow only by this call. */
static inline void *gk_grow(void *items, size_t count, size_t item_size)
{
    return count & (count - 1) ? items : realloc(items, (count ? 2 * count : 1) * item_size);
}

#endif
