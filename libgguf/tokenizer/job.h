/* What the stages of gk_tokenizer_import() share. Each names the file at fault in an error. */
#ifndef GK_LIBGGUF_TOKENIZER_JOB_H
#define GK_LIBGGUF_TOKENIZER_JOB_H

#include "libgguf/tokenizer/tokenizer.h"
#include "libgguf/tokenizer/vocab.h"

#define GK_TOKENIZER_JSON "tokenizer.json"
#define GK_TOKENIZER_MODEL "tokenizer.model"
#define GK_TOKENIZER_CONFIG "tokenizer_config.json"
#define GK_TEMPLATE_FILE "chat_template.jinja"
#define GK_SPECIAL_TOKENS_MAP "special_tokens_map.json"

/* ---- The files that hold a vocabulary, parsed from memory. After a failure the vocabulary is only good for freeing.
 * These messages do not name the file, so the caller must. ---- */

/* tokenizer.json. The model's tokens and merges go to `vocab`, and the rest of the document to *rest, which the
 * caller releases even after a failure. There, model.vocab and model.merges are true if the file had them. */
gk_status gk_parse_tokenizer_json(gk_string text, gk_vocab *vocab, json_t **rest, gk_error *err);

/* vocab.json or added_tokens.json: an object that gives each token's id. */
gk_status gk_parse_vocab_json(gk_string text, gk_vocab *vocab, gk_error *err);

gk_status gk_parse_merges_txt(gk_string text, gk_vocab *vocab, gk_error *err);

gk_status gk_parse_vocab_txt(gk_string text, gk_vocab *vocab, gk_error *err);

/* Takes the first line off `text`, without its end and any blanks before that. Returns false if none is left. */
bool gk_take_line(gk_string *text, gk_string *line);

/* Appends the bytes that `text` spells. Returns false if it is not Base64. */
bool gk_put_base64(gk_buffer *out, gk_string text);

/* Whether a text with a terminator starts as a tiktoken vocabulary does. */
bool gk_is_tiktoken(gk_string text);

/* How a SentencePiece model treats text. */
typedef struct gk_sentencepiece {
    bool is_bpe;
    bool adds_space;      /* before the text */
    bool squeezes_spaces; /* drops them at the ends, and all but one of a run */
    bool space_is_suffix;
    int32_t bos, eos, pad;   /* negative for none */
    gk_buffer character_map; /* NFKC, or rules of its own; the caller frees it, even after a failure */
} gk_sentencepiece;

/* tokenizer.model. */
gk_status gk_parse_sentencepiece(gk_string bytes, gk_vocab *vocab, gk_sentencepiece *out, gk_error *err);

/* ---- The job ---- */

typedef enum gk_vocab_kind {
    GK_VOCAB_SCORED, /* SentencePiece's BPE, which joins any two tokens that make a third, by its score */
    GK_VOCAB_MARKED, /* BPE by merges, on characters, with SentencePiece's mark for a space */
    GK_VOCAB_BYTES,  /* BPE by merges, on bytes */
    GK_VOCAB_PLAIN,  /* BPE by merges, on characters */
    GK_VOCAB_WORDPIECE,
    GK_VOCAB_UNIGRAM,
} gk_vocab_kind;

typedef struct gk_tokenizer_job {
    const gk_tokenizer_request *request;
    gk_folder *folder;
    gk_writer *writer;
    gk_error *err;

    gk_vocab vocab;
    const char *vocab_file;
    gk_vocab_kind kind;
    const char *marked_name; /* the pre-tokenizer, for GK_VOCAB_MARKED */
    bool forces_bos;         /* llama.cpp adds BOS to every text, whatever the keys say */
    bool is_ranked;          /* the file has no merges, and a word that is a token gets that token */
    bool has_sentencepiece;
    gk_sentencepiece sentencepiece;
    bool is_tuning;      /* the vocabulary and the keys are a model's, which the folder's files change */
    bool has_new_tokens; /* they have changed the vocabulary */

    json_t *settings; /* tokenizer_config.json, with what the tokenizer's class implies */
    /* NULL for a file that is not there. */
    json_t *pipeline; /* tokenizer.json, without its vocabulary */
    json_t *tekken;   /* tekken.json, without its vocabulary */
    json_t *specials; /* special_tokens_map.json */
} gk_tokenizer_job;

/* Fails with a formatted message about the file `name`. */
#define GK_TOKENIZER_FAIL(job, status, name, ...) GK_FOLDER_FAIL((job)->folder, name, (job)->err, status, __VA_ARGS__)

/* The text of a token that settings give as a string, or as an object with "content". NULL and 0 for neither. */
static inline gk_string gk_tokenizer_token_text(const json_t *entry)
{
    return gk_json_text(json_is_object(entry) ? json_object_get(entry, "content") : entry);
}

/* ---- settings.c ---- */

#define GK_SETTINGS(...) "{" #__VA_ARGS__ "}"
#define GK_FAIRSEQ_SETTINGS                                                                                            \
    GK_SETTINGS("bos_token"                                                                                            \
                : "<s>", "eos_token"                                                                                   \
                : "</s>", "sep_token"                                                                                  \
                : "</s>", "unk_token"                                                                                  \
                : "<unk>", "pad_token"                                                                                 \
                : "<pad>", "mask_token"                                                                                \
                : "<mask>", "add_bos_token"                                                                            \
                : true, "add_eos_token"                                                                                \
                : true, "add_sep_token"                                                                                \
                : true)

/* The tokenizer's class in transformers, or MODULE.CLASS for the checkpoint's own code, or NULL. */
const char *gk_tokenizer_class(const gk_tokenizer_job *job);

/* Adds those of a class's default GK_SETTINGS() that no file has, but for tokens that the vocabulary lacks. */
gk_status gk_tokenizer_imply(gk_tokenizer_job *job, const char *settings);

/* Fails if the user has named a pre-tokenizer for a kind of vocabulary that has none. */
gk_status gk_tokenizer_expect_default(const gk_tokenizer_job *job, const char *kind);

gk_status gk_tokenizer_write_names(const gk_tokenizer_job *job, const char *model, const char *pre_tokenizer);
gk_status gk_tokenizer_write_switch(const gk_tokenizer_job *job, const char *key, bool value);

/* ---- The stages ---- */

/* files.c: fills the vocabulary, and sets its kind and its file. It calls the six functions that follow. */
gk_status gk_tokenizer_read_vocabulary(gk_tokenizer_job *job);

gk_status gk_tokenizer_read_tiktoken(gk_tokenizer_job *job, gk_string text);
gk_status gk_tokenizer_read_tekken(gk_tokenizer_job *job, gk_string text);

/* unigram.c: adds the tokens that the class puts around a SentencePiece model's. */
gk_status gk_tokenizer_extend_pieces(gk_tokenizer_job *job);

/* spacing.c: whether the family or the user asks for GK_VOCAB_MARKED. */
bool gk_tokenizer_owns_marked(const gk_tokenizer_job *job);

/* These change the kind of a BPE on characters from GK_VOCAB_SCORED, if another suits its steps better. */
gk_status gk_tokenizer_find_plain(gk_tokenizer_job *job);
void gk_tokenizer_find_marked(gk_tokenizer_job *job);

/* One of these writes the tokenizer's names, and how it prepares text. They need the added tokens. */
gk_status gk_tokenizer_write_splitting(gk_tokenizer_job *job);
gk_status gk_tokenizer_write_spacing(gk_tokenizer_job *job);
gk_status gk_tokenizer_write_wordpiece(gk_tokenizer_job *job);
gk_status gk_tokenizer_write_unigram(gk_tokenizer_job *job);

/* added.c: puts the added tokens in the vocabulary, and settles each token's type and text, and makes the index. */
gk_status gk_tokenizer_add_tokens(gk_tokenizer_job *job);

/* The same while tuning, where an added token may take the place of a reserved one, and no other token changes. */
gk_status gk_tokenizer_replace_tokens(gk_tokenizer_job *job);

/* tokenizer.c: fails for a token that has no row in the embedding, or warns if it is an added one. */
gk_status gk_tokenizer_check_rows(const gk_tokenizer_job *job);

/* special.c: writes the ids of BOS, EOS and the like, and whether they are added to a text. Needs the index. */
gk_status gk_tokenizer_write_specials(const gk_tokenizer_job *job);

/* The same while tuning, where the files need name only some of them. */
gk_status gk_tokenizer_replace_specials(const gk_tokenizer_job *job);

/* tokenizer.c: frees what the stages have made. */
void gk_tokenizer_job_free(gk_tokenizer_job *job);

/* chat.c */
gk_status gk_tokenizer_write_templates(const gk_tokenizer_job *job);

/* ---- steps.c: the steps of tokenizer.json, which are its normalizer, pre-tokenizer, post-processor and decoder. Each
 * may be a sequence of others, and any may be NULL. ---- */

bool gk_step_is(const json_t *step, const char *type);

/* Whether a Metaspace step puts a space before the text. */
bool gk_step_adds_space(const json_t *step);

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
