/* What merging importance matrices offers beyond <ggufkit/measure.h>. */
#ifndef GK_QUANT_IMPORTANCE_MERGE_H
#define GK_QUANT_IMPORTANCE_MERGE_H

#include <ggufkit/transport.h>

/* Writes one matrix again, fit to publish: in the GGUF form, with no covariances and no paths. It replaces `output`. */
gk_status gk_imatrix_copy(const char *path, const gk_transport *transport, const char *output, gk_error *err);

#endif
