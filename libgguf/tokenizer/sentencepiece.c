/* SentencePiece's model, a protocol buffer. The fields' numbers and defaults are from its sentencepiece_model.proto. */
#include "libgguf/container/cursor.h"
#include "libgguf/container/sniff.h"
#include "libgguf/tokenizer/job.h"

#include <math.h>

enum {
    VARINT = 0,
    FIXED_64 = 1,
    DELIMITED = 2,
    FIXED_32 = 5
};

#define TAG(number, wire_type) ((number) << 3 | (wire_type))

enum {
    MODEL_PIECE = TAG(1, DELIMITED),
    MODEL_TRAINER = TAG(2, DELIMITED),
    MODEL_NORMALIZER = TAG(3, DELIMITED),

    PIECE_TEXT = TAG(1, DELIMITED),
    PIECE_SCORE = TAG(2, FIXED_32),
    PIECE_TYPE = TAG(3, VARINT),

    TRAINER_MODEL_TYPE = TAG(3, VARINT),
    TRAINER_SPACE_AS_SUFFIX = TAG(24, VARINT),
    TRAINER_BOS_ID = TAG(41, VARINT),
    TRAINER_EOS_ID = TAG(42, VARINT),
    TRAINER_PAD_ID = TAG(43, VARINT),

    NORMALIZER_CHARACTER_MAP = TAG(2, DELIMITED),
    NORMALIZER_DUMMY_PREFIX = TAG(3, VARINT),
    NORMALIZER_REMOVE_SPACES = TAG(4, VARINT),

    MODEL_TYPE_BPE = 2
};

typedef struct field {
    uint64_t tag;
    uint64_t number;
    gk_cursor content; /* of a delimited field */
} field;

/* Marks a message as not well formed, which stops its cursor as an overrun does. */
static void mark_malformed(gk_cursor *message)
{
    message->wanted = UINT64_MAX;
}

static uint64_t take_varint(gk_cursor *message)
{
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        const uint64_t byte = gk_cursor_number(message, 1);
        number |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    mark_malformed(message);
    return 0;
}

/* Returns false at the message's end, and at a fault, which leaves message->wanted set. */
static bool take_field(gk_cursor *message, field *out)
{
    if (message->at == message->size)
        return false;
    *out = (field){.tag = take_varint(message)};
    const uint64_t wire_type = out->tag & 7;
    if (out->tag < TAG(1, 0)) {
        mark_malformed(message);
    } else if (wire_type == FIXED_32 || wire_type == FIXED_64) {
        out->number = gk_cursor_number(message, wire_type == FIXED_32 ? 4 : 8);
    } else if (wire_type == VARINT) {
        out->number = take_varint(message);
    } else {
        if (wire_type != DELIMITED)
            mark_malformed(message);
        const uint64_t length = take_varint(message);
        out->content = (gk_cursor){.bytes = gk_cursor_take(message, length, 1), .size = (size_t)length};
    }
    return !message->wanted;
}

static gk_status read_piece(gk_cursor *message, gk_vocab *vocab, gk_error *err)
{
    gk_string text = {0};
    uint32_t bits = 0;
    uint64_t type = GK_TOKEN_NORMAL;
    for (field next; take_field(message, &next);) {
        if (next.tag == PIECE_TEXT)
            text = (gk_string){(const char *)next.content.bytes, next.content.size};
        else if (next.tag == PIECE_SCORE)
            bits = (uint32_t)next.number;
        else if (next.tag == PIECE_TYPE)
            type = next.number;
    }
    float score;
    memcpy(&score, &bits, sizeof score);
    if (text.length > 0 && type >= GK_TOKEN_NORMAL && type <= GK_TOKEN_BYTE && !isnan(score))
        return gk_vocab_put(vocab, vocab->count, text, (gk_token_type)type, score, err);
    mark_malformed(message);
    return GK_OK;
}

static int32_t id_of(const field *from)
{
    return from->number <= INT32_MAX ? (int32_t)from->number : -1;
}

static void read_trainer(gk_cursor *message, gk_sentencepiece *out)
{
    for (field next; take_field(message, &next);) {
        if (next.tag == TRAINER_MODEL_TYPE)
            out->is_bpe = next.number == MODEL_TYPE_BPE;
        else if (next.tag == TRAINER_SPACE_AS_SUFFIX)
            out->space_is_suffix = next.number != 0;
        else if (next.tag == TRAINER_BOS_ID)
            out->bos = id_of(&next);
        else if (next.tag == TRAINER_EOS_ID)
            out->eos = id_of(&next);
        else if (next.tag == TRAINER_PAD_ID)
            out->pad = id_of(&next);
    }
}

static void read_normalizer(gk_cursor *message, gk_sentencepiece *out)
{
    for (field next; take_field(message, &next);) {
        if (next.tag == NORMALIZER_CHARACTER_MAP)
            gk_put_bytes(&out->character_map, next.content.bytes, next.content.size);
        else if (next.tag == NORMALIZER_DUMMY_PREFIX)
            out->adds_space = next.number != 0;
        else if (next.tag == NORMALIZER_REMOVE_SPACES)
            out->squeezes_spaces = next.number != 0;
    }
}

/* Refuses a file that does not even start with a piece. */
static gk_status refuse(gk_string bytes, gk_error *err)
{
    const char *what = bytes.length ? gk_sniff((const uint8_t *)bytes.data, bytes.length) : "the file is empty";
    return gk_fail(err, GK_ERR_FORMAT, "not a SentencePiece model%s%s", what ? ": " : "", what ? what : "");
}

gk_status gk_parse_sentencepiece(gk_string bytes, gk_vocab *vocab, gk_sentencepiece *out, gk_error *err)
{
    *out = (gk_sentencepiece){.adds_space = true, .squeezes_spaces = true, .bos = 1, .eos = 2, .pad = -1};
    gk_cursor model = {.bytes = (const uint8_t *)bytes.data, .size = bytes.length};
    bool has_trainer = false;
    for (field next; take_field(&model, &next);) {
        if (next.tag == MODEL_PIECE)
            GK_TRY(read_piece(&next.content, vocab, err));
        else if (next.tag == MODEL_TRAINER)
            read_trainer(&next.content, out);
        else if (next.tag == MODEL_NORMALIZER)
            read_normalizer(&next.content, out);
        has_trainer = has_trainer || next.tag == MODEL_TRAINER;
        if (next.content.wanted)
            mark_malformed(&model);
    }
    if (vocab->count == 0)
        return refuse(bytes, err);
    if (model.wanted == UINT64_MAX)
        return gk_fail(err, GK_ERR_FORMAT, "the SentencePiece model is damaged, before byte %zu", model.at);
    if (model.wanted || !has_trainer) /* the settings follow the pieces */
        return gk_fail(err, GK_ERR_FORMAT, "the SentencePiece model is truncated, after %zu pieces", vocab->count);
    return GK_OK;
}
