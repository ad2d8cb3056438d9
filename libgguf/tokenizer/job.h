/* What the stages of gk_tokenizer_import() share. Each names the file at fault in an error. */
#ifndef GK_LIBGGUF_TOKENIZER_JOB_H
#define GK_LIBGGUF_TOKENIZER_JOB_H

#include "libgguf/tokenizer/tokenizer.h"
#include "libgguf/tokenizer/vocab.h"

#define GK_TOKENIZER_JSON "tokenizer.json"
#define GK_TOKENIZER_MODEL "tokenizer.model"
#define GK_TOKENIZER_CONFIG "tokenizer_config.json"
#define GK_SPECIAL_TOKENS_MAP "special_tokens_map.json"

/* ---- The files that hold a vocabulary, parsed from memory. After a failure the vocabulary is only good for freeing.
 * These messages do not name the file, so the caller must. ---- */

/* tokenizer.json. A BPE model's tokens and merges go to `vocab`, and the rest of the document to *rest, which the
 * caller releases even after a failure. There, model.vocab and model.merges are true if the file had them. */
gk_status gk_parse_tokenizer_json(gk_string text, gk_vocab *vocab, json_t **rest, gk_error *err);

/* vocab.json or added_tokens.json: an object that gives each token's id. */
gk_status gk_parse_vocab_json(gk_string text, gk_vocab *vocab, gk_error *err);

gk_status gk_parse_merges_txt(gk_string text, gk_vocab *vocab, gk_error *err);

/* How a SentencePiece model treats text. */
typedef struct gk_sentencepiece {
    bool is_bpe;
    bool adds_space;      /* before the text */
    bool squeezes_spaces; /* drops them at the ends, and all but one of a run */
    bool maps_characters; /* by NFKC, or rules of its own */
    bool space_is_suffix;
    int32_t bos, eos, pad; /* negative for none */
} gk_sentencepiece;

/* tokenizer.model. */
gk_status gk_parse_sentencepiece(gk_string bytes, gk_vocab *vocab, gk_sentencepiece *out, gk_error *err);

/* ---- The job ---- */

typedef struct gk_tokenizer_job {
    const gk_tokenizer_request *request;
    gk_folder *folder;
    gk_writer *writer;
    gk_error *err;

    gk_vocab vocab;
    const char *vocab_file;
    bool is_byte_level; /* GGUF's "gpt2", and otherwise its "llama" */
    bool has_sentencepiece;
    gk_sentencepiece sentencepiece;

    /* NULL for a file that is not there. */
    json_t *pipeline; /* tokenizer.json, without its vocabulary */
    json_t *settings; /* tokenizer_config.json */
    json_t *specials; /* special_tokens_map.json */
} gk_tokenizer_job;

/* Fails with a formatted message about the file `name`. */
#define GK_TOKENIZER_FAIL(job, status, name, ...) GK_FOLDER_FAIL((job)->folder, name, (job)->err, status, __VA_ARGS__)

/* The text of a token that settings give as a string, or as an object with "content". NULL and 0 for neither. */
static inline gk_string gk_tokenizer_token_text(const json_t *entry)
{
    return gk_json_text(json_is_object(entry) ? json_object_get(entry, "content") : entry);
}

/* pretokenizers.c and spacing.c write how text is prepared, for byte-level BPE and for SentencePiece's. */
gk_status gk_tokenizer_write_splitting(const gk_tokenizer_job *job);
gk_status gk_tokenizer_write_spacing(const gk_tokenizer_job *job);

/* added.c: puts the added tokens in the vocabulary, and settles each token's type and text, and makes the index. */
gk_status gk_tokenizer_add_tokens(gk_tokenizer_job *job);

/* special.c: writes the ids of BOS, EOS and the like, and whether they are added to a text. Needs the index. */
gk_status gk_tokenizer_write_specials(const gk_tokenizer_job *job);

/* chat.c */
gk_status gk_tokenizer_write_templates(const gk_tokenizer_job *job);

/* ---- steps.c: the steps of tokenizer.json, which are its normalizer, pre-tokenizer, post-processor and decoder. Each
 * may be a sequence of others, and any may be NULL. ---- */

bool gk_step_is(const json_t *step, const char *type);

/* What a step looks for, if `kind`, "String" or "Regex", is how it says so. Otherwise NULL. */
const json_t *gk_step_pattern(const json_t *step, const char *kind);

typedef bool gk_step_test(const json_t *step, void *context);

/* The first step, through any sequences, that passes `test`, or NULL. */
const json_t *gk_step_first(const json_t *step, gk_step_test *test, void *context);

/* Returns the first step of that type, or NULL. */
const json_t *gk_step_find(const json_t *step, const char *type);

/* Fails with "unknown WHAT", the step's JSON, and `advice`. */
gk_status gk_step_refuse(const gk_tokenizer_job *job, const char *what, const json_t *step, const char *advice);

#endif
