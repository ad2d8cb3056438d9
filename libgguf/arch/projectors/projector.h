/* What llama.cpp expects of a projector: a file with encoders that turn images or sound into a model's embeddings, or
 * the model's outputs into sound. Each encoder has a type, whose entry is in vision.c, audio.c or speech.c.
 *
 * llama.cpp's loader looks at few shapes, and its graphs abort on the rest. So a shape here is a formula, such as
 * "4E h": lengths with blanks between them and the row length first. A length is "*", which is any, or a sum of
 * products of numbers and letters. A letter takes its value from a key, or else from the first tensor that has the
 * letter alone as a length. O is the length of the encoder's output. */
#ifndef GK_LIBGGUF_ARCH_PROJECTORS_PROJECTOR_H
#define GK_LIBGGUF_ARCH_PROJECTORS_PROJECTOR_H

#include "libgguf/arch/arch.h"

#define GK_ANY_LENGTH UINT64_MAX
#define GK_PROJECTOR_NAME_BYTES 128

typedef enum gk_modality {
    GK_MODALITY_VISION,
    GK_MODALITY_AUDIO,
    GK_MODALITY_SPEECH, /* which makes sound */
    GK_MODALITY_COUNT,
} gk_modality;

typedef struct gk_encoder gk_encoder;

/* A row of zeros ends a list. */
typedef struct gk_projector_key {
    const char *name; /* without the encoder's "clip.vision.", unless it starts with "clip." */
    gk_key_kind kind;
    bool required;
    char letter;          /* takes the value, or an array's length; an array must agree with a letter that has one */
    uint32_t fallback;    /* the letter's value if the key is missing */
    uint32_t least, most; /* of the value, or of an array's length; 0 for `most` means 2^31 - 1 */
    char floor;           /* a letter that the value may not be below */
    const char *choices;  /* if not NULL, the strings that the key may hold, separated by commas */
} gk_projector_key;

enum {
    GK_ROW_OPTIONAL = 1 << 0,
    GK_ROW_ALIKE = 1 << 1, /* it is optional, but a layer that lacks what its neighbour has is damaged */
    GK_ROW_F32 = 1 << 2,   /* it must be F32, as every row with a shape of one length must */
    GK_ROW_FLOAT = 1 << 3, /* it may not be quantized */
    GK_ROW_GRID = 1 << 4,  /* its rows are laid out in a square */
};

/* A row is some tensors, or a group of rows. A row of zeros ends a list. In a name, "$" is the encoder's prefix,
 * "{a,b}" stands for each of the words, and a final "*" for any tensors that start so. */
typedef struct gk_projector_row {
    const char *name;  /* for a group, the prefix of its rows' names; a "#" in it counts from `first` */
    const char *shape; /* NULL if any will do */
    unsigned flags;

    uint32_t first;
    const struct gk_projector_row *group;
    const char *count; /* how many numbers "#" takes; if NULL, as many as have the probe */
    const char *probe; /* the group applies where this tensor is there */
    bool (*when)(const gk_encoder *encoder, const char *prefix); /* or where this is true */
    bool negated;
    char tally; /* a letter that counts how often the group applies */
} gk_projector_row;

typedef struct gk_projector {
    const char *name;
    const gk_projector_key *keys; /* beyond those that every type reads; it may be NULL */
    const gk_projector_row *rows;
    const char *output; /* the length of an embedding, if it is not O */
    const char *marker; /* if not NULL, a token that llama.cpp puts beside each image */
} gk_projector;

typedef struct gk_letters {
    uint64_t of['z' - 'A' + 1]; /* GK_ANY_LENGTH until a letter has a value */
} gk_letters;

struct gk_encoder {
    const gk_outline *outline;
    gk_modality modality;
    char type_key[GK_PROJECTOR_NAME_BYTES]; /* the key that names its type, or should */
    const gk_projector *type;               /* NULL if that names none for this modality */
    const gk_projector_key *keys[4];        /* the lists of keys that llama.cpp reads, ended by NULL */
    gk_letters letters;
};

/* Returns false if llama.cpp would load no encoder of that modality from the file. */
bool gk_encoder_of(const gk_outline *outline, gk_modality modality, gk_encoder *out);

/* The key that says that a file has such an encoder. */
const char *gk_modality_key(gk_modality modality);

/* Lists a modality's types, and returns NULL past the last. */
const gk_projector *gk_projector_type_at(gk_modality modality, size_t index);

/* Writes a key's whole name, and returns it. */
const char *gk_encoder_key(const gk_encoder *encoder, const char *name, char whole[GK_PROJECTOR_NAME_BYTES]);

/* Works out one length, which is GK_ANY_LENGTH if one of its letters has no value. */
uint64_t gk_encoder_length(const gk_encoder *encoder, const char *formula);

/* Finds the tensor `prefix` + `name`, or returns NULL. */
const gk_tensor *gk_encoder_tensor(const gk_encoder *encoder, const char *prefix, const char *name);

/* A tensor that llama.cpp asks for. */
typedef struct gk_encoder_wanted {
    const char *name;
    const gk_tensor *tensor;     /* NULL if the file lacks it, which happens only if it is needed */
    uint64_t shape[GK_MAX_DIMS]; /* any length may be GK_ANY_LENGTH */
    bool has_shape;              /* the tensor is there, with that shape */
    unsigned flags;
} gk_encoder_wanted;

/* `wanted` is valid only during the call. Any status but GK_OK ends the walk, which returns that status. */
typedef gk_status gk_encoder_visitor(void *context, const gk_encoder_wanted *wanted);

/* Visits the tensors of an encoder that has a type, and gives the letters that tensors bind their values. `visit` may
 * be NULL. */
gk_status gk_encoder_walk(gk_encoder *encoder, gk_encoder_visitor *visit, void *context);

/* The length of the embeddings that an encoder gives or takes, after a walk, or GK_ANY_LENGTH. */
uint64_t gk_encoder_output(const gk_encoder *encoder);

#endif
