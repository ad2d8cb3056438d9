/* Estimating what each type would do to a model, by encoding a few rows of one tensor. */
#ifndef GK_QUANT_BUDGET_DAMAGE_H
#define GK_QUANT_BUDGET_DAMAGE_H

#include "quant/budget/knapsack.h"
#include "quant/budget/sensitivity.h"

/* Sets the damage of each option, in nats a token. Threads may call it at once, for different sets. */
gk_status gk_measure_damage(const gk_plan *plan, const gk_backend *backend, gk_sensitivity sensitivity,
                            gk_option_set *set, gk_error *err);

#endif
