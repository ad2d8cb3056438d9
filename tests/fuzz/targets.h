/* The fuzz targets. Each returns whether the input was taken as sound, and aborts if a promise is broken. */
#ifndef GK_TESTS_FUZZ_TARGETS_H
#define GK_TESTS_FUZZ_TARGETS_H

#include <ggufkit/findings.h>
#include <ggufkit/gguf.h>

typedef bool fuzz_target(const uint8_t *data, size_t size);

fuzz_target fuzz_gguf, fuzz_gzip, fuzz_imatrix;                 /* models.c */
fuzz_target fuzz_safetensors, fuzz_tokenizer;                   /* checkpoints.c */
fuzz_target fuzz_recipe, fuzz_policy, fuzz_view, fuzz_settings; /* texts.c */
fuzz_target fuzz_template;                                      /* templates.c */
fuzz_target fuzz_journal, fuzz_ledger, fuzz_receipt;            /* recovery.c */

/* The one that GGUFKIT_FUZZ_TARGET names. */
fuzz_target *chosen_target(void);

#define REQUIRE(condition) ((condition) ? (void)0 : fail_requirement(#condition, __FILE__, __LINE__))
_Noreturn void fail_requirement(const char *condition, const char *file, int line);

/* Requires text that is not empty, and is safe to show on a terminal. */
void require_message(const char *message);

/* Whether it is GK_OK. A failure must have its message, and no input is large enough to exhaust memory. */
bool succeeded(gk_status status, const gk_error *err);

gk_findings *new_findings(void);

/* Requires a message of each, and frees the list. */
void finish_findings(gk_findings *findings);

/* The model that GGUFKIT_FUZZ_MODEL names, for the targets whose input is about one. */
const gk_model *fixed_model(void);

#endif
