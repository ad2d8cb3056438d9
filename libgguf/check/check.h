/* What the command needs from the checks, beyond <ggufkit/check.h>. */
#ifndef GK_LIBGGUF_CHECK_CHECK_H
#define GK_LIBGGUF_CHECK_CHECK_H

#include <ggufkit/check.h>
#include <ggufkit/transport.h>

/* As gk_check_headers(), but it gives the model whatever its gk_model_condition(), to tell which files it took in. */
gk_status gk_check_and_keep(const char *path, const gk_transport *transport, gk_findings *findings, gk_model **out,
                            gk_error *err);

#endif
