/* The last stage of planning: checking that the outputs may be written. */
#ifndef GK_QUANT_RUN_RUN_H
#define GK_QUANT_RUN_RUN_H

#include "quant/plan/plan.h"

/* Fails unless the plan's files may be written, given what earlier runs have left beside them. */
gk_status gk_plan_check_files(gk_plan *plan, gk_error *err);

#endif
