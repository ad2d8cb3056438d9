/* The steps of tokenizer.json: its normalizer, pre-tokenizer, post-processor and decoder. Each may be a sequence of
 * others, and any may be NULL. */
#ifndef GK_LIBGGUF_TOKENIZER_STEPS_H
#define GK_LIBGGUF_TOKENIZER_STEPS_H

#include "libgguf/tokenizer/job.h"

bool gk_step_is(const json_t *step, const char *type);

/* What a step looks for, if `kind`, "String" or "Regex", is how it says so. Otherwise NULL. */
const json_t *gk_step_pattern(const json_t *step, const char *kind);

typedef bool gk_step_test(const json_t *step, void *context);

/* The first step, through any sequences, that passes `test`, or NULL. */
const json_t *gk_step_first(const json_t *step, gk_step_test *test, void *context);

/* Returns the first step of that type, or NULL. */
const json_t *gk_step_find(const json_t *step, const char *type);

/* Fails with "unknown WHAT", the step's JSON, and `advice`. */
gk_status gk_step_refuse(const gk_tokenizer_job *job, const char *what, const json_t *step, const char *advice);

#endif
