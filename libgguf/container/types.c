/* One row for each tensor type. The ids, names and block sizes are those of ggml (MIT licence). */
#include "libgguf/container/types.h"

#include "libgguf/base/checked.h"

#include <stddef.h>

typedef struct type_row {
    const char *name;
    uint32_t block_weights;
    uint32_t block_bytes;
} type_row;

#define TYPE(name, block_weights, block_bytes) [GK_TYPE_##name] = {#name, block_weights, block_bytes}

/* The ids with no row are those that ggml has removed. */
static const type_row types[GK_TYPE_ID_LIMIT] = {
    TYPE(F32, 1, 4),        TYPE(F16, 1, 2),        TYPE(BF16, 1, 2),     TYPE(F64, 1, 8),        TYPE(F8_E4M3, 1, 1),
    TYPE(I8, 1, 1),         TYPE(I16, 1, 2),        TYPE(I32, 1, 4),      TYPE(I64, 1, 8),        TYPE(Q1_0, 128, 18),
    TYPE(Q2_0, 64, 18),     TYPE(Q4_0, 32, 18),     TYPE(Q4_1, 32, 20),   TYPE(Q5_0, 32, 22),     TYPE(Q5_1, 32, 24),
    TYPE(Q8_0, 32, 34),     TYPE(Q8_1, 32, 36),     TYPE(Q2_K, 256, 84),  TYPE(Q3_K, 256, 110),   TYPE(Q4_K, 256, 144),
    TYPE(Q5_K, 256, 176),   TYPE(Q6_K, 256, 210),   TYPE(Q8_K, 256, 292), TYPE(IQ1_S, 256, 50),   TYPE(IQ1_M, 256, 56),
    TYPE(IQ2_XXS, 256, 66), TYPE(IQ2_XS, 256, 74),  TYPE(IQ2_S, 256, 82), TYPE(IQ3_XXS, 256, 98), TYPE(IQ3_S, 256, 110),
    TYPE(IQ4_NL, 32, 18),   TYPE(IQ4_XS, 256, 136), TYPE(TQ1_0, 256, 54), TYPE(TQ2_0, 256, 66),   TYPE(MXFP4, 32, 17),
    TYPE(NVFP4, 64, 36),
};

static type_row row_of(gk_type type)
{
    return type < GK_TYPE_ID_LIMIT ? types[type] : (type_row){0};
}

gk_type gk_type_id_limit(void)
{
    return GK_TYPE_ID_LIMIT;
}

const char *gk_type_name(gk_type type)
{
    return row_of(type).name;
}

uint32_t gk_type_block_weights(gk_type type)
{
    return row_of(type).block_weights;
}

uint32_t gk_type_block_bytes(gk_type type)
{
    return row_of(type).block_bytes;
}

/* Not strcasecmp(), whose idea of the letter I depends on the caller's locale. */
static bool spells(const char *text, const char *capitals)
{
    for (; *capitals; text++, capitals++)
        if (*capitals != (*text >= 'a' && *text <= 'z' ? *text - 'a' + 'A' : *text))
            return false;
    return *text == '\0';
}

bool gk_type_from_name(const char *name, gk_type *out)
{
    for (gk_type type = 0; type < GK_TYPE_ID_LIMIT; type++) {
        if (types[type].name && spells(name, types[type].name)) {
            *out = type;
            return true;
        }
    }
    return false;
}

bool gk_type_size(gk_type type, uint64_t n_weights, uint64_t *n_bytes)
{
    type_row row = row_of(type);
    return row.block_weights && n_weights % row.block_weights == 0 &&
           gk_mul(n_weights / row.block_weights, row.block_bytes, n_bytes);
}

bool gk_type_is_quantized(gk_type type)
{
    return row_of(type).block_weights > 1;
}
