#include "tools/sources/open.h"

#include "libgguf/base/error.h"
#include "tools/sources/ahead.h"
#include "tools/sources/hub.h"
#include "tools/sources/hub_page.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static atomic_bool cancelled;

void cli_cancel_reads(void)
{
    cancelled = true;
}

static bool is_cancelled(void *context)
{
    (void)context;
    return cancelled;
}

static void close_input(void *handle)
{
    cli_input *input = handle;
    if (input->remote)
        cli_ahead_forget(input->remote);
    cli_remote_close(input->remote);
    free(input->local_path);
    free(input->name);
    free(input);
}

static gk_status open_input(void *context, const char *name, gk_transport_file *file, gk_error *err)
{
    (void)context;
    const bool is_hub = strncasecmp(name, CLI_HUB_SCHEME, strlen(CLI_HUB_SCHEME)) == 0;
    if (!is_hub && strncasecmp(name, "https:", strlen("https:")) != 0 &&
        strncasecmp(name, "http:", strlen("http:")) != 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "only https://, http:// and hf:// URLs can be read");
    const cli_hub_settings *settings;
    GK_TRY(cli_hub_settings_get(&settings, err));
    const cli_client client = {settings->endpoint, settings->token, settings->timeout, {&cancelled}};

    cli_input *input = calloc(1, sizeof *input);
    if (!input)
        return gk_fail_memory(err);
    const gk_status status = is_hub ? cli_hub_open(settings, &client, name, file, input, err)
                                    : cli_open_unless_page(&client, name, file, &input->remote, err);
    if (status != GK_OK) {
        close_input(input);
        return err->status = status == GK_ERR_BUSY ? GK_ERR_IO : status;
    }
    file->handle = input;
    file->name = input->name;
    file->local_path = input->local_path;
    return GK_OK;
}

static gk_status read_input(void *handle, uint64_t offset, void *buffer, size_t n_bytes, bool is_bulk, gk_error *err)
{
    const cli_input *input = handle;
    return (is_bulk ? cli_ahead_read : cli_remote_read)(input->remote, offset, buffer, n_bytes, err);
}

static gk_status recheck_input(void *handle, gk_error *err)
{
    const cli_input *input = handle;
    return cli_remote_recheck(input->remote, err);
}

const gk_transport *cli_transport(void)
{
    static const gk_transport transport = {.size = sizeof transport,
                                           .open = open_input,
                                           .read = read_input,
                                           .close = close_input,
                                           .is_cancelled = is_cancelled,
                                           .recheck = recheck_input};
    return &transport;
}

gk_status cli_open_model(const char *name, gk_model **out, gk_error *err)
{
    return gk_model_open_with(name, cli_transport(), out, err);
}
