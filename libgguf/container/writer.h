/* What the other layers need from a writer, beyond <ggufkit/gguf.h>. */
#ifndef GK_LIBGGUF_CONTAINER_WRITER_H
#define GK_LIBGGUF_CONTAINER_WRITER_H

#include <ggufkit/gguf.h>

/* The header of a writer that is laid out, with zeros for the magic. It lasts as long as the writer. */
gk_string gk_writer_header(const gk_writer *writer);

/* Version 2 differs from 3 only in that number, so a copy can keep it. */
void gk_writer_set_version(gk_writer *writer, uint32_t version);

/* The bytes that a tensor's entry adds to a header. */
uint64_t gk_tensor_entry_bytes(const char *name, uint32_t n_dims);

/* The value of a declared key, or NULL. It lasts until the keys next change. */
const gk_value *gk_writer_find_value(const gk_writer *writer, const char *key);

/* A declared key, or NULL past the last. One that was removed keeps its place, with NULL for its value's bytes. */
const gk_key *gk_writer_key(const gk_writer *writer, size_t index);

#endif
