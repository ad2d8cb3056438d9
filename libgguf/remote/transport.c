/* The public HTTP transport, which passes each name to the hub or to a plain URL. */
#include "libgguf/base/options.h"
#include "libgguf/remote/hub.h"
#include "libgguf/remote/read_ahead.h"
#include "libgguf/remote/stream.h"

#include <jansson.h>
#include <stdlib.h>

typedef struct http_transport {
    gk_transport transport;
    gk_session session;
    gk_piece_cache cache;
} http_transport;

static bool is_cancelled(void *context)
{
    const gk_http_options *options = &((http_transport *)context)->session.options;
    return options->is_cancelled && options->is_cancelled(options->context);
}

static void close_url(void *handle)
{
    gk_remote_input *opened = handle;
    if (opened->remote)
        gk_read_ahead_stop(opened->cache, opened->remote);
    gk_remote_close(opened->remote);
    free(opened->local_path);
    free(opened->name);
    free(opened);
}

static gk_status open_url(void *context, const char *name, gk_transport_file *file, gk_error *err)
{
    http_transport *http = context;
    gk_session *session = &http->session;
    const bool is_hub = gk_has_scheme(name, GK_HUB_SCHEME);
    if (!is_hub && !gk_has_scheme(name, "https:") && !gk_has_scheme(name, "http:"))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "only https://, http:// and hf:// URLs can be read");
    pthread_mutex_lock(&session->lock);
    gk_status status = gk_hub_settings_read(&session->settings, session->options.token, err);
    pthread_mutex_unlock(&session->lock);
    GK_TRY(status);

    gk_remote_input *opened = calloc(1, sizeof *opened);
    if (!opened)
        return gk_fail_memory(err);
    opened->cache = &http->cache;
    status = is_hub ? gk_hub_open(session, name, file, opened, err)
                    : gk_open_unless_hub_page(session, name, file, &opened->remote, err);
    if (status != GK_OK) {
        close_url(opened);
        return err->status = status == GK_ERR_BUSY ? GK_ERR_IO : status;
    }
    file->handle = opened;
    file->name = opened->name;
    file->commit = *opened->commit ? opened->commit : NULL;
    file->local_path = opened->local_path;
    return GK_OK;
}

static gk_status read_url(void *handle, uint64_t offset, void *buffer, size_t n_bytes, bool is_bulk, gk_error *err)
{
    const gk_remote_input *opened = handle;
    return is_bulk ? gk_read_ahead(opened->cache, opened->remote, offset, buffer, n_bytes, err)
                   : gk_remote_read(opened->remote, offset, buffer, n_bytes, err);
}

static gk_status recheck_url(void *handle, gk_error *err)
{
    return gk_recheck(((gk_remote_input *)handle)->remote->resource, err);
}

gk_status gk_transport_http(const gk_http_options *options, gk_transport **out, gk_error *err)
{
    *out = NULL;
    gk_http_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    http_transport *http = calloc(1, sizeof *http);
    if (!http)
        return gk_fail_memory(err);
    http->transport = (gk_transport){sizeof **out, http, open_url, read_url, close_url, is_cancelled, recheck_url};
    http->session.options = ours;
    pthread_mutex_init(&http->session.lock, NULL);
    pthread_mutex_init(&http->session.closed_lock, NULL);
    pthread_mutex_init(&http->cache.lock, NULL);
    pthread_cond_init(&http->cache.changed, NULL);
    *out = &http->transport;
    return GK_OK;
}

void gk_transport_http_free(gk_transport *transport)
{
    if (!transport)
        return;
    http_transport *http = transport->context;
    gk_recheck_free_closed(&http->session);
    gk_request_free_idle(&http->session);
    gk_hub_settings_free(&http->session.settings);
    json_decref(http->session.pins);
    pthread_mutex_destroy(&http->session.lock);
    pthread_mutex_destroy(&http->session.closed_lock);
    pthread_mutex_destroy(&http->cache.lock);
    pthread_cond_destroy(&http->cache.changed);
    free(http);
}
