/* One HTTP GET, with its redirects, whose body the caller takes at its own pace. Connections are used again.
 * A failure that another try may mend is GK_ERR_BUSY. No message holds a URL or the token. */
#ifndef GK_TOOLS_SOURCES_REQUEST_H
#define GK_TOOLS_SOURCES_REQUEST_H

#include <ggufkit/base.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CLI_UNKNOWN_SIZE UINT64_MAX

enum {
    CLI_COMMIT_DIGITS = 40
};

/* It must outlive its requests. */
typedef struct cli_client {
    const char *hub;             /* the URL whose scheme, host and port alone get the token */
    const char *token;           /* or NULL */
    double timeout;              /* how many seconds of silence are a stall */
    const atomic_bool *stops[2]; /* either ends a wait, with GK_ERR_CANCELLED */
} cli_client;

static inline bool cli_client_is_stopped(const cli_client *client)
{
    return *client->stops[0] || *client->stops[1];
}

/* What the hub said of a file, before any redirect. What it did not say is "". */
typedef struct cli_hub_facts {
    char commit[CLI_COMMIT_DIGITS + 2];
    char linked_etag[80]; /* of a large file, whose bytes are elsewhere: its name in the hub's cache, in quotes */
} cli_hub_facts;

/* A header that the server did not send is "". */
typedef struct cli_response {
    const char *url; /* after redirects */
    long code;
    uint64_t first;     /* the offset of the body in the file, or CLI_UNKNOWN_SIZE */
    uint64_t size;      /* of the whole file, or CLI_UNKNOWN_SIZE */
    double retry_after; /* in seconds, or negative */
    char etag[256];
    char modified[64];
    char date[64];

    bool is_from_hub;
    char hub_error[32];
    cli_hub_facts facts;
} cli_response;

typedef struct cli_request cli_request;

/* Asks for the bytes from `first` to before `end`, and waits for an answer that is no redirect. Call cli_request_end()
 * on *out even after a failure. */
gk_status cli_request_start(const cli_client *client, const char *url, uint64_t first, uint64_t end, cli_request **out,
                            gk_error *err);
const cli_response *cli_request_response(const cli_request *request);

/* Takes from 1 to *n_bytes of the body, or 0 at its end. A NULL `buffer` drops them. */
gk_status cli_request_read(cli_request *request, void *buffer, size_t *n_bytes, gk_error *err);

/* Accepts NULL. */
void cli_request_end(cli_request *request);

#endif
