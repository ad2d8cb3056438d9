/* What the other layers need from a writer, beyond <ggufkit/gguf.h>. */
#ifndef GK_LIBGGUF_WRITER_H
#define GK_LIBGGUF_WRITER_H

#include <ggufkit/gguf.h>

/* The header of a writer that is laid out, with zeros for the magic. It lasts as long as the writer. */
gk_string gk_writer_header(const gk_writer *writer);

#endif
