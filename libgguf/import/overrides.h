/* The user's changes to a configuration, each of the form KEY=VALUE. */
#ifndef GK_LIBGGUF_IMPORT_OVERRIDES_H
#define GK_LIBGGUF_IMPORT_OVERRIDES_H

#include "libgguf/error.h"
#include "libgguf/import/families.h"

#include <jansson.h>

/* Sets the member, and removes those that would be read in its place. */
gk_status gk_override_apply(json_t *document, const char *setting, gk_error *err);

/* Refuses a key that is never read for the family. `fixed` is the family's, parsed. */
gk_status gk_override_check(const gk_family *family, const json_t *fixed, const char *setting, gk_error *err);

#endif
