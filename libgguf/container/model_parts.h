/* The fields of a model, which only the code that builds one should need. */
#ifndef GK_LIBGGUF_CONTAINER_MODEL_PARTS_H
#define GK_LIBGGUF_CONTAINER_MODEL_PARTS_H

#include "libgguf/container/model.h"
#include "libgguf/container/shards.h"

typedef struct gk_model_file {
    gk_source source;
    gk_header header; /* of all but the first, only the names, the size and the alignment are kept */
    gk_split split;
    bool is_read; /* its header and its split keys */
} gk_model_file;

/* A backing reads the tensors of a model whose files are not GGUF, such as a checkpoint. */
typedef struct gk_backing {
    void *context;

    /* As gk_model_read_checked(), with the range checked. Its message names the file and the tensor. */
    gk_status (*read)(void *context, const gk_tensor *tensor, uint64_t offset, void *buffer, size_t n_bytes,
                      gk_zeros *zeros, gk_error *err);
    bool (*has_file)(void *context, const struct stat *file); /* beyond the shards */
    void (*close)(void *context);                             /* closes the shards' sources too */

    const gk_source *documents; /* the local files, other than the shards, that the model was made from */
    size_t n_documents;
} gk_backing;

struct gk_model {
    gk_backing backing; /* all zeros for GGUF files */
    gk_model_file *shards;
    size_t n_shards;
    gk_tensor *tensors;
    size_t n_tensors;
    gk_names tensor_index;
    gk_condition condition;
};

void gk_model_file_close(gk_model_file *file);

#endif
