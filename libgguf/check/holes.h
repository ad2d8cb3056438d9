/* Reads a whole model to find holes of zeros, for work that must know of them before it starts. */
#ifndef GK_LIBGGUF_CHECK_HOLES_H
#define GK_LIBGGUF_CHECK_HOLES_H

#include "libgguf/container/model.h"

#define GK_NO_CHECK_HINT " (`no_check` goes ahead anyway)"

/* Fails, and describes the hole, if the reads so far have found one. */
gk_status gk_refuse_hole(const gk_zeros *zeros, gk_error *err);

/* Reads every tensor in order, and fails at the first hole. */
gk_status gk_refuse_any_hole(const gk_model *model, gk_error *err);

#endif
