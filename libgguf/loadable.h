/* Sound GGUF that ggml's reader refuses or aborts on. A message names the key or the tensor. */
#ifndef GK_LIBGGUF_LOADABLE_H
#define GK_LIBGGUF_LOADABLE_H

#include <ggufkit/gguf.h>

gk_status gk_key_check_loadable(const gk_key *key, gk_error *err);
gk_status gk_tensor_check_loadable(const gk_tensor *tensor, gk_error *err);

#endif
