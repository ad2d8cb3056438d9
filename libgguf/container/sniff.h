/* Says what a file is, when it was given as GGUF or as text and is not. */
#ifndef GK_LIBGGUF_CONTAINER_SNIFF_H
#define GK_LIBGGUF_CONTAINER_SNIFF_H

#include <stddef.h>
#include <stdint.h>

/* Words for a message, from the file's first bytes. NULL if they are of no known format. */
const char *gk_sniff(const uint8_t *bytes, size_t n_bytes);

/* The same for a file that was given as text, and is not valid text. */
const char *gk_sniff_not_text(const uint8_t *bytes, size_t n_bytes);

/* The same, only for what is saved in place of a text that may itself start with '<' or '{': a web page or a Git LFS
 * pointer. */
const char *gk_sniff_stand_in(const char *text);

#endif
