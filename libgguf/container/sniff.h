/* These functions say what a file really is, when it was given as GGUF or as text and is neither. */
#ifndef GK_LIBGGUF_CONTAINER_SNIFF_H
#define GK_LIBGGUF_CONTAINER_SNIFF_H

#include <stddef.h>
#include <stdint.h>

/* Returns a description of the file's format for a message, from its first bytes, or NULL if the format is unknown. */
const char *gk_sniff(const uint8_t *bytes, size_t n_bytes);

/* Does the same for a file that was given as text, and is not valid text. */
const char *gk_sniff_not_text(const uint8_t *bytes, size_t n_bytes);

/* Does the same, but recognises only a web page or a Git LFS pointer. A download may save one of those in place of a
 * text that could itself start with '<' or '{'. */
const char *gk_sniff_stand_in(const char *text);

#endif
