/* The rules for a model's files, which apply whatever its architecture is. */
#ifndef GK_LIBGGUF_CHECK_CONTAINER_H
#define GK_LIBGGUF_CHECK_CONTAINER_H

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

#endif
