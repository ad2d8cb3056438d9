/* The value of llama.cpp's `-ts`. */
#ifndef GK_LIBGGUF_PLACE_SHARES_H
#define GK_LIBGGUF_PLACE_SHARES_H

#include "libgguf/layout/cuts.h"

/* Reads "3,1" or "0.75/0.25". NULL gives none. */
gk_status gk_parse_shares(const char *text, float shares[GK_MAX_GPUS], size_t *count, gk_error *err);

#endif
