/* How a BPE tokenizer prepares and splits text, in a form that can be compared. */
#ifndef GK_LIBGGUF_TOKENIZER_SPLITTING_H
#define GK_LIBGGUF_TOKENIZER_SPLITTING_H

#include "libgguf/tokenizer/job.h"

/* Common parts of patterns, as the models' own tokenizer.json files spell them. */
#define GK_GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define GK_SUFFIXES "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define GK_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define GK_SIGNS " ?[^\\s\\p{L}\\p{N}]+"
#define GK_PUNCTUATION "[\\p{P}!-/:-@\\[-`{-~]" /* what the step of that name looks for */

typedef struct gk_splitting {
    gk_buffer lines;          /* a text with a terminator, which the caller frees even after a failure */
    bool is_unknown;          /* a step has no notation, so the lines are of no use */
    bool has_bytes;           /* the text becomes byte-level */
    bool drops_misses;        /* what a pattern does not match is lost */
    const json_t *normalizer; /* the first that changes the text, or NULL */
} gk_splitting;

static inline const char *gk_splitting_text(const gk_splitting *splitting)
{
    return splitting->lines.bytes ? (const char *)splitting->lines.bytes : "";
}

gk_status gk_splitting_of_steps(const json_t *pipeline, gk_splitting *out, gk_error *err);

/* For a tiktoken vocabulary, or a class of transformers. */
gk_status gk_splitting_of_pattern(const char *pattern, gk_splitting *out, gk_error *err);

#endif
