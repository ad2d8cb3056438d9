#include "tools/cli/input.h"

#include "tools/cli/print.h"

#include <stdatomic.h>

static gk_transport *transport;
static atomic_bool cancelled;

static void warn(void *context, const char *message)
{
    (void)context;
    cli_warning("%s", message);
}

static bool is_cancelled(void *context)
{
    (void)context;
    return cancelled;
}

gk_status cli_transport_create(gk_error *err)
{
    const gk_http_options options = {.size = sizeof options, .warn = warn, .is_cancelled = is_cancelled};
    return gk_transport_http(&options, &transport, err);
}

void cli_transport_free(void)
{
    gk_transport_http_free(transport);
}

const gk_transport *cli_transport(void)
{
    return transport;
}

void cli_cancel_reads(void)
{
    cancelled = true;
}

gk_status cli_open_model(const char *name, gk_model **out, gk_error *err)
{
    return gk_model_open_with(name, transport, out, err);
}
