/* The types that a user asks for by tensor, which take precedence over the mix. */
#ifndef GK_QUANT_QUANTIZE_OVERRIDES_H
#define GK_QUANT_QUANTIZE_OVERRIDES_H

#include "quant/plan/plan.h"

#define GK_NO_OVERRIDE UINT32_MAX

/* Sets types[i] to what is asked for step i, or to GK_NO_OVERRIDE, and reports any request that does nothing. The files
 * of recipes join the plan's inputs. */
gk_status gk_find_overrides(gk_plan *plan, const gk_plan_options *options, gk_type *types, gk_error *err);

#endif
