/* Judges a model's keys and tensors by what llama.cpp expects of its architecture. */
#ifndef GK_LIBGGUF_CHECK_MODEL_RULES_H
#define GK_LIBGGUF_CHECK_MODEL_RULES_H

#include "libgguf/arch/outline.h"

#include <ggufkit/findings.h>

/* Whether a file is meant for llama.cpp, and so is held to its limits on a tensor's name and dimensions. It is if it
 * names an architecture in our table, has a tokenizer, or goes with such a model, as a projector does.
 * Diffusion models, for example, are not. */
bool gk_model_is_for_llama_cpp(const gk_model *model);

/* Adds what the rules of libgguf/rules/model.h find. It reads no tensor's data, and fails only for lack of memory. */
gk_status gk_check_model_rules(const gk_model *model, gk_findings *findings, gk_error *err);

/* The same for what a rewrite will hold. A finding names the file that a tensor comes from, and its name there. */
gk_status gk_check_outline(const gk_outline *outline, gk_findings *findings, gk_error *err);

#endif
