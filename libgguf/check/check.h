/* The checks of a model, beyond <ggufkit/check.h>. The first ones apply to its files, whatever its architecture is. */
#ifndef GK_LIBGGUF_CHECK_CHECK_H
#define GK_LIBGGUF_CHECK_CHECK_H

#include "libgguf/arch/outline.h"
#include "libgguf/container/model.h"

/* Checks the text and the type of each key and tensor, and reports the keys that ggml refuses. */
void gk_check_entries(const gk_header *header, const char *path, gk_findings *findings);

/* ggml expects each tensor directly after the padding of the one before it. This reports the faults that opening a file
 * allows: gaps, a wrong order, an alignment that ggml cannot use, and a wrong file length. */
gk_status gk_check_extents(const gk_header *header, const char *path, gk_findings *findings, gk_error *err);

/* Nothing in the format ties a shard to its model. This reports one tensor of each shard that has another width. */
gk_status gk_check_foreign_shards(const gk_model *model, gk_findings *findings, gk_error *err);

/* These find a download that reserved its space and never finished, so that a shard ends in zeros. The first checks one
 * shard, and the second all of them. They read only a few kilobytes of a sound shard. */
gk_status gk_check_tail(const gk_model *model, gk_span shard, gk_findings *findings, gk_error *err);
gk_status gk_check_tails(const gk_model *model, gk_findings *findings, gk_error *err);

/* ---- Reading a whole model to find holes of zeros, for work that must know of them before it starts ---- */

#define GK_NO_CHECK_HINT " (`no_check` goes ahead anyway)"

/* Fails, and describes the hole, if the reads so far have found one. */
gk_status gk_refuse_hole(const gk_zeros *zeros, gk_error *err);

/* Reads every tensor in order, and fails at the first hole. */
gk_status gk_refuse_any_hole(const gk_model *model, gk_error *err);

/* ---- Checking a model's keys and tensors against what llama.cpp expects of its architecture ---- */

/* Whether a file is meant for llama.cpp, so that its limits on a tensor's name and dimensions apply. That is so if the
 * file has a tokenizer, names an architecture whose layers we know, or is a companion such as a projector. */
bool gk_model_is_for_llama_cpp(const gk_model *model);

/* Applies the rules of libgguf/rules/model.h to a model, or to the planned output of a rewrite. A finding names a
 * tensor's source file, and its name there. It reads no tensor's data, and fails only if memory runs out. */
gk_status gk_check_outline(const gk_outline *outline, gk_findings *findings, gk_error *err);

#endif
