/* What the files that apply the model rules share. */
#ifndef GK_LIBGGUF_CHECK_MODEL_H
#define GK_LIBGGUF_CHECK_MODEL_H

#include "libgguf/arch/arch.h"
#include "libgguf/base/checked.h"
#include "libgguf/check/vocabulary.h"
#include "libgguf/container/keys.h"
#include "libgguf/rules/findings.h"

typedef struct gk_model_check {
    const gk_outline *outline;
    gk_findings *findings;
    gk_hparams hparams;
    bool shapes_unknown; /* a faulty key has been reported, and the tensors' shapes depend on it */
} gk_model_check;

#define GK_TOKENIZER_KEY(name) "tokenizer.ggml." name

/* Gives "ARCHITECTURE.suffix" until the end of the block, or NULL if the model has no usable architecture. */
#define GK_ARCH_KEY(check, suffix) gk_outline_arch_key((check)->outline, suffix, (char[GK_ARCH_KEY_BYTES]){0})

/* The arguments for "%.*s" that show the start of a gk_string. */
#define GK_SHOWN(string) (int)gk_min((string).length, 100), (string).data

/* These call gk_report() for a key or a tensor. With a NULL key, the finding is about the whole model. */
#define GK_REPORT_KEY(check, rule, key, ...)                                                                           \
    gk_report((check)->findings, rule, gk_at_key((check)->outline->model, key), __VA_ARGS__)
#define GK_REPORT_TENSOR(check, rule, tensor, ...)                                                                     \
    gk_report((check)->findings, rule, gk_at_source_tensor(check, tensor), __VA_ARGS__)

/* A rewrite may rename a tensor. A finding uses the name that the tensor has in its source file. */
static inline gk_where gk_at_source_tensor(const gk_model_check *check, const gk_tensor *tensor)
{
    return gk_at_tensor(check->outline->model, gk_model_tensor(check->outline->model, tensor->index));
}

/* Reports a key that is required and missing, or is of the wrong kind. Returns the value if it is sound, or NULL. */
const gk_value *gk_check_key(gk_model_check *check, const char *key, gk_key_kind kind, bool required);

/* Does the same for a string that must be one of `choices`, which are separated by commas. */
const gk_value *gk_check_choice(gk_model_check *check, const char *key, const char *choices, bool required);

/* Checks ARCHITECTURE.`suffix`, and sets `shapes_unknown` if the key is a size that cannot be read. */
void gk_check_arch_key(gk_model_check *check, const char *suffix, gk_key_kind kind, bool required);

void gk_check_key_rows(gk_model_check *check, const gk_arch *arch, const gk_key_row *rows);

/* How a tokenizer expects its tokens to spell text. */
typedef enum gk_spelling {
    GK_SPELLING_OTHER,
    GK_SPELLING_BYTES,             /* a character for each byte, as in GPT-2 */
    GK_SPELLING_MARKED,            /* UTF-8, with U+2581 at the start of a word */
    GK_SPELLING_MARKED_WITH_BYTES, /* the same, and tokens such as <0x0A> for all other text */
} gk_spelling;

/* `merges` is NULL unless the tokenizer needs them and they have the right type. */
void gk_check_vocabulary(gk_model_check *check, const gk_vocabulary *vocabulary, gk_spelling spelling,
                         const gk_value *merges);

/* Checks that the chat template's markers stay whole. It is for a tokenizer that builds tokens by merging. */
gk_status gk_check_markers(gk_model_check *check, const gk_vocabulary *vocabulary, gk_error *err);

/* Reports a tensor of a type that llama.cpp cannot compute with. The model must have the tensor. */
void gk_check_type(gk_model_check *check, const gk_wanted *wanted);

/* Whether a file is meant as an adapter for llama.cpp. Other runtimes name an adapter's tensors differently. */
bool gk_is_lora(const gk_outline *outline);

/* model_projector.c: whether a file is meant as a projector for llama.cpp, and whether one fits a model. */
bool gk_is_projector(const gk_outline *outline);
void gk_check_projector_base(gk_model_check *check, const gk_model_check *base);

/* Each of these is in the model_*.c file of its name. */
void gk_check_adapter(gk_model_check *check);
void gk_check_architecture(gk_model_check *check, bool has_tokens);
void gk_check_adapter_base(gk_model_check *check, const gk_model_check *base);
void gk_check_hparams(gk_model_check *check);
void gk_check_keys(gk_model_check *check);
void gk_check_templates(gk_model_check *check);
gk_status gk_check_hadamard(gk_model_check *check, gk_error *err);
gk_status gk_check_projector(gk_model_check *check, gk_error *err);
gk_status gk_check_tensors(gk_model_check *check, gk_error *err);
gk_status gk_check_tokenizer(gk_model_check *check, gk_error *err);

#endif
