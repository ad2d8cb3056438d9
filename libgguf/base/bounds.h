/* What a header or a JSON document may hold. These bound the memory that a damaged file can ask for, and
 * docs/reference/limits.md lists them. */
#ifndef GK_LIBGGUF_BASE_BOUNDS_H
#define GK_LIBGGUF_BASE_BOUNDS_H

enum {
    GK_MAX_HEADER_BYTES = 128 << 20, /* GPT-2's 50,257 tokens and their merges take under 2 MiB */
    GK_MAX_KEYS = 1 << 16,
    GK_MAX_TENSORS = 1 << 18,  /* in all shards; 100 layers of 512 unstacked experts would have 153,600 */
    GK_MAX_NESTING = 16,       /* arrays within arrays */
    GK_MAX_NAME_BYTES = 65535, /* the format's own limit for a key's name; ggml takes 63 for a tensor's */

    GK_MAX_TEMPLATE_NESTING = 128, /* llama.cpp's own limit */

    GK_MAX_JSON_NESTING = 64,     /* a tokenizer has about 8 */
    GK_MAX_JSON_VALUES = 1 << 21, /* in one list, or one tree; Gemma 3 has about 515,000 merges */
    GK_MAX_JSON_PIECES = 1 << 23, /* values in a document that is read piece by piece; a merge may take 3 */
};

#endif
