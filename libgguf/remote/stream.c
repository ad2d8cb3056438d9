#include "libgguf/remote/stream.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/clock.h"

#include <stdlib.h>

enum {
    TRIES_TO_OPEN = 4,     /* the waits add up to 2 s, so that a wrong name fails soon */
    TRIES_TO_READ = 6,     /* the waits add up to 34 s, so that a long run survives a short outage */
    MAX_RETRY_AFTER = 301, /* the hub counts requests in windows of five minutes */
};

typedef struct retries {
    int n_tries;        /* how many tries in a row have brought no bytes */
    double retry_after; /* the wait that the last response asked for, or negative */
} retries;

gk_resource *gk_resource_new(gk_session *session, const char *url)
{
    gk_resource *resource = calloc(1, sizeof *resource);
    if (!resource || !(resource->url = strdup(url))) {
        free(resource);
        return NULL;
    }
    pthread_mutex_init(&resource->lock, NULL);
    resource->client.session = session;
    return resource;
}

void gk_resource_free(gk_resource *resource)
{
    pthread_mutex_destroy(&resource->lock);
    free(resource->url);
    free(resource->final_url);
    free(resource->reads.bytes);
    free(resource);
}

/* ---- Checking a response ---- */

static const char *meaning_of(const gk_response *response, bool has_token)
{
    static const struct {
        const char *code, *meaning;
    } hub_errors[] = {
        {"RevisionNotFound", "the repository has no such revision"},
        {"GatedRepo",
         "the repository is gated: accept its terms on its page, and set HF_TOKEN to a token of that account"},
        {"RepoNotFound", "there is no such repository, or it is private and needs an HF_TOKEN that may read it"},
    };
    for (size_t i = 0; i < GK_COUNT_OF(hub_errors); i++)
        if (strcmp(response->hub_error, hub_errors[i].code) == 0)
            return hub_errors[i].meaning;
    switch (response->code) {
    case 401:
    case 403:
        if (!response->is_from_hub)
            return response->code == 401 ? "the server wants valid credentials" : "access is forbidden";
        return has_token ? "the hub refused the token: see that HF_TOKEN is valid, and may read this repository"
                         : "the repository is private, gated or not there: set HF_TOKEN, or run 'hf auth login'";
    case 404:
    case 410:
        return "no such file";
    case 429:
        return "too many requests";
    default:
        return response->code >= 500 ? "the server failed" : "the server did not send the file";
    }
}

static gk_status fail_response(gk_resource *resource, const gk_response *response, retries *retry, gk_error *err)
{
    const long code = response->code;
    const bool is_temporary = code == 408 || code == 429 || (code >= 500 && code != 501);
    if (!resource->is_known) {
        resource->may_be_missing = code == 403 && !response->is_from_hub && !response->hub.commit[0];
        resource->is_missing = (code == 404 || code == 410) &&
                               (!response->hub_error[0] || strcmp(response->hub_error, "EntryNotFound") == 0);
    } else if (code == 404 || code == 410) {
        return gk_resource_fail_changed(resource, err);
    }
    retry->retry_after = response->retry_after;
    if (is_temporary && retry->retry_after > MAX_RETRY_AFTER)
        return gk_fail(err, GK_ERR_IO, "HTTP %ld: the server asks to be left alone for %.0f s", code,
                       retry->retry_after);
    return gk_fail(err, is_temporary ? GK_ERR_BUSY : GK_ERR_IO, "HTTP %ld: %s", code,
                   meaning_of(response, resource->client.session->settings.token != NULL));
}

static const char *strip_weak_prefix(const char *etag)
{
    return strncmp(etag, "W/", 2) == 0 ? etag + 2 : etag;
}

static bool have_strong_etags(const gk_response *a, const gk_response *b)
{
    return a->etag[0] == '"' && b->etag[0] == '"';
}

/* Strong ETags overrule the dates, which may differ between the servers of a delivery network. */
static bool is_same_file(const gk_response *a, const gk_response *b)
{
    if (a->size != b->size && a->size != GK_UNKNOWN_SIZE && b->size != GK_UNKNOWN_SIZE)
        return false;
    if (a->etag[0] && b->etag[0] && strcmp(strip_weak_prefix(a->etag), strip_weak_prefix(b->etag)) != 0)
        return false;
    return have_strong_etags(a, b) || !a->modified[0] || !b->modified[0] || strcmp(a->modified, b->modified) == 0;
}

/* A weak ETag may stay the same when the bytes change. So may a date that is the second of the first response. */
static bool would_show_change(const gk_response *first, const gk_response *later)
{
    return have_strong_etags(first, later) ||
           (first->modified[0] && later->modified[0] && strcmp(first->modified, first->date) != 0);
}

gk_status gk_resource_fail_changed(gk_resource *resource, gk_error *err)
{
    resource->has_changed = true;
    return gk_fail(err, GK_ERR_IO, "the file changed on the server while it was being read");
}

static gk_status check_response(gk_stream *stream, uint64_t offset, retries *retry, gk_error *err)
{
    gk_resource *resource = stream->resource;
    gk_response response = *gk_request_response(stream->request);
    if (response.code == 416 && resource->is_known)
        return gk_resource_fail_changed(resource, err);
    if (response.code == 416) /* the file is empty */
        response.first = response.size = 0;
    else if (response.code != 200 && response.code != 206)
        return fail_response(resource, &response, retry, err);
    if (response.first > offset || (response.code == 206 && response.size == GK_UNKNOWN_SIZE))
        return gk_fail(err, GK_ERR_IO, "the server's Content-Range is not of the bytes asked for, or lacks the size");

    if (!resource->is_known) {
        resource->first = response;
        resource->first.url = NULL;
        resource->is_known = true;
    } else if (!is_same_file(&resource->first, &response)) {
        return gk_resource_fail_changed(resource, err);
    }
    if (!would_show_change(&resource->first, &response))
        resource->lacks_version = true;
    if (response.code == 200)
        resource->ignores_ranges = true;
    stream->at = response.first;
    return GK_OK;
}

/* ---- Requesting and retrying ---- */

static char *copy_final_url(gk_resource *resource)
{
    pthread_mutex_lock(&resource->lock);
    char *copy = resource->final_url ? strdup(resource->final_url) : NULL;
    pthread_mutex_unlock(&resource->lock);
    return copy;
}

void gk_resource_set_final_url(gk_resource *resource, const char *url)
{
    pthread_mutex_lock(&resource->lock);
    free(resource->final_url);
    resource->final_url = url && strcmp(url, resource->url) != 0 ? strdup(url) : NULL;
    pthread_mutex_unlock(&resource->lock);
}

static gk_status request_at(gk_stream *stream, const char *url, uint64_t offset, retries *retry, gk_error *err)
{
    gk_stream_close(stream);
    gk_resource *resource = stream->resource;
    const gk_status status = gk_request_start(&resource->client, url, offset, stream->end, &stream->request, err);
    if (!resource->is_known && stream->request)
        resource->first.hub = gk_request_response(stream->request)->hub;
    GK_TRY(status);
    GK_TRY(check_response(stream, offset, retry, err));
    gk_resource_set_final_url(resource, gk_request_response(stream->request)->url);
    return GK_OK;
}

/* Tries the last redirect's target first. If that URL has expired or its server is down, the file's own URL may
 * redirect to another. */
static gk_status start_request(gk_stream *stream, uint64_t offset, retries *retry, gk_error *err)
{
    char *final_url = copy_final_url(stream->resource);
    if (final_url) {
        const gk_status status = request_at(stream, final_url, offset, retry, err);
        free(final_url);
        if (status == GK_OK)
            return GK_OK;
        gk_resource_set_final_url(stream->resource, NULL);
        if (status != GK_ERR_IO)
            return status;
    }
    return request_at(stream, stream->resource->url, offset, retry, err);
}

/* Waits before the next try, or gives up with the failure that `err` holds. */
static gk_status wait_to_retry(const gk_resource *resource, retries *retry, gk_error *err)
{
    const gk_error cause = *err;
    if (++retry->n_tries >= (resource->is_known ? TRIES_TO_READ : TRIES_TO_OPEN))
        return gk_fail(err, resource->is_known ? GK_ERR_IO : GK_ERR_BUSY, "%s (tried %d times)", cause.message,
                       retry->n_tries);
    const double backoff = retry->n_tries > 0 ? 0.1 * (1 << 2 * (retry->n_tries - 1)) : 0;
    const double seconds = retry->retry_after >= 0 ? retry->retry_after : backoff;
    retry->retry_after = -1;
    if (seconds > 2)
        gk_session_warn(resource->client.session, "%s; trying again in %.0f s", cause.message, seconds);
    for (const double until = gk_now() + seconds; gk_now() < until;) {
        if (gk_client_is_cancelled(&resource->client))
            return gk_fail(err, GK_ERR_CANCELLED, "cancelled");
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    }
    return GK_OK;
}

/* Reads at least one byte from `offset` on, or none if the file ends there. */
static gk_status read_some(gk_stream *stream, uint64_t offset, void *buffer, size_t *n_bytes, retries *retry,
                           gk_error *err)
{
    if (!stream->request)
        GK_TRY(start_request(stream, offset, retry, err));
    const uint64_t size = stream->resource->first.size;
    const size_t n_wanted = (size_t)gk_min(*n_bytes, size - gk_min(offset, size));
    *n_bytes = 0;
    while (n_wanted > 0 && *n_bytes == 0) {
        const bool is_early = stream->at < offset; /* as when the server ignores ranges */
        size_t n = is_early ? (size_t)gk_min(offset - stream->at, SIZE_MAX) : n_wanted;
        GK_TRY(gk_request_read(stream->request, is_early ? NULL : buffer, &n, err));
        if (n == 0 && size == GK_UNKNOWN_SIZE)
            return is_early ? gk_resource_fail_changed(stream->resource, err) : GK_OK;
        if (n == 0)
            return gk_fail(err, GK_ERR_BUSY, "the server sent less than was asked for");
        stream->at += n;
        *n_bytes = is_early ? 0 : n;
    }
    return GK_OK;
}

gk_status gk_stream_read(gk_stream *stream, uint64_t offset, void *buffer, size_t *n_bytes, gk_error *err)
{
    retries retry = {.retry_after = -1};
    for (size_t done = 0; done < *n_bytes;) {
        size_t n = *n_bytes - done;
        const gk_status status = read_some(stream, offset + done, (uint8_t *)buffer + done, &n, &retry, err);
        if (status == GK_OK) {
            *n_bytes = n ? *n_bytes : done;
            done += n;
            retry.n_tries = -1; /* after progress, the next failure is retried at once and not counted */
            continue;
        }
        gk_stream_close(stream);
        GK_TRY(status == GK_ERR_BUSY ? wait_to_retry(stream->resource, &retry, err) : status);
    }
    return GK_OK;
}

void gk_stream_close(gk_stream *stream)
{
    gk_request_end(stream->request);
    stream->request = NULL;
}
