/* Reading the members of a configuration. A null is a missing member. A message names the member and not the file. */
#ifndef GK_LIBGGUF_IMPORT_CONFIG_H
#define GK_LIBGGUF_IMPORT_CONFIG_H

#include "libgguf/error.h"

#include <jansson.h>
#include <stdint.h>

#define GK_REQUIRED_NUMBER 0

/* NULL if it is missing. `object` may be NULL. */
json_t *gk_config_get(const json_t *object, const char *key);

/* A missing member gives `fallback`, or an error if that is GK_REQUIRED_NUMBER. Both take only numbers above 0. */
gk_status gk_config_count(const json_t *object, const char *key, uint32_t fallback, uint32_t *out, gk_error *err);
gk_status gk_config_real(const json_t *object, const char *key, double fallback, double *out, gk_error *err);

/* Fails, saying that a member has `value`, which may be NULL; then `cause`; and then how to override it. */
gk_status gk_config_refuse(const char *key, const json_t *value, const char *cause, gk_error *err);

#endif
