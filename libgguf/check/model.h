/* What the files that apply the model rules share. */
#ifndef GK_LIBGGUF_CHECK_MODEL_H
#define GK_LIBGGUF_CHECK_MODEL_H

#include "libgguf/arch/arch.h"
#include "libgguf/arch/vocabulary.h"
#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"
#include "libgguf/rules/findings.h"

#define GK_TOKENIZER_KEY(name) "tokenizer.ggml." name

/* The arguments for "%.*s" that show the start of a gk_string. */
#define GK_SHOWN(string) (int)gk_min((string).length, 100), (string).data

typedef struct gk_judge {
    const gk_outline *outline;
    gk_findings *findings;
    gk_hparams hparams;
    bool sizes_unsure; /* a fault in a key was reported that leaves the right shapes unknown */
} gk_judge;

/* ---- judge_keys.c ---- */

/* Reports a key that is needed and missing, or that is of the wrong kind. Returns its value if it is there and right.
 */
const gk_value *gk_judge_key(gk_judge *judge, const char *key, gk_key_kind kind, bool required);

/* The same for ARCHITECTURE.`suffix`. */
void gk_judge_arch_key(gk_judge *judge, const char *suffix, gk_key_kind kind, bool required);

/* The same for a string that must be one of `choices`, which commas divide. */
const gk_value *gk_judge_choice(gk_judge *judge, const char *key, const char *choices, bool required);

/* Checks a list of keys. Their names are whole if `arch` is a companion. */
void gk_judge_key_rows(gk_judge *judge, const gk_arch *arch, const gk_key_row *rows);

void gk_judge_keys(gk_judge *judge);

/* ---- judge_vocabulary.c ---- */

/* How a tokenizer expects its tokens to spell text. */
typedef enum gk_spelling {
    GK_SPELLING_OTHER,
    GK_SPELLING_BYTES,             /* a character for each byte, as in GPT-2 */
    GK_SPELLING_MARKED,            /* UTF-8, with U+2581 at the start of a word */
    GK_SPELLING_MARKED_WITH_BYTES, /* the same, and tokens such as <0x0A> for all other text */
} gk_spelling;

/* `merges` is NULL unless the tokenizer needs them and they have the right type. */
void gk_judge_vocabulary(gk_judge *judge, const gk_vocabulary *vocabulary, gk_spelling spelling,
                         const gk_value *merges);

/* ---- judge_templates.c ---- */

void gk_judge_templates(gk_judge *judge);

/* For a tokenizer that builds its tokens by merging shorter ones. */
gk_status gk_judge_markers(gk_judge *judge, const gk_vocabulary *vocabulary, gk_error *err);

/* ---- judge_adapter.c ---- */

/* Whether a file is meant as an adapter for llama.cpp. Those of other runtimes name their tensors otherwise. */
bool gk_is_lora(const gk_outline *outline);

void gk_judge_adapter(gk_judge *judge);

/* ---- The rest, each in a file of its name ---- */

void gk_judge_hparams(gk_judge *judge);
gk_status gk_judge_hadamard(gk_judge *judge, gk_error *err);
gk_status gk_judge_tokenizer(gk_judge *judge, gk_error *err);
gk_status gk_judge_tensors(gk_judge *judge, gk_error *err);

static inline gk_where gk_judge_at_key(const gk_judge *judge, const char *key)
{
    return gk_at_key(judge->outline->model, key);
}

/* At ARCHITECTURE.`suffix`, which is written to `key`. */
static inline gk_where gk_judge_at_arch_key(const gk_judge *judge, const char *suffix, char key[GK_ARCH_KEY_BYTES])
{
    const bool named = gk_arch_key(gk_outline_value(judge->outline, GK_KEY_ARCHITECTURE), suffix, key);
    return gk_judge_at_key(judge, named ? key : NULL);
}

/* By the name that the tensor has in its file, which a rewrite may change. */
static inline gk_where gk_judge_at_tensor(const gk_judge *judge, const gk_tensor *tensor)
{
    return gk_at_tensor(judge->outline->model, gk_model_tensor(judge->outline->model, tensor->index));
}

#endif
