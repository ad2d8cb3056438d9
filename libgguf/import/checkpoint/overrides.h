/* The user's changes to a configuration, each of the form KEY=VALUE. */
#ifndef GK_LIBGGUF_IMPORT_OVERRIDES_H
#define GK_LIBGGUF_IMPORT_OVERRIDES_H

#include "libgguf/base/error.h"

#include <jansson.h>

/* Sets the member, removes the other spellings that would be read in its place, and notes the setting in the object
 * `applied`. Setting an existing member to null only leaves that member out, and does neither of those. */
gk_status gk_override_apply(json_t *document, const char *setting, json_t *applied, gk_error *err);

/* Refuses a setting of `applied` whose member is among `unread`, or inside one that is. */
gk_status gk_override_check(json_t *applied, const json_t *unread, const char *model_type, gk_error *err);

#endif
