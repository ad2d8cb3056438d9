/* Refusing, before libllama sees them, the models that it cannot run or would abort on. */
#ifndef GK_QUANT_MEASURE_RUNNABLE_H
#define GK_QUANT_MEASURE_RUNNABLE_H

#include <ggufkit/measure.h>

#define GK_KEY_TOKENS "tokenizer.ggml.tokens"

/* An encoder does not predict the next token. */
bool gk_is_encoder(const gk_model *model);

/* Sets *path to the file to give the runner. The second also requires a model that predicts the next token. It
 * keeps a *path that is not NULL, which is that of a copy, and leaves the rules to whoever made that. */
gk_status gk_runnable_path(const gk_model *model, const char **path, gk_error *err);
gk_status gk_check_runnable(const gk_model *model, bool applies_rules, const char **path, gk_error *err);

/* Fails if the model's vocabulary has no way to spell a character of `text`, which is UTF-8. */
gk_status gk_check_spelling(const gk_model *model, const char *text, size_t length, gk_error *err);

#endif
