/* Keys that a user sets in the output, written as for llama-quantize's --override-kv. */
#ifndef GK_QUANT_PLAN_EDITS_H
#define GK_QUANT_PLAN_EDITS_H

#include "quant/plan/values.h"
#include "quant/plan/warnings.h"

#include <ggufkit/gguf.h>

/* All zeros is an empty list. */
typedef struct gk_edits {
    struct gk_edit *list;
    size_t count;
} gk_edits;

/* Adds "KEY=TYPE:VALUE". If two edits name the same key, the later one wins. */
gk_status gk_edits_add(gk_edits *edits, const char *text, const gk_model *model, bool lenient, gk_warnings *warnings,
                       gk_error *err);

/* Moves each key to the end, with its new value. */
gk_status gk_edits_apply(const gk_edits *edits, gk_writer *writer, gk_error *err);

/* Returns the integer that an edit gives the key, or `fallback` if none does. */
uint32_t gk_edits_u32_or(const gk_edits *edits, const char *key, uint32_t fallback);

void gk_edits_clear(gk_edits *edits);

/* ---- For `edit` too ---- */

typedef struct gk_typing_name {
    char text[16];
} gk_typing_name;

/* "u32" or "string[]". */
gk_typing_name gk_typing_name_of(gk_typing typing);

/* Fails for a key that a user may not set. */
gk_status gk_edit_check_name(const gk_key *key, gk_error *err);

/* Warns if `typing` differs from the type of `old`, which may be NULL. */
gk_status gk_edit_warn_of_type(const char *key, const gk_value *old, gk_typing typing, gk_warnings *warnings,
                               gk_error *err);

#endif
