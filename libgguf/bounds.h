/* What a header may hold. These bound the memory that a damaged file can ask for. */
#ifndef GK_LIBGGUF_BOUNDS_H
#define GK_LIBGGUF_BOUNDS_H

enum {
    GK_MAX_HEADER_BYTES = 128 << 20, /* GPT-2's 50,257 tokens and their merges take under 2 MiB */
    GK_MAX_KEYS = 1 << 16,
    GK_MAX_TENSORS = 1 << 18, /* in all shards; 100 layers of 512 unstacked experts would have 153,600 */
    GK_MAX_NESTING = 16,      /* arrays within arrays */
};

#endif
