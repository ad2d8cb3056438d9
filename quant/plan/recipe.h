/* Reading a recipe: REGEX=TYPE rules as people publish them, or a model to take types from. */
#ifndef GK_QUANT_PLAN_RECIPE_H
#define GK_QUANT_PLAN_RECIPE_H

#include <ggufkit/transport.h>

/* A recipe that we write starts with this and its version. */
#define GK_RECIPE_HEADING "# ggufkit recipe "
#define GK_RECIPE_VERSION 1

/* A line of a recipe whose types count on an estimate of the output matrix's importance. */
#define GK_RECIPE_ESTIMATES "# ggufkit estimates importance"

/* Gets one "REGEX=TYPE", and "PATH: line N:" for messages. Both last only for the call. */
typedef gk_status gk_rule_handler(void *context, const char *origin, const char *rule, gk_error *err);

/* Hands over the rules in order. If the file is a GGUF it opens that as *donor instead, which is otherwise NULL.
 * Sets *estimates on meeting that line, and otherwise leaves it. */
gk_status gk_recipe_read(const char *path, const gk_transport *transport, gk_rule_handler *handler, void *context,
                         gk_model **donor, bool *estimates, gk_error *err);

#endif
