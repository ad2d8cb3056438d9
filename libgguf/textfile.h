/* Reading a text file as people save it: UTF-8 or UTF-16, with or without a byte order mark, with any line ends. */
#ifndef GK_LIBGGUF_TEXTFILE_H
#define GK_LIBGGUF_TEXTFILE_H

#include "libgguf/encode.h"

#include <stdbool.h>

typedef struct gk_text_kind {
    const char *name; /* for messages: "recipe" */
    int most_mib;     /* the largest file, under 128 MiB */
    bool typed;       /* also undo what web pages and word processors do to spaces and quotation marks */
    bool verbatim;    /* only tidy it: no line end is added, and a byte that is not UTF-8 is an error */
} gk_text_kind;

/* Sets *text, from malloc(), to UTF-8 with a terminator and "\n" at the end of each line. `path` may be a pipe.
 * A GGUF file is an error unless `is_model` is given, and then *text is NULL. */
gk_status gk_text_read(const char *path, const gk_text_kind *kind, char **text, bool *is_model, gk_error *err);

/* Makes UTF-16 UTF-8 and each line end "\n", takes away a byte order mark at the start and DOS's end of file at the
 * end, and puts a terminator past the size. */
gk_status gk_text_tidy(gk_buffer *text, gk_error *err);

#endif
