/* A projector's family says how the encoders in checkpoints of one class become a file for llama.cpp's --mmproj. Its
 * configuration is read as a language model's is, with members such as "vision_config.patch_size". Those of the image
 * processor's own file are there too, as "image_processor.NAME".
 *
 * The facts are those of transformers 5, and of llama.cpp at commit f5e6915. */
#ifndef GK_LIBGGUF_IMPORT_PROJECTORS_PROJECTOR_H
#define GK_LIBGGUF_IMPORT_PROJECTORS_PROJECTOR_H

#include "libgguf/arch/projectors/projector.h"
#include "libgguf/import/import.h"

#define GK_VISION "vision_config."
#define GK_AUDIO "audio_config."
#define GK_PROCESSOR "image_processor."
#define GK_TEXT_EMBEDDING "embed_tokens.weight"

/* Makes one GGUF tensor, or one for each layer if the names hold "#". The checkpoint must have it: llama.cpp would load
 * a file without a norm or a bias, and compute something else. A table of these ends with {0}. */
typedef struct gk_encoder_map {
    const char *from; /* without prefixes such as "model.", "vision_tower." and "visual." */
    const char *to;   /* if NULL, `from` is a pattern for tensors that transformers does not use */
    const gk_transform_step *steps;
    const char *shape;  /* a formula, in which "*" takes the values that remain; NULL keeps the stored shape */
    const char *when;   /* if not NULL, the row applies only if this member is true */
    const char *layers; /* if not NULL, "#" in `from` counts this list's items, and in `to` is the item */
} gk_encoder_map;

#define GK_ENCODER_TABLES(...) ((const gk_encoder_map *const[]){__VA_ARGS__, NULL})

/* Keys leave out "clip.". */
typedef struct gk_encoder_family {
    const gk_key_map *const *keys;
    const gk_encoder_map *const *tensors;
    gk_status (*write_keys)(gk_import *job, gk_error *err); /* after the tables; it may be NULL */
} gk_encoder_family;

/* An array of these ends with {0}. */
typedef struct gk_projector_family {
    gk_family family; /* only its names and what it says of the configuration count */
    gk_encoder_family
        encoders[2]; /* for images and for sound; each applies if its part of the configuration is there */
    gk_status (*read_processor)(gk_import *job, gk_error *err); /* writes keys from the image processor's members */
    const char *row_end; /* if not NULL, the token whose embedding ends each row of an image */
} gk_projector_family;

extern const gk_projector_family gk_gemma4_projectors[], gk_pixtral_projectors[], gk_qwen_projectors[],
    gk_siglip_projectors[];

/* tensors.c: makes the transforms of the encoders whose keys are written, and checks them against llama.cpp's needs.
 * `row_end` is the id of the family's token of that name. */
gk_status gk_projector_tensors(gk_import *job, const gk_projector_family *family, int64_t row_end, gk_error *err);

/* Copies a count to a key, unless it is what llama.cpp takes without the key. */
gk_status gk_projector_copy_unless(gk_import *job, const char *member, const char *key, uint32_t usual, gk_error *err);

/* llama.cpp takes the feed-forward matrices of some types for exchanged if they are square. This refuses those. */
gk_status gk_projector_refuse_square(gk_import *job, gk_error *err);

/* Puts a patch's values, which have the colours of each pixel together, in the order of a convolution's kernel. */
gk_selector gk_select_by_colour;

// clang-format off
#define GK_WEIGHT(stored, made, ...) {.from = stored ".weight", .to = made ".weight", __VA_ARGS__}
#define GK_BIAS(stored, made, ...) {.from = stored ".bias", .to = made ".bias", __VA_ARGS__}
#define GK_PLAIN(stored, made) {.from = stored ".weight", .to = made ".weight"}
#define GK_BIASED(stored, made) GK_PLAIN(stored, made), {.from = stored ".bias", .to = made ".bias"}

#define GK_CONSTANT_KEY(key, how, value) {.to = (key), .kind = GK_COPY_##how, .constant = GK_JSON(value)}
#define GK_USES_GELU GK_CONSTANT_KEY("use_gelu", BOOL, true)
#define GK_TANH_GELU "[\"gelu_pytorch_tanh\", \"gelu_new\", \"gelu\"]"
#define GK_PROJECTOR(type, class) \
    .info = {type, class, "clip"}, \
    .sections = GK_KEYS("vision_config", "vision_config.rope_parameters", "audio_config", "image_processor", \
                        "image_processor.size")
// clang-format on

/* The usual names of an image encoder's width, feed-forward length, layers, heads and patch size. */
extern const gk_key_map gk_vision_keys[];

#endif
