/* llama.cpp's mixes: which type each tensor of a "Q4_K_M" file gets. */
#ifndef GK_QUANT_PLAN_MIXES_H
#define GK_QUANT_PLAN_MIXES_H

#include "libgguf/arch/arch.h"
#include "libgguf/arch/roles.h"
#include "quant/plan/edits.h"

#include <ggufkit/quantize.h>

#include <stdbool.h>
#include <stdint.h>

/* The mix that best names a model whose commonest type is that. COPY if there is none. */
const gk_mix *gk_mix_mostly(gk_type type);

/* Whether the token embedding is also the output. */
bool gk_is_tied(const gk_model *model);

/* Applies a mix's rules to one model. Some rules count the tensors that came before, so the order of
 * the calls to gk_mixer_next() matters. */
typedef struct gk_mixer {
    const gk_mix *mix;
    const gk_quant_rules *exceptions;
    unsigned facts; /* the rules' conditions that hold for the whole model */
    bool tied;
    bool has_experts;
    int64_t n_layers; /* 0 for a projector, whose layers then all count as the last */
    int64_t n_value_tensors;
    int64_t seen[GK_ROLE_COUNT];
} gk_mixer;

/* The rules go by the model's keys as `edits` leaves them. */
gk_mixer gk_mixer_start(const gk_mix *mix, const gk_model *model, const gk_edits *edits, bool has_imatrix);

/* Call it for every tensor of the output, before the first gk_mixer_next(). */
void gk_mixer_count(gk_mixer *mixer, const char *name);

/* The mix's type for the next tensor, which may not fit its rows. */
gk_type gk_mixer_next(gk_mixer *mixer, const char *name, const uint64_t shape[GK_MAX_DIMS]);

/* `type` if its block divides `row_length`, or else the type that stands in for it. */
gk_type gk_type_that_fits(gk_type type, uint64_t row_length);

/* Whether a tensor would be of no use in that type without importance. */
bool gk_needs_importance(const gk_mix *mix, const char *name, gk_type type);

#endif
