/* The architectures that can be converted, and what their tensors are called in a checkpoint. */
#ifndef GK_LIBGGUF_IMPORT_FAMILIES_H
#define GK_LIBGGUF_IMPORT_FAMILIES_H

#include <ggufkit/checkpoint.h>

enum {
    GK_NAME_IN_LAYER = 1 << 0,
    GK_NAME_TRANSPOSED = 1 << 1,
    GK_NAME_ROTATED = 1 << 2,      /* its rows are heads that rope turns */
    GK_NAME_SCALES_QUERY = 1 << 3, /* the last weight that the queries are linear in */
    GK_NAME_STACKED = 1 << 4,      /* it holds every expert, and its name may lack ".weight" */
    GK_NAME_FIRST_HALF = 1 << 5,   /* of each expert's rows; the next row of the table takes the rest */
    GK_NAME_SECOND_HALF = 1 << 6,
    GK_NAME_CACHE_SCALE =
        1 << 7, /* one number, by which llama.cpp divides what it caches; its names have no ".weight" */
};

/* Names have no prefix, no layer, and no ".weight" or ".bias". A '#' is an expert's number. */
typedef struct gk_name_row {
    const char *stored;
    const char *gguf;
    unsigned flags;
} gk_name_row;

typedef enum gk_setting_kind {
    GK_SETTING_COUNT, /* a u32 above 0 */
    GK_SETTING_REAL,  /* an f32 above 0 */
    GK_SETTING_OPTIONAL_REAL,
    GK_SETTING_CAP, /* a real that transformers, but not llama.cpp, can do without */
} gk_setting_kind;

/* A GGUF key that is copied from the configuration. */
typedef struct gk_setting_row {
    const char *gguf; /* without "ARCHITECTURE." */
    gk_setting_kind kind;
    const char *config;
    const char *alias; /* another spelling, or NULL */
} gk_setting_row;

enum {
    GK_FAMILY_PAIRED_ROPE = 1 << 0,   /* llama.cpp turns neighbours in a head, where transformers turns its halves */
    GK_FAMILY_SHIFTED_NORMS = 1 << 1, /* a norm's weight is stored less 1 */
    GK_FAMILY_PARTIAL_ROPE = 1 << 2,
    GK_FAMILY_LOCAL_ROPE = 1 << 3,    /* sliding layers have a base of their own, and no scaling */
    GK_FAMILY_OLD_LONGROPE = 1 << 4,  /* "su" and "yarn" mean longrope */
    GK_FAMILY_OPT_IN_WINDOW = 1 << 5, /* sliding_window counts only with use_sliding_window */
    GK_FAMILY_HADAMARD = 1 << 6,      /* llama.cpp can undo Hadamard rotations of its matrices */
    GK_FAMILY_HEADS = 1 << 7,         /* llama.cpp can give it a linear layer after pooling, or a reranker's head */

    /* The kinds of rope scaling that llama.cpp applies to it. */
    GK_FAMILY_LINEAR = 1 << 8,
    GK_FAMILY_YARN = 1 << 9,
    GK_FAMILY_LLAMA3 = 1 << 10,
    GK_FAMILY_LONGROPE = 1 << 11,
};

/* A list of rows ends with one that is all zeros, and a list of those lists with NULL. */
typedef struct gk_family {
    gk_family_info info;
    unsigned traits;

    /* Where query_pre_attn_scalar applies: the number of layers at which llama.cpp takes it to be the width over the
     * heads, and not the size of a head. */
    unsigned n_layers_scaled_by_width;

    const char *defaults; /* JSON: what transformers takes for a missing key */
    const char *fixed;    /* JSON: what llama.cpp has built in, as the list of values that each key may have */
    const gk_setting_row *const *settings;
    const gk_name_row *const *names;
} gk_family;

/* By either of its names, in any letter case. NULL if there is none. */
const gk_family *gk_family_find(const char *name);

#endif
