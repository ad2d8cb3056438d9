/* Stands in for request.c in a build without libcurl's headers. */
#include "tools/sources/request.h"

#include "libgguf/base/error.h"

static gk_status refuse(gk_error *err)
{
    return gk_fail(err, GK_ERR_UNSUPPORTED, "this build cannot fetch URLs: it was made without libcurl's headers");
}

gk_status cli_request_start(const cli_client *client, const char *url, uint64_t first, uint64_t end, cli_request **out,
                            gk_error *err)
{
    (void)client, (void)url, (void)first, (void)end;
    *out = NULL;
    return refuse(err);
}

const cli_response *cli_request_response(const cli_request *request)
{
    static const cli_response none;
    (void)request;
    return &none;
}

gk_status cli_request_read(cli_request *request, void *buffer, size_t *n_bytes, gk_error *err)
{
    (void)request, (void)buffer;
    *n_bytes = 0;
    return refuse(err);
}

void cli_request_end(cli_request *request)
{
    (void)request;
}
