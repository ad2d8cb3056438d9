#include "libgguf/layout/router.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

gk_status gk_router_view(uint64_t n_experts, uint64_t n_used, uint64_t n_tokens, gk_view *out, gk_error *err)
{
    GK_TRY(gk_view_init(out, GK_TYPE_I32, 2, (uint64_t[]){n_tokens, n_experts}, err));
    return gk_view_narrow(out, 1, 0, (int64_t)gk_min(n_used, INT64_MAX), err);
}
