/* Recognising the address of a web page on the hub, which people paste from a browser in place of a model's. */
#include "libgguf/base/checked.h"
#include "libgguf/base/text.h"
#include "libgguf/remote/hub.h"

#include <stdio.h>

typedef struct address {
    char repository[256]; /* [datasets/]owner/name */
    char rest[16];        /* the start of the path after it, without its first slash */
} address;

/* Returns the URL's path without its first slash, or NULL if the URL is not on `site`. */
static const char *path_on(const char *url, const char *site)
{
    const size_t length = strlen(site);
    return strncasecmp(url, site, length) == 0 && url[length] == '/' ? url + length + 1 : NULL;
}

static bool parse(const char *url, const char *hub, address *out)
{
    const char *path = path_on(url, hub);
    if (!path && !(path = path_on(url, "https://huggingface.co")))
        return false;
    const char *owner = gk_starts_with(path, "datasets/") ? strchr(path, '/') + 1 : path;
    const char *slash = owner + strcspn(owner, "/?#");
    if (*slash != '/')
        return false;
    const char *end = slash + 1 + strcspn(slash + 1, "/?#");
    const char *rest = end + (*end == '/');
    snprintf(out->repository, sizeof out->repository, "%.*s", (int)(end - path), path);
    snprintf(out->rest, sizeof out->rest, "%.*s", (int)strcspn(rest, "?#"), rest);
    return end > slash + 1;
}

static bool is_markup(gk_remote_file *remote)
{
    char start[16] = "";
    const size_t n = (size_t)gk_min(remote->size, sizeof start - 1);
    return gk_remote_read(remote, 0, start, n, NULL) == GK_OK && gk_starts_with(start + strspn(start, " \r\n"), "<!");
}

static gk_status fail_page(const address *page, gk_transport_file *file, gk_error *err)
{
    *file = (gk_transport_file){0};
    return gk_fail(
        err, GK_ERR_ARGUMENT,
        "this is the address of a page on the hub; give hf://%s, with /FILE for one file, or an address with "
        "/resolve/ in place of /blob/ or /tree/",
        page->repository);
}

gk_status gk_open_unless_hub_page(gk_session *session, const char *url, gk_transport_file *file, gk_remote_file **out,
                                  gk_error *err)
{
    address page;
    const bool is_on_hub = parse(url, session->settings.endpoint, &page);
    if (is_on_hub && (gk_starts_with(page.rest, "blob/") || gk_starts_with(page.rest, "tree/")))
        return fail_page(&page, file, err);

    /* A mirror may serve files at the other addresses, so the response decides. A repository's page is HTML, and a
     * checkpoint's first request there, for config.json, finds nothing. */
    const gk_status status = gk_remote_open(session, url, INT64_MAX, file, out, err);
    if (is_on_hub && (status == GK_OK ? !page.rest[0] && is_markup(*out)
                                      : file->is_missing && strcmp(page.rest, "config.json") == 0))
        return fail_page(&page, file, err);
    return status;
}
