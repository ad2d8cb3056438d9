/* What the steps of gk_tokenizer_import() share. Each names the file at fault in an error. */
#ifndef GK_LIBGGUF_TOKENIZER_JOB_H
#define GK_LIBGGUF_TOKENIZER_JOB_H

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/documents/json.h"
#include "libgguf/tokenizer/formats.h"
#include "libgguf/tokenizer/tokenizer.h"

#define GK_TOKENIZER_JSON "tokenizer.json"
#define GK_TOKENIZER_MODEL "tokenizer.model"
#define GK_TOKENIZER_CONFIG "tokenizer_config.json"
#define GK_SPECIAL_TOKENS_MAP "special_tokens_map.json"

typedef struct gk_tokenizer_job {
    const gk_tokenizer_request *request;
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

/* These two put the path of the file `name` before the message. */
gk_status gk_tokenizer_warn(const gk_tokenizer_job *job, const char *name, const char *format, ...) GK_PRINTF(3, 4);
gk_status gk_tokenizer_fail(const gk_tokenizer_job *job, gk_status status, const char *name, const char *format, ...)
    GK_PRINTF(4, 5);

/* gk_vocab_index() */
gk_status gk_tokenizer_index(gk_tokenizer_job *job);

/* The text of a token that settings give as a string, or as an object with "content". NULL and 0 for neither. */
gk_string gk_tokenizer_token_text(const json_t *entry);

/* pretokenizers.c, spacing.c: write the keys that say how text is prepared, for byte-level BPE and for the other kind.
 */
gk_status gk_tokenizer_write_splitting(const gk_tokenizer_job *job);
gk_status gk_tokenizer_write_spacing(const gk_tokenizer_job *job);

/* added.c: puts the added tokens in the vocabulary, and settles each token's type and text, and makes the index. */
gk_status gk_tokenizer_add_tokens(gk_tokenizer_job *job);

/* special.c: writes the ids of BOS, EOS and the like, and whether they are added to a text. Needs the index. */
gk_status gk_tokenizer_write_specials(const gk_tokenizer_job *job);

/* chat.c */
gk_status gk_tokenizer_write_templates(const gk_tokenizer_job *job);

#endif
