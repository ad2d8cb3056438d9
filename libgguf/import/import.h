/* Describes a checkpoint's language model as a GGUF model: its keys, and how each of its tensors is made. Nothing here
 * reads a weight. The stages are in the folders checkpoint/, storage/, metadata/ and tensors/, and families/ tells them
 * what differs between models. A family's file includes this header. */
#ifndef GK_LIBGGUF_IMPORT_IMPORT_H
#define GK_LIBGGUF_IMPORT_IMPORT_H

#include "libgguf/container/model_parts.h"
#include "libgguf/import/metadata/metadata.h"

struct gk_import {
    gk_checkpoint *checkpoint;
    gk_store store;
    gk_metadata metadata;
    gk_transforms transforms;
    const char *precision; /* the mix that changes no matrix's type */
};

/* `import` must be all zeros. Close it even if this fails. */
gk_status gk_import_text(gk_import *import, const char *source, const gk_checkpoint_options *options, gk_error *err);
void gk_import_close(gk_import *import);

/* assemble.c: makes a model whose shards are the files of weights. The model needs `import` until it calls
 * backing->close(), which a failure does at once. */
gk_status gk_import_assemble(const gk_import *import, const gk_backing *backing, gk_model **out, gk_error *err);

#endif
