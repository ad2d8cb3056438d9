/* The files that hold a vocabulary, parsed from memory. Text has been through gk_document_decode(). After a failure the
 * vocabulary is only good for freeing. Messages do not name the file, so the caller must. */
#ifndef GK_LIBGGUF_TOKENIZER_FORMATS_H
#define GK_LIBGGUF_TOKENIZER_FORMATS_H

#include "libgguf/tokenizer/vocab.h"

#include <jansson.h>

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

#endif
