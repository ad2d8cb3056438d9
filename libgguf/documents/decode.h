/* Text in memory, as editors save it. A message leaves the path to the caller. */
#ifndef GK_LIBGGUF_DOCUMENTS_DECODE_H
#define GK_LIBGGUF_DOCUMENTS_DECODE_H

#include "libgguf/base/buffer.h"

/* As gk_text_decode(), but a Git LFS pointer and a web page are errors too. Unlike gk_text_read() it changes nothing
 * else, since any character may be a token. */
gk_status gk_document_decode(gk_buffer *text, gk_error *err);

/* Fails, saying what the text is if gk_sniff() knows, and `otherwise` if not. */
gk_status gk_document_refuse(const char *text, size_t length, const char *otherwise, gk_error *err);

/* Puts the number of the line that holds text[at] before the cause that `err` holds, and returns `status`. Does nothing
 * for GK_OK. */
gk_status gk_document_blame(const char *text, size_t at, gk_status status, gk_error *err);

#endif
