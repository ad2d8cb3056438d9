/* Where the tensors lie in their files. ggml wants each straight after the padding of the one before it. */
#ifndef GK_LIBGGUF_CHECK_EXTENTS_H
#define GK_LIBGGUF_CHECK_EXTENTS_H

#include "libgguf/container/header.h"

/* Reports what validation lets pass: gaps, order, an alignment that ggml cannot use, and the end of the file. */
gk_status gk_check_extents(const gk_header *header, const char *path, gk_findings *findings, gk_error *err);

#endif
