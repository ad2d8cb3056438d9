/* Reads the members of a configuration, and keeps a record of those that nothing has read. A null counts as a missing
 * member. An error names the member, and leaves the file to the caller. */
#ifndef GK_LIBGGUF_IMPORT_CONFIG_H
#define GK_LIBGGUF_IMPORT_CONFIG_H

#include "libgguf/documents/json.h"

#define GK_CONFIG_FILE "config.json"
#define GK_REQUIRED_NUMBER 0

/* All zeros is an empty configuration. */
typedef struct gk_config {
    json_t *members;
    json_t *unread;  /* a member of a nested object is here as "OUTER.INNER" */
    bool *was_asked; /* if not NULL, looking for any member sets it */
} gk_config;

/* Parses the members of an object without its braces, as a family's GK_JSON() has them. NULL gives an empty object. */
gk_status gk_members_parse(const char *members, json_t **out, gk_error *err);

/* Adds the members of `object`, in place of any with the same keys. Anything but an object adds nothing. */
gk_status gk_config_add(gk_config *config, json_t *object, gk_error *err);
void gk_config_free(gk_config *config);

/* Reads a member. Both give NULL if it is absent, and gk_config_get() also if it is null. */
json_t *gk_config_get(const gk_config *config, const char *key);
json_t *gk_config_get_or_null(const gk_config *config, const char *key);

/* A missing member gives `fallback`, or an error if that is GK_REQUIRED_NUMBER. Both take only numbers above 0. */
gk_status gk_config_count(const gk_config *config, const char *key, uint32_t fallback, uint32_t *out, gk_error *err);
gk_status gk_config_real(const gk_config *config, const char *key, double fallback, double *out, gk_error *err);

/* Marks every member that one of `keys` matches as read. */
void gk_config_ignore(const gk_config *config, const char *const *keys);

/* `object` lies at `path` in `config`, and was read through `inner`. Records which of its members are still unread. */
gk_status gk_config_note_inner(const gk_config *config, const char *path, json_t *object, const gk_config *inner,
                               gk_error *err);

/* Fails, saying that a member has `value`, which may be NULL, and then `cause`. gk_config_refuse() adds how to override
 * a member of config.json. */
gk_status gk_member_refuse(const char *key, const json_t *value, const char *cause, gk_error *err);
gk_status gk_config_refuse(const char *key, const json_t *value, const char *cause, gk_error *err);

/* Puts `advice` in brackets after the cause that `err` holds, and returns `status`. Does nothing for GK_OK and
 * GK_ERR_MEMORY. */
gk_status gk_advise(gk_status status, const char *advice, gk_error *err);

#endif
