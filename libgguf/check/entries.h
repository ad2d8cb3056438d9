/* The keys and the tensors of one file, each on its own: their text, their types, and what ggml refuses. */
#ifndef GK_LIBGGUF_CHECK_ENTRIES_H
#define GK_LIBGGUF_CHECK_ENTRIES_H

#include "libgguf/container/header.h"

void gk_check_entries(const gk_header *header, const char *path, gk_findings *findings);

#endif
