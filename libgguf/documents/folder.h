/* The small files of a checkpoint: its configuration, its index and its tokenizer. */
#ifndef GK_LIBGGUF_DOCUMENTS_FOLDER_H
#define GK_LIBGGUF_DOCUMENTS_FOLDER_H

#include "libgguf/documents/json.h"
#include "libgguf/io/source.h"

/* Set the first four fields, which stay the caller's, and zero the rest. One thread at a time may use it. */
typedef struct gk_folder {
    const char *path;                                 /* or URL */
    const gk_transport *transport;                    /* may be NULL */
    void (*warn)(void *context, const char *message); /* may be NULL */
    void *context;
    gk_buffer content; /* of the file that was read last */
    gk_source *read;   /* the local files that were read, parked; no output may replace them */
    size_t n_read;
    char unsought[512]; /* the optional files that could not be looked for, with commas between */
    gk_error obstacle;  /* why the first could not */
} gk_folder;

typedef enum gk_need {
    GK_OPTIONAL, /* a file that does not exist gives NULL, as does one that cannot be looked for */
    GK_REQUIRED,
} gk_need;

void gk_folder_close(gk_folder *folder);

/* The path of a file in the folder, from malloc(), or NULL if memory runs out. */
char *gk_folder_path(const gk_folder *folder, const char *name);

/* Whether a file can be opened. */
bool gk_folder_has(const gk_folder *folder, const char *name);

/* Puts that path, or the folder's own if `name` is empty, before the cause that `err` holds, and returns `status`. Does
 * nothing for GK_OK. */
gk_status gk_folder_blame(const gk_folder *folder, const char *name, gk_status status, gk_error *err);

/* Fails with a formatted message about a file in the folder. */
#define GK_FOLDER_FAIL(folder, name, err, status, ...)                                                                 \
    gk_folder_blame(folder, name, gk_fail(err, status, __VA_ARGS__), err)

/* Warns about a file in the folder. It returns GK_OK, so that a function can end with it. */
gk_status gk_folder_warn(const gk_folder *folder, const char *name, const char *format, ...) GK_PRINTF(3, 4);

/* These two give a file's content, with a terminator after it, which lasts until the folder reads another file.
 * gk_folder_text() decodes it as gk_text_decode() does, and refuses a Git LFS pointer and a web page. Unlike
 * gk_text_read() it changes nothing else, since any character may be a token. An error names the file. */
gk_status gk_folder_bytes(gk_folder *folder, const char *name, gk_need need, gk_string *out, gk_error *err);
gk_status gk_folder_text(gk_folder *folder, const char *name, gk_need need, gk_string *out, gk_error *err);

/* Gives a JSON object, as gk_document_parse() does, or NULL after an error, which names the file. json_decref() it. */
gk_status gk_folder_json(gk_folder *folder, const char *name, gk_need need, json_t **out, gk_error *err);

#endif
