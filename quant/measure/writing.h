/* A calibration text that the model writes itself, going on from built-in openings and questions. */
#ifndef GK_QUANT_MEASURE_WRITING_H
#define GK_QUANT_MEASURE_WRITING_H

#include "quant/measure/session.h"

#define GK_PROMPTS_VERSION 1

typedef struct gk_prompt {
    const char *text;
    bool is_question; /* it goes in the model's chat template */
} gk_prompt;

extern const gk_prompt gk_prompts[];
extern const size_t gk_n_prompts;

/* Fills the session's chunks, and adds `chunk_work` to its `done` for each. The seed is fixed, so the same machine and
 * threads give the same text. */
gk_status gk_write_text(gk_session *session, uint64_t chunk_work, gk_error *err);

#endif
