/* Where the tensors lie in their files. ggml wants each straight after the padding of the one before it. */
#ifndef GK_LIBGGUF_CHECK_EXTENTS_H
#define GK_LIBGGUF_CHECK_EXTENTS_H

#include "libgguf/container/header.h"

/* Opens a model as gk_model_open() does, but also one whose data overlaps, is unaligned or is cut short. It reports
 * those faults, and all that gk_check_extents() does. The tensors can be listed, but reading one may fail. */
gk_status gk_model_open_extents(const char *path, const gk_transport *transport, gk_findings *findings, gk_model **out,
                                gk_error *err);

/* Reports what validation lets pass: gaps, order, an alignment that ggml cannot use, and the end of the file. */
gk_status gk_check_extents(const gk_header *header, const char *path, gk_findings *findings, gk_error *err);

#endif
