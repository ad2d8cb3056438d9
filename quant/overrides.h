/* The types that a user asks for by tensor, which beat the mix. */
#ifndef GK_QUANT_OVERRIDES_H
#define GK_QUANT_OVERRIDES_H

#include "quant/warnings.h"

#include <ggufkit/quantize.h>

typedef struct gk_overrides gk_overrides;

/* `tied` says that the token embedding is also the output. The result points into `options`' strings. */
gk_status gk_overrides_new(const gk_plan_options *options, bool tied, gk_overrides **out, gk_error *err);

/* Accepts NULL. */
void gk_overrides_free(gk_overrides *overrides);

/* Call it for each tensor of the model. Sets *found, and *type too if an override applies, which none does
 * to a tensor that is not `eligible`. */
gk_status gk_overrides_match(gk_overrides *overrides, const char *tensor_name, bool eligible, bool *found,
                             gk_type *type, gk_error *err);

/* After the last tensor: fails for an override that could apply to none, and warns of one that others hid. */
gk_status gk_overrides_check_used(const gk_overrides *overrides, const char *model_path, gk_warnings *warnings,
                                  gk_error *err);

#endif
