/* What a context holds beyond K and V caches. The facts are llama.cpp's, from create_memory() in src/llama-model.cpp,
 * the caches that it makes, and tools/mtmd/mtmd-model.cpp. */
#include "libgguf/arch/models/memory.h"

#include "libgguf/arch/models/parts.h"

// clang-format off
#define MEMORY(...) .rows = (const gk_memory_row[]){__VA_ARGS__, {0}}
#define ROW(kind, name, ...) {GK_MEMORY_##kind, name, .length = __VA_ARGS__}
#define WORK(kind, ...) ROW(kind, NULL, __VA_ARGS__)
#define SIZE(name, formula) DIM(name, formula, NULL)
// clang-format on

/* A convolution remembers all but one of the tokens that its kernel spans. */
static uint64_t history(uint64_t kernel)
{
    return kernel - (kernel > 0);
}

static uint64_t widest_key_row(const gk_hparams *hparams)
{
    uint64_t widest = 0;
    for (uint32_t i = 0; i < hparams->n_layers; i++)
        widest = gk_max(widest, (uint64_t)hparams->layers[i].n_kv_heads * hparams->layers[i].key_length);
    return widest;
}

// clang-format off

/* ---- Recurrent state ---- */

PREDICATE(has_ngram_history, is_recurrent(at) && gk_scope_is_listed(at, "ple.layers"))
SIZE(FIRST_HEADS, at->hparams->layers[0].n_heads)
SIZE(CONV_HISTORY, history(D(KERNEL)))
SIZE(SSM_CONV_STATE,
     times(D(CONV_HISTORY), plus(D(INNER), times(2 * D(GROUPS), D(STATE)))))
SIZE(SSM_SCAN_STATE, times(D(STATE), D(INNER)))
SIZE(KDA_CHANNELS, D(FIRST_HEADS) * KEY("kda.head_dim"))
SIZE(KDA_CONV_STATE, times(3 * history(either(D(KERNEL), 4)), D(KDA_CHANNELS)))
SIZE(KDA_SCAN_STATE, times(D(KDA_CHANNELS), KEY("kda.head_dim")))
SIZE(SHORT_CONV_STATE, history(KEY("shortconv.l_cache")) * D(WIDTH))
SIZE(LINEAR_STATE, times(D(FIRST_HEADS), D(HEAD) * D(HEAD)))
SIZE(SHIFT_STATE, gk_hparam_or(at->outline, "token_shift_count", 2) * D(WIDTH))
SIZE(WKV_STATE, KEY("wkv.head_size") * D(WIDTH))
SIZE(INKLING_STATE, times(2 * history(KEY("shortconv.l_cache")), plus(widest_key_row(at->hparams), D(WIDTH))))
SIZE(ZAYA_CONV_STATE, times(2 * D(CONV_HISTORY), plus(D(Q), D(K))))
SIZE(ZAYA_VALUE_STATE, D(V) / 2)
SIZE(NGRAM_STATE,
     times(history(KEY("ple.conv_kernel")) * KEY("ple.ngram_size"), D(STREAMS_WIDTH)))

CONSTANT(ONE_FLOAT, sizeof(float))
CONSTANT(ONE_MASK, sizeof(uint16_t))
SIZE(TWO_FLOATS_A_HEAD, 2 * sizeof(float) * D(HEADS))
PREDICATE(sees_context, !slides(at))

#define SSM_STATES(where) ROW(STATE, "r", SSM_CONV_STATE, .when = (where)), ROW(STATE, "s", SSM_SCAN_STATE, .when = (where))
#define KDA_STATES ROW(STATE, "r", KDA_CONV_STATE, .when = is_recurrent), ROW(STATE, "s", KDA_SCAN_STATE, .when = is_recurrent)

const gk_memory gk_memory_ssm = {MEMORY(SSM_STATES(is_recurrent))};
const gk_memory gk_memory_ssm_beside = {MEMORY(SSM_STATES(NULL))};
const gk_memory gk_memory_kda = {MEMORY(KDA_STATES)};
const gk_memory gk_memory_kda_with_mtp = {GK_MEMORY_CACHES_MTP, MEMORY(KDA_STATES)};
const gk_memory gk_memory_short_conv = {MEMORY(ROW(STATE, "r", SHORT_CONV_STATE, .when = is_recurrent))};
const gk_memory gk_memory_linear = {
    MEMORY(ROW(STATE, "s", LINEAR_STATE, .when = is_recurrent), WORK(BATCH_WORK, TWO_FLOATS_A_HEAD, .when = is_recurrent))};
const gk_memory gk_memory_rwkv = {MEMORY(ROW(STATE, "r", SHIFT_STATE), ROW(STATE, "s", WKV_STATE))};
const gk_memory gk_memory_zaya = {MEMORY(ROW(STATE, "r", ZAYA_CONV_STATE), ROW(STATE, "s", ZAYA_VALUE_STATE))};

/* Inkling and T5 add a bias to each score, which they look up by a position and then transpose. */
#define RELATIVE_BIAS WORK(PAIR_INPUT, ONE_FLOAT), WORK(PAIR_WORK, TWO_FLOATS_A_HEAD, .when = sees_context)
const gk_memory gk_memory_inkling = {MEMORY(ROW(STATE, "r", INKLING_STATE), RELATIVE_BIAS)};

/* ---- Sparse attention. A layer without an indexer of its own reuses an earlier one's choice of tokens. ---- */

SIZE(INDEX_QUERIES, times(sizeof(float), D(INDEX_Q)))
SIZE(RATIO, (uint32_t)LAYER_ITEM("attention.compress_ratios", 0))
SIZE(VALUE_HEAD, at->sizes->value_length)
PREDICATE(lists_indexer, LAYER_ITEM(INDEXER_TYPES, 0))
PREDICATE(indexes, !is_recurrent(at) && LAYER_ITEM(INDEXER_TYPES, 1))
PREDICATE(attends, !is_recurrent(at))
PREDICATE(dots_indexes, sees_context(at) && lists_indexer(at))
PREDICATE(hunyuan_indexes, KEY("attention.indexer.top_k") > 0 && lists_indexer(at))
PREDICATE(minimax_indexes, LAYER_ITEM(INDEXER_TYPES, at->layer >= KEY("leading_dense_block_count")))

/* Without a list, GLM 5.2 is known by its context, and after its first two layers has an indexer in every fourth. */
PREDICATE(glm_indexes, LAYER_ITEM(INDEXER_TYPES, D(CONTEXT) < 1 << 20 || at->layer < 2 || at->layer % 4 == 2))

/* A pooling indexer keeps the pooled key, and in GLM a gate, beside each key. */
SIZE(GLM_INDEX_ROW, D(INDEX_HEAD) * (KEY("attention.indexer.kpool") > 0 ? 3 : 1))
SIZE(QWEN_INDEX_ROW, D(INDEX_HEAD) * (D(RATIO) > 0 ? 2 : 1))

/* The queries are rotated into a copy. Each token then gets a score for each cell or pool, and a list of the best. */
KEY_DIM(CHOSEN, "attention.indexer.top_k")
KEY_DIM(POOL, "attention.indexer.kpool")
#define SCORES(where, pool) \
    WORK(TOKEN_WORK, INDEX_QUERIES, .when = (where)), WORK(PAIR_WORK, ONE_FLOAT, .when = (where), .ratio = (pool)), \
    WORK(PAIR_WORK, ONE_FLOAT, .when = (where), .ratio = (pool), .most = CHOSEN)
#define INDEX(length, where) ROW(KEYS, "idx_k", length, .when = (where)), SCORES(where, NULL)
#define POOLED_INDEX(length, where, pool) \
    ROW(KEYS, "idx_k", length, .when = (where)), SCORES(where, pool), WORK(PAIR_WORK, ONE_MASK, .when = (where))
#define ROTATED_INDEX(where) INDEX(INDEX_HEAD, where), ROW(ROTATION, "idx_k_rot", INDEX_HEAD, .when = (where))

const gk_memory gk_memory_deepseek32 = {MEMORY(ROTATED_INDEX(NULL))};
const gk_memory gk_memory_dots3note = {MEMORY(ROTATED_INDEX(dots_indexes))};
const gk_memory gk_memory_glm_dsa = {MEMORY(ROTATED_INDEX(glm_indexes))};
const gk_memory gk_memory_mistral_large4 = {MEMORY(ROTATED_INDEX(indexes))};
const gk_memory gk_memory_hy_v4 = {MEMORY(INDEX(INDEX_HEAD, hunyuan_indexes))};
const gk_memory gk_memory_kimi_k31 = {MEMORY(KDA_STATES, INDEX(INDEX_HEAD, indexes))};
const gk_memory gk_memory_glm5_next = {MEMORY(KDA_STATES, POOLED_INDEX(GLM_INDEX_ROW, indexes, POOL))};
const gk_memory gk_memory_qwen4exp = {
    GK_MEMORY_NO_FP8, MEMORY(SSM_STATES(is_recurrent), ROW(STATE, "ple_r", NGRAM_STATE, .when = has_ngram_history),
                             POOLED_INDEX(QWEN_INDEX_ROW, attends, RATIO))};

/* MiniMax expands its choice of blocks to a mask for each KV head. Its indexer has a V cache, which nothing reads. */
SIZE(TWO_FLOATS_A_KV_HEAD, 2 * sizeof(float) * D(KV_HEADS))
const gk_memory gk_memory_minimax_m3 = {
    GK_MEMORY_NO_FP8,
    MEMORY(ROW(KEYS, "idx_k", INDEX_HEAD, .when = minimax_indexes), ROW(VALUES, "idx_v", VALUE_HEAD, .when = minimax_indexes),
           WORK(PAIR_WORK, TWO_FLOATS_A_KV_HEAD, .when = minimax_indexes))};

/* ---- DeepSeek V4. Each layer caches a window, and some also a key for each `ratio` tokens. The state holds the keys
 * and the scores of the tokens that are yet to be compressed. Groups of four overlap, and so hold twice as many rows of
 * twice the length. ---- */

#define COMPRESSED (GK_MEMORY_KEYS_ONLY | GK_MEMORY_OWN_STREAMS | GK_MEMORY_CACHES_MTP | GK_MEMORY_NO_FP8)
PREDICATE(compresses, D(RATIO) > 0)
PREDICATE(overlaps, D(RATIO) == 4)
PREDICATE(is_source, gk_scope_is_listed(at, "attention.kv_source_layers"))
PREDICATE(is_no_source, !is_source(at))
SIZE(PENDING_KEYS, times(D(RATIO) * (overlaps(at) ? 8 : 2), D(HEAD)))
SIZE(PENDING_INDEX, times(D(RATIO) * 8, D(INDEX_HEAD)))
SIZE(KEY_AND_INDEX, D(HEAD) + D(INDEX_HEAD))
CONSTANT(FOUR_MASKS, 4 * sizeof(uint16_t))

#define COMPRESSED_WORK \
    SCORES(compresses, RATIO), \
    WORK(PAIR_INPUT, ONE_FLOAT, .when = compresses, .ratio = RATIO)

const gk_memory gk_memory_deepseek4 = {
    COMPRESSED,
    MEMORY(ROW(KEYS, "compressed_k", K, .when = compresses, .ratio = RATIO), ROW(STATE, "pending", PENDING_KEYS),
           ROW(KEYS, "idx_k", INDEX_HEAD, .when = overlaps, .ratio = RATIO),
           ROW(ROTATION, "idx_k_rot", INDEX_HEAD, .when = overlaps),
           ROW(STATE, "idx_pending", PENDING_INDEX, .when = overlaps), COMPRESSED_WORK)};
const gk_memory gk_memory_deepseek41 = {
    COMPRESSED,
    MEMORY(ROW(KEYS, "compressed_k", KEY_AND_INDEX, .when = compresses, .reuses = is_no_source, .ratio = RATIO),
           ROW(STATE, "pending", PENDING_KEYS, .when = is_source), COMPRESSED_WORK, WORK(PAIR_INPUT, FOUR_MASKS))};

/* ---- Other graphs ---- */

/* An image's embedding has a part for each of several layers, and the graph holds five copies of its input. */
SIZE(STACKED_INPUTS, times(5 * sizeof(float) * KEY("n_deepstack_layers"), D(WIDTH)))

/* Gemma has an embedding for each layer, which it looks up, projects and normalizes before the first. */
SIZE(LAYER_EMBEDDINGS, 3 * sizeof(float) * at->hparams->n_layers * D(LAYER_INPUT))
SIZE(ALTUP_INPUTS, sizeof(float) * (D(LAYERS) * 3 * 256 + D(WIDTH) * 4 * 4)) /* and four copies of four streams */

const gk_memory gk_memory_deepstack = {MEMORY(WORK(TOKEN_INPUT, STACKED_INPUTS))};
const gk_memory gk_memory_gemma3n = {MEMORY(WORK(TOKEN_INPUT, ALTUP_INPUTS))};
const gk_memory gk_memory_gemma4 = {MEMORY(WORK(TOKEN_INPUT, LAYER_EMBEDDINGS), WORK(PAIR_INPUT, ONE_MASK))};
const gk_memory gk_memory_t5 = {GK_MEMORY_NO_FLASH, MEMORY(RELATIVE_BIAS)};
const gk_memory gk_memory_no_flash = {.traits = GK_MEMORY_NO_FLASH};

/* ---- Projectors ---- */

/* The types that take images of many sizes, by the tokens along a side of the image that llama.cpp reserves memory for.
 * A token merges `merge` patches along each side, unless a key says otherwise. */
static const struct {
    uint64_t side, merge;
    const char *const *types;
} reserved[] = {
    {46, 2, NAMES("qwen2vl_merger", "qwen2.5vl_merger", "qwen2.5o", "qwen3vl_merger", "ling3vl", "magevl", "lfm3vl", "mimovl",
                  "glm4v", "glm5v", "exaone4_5", "dots_ocr", "dots3note_v", "kimik25", "kimik31")},
    {32, 2, NAMES("muse-glimmer", "hunyuanvl", "inkling2v")},
    {28, 2, NAMES("paddleocr")},
    {16, 3, NAMES("gemma4v", "deepseek4v", "deepseek41v")},
    {16, 2, NAMES("lfm2", "d1omni_v", "kimivl", "sensenova_u1", "minimax_m3", "youtuvl")},
    {16, 1, NAMES("phi4", "pixtral", "lightonocr")},
};
// clang-format on

uint64_t gk_reserved_patches(const gk_model *projector)
{
    const gk_value *type = gk_model_find_value(projector, "clip.projector_type");
    const gk_value *merge = gk_model_find_value(projector, "clip.vision.spatial_merge_size");
    type = type ? type : gk_model_find_value(projector, "clip.vision.projector_type");
    merge = merge ? merge : gk_model_find_value(projector, "clip.vision.projector.scale_factor");
    uint64_t side = over(gk_value_uint_or(gk_model_find_value(projector, "clip.vision.image_size"), 0),
                         gk_value_uint_or(gk_model_find_value(projector, "clip.vision.patch_size"), 0));
    for (size_t i = 0; i < GK_COUNT_OF(reserved); i++)
        for (const char *const *name = reserved[i].types; *name; name++)
            if (gk_value_is(type, *name))
                side = times(reserved[i].side, gk_value_uint_or(merge, reserved[i].merge));
    return times(side, side);
}
