/* The Hugging Face hub's environment variables and token file, read as its own clients read them. */
#ifndef GK_LIBGGUF_REMOTE_HUB_SETTINGS_H
#define GK_LIBGGUF_REMOTE_HUB_SETTINGS_H

#include <ggufkit/base.h>

#include <stdbool.h>

typedef struct gk_hub_settings {
    char *endpoint; /* with no slash at its end */
    char *cache;
    char *token;    /* or NULL */
    double timeout; /* the seconds of silence that count as a stall */
    bool is_offline;
} gk_hub_settings;

/* Fills in zeroed settings, and leaves alone those that it has filled in before. A failure leaves them zeroed.
 * `token`, unless it is NULL, takes the place of the environment's. */
gk_status gk_hub_settings_read(gk_hub_settings *settings, const char *token, gk_error *err);
void gk_hub_settings_free(gk_hub_settings *settings);

#endif
