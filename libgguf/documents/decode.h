/* These functions decode text in memory, as editors save it. Their messages do not name the file, so the caller
 * must. */
#ifndef GK_LIBGGUF_DOCUMENTS_DECODE_H
#define GK_LIBGGUF_DOCUMENTS_DECODE_H

#include "libgguf/base/buffer.h"

/* Decodes as gk_text_decode() does, and also refuses a Git LFS pointer and a web page. Unlike gk_text_read() it changes
 * nothing else, since any character may be a token. */
gk_status gk_document_decode(gk_buffer *text, gk_error *err);

/* Fails with the file's real format if gk_sniff() knows it, and with the message `otherwise` if not. */
gk_status gk_document_refuse(const char *text, size_t length, const char *otherwise, gk_error *err);

/* Puts the number of the line that holds text[at] before the cause that `err` holds, and returns `status`. Does nothing
 * for GK_OK. */
gk_status gk_document_blame(const char *text, size_t at, gk_status status, gk_error *err);

#endif
