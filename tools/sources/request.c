#include "tools/sources/request.h"

#include "libgguf/base/buffer.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/clock.h"
#include "libgguf/base/error.h"
#include "tools/sources/curl.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_REDIRECTS = 10,
    MAX_REDIRECT_BODY = 1 << 20,
    MAX_IDLE = 8,
    RECEIVE_BYTES = 64 << 10,
    POLL_MS = 50, /* how soon a stop is seen */
};

struct cli_request {
    const cli_curl *curl;
    CURLM *multi; /* holds the open connections */
    CURL *easy;

    const cli_client *client;
    char *url;
    struct curl_slist *headers;
    cli_response response;
    double limit_lifts_in; /* the seconds that a rate limit which is used up still lasts, or 0 */
    gk_buffer body;        /* what has come, of which `n_taken` bytes have gone on */
    size_t n_taken;
    double heard_at;
    bool is_done;
    CURLcode result;
    char details[CURL_ERROR_SIZE];
};

static struct {
    pthread_mutex_t lock;
    cli_request *requests[MAX_IDLE];
    size_t count;
} idle = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* ---- The answer ---- */

static const char *value_of(const char *line, const char *name)
{
    const size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || line[length] != ':')
        return NULL;
    return line + length + 1 + strspn(line + length + 1, " \t");
}

/* A value that does not fit is as good as none. */
static void keep(const char *value, char *field, size_t size)
{
    if (value && strlen(value) < size)
        memcpy(field, value, strlen(value) + 1);
}

static uint64_t size_at(const char *text)
{
    const uint64_t size = *text >= '0' && *text <= '9' ? strtoull(text, NULL, 10) : CLI_UNKNOWN_SIZE;
    return size > INT64_MAX ? CLI_UNKNOWN_SIZE : size;
}

/* Reads a value such as "api";r=0;t=55, which gives the requests that remain and the seconds until more are allowed.
 * Those seconds are rounded, so one is added. */
static double wait_in_rate_limit(const char *value)
{
    char seconds[10];
    for (; (value = strchr(value, ';')); value++)
        if (sscanf(value, "; r = 0 ; t = %9[0-9]", seconds) == 1)
            return strtod(seconds, NULL) + 1;
    return 0;
}

static size_t on_header(char *bytes, size_t one, size_t n_bytes, void *context)
{
    cli_request *r = context;
    cli_response *response = &r->response;
    char line[512];
    snprintf(line, sizeof line, "%.*s", (int)gk_min(n_bytes, sizeof line), bytes);
    line[strcspn(line, "\r\n")] = '\0';

    keep(value_of(line, "ETag"), response->etag, sizeof response->etag);
    keep(value_of(line, "Last-Modified"), response->modified, sizeof response->modified);
    keep(value_of(line, "Date"), response->date, sizeof response->date);
    if (response->is_from_hub) {
        keep(value_of(line, "X-Error-Code"), response->hub_error, sizeof response->hub_error);
        keep(value_of(line, "X-Repo-Commit"), response->facts.commit, sizeof response->facts.commit);
        keep(value_of(line, "X-Linked-Etag"), response->facts.linked_etag, sizeof response->facts.linked_etag);
    }
    const char *range = value_of(line, "Content-Range");
    if (range && strncasecmp(range, "bytes ", strlen("bytes ")) == 0 && strchr(range, '/')) {
        response->first = size_at(range + strlen("bytes "));
        response->size = size_at(strchr(range, '/') + 1);
    }
    const char *limit = value_of(line, "RateLimit");
    if (limit && r->limit_lifts_in == 0)
        r->limit_lifts_in = wait_in_rate_limit(limit);
    if (value_of(line, "Retry-After"))
        response->retry_after = 0; /* libcurl reads the value, which may be a date */
    return one * n_bytes;
}

static size_t on_body(char *bytes, size_t one, size_t n_bytes, void *context)
{
    cli_request *r = context;
    gk_put_bytes(&r->body, bytes, n_bytes);
    r->heard_at = gk_now();
    return r->body.status == GK_OK ? one * n_bytes : 0;
}

static gk_status fail_transfer(const cli_request *r, gk_error *err)
{
    const bool may_hold_url = strpbrk(r->details, "@?") || strstr(r->details, "://");
    const char *cause = r->details[0] && !may_hold_url ? r->details : r->curl->easy_strerror(r->result);
    switch (r->result) {
    case CURLE_PEER_FAILED_VERIFICATION:
        return gk_fail(err, GK_ERR_IO,
                       "the server's certificate is not trusted (%s); SSL_CERT_FILE can name those to trust", cause);
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
        return gk_fail(err, GK_ERR_BUSY, "cannot connect: %s", cause);
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
        return gk_fail(err, GK_ERR_BUSY, "the connection broke: %s", cause);
    default:
        return gk_fail(err, GK_ERR_IO, "cannot fetch: %s", cause);
    }
}

/* Waits until there is some body to take, or the answer has ended well. */
static gk_status await(cli_request *r, gk_error *err)
{
    if (r->n_taken < r->body.size)
        return GK_OK;
    r->body.size = r->n_taken = 0;
    r->heard_at = gk_now();
    while (!r->is_done && r->body.size == 0) {
        int count;
        if (cli_client_is_stopped(r->client))
            return gk_fail(err, GK_ERR_CANCELLED, "cancelled");
        if (r->curl->multi_perform(r->multi, &count) != CURLM_OK || r->body.status != GK_OK)
            return gk_fail_memory(err);
        const CURLMsg *message = r->curl->multi_info_read(r->multi, &count);
        r->is_done = message != NULL;
        r->result = message ? message->data.result : CURLE_OK;
        if (r->is_done || r->body.size > 0)
            break;
        if (gk_now() - r->heard_at > r->client->timeout)
            return gk_fail(err, GK_ERR_BUSY, "timed out: the server sent nothing for %g s", r->client->timeout);
        r->curl->multi_poll(r->multi, NULL, 0, POLL_MS, NULL);
    }
    return r->body.size > 0 || r->result == CURLE_OK ? GK_OK : fail_transfer(r, err);
}

static void complete_response(cli_request *r)
{
    cli_response *response = &r->response;
    curl_off_t length = -1;
    curl_off_t seconds = 0;
    r->curl->easy_getinfo(r->easy, CURLINFO_RESPONSE_CODE, &response->code);
    r->curl->easy_getinfo(r->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    r->curl->easy_getinfo(r->easy, CURLINFO_RETRY_AFTER, &seconds);
    if (seconds > 0)
        response->retry_after = (double)seconds;
    if (response->code == 429 && r->limit_lifts_in > 0)
        response->retry_after = r->limit_lifts_in;
    if (response->code == 200) {
        response->first = 0;
        response->size = length < 0 ? CLI_UNKNOWN_SIZE : (uint64_t)length;
    }
}

/* ---- Asking ---- */

typedef struct origin {
    char text[320]; /* "scheme://host:port" as libcurl reads the URL, or "" */
    bool lacks_memory;
} origin;

static origin origin_of(const cli_curl *curl, const char *url)
{
    static const CURLUPart names[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    char *parts[GK_COUNT_OF(names)] = {0};
    CURLU *parsed = curl->url();
    CURLUcode code = parsed ? curl->url_set(parsed, CURLUPART_URL, url, 0) : CURLUE_OUT_OF_MEMORY;
    for (size_t i = 0; code == CURLUE_OK && i < GK_COUNT_OF(names); i++)
        code = curl->url_get(parsed, names[i], &parts[i], CURLU_DEFAULT_PORT);
    origin o = {.lacks_memory = code == CURLUE_OUT_OF_MEMORY};
    if (code == CURLUE_OK &&
        snprintf(o.text, sizeof o.text, "%s://%s:%s", parts[0], parts[1], parts[2]) >= (int)sizeof o.text)
        o.text[0] = '\0';
    for (size_t i = 0; i < GK_COUNT_OF(names); i++)
        curl->free(parts[i]);
    curl->url_cleanup(parsed);
    return o;
}

static bool has_scheme(const char *url, const char *scheme)
{
    return strncasecmp(url, scheme, strlen(scheme)) == 0;
}

static bool add_header(cli_request *r, const char *name, const char *value)
{
    char *line;
    if (asprintf(&line, "%s%s", name, value) < 0)
        return false;
    struct curl_slist *headers = r->curl->slist_append(r->headers, line);
    r->headers = headers ? headers : r->headers;
    free(line);
    return headers != NULL;
}

static bool set_text(cli_request *r, CURLoption option, const char *text)
{
    return r->curl->easy_setopt(r->easy, option, text) == CURLE_OK;
}

/* libcurl reads the variables for proxies itself, but not these. Of several files, the last counts. */
static void trust_certificates(cli_request *r)
{
    static const struct {
        const char *variable;
        CURLoption option;
    } places[] = {{"SSL_CERT_DIR", CURLOPT_CAPATH},
                  {"REQUESTS_CA_BUNDLE", CURLOPT_CAINFO},
                  {"CURL_CA_BUNDLE", CURLOPT_CAINFO},
                  {"SSL_CERT_FILE", CURLOPT_CAINFO}};
    for (size_t i = 0; i < GK_COUNT_OF(places); i++) {
        const char *path = getenv(places[i].variable);
        if (path && *path)
            set_text(r, places[i].option, path);
    }
}

static bool set_options(cli_request *r, const char *range)
{
    const cli_curl *curl = r->curl;
    curl->easy_setopt(r->easy, CURLOPT_NOSIGNAL, 1L);
    curl->easy_setopt(r->easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1); /* each connection has one request */
    curl->easy_setopt(r->easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl->easy_setopt(r->easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
#if LIBCURL_VERSION_NUM >= 0x075700
    curl->easy_setopt(r->easy, CURLOPT_QUICK_EXIT, 1L); /* a stop does not wait for a name server */
#endif
    curl->easy_setopt(r->easy, CURLOPT_ERRORBUFFER, r->details);
    curl->easy_setopt(r->easy, CURLOPT_HEADERFUNCTION, on_header);
    curl->easy_setopt(r->easy, CURLOPT_HEADERDATA, r);
    curl->easy_setopt(r->easy, CURLOPT_WRITEFUNCTION, on_body);
    curl->easy_setopt(r->easy, CURLOPT_WRITEDATA, r);
    trust_certificates(r);
    const char *token = r->response.is_from_hub ? r->client->token : NULL;
    return set_text(r, CURLOPT_URL, r->url) && set_text(r, CURLOPT_RANGE, range) &&
           set_text(r, CURLOPT_USERAGENT, "ggufkit/" GGUFKIT_VERSION) &&
           add_header(r, "Accept-Encoding: ", "identity") &&
           (!token || add_header(r, "Authorization: Bearer ", token)) &&
           curl->easy_setopt(r->easy, CURLOPT_HTTPHEADER, r->headers) == CURLE_OK;
}

/* Closes the connection if the answer has not ended. */
static void stop(cli_request *r)
{
    r->curl->multi_remove_handle(r->multi, r->easy);
    r->curl->easy_reset(r->easy);
    r->curl->slist_free_all(r->headers);
    free(r->url);
    free(r->body.bytes);
    *r = (cli_request){.curl = r->curl, .multi = r->multi, .easy = r->easy, .client = r->client};
}

static gk_status ask(cli_request *r, const char *url, const char *range, gk_error *err)
{
    const origin target = origin_of(r->curl, url);
    const origin hub = origin_of(r->curl, r->client->hub);
    if (target.lacks_memory || hub.lacks_memory)
        return gk_fail_memory(err);
    if (!has_scheme(target.text, "https://") && !has_scheme(target.text, "http://"))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s is no valid https:// or http:// URL",
                       r->url ? "the server redirects to what" : "this");
    if (r->url && has_scheme(r->url, "https://") && !has_scheme(target.text, "https://"))
        return gk_fail(err, GK_ERR_IO, "the server redirects from https to plain http, which is refused");

    cli_response next = {.first = CLI_UNKNOWN_SIZE, .size = CLI_UNKNOWN_SIZE, .retry_after = -1};
    next.facts = r->response.facts;
    next.is_from_hub = strcasecmp(target.text, hub.text) == 0;
    char *copy = strdup(url); /* it may be libcurl's */
    stop(r);
    next.url = r->url = copy;
    r->response = next;
    if (!copy || !set_options(r, range) || r->curl->multi_add_handle(r->multi, r->easy) != CURLM_OK)
        return gk_fail_memory(err);
    GK_TRY(await(r, err));
    complete_response(r);
    return GK_OK;
}

/* libcurl gives the place only once the answer has ended. */
static gk_status find_redirect(cli_request *r, const char **url, gk_error *err)
{
    for (size_t n_dropped = 0, n_bytes = 1; n_bytes > 0 && n_dropped < MAX_REDIRECT_BODY; n_dropped += n_bytes) {
        n_bytes = MAX_REDIRECT_BODY;
        GK_TRY(cli_request_read(r, NULL, &n_bytes, err));
    }
    char *place = NULL;
    r->curl->easy_getinfo(r->easy, CURLINFO_REDIRECT_URL, &place);
    *url = place;
    return place ? GK_OK : gk_fail(err, GK_ERR_IO, "HTTP %ld: the server redirects to nowhere", r->response.code);
}

static void destroy(cli_request *r)
{
    r->curl->easy_cleanup(r->easy);
    r->curl->multi_cleanup(r->multi);
    free(r);
}

static cli_request *take_idle(const cli_curl *curl)
{
    pthread_mutex_lock(&idle.lock);
    cli_request *r = idle.count ? idle.requests[--idle.count] : NULL;
    pthread_mutex_unlock(&idle.lock);
    if (r || !(r = malloc(sizeof *r)))
        return r;
    *r = (cli_request){.curl = curl, .multi = curl->multi_init(), .easy = curl->easy_init()};
    if (r->multi && r->easy)
        return r;
    destroy(r);
    return NULL;
}

gk_status cli_request_start(const cli_client *client, const char *url, uint64_t first, uint64_t end, cli_request **out,
                            gk_error *err)
{
    const cli_curl *curl;
    *out = NULL;
    GK_TRY(cli_curl_load(&curl, err));
    cli_request *r = *out = take_idle(curl);
    if (!r)
        return gk_fail_memory(err);
    r->client = client;
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, first, end - 1);
    for (int n_redirects = 0; n_redirects <= MAX_REDIRECTS; n_redirects++) {
        GK_TRY(ask(r, url, range, err));
        if (r->response.code / 100 != 3)
            return GK_OK;
        GK_TRY(find_redirect(r, &url, err));
    }
    return gk_fail(err, GK_ERR_IO, "the server redirects more than %d times", MAX_REDIRECTS);
}

const cli_response *cli_request_response(const cli_request *request)
{
    return &request->response;
}

gk_status cli_request_read(cli_request *request, void *buffer, size_t *n_bytes, gk_error *err)
{
    GK_TRY(await(request, err));
    *n_bytes = (size_t)gk_min(*n_bytes, request->body.size - request->n_taken);
    if (buffer && *n_bytes)
        memcpy(buffer, request->body.bytes + request->n_taken, *n_bytes);
    request->n_taken += *n_bytes;
    return GK_OK;
}

void cli_request_end(cli_request *request)
{
    if (!request)
        return;
    stop(request);
    pthread_mutex_lock(&idle.lock);
    const bool is_kept = idle.count < MAX_IDLE;
    if (is_kept)
        idle.requests[idle.count++] = request;
    pthread_mutex_unlock(&idle.lock);
    if (!is_kept)
        destroy(request);
}
