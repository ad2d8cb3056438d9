/* The stages of planning a quantization, in order. quant/plan/plan.h has the stages that all plans share. */
#ifndef GK_QUANT_QUANTIZE_STAGES_H
#define GK_QUANT_QUANTIZE_STAGES_H

#include "quant/plan/plan.h"

#define GK_IMATRIX_HAS_NO_EFFECT "it has no effect: no tensor is encoded to a type that uses importance"

/* importance.c */
gk_status gk_plan_open_importance(gk_plan *plan, const gk_plan_options *options, gk_error *err);

/* choose.c: false for a file whose tensors all keep their types whatever is asked, such as a LoRA adapter. */
bool gk_plan_has_matrices(const gk_plan *plan);

/* choose.c: the type of a tensor that nothing changes. */
gk_type gk_kept_type(const gk_plan *plan, const gk_step *step);

/* choose.c: gives each tensor the type of its override or its mix, or one that fits its rows in place of that. */
gk_status gk_plan_choose_types(gk_plan *plan, const gk_plan_options *options, gk_error *err);

/* importance.c: ties the importance matrix to the steps, and changes the types that cannot do without it. */
gk_status gk_plan_match_importance(gk_plan *plan, const gk_plan_options *options, gk_error *err);

/* choose.c: refuses the conversions and fallbacks that are not possible or not allowed, and warns of types that
 * llama.cpp may not know. */
gk_status gk_plan_check_types(gk_plan *plan, gk_error *err);

/* metadata.c and pipeline.c: the entries of its gk_plan_kind. */
gk_status gk_quantize_declare_keys(const gk_plan *plan, const gk_mix *mix, size_t shard, gk_writer *writer,
                                   gk_error *err);
gk_status gk_quantize_run(gk_plan *plan, const gk_backend *backend, const gk_run_options *options, gk_error *err);

/* ---- overrides.c: the types that a user asks for by tensor, which take precedence over the mix ---- */

#define GK_NO_OVERRIDE UINT32_MAX

/* Sets types[i] to what is asked for step i, or to GK_NO_OVERRIDE, and reports any request that does nothing. The files
 * of recipes join the plan's inputs. */
gk_status gk_find_overrides(gk_plan *plan, const gk_plan_options *options, gk_type *types, gk_error *err);

#endif
