/* The small files of a checkpoint: its configuration, its index and its tokenizer. */
#ifndef GK_LIBGGUF_DOCUMENTS_FOLDER_H
#define GK_LIBGGUF_DOCUMENTS_FOLDER_H

#include "libgguf/base/buffer.h"
#include "libgguf/io/source.h"

#include <jansson.h>

/* Set `path` and `transport`, which stay the caller's, and zero the rest. One thread at a time may use it. */
typedef struct gk_folder {
    const char *path;              /* or URL */
    const gk_transport *transport; /* may be NULL */
    gk_source *read;               /* the local files that were read, parked; no output may replace them */
    size_t n_read;
    char unsought[512]; /* the optional files that could not be looked for, with commas between */
    gk_error obstacle;  /* why the first could not */
} gk_folder;

typedef enum gk_need {
    GK_OPTIONAL, /* a file that does not exist gives NULL, as does one that cannot be looked for */
    GK_REQUIRED,
} gk_need;

/* Frees the list of files read. */
void gk_folder_close(gk_folder *folder);

/* The path of a file in the folder, from malloc(), or NULL if memory runs out. */
char *gk_folder_path(const gk_folder *folder, const char *name);

/* Puts that path, or the folder's own if `name` is empty, before the cause that `err` holds, and returns `status`. Does
 * nothing for GK_OK. */
gk_status gk_folder_blame(const gk_folder *folder, const char *name, gk_status status, gk_error *err);

/* The next three name the file in an error, and then give NULL. */

/* The file's bytes, and a terminator that the size does not count. free() out->bytes. */
gk_status gk_folder_bytes(gk_folder *folder, const char *name, gk_need need, gk_buffer *out, gk_error *err);

/* Gives the file's text, as gk_document_decode() leaves it. */
gk_status gk_folder_text(gk_folder *folder, const char *name, gk_need need, gk_buffer *out, gk_error *err);

/* A JSON object, as gk_document_parse() gives it. json_decref() it. */
gk_status gk_folder_json(gk_folder *folder, const char *name, gk_need need, json_t **out, gk_error *err);

#endif
