/* Checks a model's keys and tensors against what llama.cpp expects of its architecture. */
#ifndef GK_LIBGGUF_CHECK_MODEL_RULES_H
#define GK_LIBGGUF_CHECK_MODEL_RULES_H

#include "libgguf/arch/outline.h"

#include <ggufkit/findings.h>

/* Whether a file is meant for llama.cpp, so that its limits on a tensor's name and dimensions apply. That is so if the
 * file has a tokenizer, names an architecture whose layers we know, or is a companion such as a projector. */
bool gk_model_is_for_llama_cpp(const gk_model *model);

/* Applies the rules of libgguf/rules/model.h. It reads no tensor's data, and fails only if memory runs out. */
gk_status gk_check_model_rules(const gk_model *model, gk_findings *findings, gk_error *err);

/* Does the same for the planned output of a rewrite. A finding names a tensor's source file, and its name there. */
gk_status gk_check_outline(const gk_outline *outline, gk_findings *findings, gk_error *err);

#endif
