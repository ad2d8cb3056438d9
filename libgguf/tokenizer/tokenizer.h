/* A checkpoint's tokenizer, as GGUF keys. */
#ifndef GK_LIBGGUF_TOKENIZER_TOKENIZER_H
#define GK_LIBGGUF_TOKENIZER_TOKENIZER_H

#include "libgguf/documents/folder.h"

enum {
    GK_MAX_TEMPLATES = 64 /* chat templates with names */
};

typedef struct gk_tokenizer_request {
    gk_folder *folder;
    const json_t *config;      /* all of config.json, with its text_config if it has one */
    const char *model_type;    /* the family's, which chooses among pre-tokenizers that do the same */
    const char *default_class; /* transformers' class for a tokenizer whose files name none, or NULL */
    bool strips_blanks; /* llama.cpp will strip the blanks after the added tokens of a SentencePiece vocabulary */
    uint64_t n_rows;    /* of the embedding; the list of tokens gets this length */
    const char *pre_tokenizer; /* the user's choice, or NULL */
} gk_tokenizer_request;

/* Adds every tokenizer.* key, and warns through the folder of anything that GGUF cannot hold, or that llama.cpp does in
 * another way. After a failure, some keys may have been added. */
gk_status gk_tokenizer_import(const gk_tokenizer_request *request, gk_writer *writer, gk_error *err);

/* For the folder of an adapter, where a fine-tuner saves the chat templates, the special tokens and the added tokens
 * that it trained with. Gives all the keys of `model` with those in place, or NULL if that would change nothing.
 * Free *out even if this fails. */
gk_status gk_tokenizer_tune(gk_folder *folder, const gk_model *model, gk_writer **out, gk_error *err);

/* Whether a folder has such files. */
bool gk_has_tokenizer_settings(const gk_folder *folder);

#endif
