#include "libgguf/remote/request.h"

#include "libgguf/base/buffer.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/clock.h"
#include "libgguf/base/dynamic.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_REDIRECTS = 10,
    MAX_REDIRECT_BODY = 1 << 20,
    RECEIVE_BYTES = 64 << 10,
    POLL_MS = 50, /* how soon a cancellation is noticed */
};

struct gk_request {
    CURLM *multi; /* holds the open connections */
    CURL *easy;

    const gk_client *client;
    char *url;
    gk_response response;
    gk_buffer body; /* the bytes that have arrived, of which the caller has read `n_taken` */
    size_t n_taken;
    bool is_done;
    CURLcode result;
    char details[CURL_ERROR_SIZE];
};

/* ---- libcurl is loaded on first use, because loading it takes longer than reading a local model's header ---- */

/* clang-format off */
#define CURL_CALLS(CALL) \
    CALL(global_init) CALL(easy_init) CALL(easy_reset) CALL(easy_cleanup) CALL(easy_setopt) CALL(easy_getinfo) \
    CALL(easy_header) CALL(easy_strerror) CALL(multi_init) CALL(multi_cleanup) CALL(multi_add_handle) \
    CALL(multi_remove_handle) CALL(multi_perform) CALL(multi_poll) CALL(multi_info_read) CALL(url) CALL(url_set) \
    CALL(url_get) CALL(url_cleanup) CALL(free)
/* clang-format on */

static struct {
#define CALL(name) __typeof__(curl_##name) *(name);
    CURL_CALLS(CALL)
#undef CALL
    gk_error failure;
} curl;

static void find_call(void *library, const char *name, void *pointer)
{
    if (!gk_dynamic_find(library, name, pointer))
        gk_fail(&curl.failure, GK_ERR_UNSUPPORTED, "URLs need libcurl 7.87 or later, and this one lacks %s", name);
}

static void load_curl(void)
{
    static const char *const names[] = {"libcurl.so.4", "libcurl-gnutls.so.4", "libcurl.4.dylib"};
    void *library = gk_dynamic_open(names, GK_COUNT_OF(names));
    if (!library) {
        gk_fail(&curl.failure, GK_ERR_UNSUPPORTED, "URLs need libcurl, and %s cannot be loaded", names[0]);
        return;
    }
#define CALL(name) find_call(library, "curl_" #name, &curl.name);
    CURL_CALLS(CALL)
#undef CALL
    if (curl.failure.status == GK_OK && curl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        gk_fail(&curl.failure, GK_ERR_IO, "libcurl cannot start");
}

/* ---- The response ---- */

/* Returns the value of the header of that name with this index, or NULL. */
static const char *header(const gk_request *r, const char *name, size_t index)
{
    struct curl_header *found;
    return curl.easy_header(r->easy, name, index, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : NULL;
}

/* A value that does not fit is ignored. */
static void copy_header(const gk_request *r, const char *name, char *field, size_t size)
{
    const char *value = header(r, name, 0);
    if (value && strlen(value) < size)
        memcpy(field, value, strlen(value) + 1);
}

static uint64_t size_at(const char *text)
{
    const uint64_t size = *text >= '0' && *text <= '9' ? strtoull(text, NULL, 10) : GK_UNKNOWN_SIZE;
    return size > INT64_MAX ? GK_UNKNOWN_SIZE : size;
}

/* A RateLimit header such as "api";r=0;t=55 gives the requests that remain, and the seconds until more are allowed.
 * If none remain, this returns those seconds plus one, because they are rounded. Otherwise it returns `fallback`. */
static double rate_limit_wait(const gk_request *r, double fallback)
{
    char seconds[10];
    const char *value;
    for (size_t i = 0; (value = header(r, "RateLimit", i)); i++)
        for (; (value = strchr(value, ';')); value++)
            if (sscanf(value, "; r = 0 ; t = %9[0-9]", seconds) == 1)
                return strtod(seconds, NULL) + 1;
    return fallback;
}

static void read_headers(gk_request *r)
{
    gk_response *response = &r->response;
    curl.easy_getinfo(r->easy, CURLINFO_RESPONSE_CODE, &response->code);
    if (response->code == 0) /* libcurl may still hold the headers of an earlier request */
        return;
    copy_header(r, "ETag", response->etag, sizeof response->etag);
    copy_header(r, "Last-Modified", response->modified, sizeof response->modified);
    copy_header(r, "Date", response->date, sizeof response->date);
    if (response->is_from_hub) {
        copy_header(r, "X-Error-Code", response->hub_error, sizeof response->hub_error);
        copy_header(r, "X-Repo-Commit", response->hub.commit, sizeof response->hub.commit);
        copy_header(r, "X-Linked-Etag", response->hub.linked_etag, sizeof response->hub.linked_etag);
    }

    curl_off_t seconds = 0;
    curl.easy_getinfo(r->easy, CURLINFO_RETRY_AFTER, &seconds);
    if (header(r, "Retry-After", 0))
        response->retry_after = seconds > 0 ? (double)seconds : 0;
    if (response->code == 429)
        response->retry_after = rate_limit_wait(r, response->retry_after);

    curl_off_t length = -1;
    curl.easy_getinfo(r->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    const char *range = header(r, "Content-Range", 0);
    if (response->code == 200) {
        response->first = 0;
        response->size = length < 0 ? GK_UNKNOWN_SIZE : (uint64_t)length;
    } else if (range && strncasecmp(range, "bytes ", strlen("bytes ")) == 0 && strchr(range, '/')) {
        response->first = size_at(range + strlen("bytes "));
        response->size = size_at(strchr(range, '/') + 1);
    }
}

static size_t on_body(char *bytes, size_t one, size_t n_bytes, void *context)
{
    gk_request *r = context;
    gk_put_bytes(&r->body, bytes, n_bytes);
    return r->body.status == GK_OK ? one * n_bytes : 0;
}

static gk_status fail_transfer(const gk_request *r, gk_error *err)
{
    const bool may_hold_url = strpbrk(r->details, "@?") || strstr(r->details, "://");
    const char *cause = r->details[0] && !may_hold_url ? r->details : curl.easy_strerror(r->result);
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

/* Waits until some of the body can be read, or the response has ended. */
static gk_status wait_for_body(gk_request *r, gk_error *err)
{
    if (r->n_taken < r->body.size)
        return GK_OK;
    r->body.size = r->n_taken = 0;
    const double timeout = r->client->session->settings.timeout;
    const double deadline = gk_now() + timeout;
    while (!r->is_done && r->body.size == 0) {
        int count;
        if (gk_client_is_cancelled(r->client))
            return gk_fail(err, GK_ERR_CANCELLED, "cancelled");
        if (curl.multi_perform(r->multi, &count) != CURLM_OK || r->body.status != GK_OK)
            return gk_fail_memory(err);
        const CURLMsg *message = curl.multi_info_read(r->multi, &count);
        r->is_done = message != NULL;
        r->result = message ? message->data.result : CURLE_OK;
        if (r->is_done || r->body.size > 0)
            break;
        if (gk_now() > deadline)
            return gk_fail(err, GK_ERR_BUSY, "timed out: the server sent nothing for %g s", timeout);
        curl.multi_poll(r->multi, NULL, 0, POLL_MS, NULL);
    }
    return r->body.size > 0 || r->result == CURLE_OK ? GK_OK : fail_transfer(r, err);
}

/* ---- The request ---- */

typedef struct origin {
    char text[320]; /* "scheme://host:port" as libcurl reads the URL, or "" */
    bool lacks_memory;
} origin;

static origin origin_of(const char *url)
{
    static const CURLUPart names[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    char *parts[GK_COUNT_OF(names)] = {0};
    CURLU *parsed = curl.url();
    CURLUcode code = parsed ? curl.url_set(parsed, CURLUPART_URL, url, 0) : CURLUE_OUT_OF_MEMORY;
    for (size_t i = 0; code == CURLUE_OK && i < GK_COUNT_OF(names); i++)
        code = curl.url_get(parsed, names[i], &parts[i], CURLU_DEFAULT_PORT);
    origin o = {.lacks_memory = code == CURLUE_OUT_OF_MEMORY};
    if (code == CURLUE_OK &&
        snprintf(o.text, sizeof o.text, "%s://%s:%s", parts[0], parts[1], parts[2]) >= (int)sizeof o.text)
        o.text[0] = '\0';
    for (size_t i = 0; i < GK_COUNT_OF(names); i++)
        curl.free(parts[i]);
    curl.url_cleanup(parsed);
    return o;
}

static bool set_text(gk_request *r, CURLoption option, const char *text)
{
    return curl.easy_setopt(r->easy, option, text) == CURLE_OK;
}

/* libcurl reads the environment variables for proxies itself, but not these. Of several files, the last one counts. */
static void trust_certificates(gk_request *r)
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

static bool set_options(gk_request *r, const char *range)
{
    curl.easy_setopt(r->easy, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(r->easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1); /* each connection has one request */
    curl.easy_setopt(r->easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl.easy_setopt(r->easy, CURLOPT_HTTP_CONTENT_DECODING, 0L);
    curl.easy_setopt(r->easy, CURLOPT_QUICK_EXIT, 1L); /* cancelling does not wait for a name server */
    curl.easy_setopt(r->easy, CURLOPT_ERRORBUFFER, r->details);
    curl.easy_setopt(r->easy, CURLOPT_WRITEFUNCTION, on_body);
    curl.easy_setopt(r->easy, CURLOPT_WRITEDATA, r);
    trust_certificates(r);
    const char *token = r->response.is_from_hub ? r->client->session->settings.token : NULL;
    curl.easy_setopt(r->easy, CURLOPT_HTTPAUTH, token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    return set_text(r, CURLOPT_URL, r->url) && set_text(r, CURLOPT_RANGE, range) &&
           set_text(r, CURLOPT_USERAGENT, "ggufkit/" GGUFKIT_VERSION) &&
           set_text(r, CURLOPT_ACCEPT_ENCODING, "identity") && set_text(r, CURLOPT_XOAUTH2_BEARER, token);
}

/* Prepares for another request. If the response has not ended, this closes the connection. */
static void reset(gk_request *r)
{
    curl.multi_remove_handle(r->multi, r->easy);
    curl.easy_reset(r->easy);
    free(r->url);
    free(r->body.bytes);
    *r = (gk_request){.multi = r->multi, .easy = r->easy, .client = r->client};
}

/* libcurl could follow redirects, but we do, because each step decides anew whether the token is sent. */
static gk_status send_request(gk_request *r, const char *url, const char *range, gk_error *err)
{
    const origin target = origin_of(url);
    const origin hub = origin_of(r->client->session->settings.endpoint);
    if (target.lacks_memory || hub.lacks_memory)
        return gk_fail_memory(err);
    if (!gk_has_scheme(target.text, "https://") && !gk_has_scheme(target.text, "http://"))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s is no valid https:// or http:// URL",
                       r->url ? "the server redirects to what" : "this");
    if (r->url && gk_has_scheme(r->url, "https://") && !gk_has_scheme(target.text, "https://"))
        return gk_fail(err, GK_ERR_IO, "the server redirects from https to plain http, which is refused");

    gk_response next = {.first = GK_UNKNOWN_SIZE, .size = GK_UNKNOWN_SIZE, .retry_after = -1};
    next.hub = r->response.hub;
    next.is_from_hub = strcasecmp(target.text, hub.text) == 0;
    char *copy = strdup(url); /* after a redirect, reset() frees `url` */
    reset(r);
    next.url = r->url = copy;
    r->response = next;
    if (!copy || !set_options(r, range) || curl.multi_add_handle(r->multi, r->easy) != CURLM_OK)
        return gk_fail_memory(err);
    const gk_status status = wait_for_body(r, err);
    read_headers(r);
    return status;
}

/* libcurl gives a redirect's target only once the response has ended. */
static gk_status find_redirect(gk_request *r, const char **url, gk_error *err)
{
    for (size_t n_dropped = 0, n_bytes = 1; n_bytes > 0 && n_dropped < MAX_REDIRECT_BODY; n_dropped += n_bytes) {
        n_bytes = MAX_REDIRECT_BODY;
        GK_TRY(gk_request_read(r, NULL, &n_bytes, err));
    }
    char *place = NULL;
    curl.easy_getinfo(r->easy, CURLINFO_REDIRECT_URL, &place);
    *url = place;
    return place ? GK_OK : gk_fail(err, GK_ERR_IO, "HTTP %ld: the server redirects to nowhere", r->response.code);
}

static void destroy(gk_request *r)
{
    curl.easy_cleanup(r->easy);
    curl.multi_cleanup(r->multi);
    free(r);
}

static gk_request *take_idle(gk_session *session)
{
    pthread_mutex_lock(&session->lock);
    gk_request *r = session->n_idle ? session->idle[--session->n_idle] : NULL;
    pthread_mutex_unlock(&session->lock);
    if (r || !(r = malloc(sizeof *r)))
        return r;
    *r = (gk_request){.multi = curl.multi_init(), .easy = curl.easy_init()};
    if (r->multi && r->easy)
        return r;
    destroy(r);
    return NULL;
}

gk_status gk_request_start(const gk_client *client, const char *url, uint64_t first, uint64_t end, gk_request **out,
                           gk_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_curl);
    *out = NULL;
    if (curl.failure.status != GK_OK)
        return gk_fail(err, curl.failure.status, "%s", curl.failure.message);
    gk_request *r = *out = take_idle(client->session);
    if (!r)
        return gk_fail_memory(err);
    r->client = client;
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, first, end - 1);
    for (int n_redirects = 0; n_redirects <= MAX_REDIRECTS; n_redirects++) {
        GK_TRY(send_request(r, url, range, err));
        if (r->response.code / 100 != 3)
            return GK_OK;
        GK_TRY(find_redirect(r, &url, err));
    }
    return gk_fail(err, GK_ERR_IO, "the server redirects more than %d times", MAX_REDIRECTS);
}

const gk_response *gk_request_response(const gk_request *request)
{
    return &request->response;
}

gk_status gk_request_read(gk_request *request, void *buffer, size_t *n_bytes, gk_error *err)
{
    GK_TRY(wait_for_body(request, err));
    *n_bytes = (size_t)gk_min(*n_bytes, request->body.size - request->n_taken);
    if (buffer && *n_bytes)
        memcpy(buffer, request->body.bytes + request->n_taken, *n_bytes);
    request->n_taken += *n_bytes;
    return GK_OK;
}

void gk_request_end(gk_request *request)
{
    if (!request)
        return;
    gk_session *session = request->client->session;
    reset(request);
    pthread_mutex_lock(&session->lock);
    const bool is_kept = session->n_idle < GK_MAX_CONNECTIONS;
    if (is_kept)
        session->idle[session->n_idle++] = request;
    pthread_mutex_unlock(&session->lock);
    if (!is_kept)
        destroy(request);
}

void gk_request_free_idle(gk_session *session)
{
    while (session->n_idle > 0)
        destroy(session->idle[--session->n_idle]);
}
