/* These functions read a text file. It must be UTF-8, or the UTF-16 or UTF-32 that its byte order mark names, and may
 * have any line ends. */
#ifndef GK_LIBGGUF_DOCUMENTS_TEXTFILE_H
#define GK_LIBGGUF_DOCUMENTS_TEXTFILE_H

#include "libgguf/base/buffer.h"

#include <stdbool.h>

typedef struct gk_text_kind {
    const char *name; /* for messages: "recipe" */
    int most_mib;     /* the largest file, under 128 MiB */
    bool typed;       /* also undo what web pages and word processors do to spaces and quotation marks */
    bool verbatim;    /* only gk_text_decode() changes it, so no line end is added */
} gk_text_kind;

/* Sets *text, from malloc(), to UTF-8 with a terminator and "\n" at the end of each line. `path` may be a pipe.
 * A GGUF file is an error unless `is_model` is given, and then *text is NULL. */
gk_status gk_text_read(const char *path, const gk_text_kind *kind, char **text, bool *is_model, gk_error *err);

/* Turns a file's bytes into UTF-8 in which each line ends with "\n". It takes away a byte order mark at the start and
 * DOS's end-of-file character at the end, and puts a terminator past the size. An invalid or zero byte is an error that
 * gives its place and the remedy, or else the file's real format, and leaves the text that came before it. The message
 * does not name the file, so the caller must. */
gk_status gk_text_decode(gk_buffer *text, gk_error *err);

#endif
