/* The order in which a row's columns are rounded. */
#ifndef GK_QUANT_FEEDBACK_ORDER_H
#define GK_QUANT_FEEDBACK_ORDER_H

#include <ggufkit/base.h>

#include <stddef.h>
#include <stdint.h>

/* Columns that matter more go first, so that more are left to make up for them. Every block, group and codebook point
 * stays together, so one order serves all types. `n` is a multiple of 32. */
gk_status gk_order_columns(const float *importance, size_t n, uint32_t *columns, gk_error *err);

#endif
