/* The mixes and their rules are facts about llama.cpp (src/llama-quant.cpp), restated as tables. */
#include "quant/plan/mixes.h"

#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"

#include <ggufkit/encode.h>
#include <ggufkit/quantize.h>

#include <string.h>
#include <strings.h>

/* general.file_type: llama.cpp's llama_ftype */
enum {
    MIX_F32 = 0,
    MIX_F16 = 1,
    MIX_Q4_0 = 2,
    MIX_Q4_1 = 3,
    MIX_Q8_0 = 7,
    MIX_Q5_0 = 8,
    MIX_Q5_1 = 9,
    MIX_Q2_K = 10,
    MIX_Q3_K_S = 11,
    MIX_Q3_K_M = 12,
    MIX_Q3_K_L = 13,
    MIX_Q4_K_S = 14,
    MIX_Q4_K_M = 15,
    MIX_Q5_K_S = 16,
    MIX_Q5_K_M = 17,
    MIX_Q6_K = 18,
    MIX_IQ2_XXS = 19,
    MIX_IQ2_XS = 20,
    MIX_Q2_K_S = 21,
    MIX_IQ3_XS = 22,
    MIX_IQ3_XXS = 23,
    MIX_IQ1_S = 24,
    MIX_IQ4_NL = 25,
    MIX_IQ3_S = 26,
    MIX_IQ3_M = 27,
    MIX_IQ2_S = 28,
    MIX_IQ2_M = 29,
    MIX_IQ4_XS = 30,
    MIX_IQ1_M = 31,
    MIX_BF16 = 32,
    MIX_TQ1_0 = 36,
    MIX_TQ2_0 = 37,
    MIX_MXFP4_MOE = 38,
    MIX_NVFP4 = 39, /* llama-quantize has no mix for it, so it gets the rules that hold for all */
    MIX_Q1_0 = 40,
    MIX_Q2_0 = 41,
    MIX_F8_E4M3 = 42, /* as NVFP4 */
};

/* clang-format off */
#define MIX(name, type, alias) {#name, alias, MIX_##name, GK_TYPE_##type, false, false}
#define LARGE_ENDS(name, base, type) {#name, NULL, MIX_##base, GK_TYPE_##type, false, true}
static const gk_mix mixes[] = {
    MIX(Q1_0, Q1_0, NULL),
    MIX(IQ1_S, IQ1_S, NULL),
    MIX(IQ1_M, IQ1_M, NULL),
    MIX(TQ1_0, TQ1_0, NULL),
    MIX(TQ2_0, TQ2_0, NULL),
    MIX(Q2_0, Q2_0, NULL),
    MIX(IQ2_XXS, IQ2_XXS, NULL),
    MIX(IQ2_XS, IQ2_XS, NULL),
    MIX(IQ2_S, IQ2_XS, NULL),
    MIX(IQ2_M, IQ2_S, NULL),
    MIX(Q2_K_S, Q2_K, NULL),
    MIX(Q2_K, Q2_K, NULL),
    LARGE_ENDS(Q2_K_L, Q2_K, Q2_K),
    MIX(IQ3_XXS, IQ3_XXS, NULL),
    MIX(IQ3_XS, IQ3_S, NULL),
    MIX(IQ3_S, IQ3_S, NULL),
    MIX(IQ3_M, IQ3_S, NULL),
    MIX(Q3_K_S, Q3_K, NULL),
    MIX(Q3_K_M, Q3_K, "Q3_K"),
    MIX(Q3_K_L, Q3_K, NULL),
    LARGE_ENDS(Q3_K_XL, Q3_K_L, Q3_K),
    MIX(MXFP4_MOE, MXFP4, NULL),
    MIX(NVFP4, NVFP4, NULL),
    MIX(IQ4_XS, IQ4_XS, NULL),
    MIX(IQ4_NL, IQ4_NL, NULL),
    MIX(Q4_0, Q4_0, NULL),
    MIX(Q4_1, Q4_1, NULL),
    MIX(Q4_K_S, Q4_K, NULL),
    MIX(Q4_K_M, Q4_K, "Q4_K"),
    LARGE_ENDS(Q4_K_L, Q4_K_M, Q4_K),
    MIX(Q5_0, Q5_0, NULL),
    MIX(Q5_1, Q5_1, NULL),
    MIX(Q5_K_S, Q5_K, NULL),
    MIX(Q5_K_M, Q5_K, "Q5_K"),
    LARGE_ENDS(Q5_K_L, Q5_K_M, Q5_K),
    MIX(Q6_K, Q6_K, NULL),
    LARGE_ENDS(Q6_K_L, Q6_K, Q6_K),
    MIX(Q8_0, Q8_0, NULL),
    MIX(F8_E4M3, F8_E4M3, NULL),
    MIX(F16, F16, NULL),
    MIX(BF16, BF16, NULL),
    MIX(F32, F32, NULL),
    {.name = "COPY", .copies = true},
};
/* clang-format on */

/* Sets of mixes */
#define IN(mix) (UINT64_C(1) << MIX_##mix)
#define IN_QUANTIZED (~(IN(F32) | IN(F16) | IN(BF16)))
#define IN_Q3_K (IN(Q3_K_S) | IN(Q3_K_M) | IN(Q3_K_L))
#define IN_IQ1 (IN(IQ1_S) | IN(IQ1_M))
#define IN_IQ2_S_M (IN(IQ2_S) | IN(IQ2_M))
#define IN_IQ1_IQ2 (IN_IQ1 | IN(IQ2_XXS) | IN(IQ2_XS) | IN_IQ2_S_M)
#define IN_IQ3 (IN(IQ3_XXS) | IN(IQ3_XS) | IN(IQ3_S) | IN(IQ3_M))
#define IN_IQ4 (IN(IQ4_NL) | IN(IQ4_XS))

#define ANY_ROLE GK_ROLE_COUNT

/* Conditions. A rule applies when all of its conditions hold. */
enum {
    ALWAYS = 0,
    /* The model and the request */
    FALCON = 1 << 0,
    NOT_FALCON = 1 << 1,
    IMATRIX = 1 << 2,
    NO_IMATRIX = 1 << 3,
    MANY_EXPERTS = 1 << 4, /* at least four */
    EIGHT_EXPERTS = 1 << 5,
    GROUPED_QUERY = 1 << 6, /* at least four heads to a KV head */
    SIZE_70B = 1 << 7,
    /* The tensor itself */
    EXPERTS = 1 << 8,
    ROWS_OF_256 = 1 << 9,
    /* The tensor's place among those of its role */
    FIRST_TWO = 1 << 10,
    FIRST_FOUR = 1 << 11,
    FIRST_SIXTEENTH = 1 << 12,
    FIRST_EIGHTH = 1 << 13,
    FIRST_EIGHTH_SEEN = 1 << 14, /* the same, but shared experts count as layers too */
    MIDDLE = 1 << 15,            /* neither the first eighth nor the last */
    FAVOURED = 1 << 16,          /* the first and last eighths, and every third between */
    /* Its architecture's exceptions */
    PROMOTED = 1 << 17,
};

/* The first rule that applies wins. */
static const struct {
    gk_role role;
    unsigned conditions;
    uint64_t mixes;
    gk_type type;
} rules[] = {
    {ANY_ROLE, PROMOTED, IN_QUANTIZED, GK_TYPE_Q8_0},
    {ANY_ROLE, EXPERTS, IN(MXFP4_MOE), GK_TYPE_MXFP4},
    {ANY_ROLE, ALWAYS, IN(MXFP4_MOE), GK_TYPE_Q8_0},

    {GK_ROLE_OUTPUT, FALCON, IN_QUANTIZED, GK_TYPE_Q8_0},
    {GK_ROLE_OUTPUT, ROWS_OF_256, IN_IQ1_IQ2 | IN(IQ3_XXS), GK_TYPE_Q5_K},
    {GK_ROLE_OUTPUT, ALWAYS, IN_QUANTIZED & ~IN(Q8_0), GK_TYPE_Q6_K},

    {GK_ROLE_TOKEN_EMBEDDING, ALWAYS, IN_IQ2_S_M | IN(IQ3_XXS), GK_TYPE_IQ3_S},
    {GK_ROLE_TOKEN_EMBEDDING, ALWAYS, IN_IQ1_IQ2, GK_TYPE_Q2_K},
    {GK_ROLE_TOKEN_EMBEDDING, ALWAYS, IN(TQ1_0) | IN(TQ2_0) | IN(Q2_0), GK_TYPE_Q4_K},

    {GK_ROLE_ATTN_Q, ALWAYS, IN(IQ3_XS), GK_TYPE_IQ3_XXS},
    {GK_ROLE_ATTN_Q, ALWAYS, IN(IQ3_XXS), GK_TYPE_IQ2_S},

    {GK_ROLE_ATTN_K, EIGHT_EXPERTS, IN_IQ1_IQ2, GK_TYPE_Q4_K},
    {GK_ROLE_ATTN_K, EIGHT_EXPERTS, IN_QUANTIZED, GK_TYPE_Q8_0},
    {GK_ROLE_ATTN_K, ALWAYS, IN(IQ3_XS), GK_TYPE_IQ3_XXS},
    {GK_ROLE_ATTN_K, ALWAYS, IN(IQ3_XXS), GK_TYPE_IQ2_S},

    {GK_ROLE_ATTN_V, GROUPED_QUERY, IN_IQ1_IQ2, GK_TYPE_Q4_K},
    {GK_ROLE_ATTN_V, MANY_EXPERTS, IN_IQ1_IQ2, GK_TYPE_Q4_K},
    {GK_ROLE_ATTN_V, ALWAYS, IN_IQ2_S_M, GK_TYPE_IQ3_S},
    {GK_ROLE_ATTN_V, ALWAYS, IN_IQ1_IQ2, GK_TYPE_Q2_K},
    {GK_ROLE_ATTN_V, EIGHT_EXPERTS, IN_QUANTIZED, GK_TYPE_Q8_0},
    {GK_ROLE_ATTN_V, FAVOURED, IN(Q4_K_M) | IN(Q5_K_M), GK_TYPE_Q6_K},
    {GK_ROLE_ATTN_V, SIZE_70B, IN(Q2_K) | IN(IQ3_M) | IN_Q3_K | IN(Q4_K_S) | IN(Q4_K_M), GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_V, SIZE_70B | GROUPED_QUERY, IN(Q2_K_S) | IN_IQ3, GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_V, GROUPED_QUERY, IN(Q2_K) | IN(Q2_K_S) | IN_IQ3, GK_TYPE_Q4_K},
    {GK_ROLE_ATTN_V, NO_IMATRIX, IN(IQ3_XXS), GK_TYPE_IQ3_S},
    {GK_ROLE_ATTN_V, GROUPED_QUERY, IN_IQ4, GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_V, FIRST_TWO, IN(Q3_K_M), GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_V, FIRST_FOUR, IN(Q4_K_S), GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_V, ALWAYS, IN(Q2_K), GK_TYPE_Q3_K},
    {GK_ROLE_ATTN_V, ALWAYS, IN(IQ3_M) | IN(Q3_K_M), GK_TYPE_Q4_K},
    {GK_ROLE_ATTN_V, ALWAYS, IN(Q3_K_L), GK_TYPE_Q5_K},

    {GK_ROLE_ATTN_OUTPUT, EIGHT_EXPERTS, IN_IQ1_IQ2, GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_OUTPUT, ALWAYS, IN_IQ1, GK_TYPE_IQ2_XXS},
    {GK_ROLE_ATTN_OUTPUT, ALWAYS, IN_IQ2_S_M, GK_TYPE_IQ3_S},
    {GK_ROLE_ATTN_OUTPUT, FALCON, IN(Q3_K_L), GK_TYPE_Q4_K},
    {GK_ROLE_ATTN_OUTPUT, NOT_FALCON | EIGHT_EXPERTS, IN(Q3_K_L), GK_TYPE_Q3_K},
    {GK_ROLE_ATTN_OUTPUT, NOT_FALCON | EIGHT_EXPERTS, IN(Q2_K) | IN_IQ3 | IN_Q3_K | IN(Q4_K_S) | IN(Q4_K_M) | IN_IQ4,
     GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_OUTPUT, NOT_FALCON, IN(Q2_K), GK_TYPE_Q3_K},
    {GK_ROLE_ATTN_OUTPUT, NOT_FALCON, IN(IQ3_XXS), GK_TYPE_IQ3_S},
    {GK_ROLE_ATTN_OUTPUT, NOT_FALCON, IN(IQ3_M) | IN(Q3_K_M), GK_TYPE_Q4_K},
    {GK_ROLE_ATTN_OUTPUT, NOT_FALCON, IN(Q3_K_L), GK_TYPE_Q5_K},

    {GK_ROLE_FFN_GATE, MIDDLE, IN(IQ3_XS), GK_TYPE_IQ3_XXS},
    {GK_ROLE_FFN_UP, MIDDLE, IN(IQ3_XS), GK_TYPE_IQ3_XXS},

    {GK_ROLE_FFN_DOWN, FIRST_EIGHTH_SEEN, IN_IQ2_S_M, GK_TYPE_IQ3_S},
    {GK_ROLE_FFN_DOWN, FIRST_EIGHTH_SEEN, IN_IQ1_IQ2, GK_TYPE_Q2_K},
    {GK_ROLE_FFN_DOWN, NO_IMATRIX | FIRST_EIGHTH, IN(IQ3_XXS), GK_TYPE_Q4_K},
    {GK_ROLE_FFN_DOWN, NO_IMATRIX, IN(IQ3_XXS), GK_TYPE_Q3_K},
    {GK_ROLE_FFN_DOWN, EIGHT_EXPERTS | FAVOURED, IN(IQ3_M), GK_TYPE_Q4_K},
    {GK_ROLE_FFN_DOWN, ALWAYS, IN(Q2_K), GK_TYPE_Q3_K},
    {GK_ROLE_FFN_DOWN, FIRST_EIGHTH, IN(Q2_K_S) | IN(IQ3_M), GK_TYPE_Q4_K},
    {GK_ROLE_FFN_DOWN, FIRST_SIXTEENTH, IN(Q3_K_M), GK_TYPE_Q5_K},
    {GK_ROLE_FFN_DOWN, NOT_FALCON, IN(Q3_K_M), GK_TYPE_Q4_K},
    {GK_ROLE_FFN_DOWN, FAVOURED, IN(Q3_K_M), GK_TYPE_Q4_K},
    {GK_ROLE_FFN_DOWN, FALCON, IN(Q3_K_L), GK_TYPE_Q4_K},
    {GK_ROLE_FFN_DOWN, ALWAYS, IN(Q3_K_L), GK_TYPE_Q5_K},
    {GK_ROLE_FFN_DOWN, NOT_FALCON | FIRST_EIGHTH, IN(Q4_K_S), GK_TYPE_Q5_K},
    {GK_ROLE_FFN_DOWN, FIRST_SIXTEENTH, IN(Q4_K_M), GK_TYPE_Q6_K},
    {GK_ROLE_FFN_DOWN, FALCON | FAVOURED, IN(Q4_K_M), GK_TYPE_Q5_K},
    {GK_ROLE_FFN_DOWN, FAVOURED, IN(Q4_K_M) | IN(Q5_K_M), GK_TYPE_Q6_K},
    {GK_ROLE_FFN_DOWN, NO_IMATRIX | FIRST_EIGHTH, IN_IQ4, GK_TYPE_Q5_K},
    {GK_ROLE_FFN_DOWN, IMATRIX | FIRST_EIGHTH, IN(Q4_0), GK_TYPE_Q4_1},
    {GK_ROLE_FFN_DOWN, IMATRIX | FIRST_EIGHTH, IN(Q5_0), GK_TYPE_Q5_1},
};

const char *gk_mix_name(size_t index)
{
    return index < GK_COUNT_OF(mixes) ? mixes[index].name : NULL;
}

const gk_mix *gk_mix_find(const char *name)
{
    for (const gk_mix *mix = mixes; mix < mixes + GK_COUNT_OF(mixes); mix++) {
        if (strcasecmp(name, mix->name) == 0 || (mix->alias && strcasecmp(name, mix->alias) == 0))
            return mix;
    }
    return NULL;
}

const char *gk_file_type_name(uint64_t file_type)
{
    for (const gk_mix *mix = mixes; mix < mixes + GK_COUNT_OF(mixes); mix++) {
        if (!mix->copies && mix->file_type == file_type)
            return mix->name;
    }
    return NULL;
}

const gk_mix *gk_mix_mostly(gk_type type)
{
    const gk_mix *mix = gk_mix_find(gk_type_name(type));
    if (mix && mix->type == type)
        return mix;
    for (mix = mixes; !mix->copies && mix->type != type;)
        mix++;
    return mix;
}

/* Reads ARCHITECTURE.`suffix`, unless that is NULL. In a per-layer array, llama.cpp's rules read the first item. */
static uint32_t count_of(const gk_model *model, const gk_edits *edits, const char *suffix, uint32_t fallback)
{
    char key[GK_ARCH_KEY_BYTES];
    if (!suffix || !gk_model_arch_key(model, suffix, key))
        return fallback;
    const uint64_t stored = gk_value_uint_or(gk_model_find_value(model, key), fallback);
    return gk_edits_u32_or(edits, key, (uint32_t)gk_min(stored, UINT32_MAX));
}

bool gk_is_tied(const gk_model *model)
{
    return !gk_model_find_tensor(model, "output.weight");
}

/* The rules count a layer once for each time that it runs. */
static int64_t depth_of(const gk_model *model, const gk_edits *edits, const gk_quant_rules *quant, int64_t n_layers)
{
    const int64_t n_passes = count_of(model, edits, quant->loop_count, 1);
    const int64_t end = quant->loop_end ? count_of(model, edits, quant->loop_end, 0) : n_layers;
    const int64_t n_repeated = end - count_of(model, edits, quant->loop_start, 0);
    const bool loops = n_repeated > 0 && n_passes > 1 && n_passes <= UINT16_MAX;
    return n_layers + (loops ? n_repeated * (n_passes - 1) : 0) + quant->extra_layers;
}

gk_mixer gk_mixer_start(const gk_mix *mix, const gk_model *model, const gk_edits *edits, bool has_imatrix)
{
    const gk_quant_rules *quant = &gk_arch_of(model)->quant;
    const uint32_t n_layers = count_of(model, edits, "block_count", 0);
    const uint32_t n_experts = count_of(model, edits, "expert_count", 0);
    const uint32_t n_heads = count_of(model, edits, "attention.head_count", 0);
    const uint32_t n_kv_heads = count_of(model, edits, "attention.head_count_kv", n_heads);
    gk_mixer mixer = {.mix = mix,
                      .exceptions = quant,
                      .tied = gk_is_tied(model),
                      .has_experts = n_experts > 1,
                      .n_layers = depth_of(model, edits, quant, n_layers)};

    mixer.facts |= quant->falcon_mixes ? FALCON : NOT_FALCON;
    mixer.facts |= has_imatrix ? IMATRIX : NO_IMATRIX;
    mixer.facts |= n_experts >= 4 ? MANY_EXPERTS : 0;
    mixer.facts |= n_experts == 8 ? EIGHT_EXPERTS : 0;
    mixer.facts |= n_kv_heads > 0 && n_heads / n_kv_heads >= 4 ? GROUPED_QUERY : 0;
    const bool is_65b = quant->has_65b && n_heads == n_kv_heads;
    mixer.facts |= n_layers > 0 && n_layers == quant->layers_of_70b && !is_65b ? SIZE_70B : 0;
    return mixer;
}

void gk_mixer_count(gk_mixer *mixer, const char *name)
{
    mixer->n_value_tensors += gk_role_of(name) == GK_ROLE_ATTN_V;
}

static unsigned place_conditions(int64_t place, int64_t count)
{
    const int64_t eighth = count / 8;
    const bool middle = place >= eighth && place < 7 * count / 8;
    return (place < 2 ? FIRST_TWO : 0) | (place < 4 ? FIRST_FOUR : 0) | (place < count / 16 ? FIRST_SIXTEENTH : 0) |
           (place < eighth ? FIRST_EIGHTH : 0) | (middle ? MIDDLE : 0) |
           (!middle || (place - eighth) % 3 == 2 ? FAVOURED : 0);
}

gk_type gk_mixer_next(gk_mixer *mixer, const char *name, const uint64_t shape[GK_MAX_DIMS])
{
    gk_role role = gk_role_of(name);
    if (role == GK_ROLE_TOKEN_EMBEDDING && mixer->tied)
        role = GK_ROLE_OUTPUT;
    if (mixer->mix->has_large_ends && (role == GK_ROLE_TOKEN_EMBEDDING || role == GK_ROLE_OUTPUT))
        return GK_TYPE_Q8_0;

    const int64_t n_layers = mixer->n_layers;
    const int64_t seen = mixer->seen[role]++;
    /* With shared experts a layer has several FFN tensors of one role, so counting them would not do. */
    const bool by_name = role != GK_ROLE_ATTN_V && mixer->has_experts && gk_layer_of(name) >= 0;
    unsigned facts = mixer->facts | place_conditions(by_name ? gk_layer_of(name) : seen,
                                                     role == GK_ROLE_ATTN_V ? mixer->n_value_tensors : n_layers);
    facts |= seen < n_layers / 8 ? FIRST_EIGHTH_SEEN : 0;
    facts |= gk_is_experts(name) ? EXPERTS : 0;
    facts |= gk_name_has_any(name, mixer->exceptions->promoted) ? PROMOTED : 0;
    facts |= shape[0] % 256 == 0 ? ROWS_OF_256 : 0;

    for (size_t i = 0; i < GK_COUNT_OF(rules); i++) {
        if ((rules[i].role == role || rules[i].role == ANY_ROLE) && (rules[i].mixes >> mixer->mix->file_type & 1) &&
            !(rules[i].conditions & ~facts))
            return rules[i].type;
    }
    return mixer->mix->type;
}

gk_type gk_type_that_fits(gk_type type, uint64_t row_length)
{
    while (row_length % gk_type_block_weights(type) != 0)
        type = gk_type_describe(type) ? gk_type_describe(type)->fallback : GK_TYPE_F16;
    return type;
}

bool gk_needs_importance(const gk_mix *mix, const char *name, gk_type type)
{
    const gk_role role = gk_role_of(name);
    if (role == GK_ROLE_TOKEN_EMBEDDING || role == GK_ROLE_OUTPUT) /* calibration does not cover them */
        return false;
    const gk_type_info *info = gk_type_describe(type);
    return (info && info->needs_importance) || (type == GK_TYPE_Q2_K && mix->file_type == MIX_Q2_K_S);
}
