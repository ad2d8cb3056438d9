/* The view that names the experts a router chose. */
#ifndef GK_LIBGGUF_LAYOUT_ROUTER_H
#define GK_LIBGGUF_LAYOUT_ROUTER_H

#include "libgguf/layout/view.h"

/* As ggml_argsort_top_k() takes it: the first `n_used` of each token's sorted experts, with the row stride of all.
 * Ask gk_view_is_contiguous() or gk_view_suits() about it. Fails if more are used than there are. */
gk_status gk_router_view(uint64_t n_experts, uint64_t n_used, uint64_t n_tokens, gk_view *out, gk_error *err);

#endif
