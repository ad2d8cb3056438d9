#include "tools/sources/stream.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/clock.h"
#include "libgguf/base/error.h"
#include "tools/cli/print.h"

#include <stdlib.h>
#include <string.h>

enum {
    TRIES_TO_OPEN = 4,     /* a wrong name should fail soon: their waits come to 2 s */
    TRIES_TO_READ = 6,     /* a long run should outlast a hiccup: 34 s */
    MAX_RETRY_AFTER = 301, /* the hub counts requests in windows of five minutes */
};

/* Tries in a row that brought nothing new */
typedef struct patience {
    int n_tries;
    double retry_after; /* what the last answer asked for, or negative */
} patience;

cli_resource *cli_resource_new(const cli_client *client, const char *url)
{
    cli_resource *resource = calloc(1, sizeof *resource);
    if (!resource || !(resource->url = strdup(url))) {
        free(resource);
        return NULL;
    }
    pthread_mutex_init(&resource->lock, NULL);
    resource->client = *client;
    resource->client.stops[1] = &resource->is_stopped;
    return resource;
}

void cli_resource_free(cli_resource *resource)
{
    pthread_mutex_destroy(&resource->lock);
    free(resource->url);
    free(resource->shortcut);
    free(resource->reads.bytes);
    free(resource);
}

/* ---- Judging an answer ---- */

static const char *meaning_of(const cli_response *response, bool has_token)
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

static gk_status refuse(cli_resource *resource, const cli_response *response, patience *p, gk_error *err)
{
    const long code = response->code;
    const bool may_pass = code == 408 || code == 429 || (code >= 500 && code != 501);
    if (!resource->is_known) {
        resource->may_be_missing = code == 403 && !response->is_from_hub && !response->facts.commit[0];
        resource->is_missing = (code == 404 || code == 410) &&
                               (!response->hub_error[0] || strcmp(response->hub_error, "EntryNotFound") == 0);
    } else if (code == 404 || code == 410) {
        return cli_resource_fail_changed(resource, err);
    }
    p->retry_after = response->retry_after;
    if (may_pass && p->retry_after > MAX_RETRY_AFTER)
        return gk_fail(err, GK_ERR_IO, "HTTP %ld: the server asks to be left alone for %.0f s", code, p->retry_after);
    return gk_fail(err, may_pass ? GK_ERR_BUSY : GK_ERR_IO, "HTTP %ld: %s", code,
                   meaning_of(response, resource->client.token != NULL));
}

static const char *without_weakness(const char *etag)
{
    return strncmp(etag, "W/", 2) == 0 ? etag + 2 : etag;
}

static bool have_strong_etags(const cli_response *a, const cli_response *b)
{
    return a->etag[0] == '"' && b->etag[0] == '"';
}

/* A strong ETag overrules the date, on which the copies in a delivery network may differ. */
static bool is_same_file(const cli_response *a, const cli_response *b)
{
    if (a->size != b->size && a->size != CLI_UNKNOWN_SIZE && b->size != CLI_UNKNOWN_SIZE)
        return false;
    if (a->etag[0] && b->etag[0] && strcmp(without_weakness(a->etag), without_weakness(b->etag)) != 0)
        return false;
    return have_strong_etags(a, b) || !a->modified[0] || !b->modified[0] || strcmp(a->modified, b->modified) == 0;
}

/* A weak ETag may stay the same when the bytes change. So may a date, if it is the very second of the first answer. */
static bool would_show_change(const cli_response *first, const cli_response *later)
{
    return have_strong_etags(first, later) ||
           (first->modified[0] && later->modified[0] && strcmp(first->modified, first->date) != 0);
}

gk_status cli_resource_fail_changed(cli_resource *resource, gk_error *err)
{
    resource->has_changed = true;
    return gk_fail(err, GK_ERR_IO, "the file changed on the server while it was being read");
}

static gk_status accept_answer(cli_stream *stream, uint64_t offset, patience *p, gk_error *err)
{
    cli_resource *resource = stream->resource;
    cli_response response = *cli_request_response(stream->request);
    if (response.code == 416 && resource->is_known)
        return cli_resource_fail_changed(resource, err);
    if (response.code == 416) /* not even the first byte is there */
        response.first = response.size = 0;
    else if (response.code != 200 && response.code != 206)
        return refuse(resource, &response, p, err);
    if (response.first > offset || (response.code == 206 && response.size == CLI_UNKNOWN_SIZE))
        return gk_fail(err, GK_ERR_IO, "the server's Content-Range is not of the bytes asked for, or lacks the size");

    if (!resource->is_known) {
        resource->first = response;
        resource->first.url = NULL;
        resource->is_known = true;
    } else if (!is_same_file(&resource->first, &response)) {
        return cli_resource_fail_changed(resource, err);
    }
    if (!would_show_change(&resource->first, &response))
        resource->lacks_version = true;
    if (response.code == 200)
        resource->ignores_ranges = true;
    stream->at = response.first;
    return GK_OK;
}

/* ---- Asking ---- */

static char *copy_shortcut(cli_resource *resource)
{
    pthread_mutex_lock(&resource->lock);
    char *copy = resource->shortcut ? strdup(resource->shortcut) : NULL;
    pthread_mutex_unlock(&resource->lock);
    return copy;
}

static void set_shortcut(cli_resource *resource, const char *url)
{
    pthread_mutex_lock(&resource->lock);
    free(resource->shortcut);
    resource->shortcut = url && strcmp(url, resource->url) != 0 ? strdup(url) : NULL;
    pthread_mutex_unlock(&resource->lock);
}

void cli_resource_forget_redirects(cli_resource *resource)
{
    set_shortcut(resource, NULL);
}

static gk_status ask_at(cli_stream *stream, const char *url, uint64_t offset, patience *p, gk_error *err)
{
    cli_stream_close(stream);
    cli_resource *resource = stream->resource;
    const gk_status status = cli_request_start(&resource->client, url, offset, stream->end, &stream->request, err);
    if (!resource->is_known && stream->request)
        resource->first.facts = cli_request_response(stream->request)->facts;
    GK_TRY(status);
    GK_TRY(accept_answer(stream, offset, p, err));
    set_shortcut(resource, cli_request_response(stream->request)->url);
    return GK_OK;
}

/* A signed URL expires, and a mirror goes down: the file's own URL then leads to another. */
static gk_status ask(cli_stream *stream, uint64_t offset, patience *p, gk_error *err)
{
    char *shortcut = copy_shortcut(stream->resource);
    if (shortcut) {
        const gk_status status = ask_at(stream, shortcut, offset, p, err);
        free(shortcut);
        if (status == GK_OK)
            return GK_OK;
        cli_resource_forget_redirects(stream->resource);
        if (status != GK_ERR_IO)
            return status;
    }
    return ask_at(stream, stream->resource->url, offset, p, err);
}

/* For the failure that `err` holds */
static gk_status wait_to_retry(const cli_resource *resource, patience *p, gk_error *err)
{
    const gk_error cause = *err;
    if (++p->n_tries >= (resource->is_known ? TRIES_TO_READ : TRIES_TO_OPEN))
        return gk_fail(err, resource->is_known ? GK_ERR_IO : GK_ERR_BUSY, "%s (tried %d times)", cause.message,
                       p->n_tries);
    const double backoff = p->n_tries > 0 ? 0.1 * (1 << 2 * (p->n_tries - 1)) : 0;
    const double seconds = p->retry_after >= 0 ? p->retry_after : backoff;
    p->retry_after = -1;
    if (seconds > 2)
        cli_warning("%s; trying again in %.0f s", cause.message, seconds);
    for (const double until = gk_now() + seconds; gk_now() < until;) {
        if (cli_client_is_stopped(&resource->client))
            return gk_fail(err, GK_ERR_CANCELLED, "cancelled");
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    }
    return GK_OK;
}

/* Takes at least a byte from `offset` on, or none if the file ends there. */
static gk_status take(cli_stream *stream, uint64_t offset, void *buffer, size_t *n_bytes, patience *p, gk_error *err)
{
    if (!stream->request)
        GK_TRY(ask(stream, offset, p, err));
    const uint64_t size = stream->resource->first.size;
    const size_t n_wanted = (size_t)gk_min(*n_bytes, size - gk_min(offset, size));
    *n_bytes = 0;
    while (n_wanted > 0 && *n_bytes == 0) {
        const bool is_early = stream->at < offset; /* as when the server ignores ranges */
        size_t n = is_early ? (size_t)gk_min(offset - stream->at, SIZE_MAX) : n_wanted;
        GK_TRY(cli_request_read(stream->request, is_early ? NULL : buffer, &n, err));
        if (n == 0 && size == CLI_UNKNOWN_SIZE)
            return is_early ? cli_resource_fail_changed(stream->resource, err) : GK_OK;
        if (n == 0)
            return gk_fail(err, GK_ERR_BUSY, "the server sent less than was asked for");
        stream->at += n;
        *n_bytes = is_early ? 0 : n;
    }
    return GK_OK;
}

gk_status cli_stream_read(cli_stream *stream, uint64_t offset, void *buffer, size_t *n_bytes, gk_error *err)
{
    patience p = {.retry_after = -1};
    for (size_t done = 0; done < *n_bytes;) {
        size_t n = *n_bytes - done;
        const gk_status status = take(stream, offset + done, (uint8_t *)buffer + done, &n, &p, err);
        if (status == GK_OK) {
            *n_bytes = n ? *n_bytes : done;
            done += n;
            p.n_tries = -1; /* a try that brought something is not counted, nor waited after */
            continue;
        }
        cli_stream_close(stream);
        GK_TRY(status == GK_ERR_BUSY ? wait_to_retry(stream->resource, &p, err) : status);
    }
    return GK_OK;
}

void cli_stream_close(cli_stream *stream)
{
    cli_request_end(stream->request);
    stream->request = NULL;
}
