/* The mixes and their rules are facts about llama.cpp (src/llama-quant.cpp), restated as tables. */
#include "quant/mixes.h"

#include "libgguf/checked.h"
#include "libgguf/keys.h"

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
    MIX_Q2_K_S = 21,
    MIX_IQ4_NL = 25,
    MIX_IQ4_XS = 30,
    MIX_BF16 = 32,
};

static const gk_mix mixes[] = {
    {"Q2_K_S", NULL, MIX_Q2_K_S, GK_TYPE_Q2_K, true},    {"Q2_K", NULL, MIX_Q2_K, GK_TYPE_Q2_K, false},
    {"Q3_K_S", NULL, MIX_Q3_K_S, GK_TYPE_Q3_K, false},   {"Q3_K_M", "Q3_K", MIX_Q3_K_M, GK_TYPE_Q3_K, false},
    {"Q3_K_L", NULL, MIX_Q3_K_L, GK_TYPE_Q3_K, false},   {"IQ4_XS", NULL, MIX_IQ4_XS, GK_TYPE_IQ4_XS, false},
    {"IQ4_NL", NULL, MIX_IQ4_NL, GK_TYPE_IQ4_NL, false}, {"Q4_0", NULL, MIX_Q4_0, GK_TYPE_Q4_0, false},
    {"Q4_1", NULL, MIX_Q4_1, GK_TYPE_Q4_1, false},       {"Q4_K_S", NULL, MIX_Q4_K_S, GK_TYPE_Q4_K, false},
    {"Q4_K_M", "Q4_K", MIX_Q4_K_M, GK_TYPE_Q4_K, false}, {"Q5_0", NULL, MIX_Q5_0, GK_TYPE_Q5_0, false},
    {"Q5_1", NULL, MIX_Q5_1, GK_TYPE_Q5_1, false},       {"Q5_K_S", NULL, MIX_Q5_K_S, GK_TYPE_Q5_K, false},
    {"Q5_K_M", "Q5_K", MIX_Q5_K_M, GK_TYPE_Q5_K, false}, {"Q6_K", NULL, MIX_Q6_K, GK_TYPE_Q6_K, false},
    {"Q8_0", NULL, MIX_Q8_0, GK_TYPE_Q8_0, false},       {"F16", NULL, MIX_F16, GK_TYPE_F16, false},
    {"BF16", NULL, MIX_BF16, GK_TYPE_BF16, false},       {"F32", NULL, MIX_F32, GK_TYPE_F32, false},
};

/* Sets of mixes */
#define IN(mix) (UINT64_C(1) << MIX_##mix)
#define IN_QUANTIZED (~(IN(F32) | IN(F16) | IN(BF16)))
#define IN_Q3_K (IN(Q3_K_S) | IN(Q3_K_M) | IN(Q3_K_L))
#define IN_IQ4 (IN(IQ4_NL) | IN(IQ4_XS))

/* Conditions. A rule applies when all of its conditions hold. */
enum {
    ALWAYS = 0,
    /* The model and the request */
    FALCON = 1 << 0,
    NOT_FALCON = 1 << 1,
    IMATRIX = 1 << 2,
    NO_IMATRIX = 1 << 3,
    EIGHT_EXPERTS = 1 << 4,
    GROUPED_QUERY = 1 << 5, /* at least four heads to a KV head */
    SIZE_70B = 1 << 6,
    /* The tensor's place among those of its role */
    FIRST_TWO = 1 << 7,
    FIRST_FOUR = 1 << 8,
    FIRST_SIXTEENTH = 1 << 9,
    FIRST_EIGHTH = 1 << 10,
    FAVOURED = 1 << 11, /* the first and last eighths, and every third between */
};

/* The first rule that applies wins. */
static const struct {
    gk_role role;
    unsigned conditions;
    uint64_t mixes;
    gk_type type;
} rules[] = {
    {GK_ROLE_OUTPUT, FALCON, IN_QUANTIZED, GK_TYPE_Q8_0},
    {GK_ROLE_OUTPUT, ALWAYS, IN_QUANTIZED & ~IN(Q8_0), GK_TYPE_Q6_K},

    {GK_ROLE_ATTN_K, EIGHT_EXPERTS, IN_QUANTIZED, GK_TYPE_Q8_0},

    {GK_ROLE_ATTN_V, EIGHT_EXPERTS, IN_QUANTIZED, GK_TYPE_Q8_0},
    {GK_ROLE_ATTN_V, FAVOURED, IN(Q4_K_M) | IN(Q5_K_M), GK_TYPE_Q6_K},
    {GK_ROLE_ATTN_V, SIZE_70B, IN(Q2_K) | IN_Q3_K | IN(Q4_K_S) | IN(Q4_K_M), GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_V, SIZE_70B | GROUPED_QUERY, IN(Q2_K_S), GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_V, GROUPED_QUERY, IN(Q2_K) | IN(Q2_K_S), GK_TYPE_Q4_K},
    {GK_ROLE_ATTN_V, GROUPED_QUERY, IN_IQ4, GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_V, FIRST_TWO, IN(Q3_K_M), GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_V, FIRST_FOUR, IN(Q4_K_S), GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_V, ALWAYS, IN(Q2_K), GK_TYPE_Q3_K},
    {GK_ROLE_ATTN_V, ALWAYS, IN(Q3_K_M), GK_TYPE_Q4_K},
    {GK_ROLE_ATTN_V, ALWAYS, IN(Q3_K_L), GK_TYPE_Q5_K},

    {GK_ROLE_ATTN_OUTPUT, FALCON, IN(Q3_K_L), GK_TYPE_Q4_K},
    {GK_ROLE_ATTN_OUTPUT, NOT_FALCON | EIGHT_EXPERTS, IN(Q3_K_L), GK_TYPE_Q3_K},
    {GK_ROLE_ATTN_OUTPUT, NOT_FALCON | EIGHT_EXPERTS, IN(Q2_K) | IN_Q3_K | IN(Q4_K_S) | IN(Q4_K_M) | IN_IQ4,
     GK_TYPE_Q5_K},
    {GK_ROLE_ATTN_OUTPUT, NOT_FALCON, IN(Q2_K), GK_TYPE_Q3_K},
    {GK_ROLE_ATTN_OUTPUT, NOT_FALCON, IN(Q3_K_M), GK_TYPE_Q4_K},
    {GK_ROLE_ATTN_OUTPUT, NOT_FALCON, IN(Q3_K_L), GK_TYPE_Q5_K},

    {GK_ROLE_FFN_DOWN, ALWAYS, IN(Q2_K), GK_TYPE_Q3_K},
    {GK_ROLE_FFN_DOWN, FIRST_EIGHTH, IN(Q2_K_S), GK_TYPE_Q4_K},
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

/* The models that llama.cpp calls 70B */
static const struct {
    const char *architecture;
    uint32_t n_layers;
    bool only_if_heads_share; /* Llama 65B has as many layers */
} models_70b[] = {
    {"llama", 80, true}, {"qwen2", 80, false}, {"deci", 80, false}, {"olmo", 80, false}, {"jais2", 68, false},
};

/* Blocks of 32 for rows that blocks of 256 do not divide. F16 fits whatever remains. */
static const struct {
    gk_type type;
    gk_type fallback;
} fallbacks[] = {
    {GK_TYPE_Q2_K, GK_TYPE_Q4_0}, {GK_TYPE_Q3_K, GK_TYPE_Q4_0}, {GK_TYPE_Q4_K, GK_TYPE_Q5_0},
    {GK_TYPE_Q5_K, GK_TYPE_Q5_1}, {GK_TYPE_Q6_K, GK_TYPE_Q8_0}, {GK_TYPE_IQ4_XS, GK_TYPE_IQ4_NL},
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

/* A count among the architecture's keys. Of a per-layer array, llama.cpp's rules look at the first layer. */
static uint32_t count_of(const gk_model *model, const char *key, uint32_t fallback)
{
    return (uint32_t)gk_min(gk_value_uint_or(gk_model_arch_value(model, key), fallback), UINT32_MAX);
}

gk_mixer gk_mixer_start(const gk_mix *mix, const gk_model *model, bool has_imatrix)
{
    const gk_value *architecture = gk_model_find_value(model, GK_KEY_ARCHITECTURE);
    const uint32_t n_layers = count_of(model, "block_count", 0);
    const uint32_t n_experts = count_of(model, "expert_count", 0);
    const uint32_t n_heads = count_of(model, "attention.head_count", 0);
    const uint32_t n_kv_heads = count_of(model, "attention.head_count_kv", n_heads);
    gk_mixer mixer = {.mix = mix, .tied = true, .has_experts = n_experts > 1, .n_layers = n_layers};

    mixer.facts |= gk_value_is(architecture, "falcon") ? FALCON : NOT_FALCON;
    mixer.facts |= has_imatrix ? IMATRIX : NO_IMATRIX;
    mixer.facts |= n_experts == 8 ? EIGHT_EXPERTS : 0;
    mixer.facts |= n_kv_heads > 0 && n_heads / n_kv_heads >= 4 ? GROUPED_QUERY : 0;
    for (size_t i = 0; i < GK_COUNT_OF(models_70b); i++) {
        if (gk_value_is(architecture, models_70b[i].architecture) && n_layers == models_70b[i].n_layers &&
            (!models_70b[i].only_if_heads_share || n_heads != n_kv_heads))
            mixer.facts |= SIZE_70B;
    }

    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        const char *name = gk_model_tensor(model, i)->name;
        const gk_role role = gk_role_of(name);
        /* A projector has no block count. */
        mixer.n_layers += n_layers == 0 && role == GK_ROLE_FFN_DOWN && gk_is_weight(name);
        mixer.n_value_tensors += role == GK_ROLE_ATTN_V;
        mixer.tied &= role != GK_ROLE_OUTPUT;
    }
    return mixer;
}

static unsigned place_conditions(int64_t place, int64_t count)
{
    const int64_t eighth = count / 8;
    const bool favoured = place < eighth || place >= 7 * count / 8 || (place - eighth) % 3 == 2;
    return (place < 2 ? FIRST_TWO : 0) | (place < 4 ? FIRST_FOUR : 0) | (place < count / 16 ? FIRST_SIXTEENTH : 0) |
           (place < eighth ? FIRST_EIGHTH : 0) | (favoured ? FAVOURED : 0);
}

gk_type gk_mixer_next(gk_mixer *mixer, const char *tensor_name)
{
    gk_role role = gk_role_of(tensor_name);
    if (role == GK_ROLE_TOKEN_EMBEDDING && mixer->tied)
        role = GK_ROLE_OUTPUT;

    int64_t place = mixer->seen[role]++;
    /* With shared experts a layer has several FFN tensors of one role, so counting them would not do. */
    if (role != GK_ROLE_ATTN_V && mixer->has_experts && gk_layer_of(tensor_name) >= 0)
        place = gk_layer_of(tensor_name);
    const unsigned facts =
        mixer->facts | place_conditions(place, role == GK_ROLE_ATTN_V ? mixer->n_value_tensors : mixer->n_layers);

    for (size_t i = 0; i < GK_COUNT_OF(rules); i++) {
        if (rules[i].role == role && (rules[i].mixes >> mixer->mix->file_type & 1) && !(rules[i].conditions & ~facts))
            return rules[i].type;
    }
    return mixer->mix->type;
}

static bool fits(gk_type type, uint64_t row_length)
{
    return row_length % gk_type_block_weights(type) == 0;
}

gk_type gk_type_that_fits(gk_type type, uint64_t row_length)
{
    if (fits(type, row_length))
        return type;
    for (size_t i = 0; i < GK_COUNT_OF(fallbacks); i++) {
        if (fallbacks[i].type == type && fits(fallbacks[i].fallback, row_length))
            return fallbacks[i].fallback;
    }
    return GK_TYPE_F16;
}
