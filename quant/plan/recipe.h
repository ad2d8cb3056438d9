/* Reading a recipe: REGEX=TYPE rules as people publish them, or a model to take types from. */
#ifndef GK_QUANT_PLAN_RECIPE_H
#define GK_QUANT_PLAN_RECIPE_H

#include <ggufkit/transport.h>

/* A recipe that we write starts with this and its version. */
#define GK_RECIPE_HEADING "# ggufkit recipe "
#define GK_RECIPE_VERSION 1

/* This line marks a recipe whose types rely on an estimate of the output matrix's importance. */
#define GK_RECIPE_ESTIMATES "# ggufkit estimates importance"

/* Gets one "REGEX=TYPE", and "PATH: line N:" for messages. Both last only for the call. */
typedef gk_status gk_rule_handler(void *context, const char *origin, const char *rule, gk_error *err);

/* Calls `handler` for each rule, in order. If the file is a GGUF, this opens it as *donor instead; otherwise *donor is
 * NULL. It sets *estimates if the recipe has the line GK_RECIPE_ESTIMATES, and otherwise leaves it unchanged. */
gk_status gk_recipe_read(const char *path, const gk_transport *transport, gk_rule_handler *handler, void *context,
                         gk_model **donor, bool *estimates, gk_error *err);

#endif
