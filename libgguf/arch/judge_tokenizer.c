/* The tokenizer's keys. The facts are llama.cpp's, from src/llama-vocab.cpp at commit f5e6915. */
#include "libgguf/arch/judge.h"
#include "libgguf/checked.h"
#include "libgguf/cursor.h"
#include "libgguf/keys.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#define KEY(name) "tokenizer.ggml." name

// clang-format off
static const char *const tokenizers[] = {
    "bert", "gemma4", "gpt2", "hybriddna", "llama", "plamo2", "plamo3", "rwkv", "t5", "test", "whitespace",
};

/* The tokenizers that need merges and read tokenizer.ggml.pre. gemma4 has merges, and a pre-tokenizer of its own. */
static const char *const byte_pair_tokenizers[] = {"gpt2", "hybriddna", "whitespace"};

static const char *const pre_tokenizers[] = {
    "a.x-4.0", "afmoe", "bailingmoe", "bailingmoe2", "bloom", "chameleon", "chatglm-bpe", "codeshell", "cohere2moe",
    "command-r", "dbrx", "deepseek-coder", "deepseek-llm", "deepseek-r1-qwen", "deepseek-v3", "default", "domyn-edge",
    "domyn-small", "exaone", "exaone-moe", "exaone4", "f2llmv2", "falcon", "falcon-h1", "falcon3", "flint", "gemma4",
    "gigachat", "glm4", "glm5", "gpt-2", "gpt-4o", "gpt3-finnish", "granite-docling", "granite-embed-multi-311m",
    "granite-embed-multi-97m", "grok-2", "hunyuan", "hunyuan-dense", "hy_v4", "inkling2", "jais", "jais-2", "jina-de",
    "jina-es", "jina-v1-en", "jina-v2-code", "jina-v2-de", "jina-v2-es", "jina-v5-nano", "joyai-llm", "k2-horizon",
    "kanana2", "kimi-k2", "kormo", "laguna", "lfm2", "llada-moe", "llama-bpe", "llama-v3", "llama3", "llama4",
    "megrez", "mellum", "mellum2", "midm-2.0", "minerva-7b", "minicpm5", "minimax-m2", "mmbert", "modern-bert", "mpt",
    "nemotron-3.5-embed", "olmo", "phi-2", "pixtral", "poro-chat", "qwen2", "qwen35", "refact", "roberta-bpe",
    "sarvam-moe", "seed-coder", "smaug-bpe", "smollm", "solar-open", "soprano", "spark2_5", "stablelm2", "starcoder",
    "superbpe", "talkie", "tekken", "tekken-num3", "tiny_aya", "trillion", "ufakzeka", "viking", "whitespace",
    "youtu", "zonos3",
};
// clang-format on

static const char *const special_ids[] = {
    KEY("bos_token_id"),     KEY("eos_token_id"),       KEY("eot_token_id"),     KEY("eom_token_id"),
    KEY("unknown_token_id"), KEY("seperator_token_id"), KEY("padding_token_id"), KEY("mask_token_id"),
    KEY("fim_pre_token_id"), KEY("fim_suf_token_id"),   KEY("fim_mid_token_id"), KEY("fim_pad_token_id"),
    KEY("fim_rep_token_id"), KEY("fim_sep_token_id"),   KEY("prefix_token_id"),  KEY("suffix_token_id"),
    KEY("middle_token_id"),
};

static const char *const switches[] = {
    KEY("add_bos_token"),
    KEY("add_eos_token"),
    KEY("add_sep_token"),
    KEY("add_space_prefix"),
    KEY("remove_extra_whitespaces"),
    KEY("dna_auto_tags"),
    KEY("normalizer.nfc"),
    KEY("normalizer.lowercase"),
    KEY("normalizer.strip_accents"),
};

/* The map starts with the size of its trie. The trie follows, and then the replacement texts. */
static void judge_character_map(gk_judge *judge)
{
    gk_array map;
    if (!gk_value_array(gk_judge_key(judge, KEY("precompiled_charsmap"), GK_KIND_BYTES, false), &map))
        return;
    gk_cursor cursor = {.bytes = map.bytes, .size = map.n_bytes};
    const uint64_t trie_end = sizeof(uint32_t) + (uint64_t)gk_cursor_u32(&cursor);
    if (map.count <= trie_end)
        gk_report(judge->findings, GK_RULE_ARRAY_LENGTH, gk_judge_at_key(judge, KEY("precompiled_charsmap")),
                  "its length is %zu, but it needs more than %" PRIu64 " bytes", map.count, trie_end);
}

static void judge_method(gk_judge *judge, const gk_value *tokenizer, const gk_value *pre)
{
    gk_string name = {0};
    if (gk_value_string(tokenizer, &name) && !gk_value_is_one_of(tokenizer, tokenizers, GK_COUNT_OF(tokenizers)))
        gk_report(judge->findings, GK_RULE_UNKNOWN_TOKENIZER, gk_judge_at_key(judge, KEY("model")),
                  "llama.cpp has no tokenizer '%.*s'", GK_SHOWN(name));
    if (gk_value_is(tokenizer, "t5"))
        judge_character_map(judge);
    const bool is_gemma4 = gk_value_is(tokenizer, "gemma4");
    const bool has_pre = gk_value_is_one_of(tokenizer, byte_pair_tokenizers, GK_COUNT_OF(byte_pair_tokenizers));
    gk_judge_choice(judge, KEY("metaspace.prepend_scheme"),
                    is_gemma4 || has_pre ? "never, first" : "never, first, always", false);
    if (is_gemma4)
        gk_judge_key(judge, KEY("merges"), GK_KIND_STRINGS, true);
    if (!has_pre)
        return;

    gk_judge_key(judge, KEY("merges"), GK_KIND_STRINGS, !gk_value_is(pre, "kimi-k2"));
    if (!gk_outline_value(judge->outline, KEY("pre")) || gk_value_is(pre, ""))
        gk_report(judge->findings, GK_RULE_MISSING_PRE_TOKENIZER, gk_judge_at_key(judge, KEY("pre")),
                  "it is missing, so llama.cpp may split text wrongly");
    else if (gk_value_string(pre, &name) && !gk_value_is_one_of(pre, pre_tokenizers, GK_COUNT_OF(pre_tokenizers)))
        gk_report(judge->findings, GK_RULE_UNKNOWN_TOKENIZER, gk_judge_at_key(judge, KEY("pre")),
                  "llama.cpp has no pre-tokenizer '%.*s'", GK_SHOWN(name));
}

/* An array with an item for each token. llama.cpp checks only that it is long enough. */
static void judge_column(gk_judge *judge, const char *key, gk_key_kind kind, size_t n_tokens)
{
    gk_array array;
    if (gk_value_array(gk_judge_key(judge, key, kind, false), &array) && array.count != n_tokens)
        gk_report(judge->findings, array.count < n_tokens ? GK_RULE_ARRAY_LENGTH : GK_RULE_TOKENIZER_ARRAY,
                  gk_judge_at_key(judge, key), "its length is %zu, but there are %zu tokens", array.count, n_tokens);
}

static void judge_special_ids(gk_judge *judge, size_t n_tokens)
{
    for (size_t i = 0; i < GK_COUNT_OF(special_ids); i++) {
        uint64_t id;
        if (!gk_value_uint(gk_judge_key(judge, special_ids[i], GK_KIND_U32, false), &id) || id < n_tokens)
            continue;
        /* Converters have written -1 for a token that the model does not have. */
        if (id != UINT32_MAX || strcmp(special_ids[i], KEY("eos_token_id")) == 0)
            gk_report(judge->findings, GK_RULE_SPECIAL_TOKEN, gk_judge_at_key(judge, special_ids[i]),
                      "it is %" PRIu64 ", but there are only %zu tokens", id, n_tokens);
    }
}

/* ---- Duplicates ---- */

/* llama.cpp ends a token at a NUL, and gives an empty one a name of its own. */
static gk_string next_token(gk_cursor *cursor)
{
    gk_string text = gk_cursor_string(cursor);
    text.length = strnlen(text.data, text.length);
    return text;
}

/* Each bucket has two bits, for one token and for more. That keeps a large vocabulary's in the processor's cache. */
typedef struct crowds {
    uint8_t *bits;
    size_t n_bytes; /* a power of two */
} crowds;

static uint8_t *bucket_of(crowds all, gk_string text, unsigned *one)
{
    const uint64_t hash = XXH3_64bits(text.data, text.length);
    *one = 1U << (2 * (hash >> 62));
    return &all.bits[hash & (all.n_bytes - 1)];
}

/* Only the few tokens that share a bucket go into the table of names. */
static gk_status find_duplicates(gk_judge *judge, gk_array tokens, crowds all, gk_names *seen, gk_error *err)
{
    unsigned one;
    gk_cursor cursor = {.bytes = tokens.bytes, .size = tokens.n_bytes};
    for (size_t id = 0; id < tokens.count; id++) {
        uint8_t *bucket = bucket_of(all, next_token(&cursor), &one);
        *bucket |= one | (*bucket & one) << 1;
    }
    size_t n_repeats = 0, first = 0, second = 0;
    gk_string repeated = {0};
    cursor.at = 0;
    for (size_t id = 0; id < tokens.count; id++) {
        const gk_string text = next_token(&cursor);
        const uint8_t *bucket = bucket_of(all, text, &one);
        if (text.length == 0 || !(*bucket & one << 1))
            continue;
        const size_t earlier = gk_names_find(seen, text.data, text.length);
        if (earlier == GK_NOT_FOUND) {
            GK_TRY(gk_names_put(seen, text.data, text.length, id, err));
        } else if (n_repeats++ == 0) {
            first = earlier;
            second = id;
            repeated = text;
        }
    }
    if (n_repeats > 0)
        gk_report(judge->findings, GK_RULE_DUPLICATE_TOKEN, gk_judge_at_key(judge, KEY("tokens")),
                  "tokens %zu and %zu are both '%.*s' (repeats in all: %zu)", first, second, GK_SHOWN(repeated),
                  n_repeats);
    return GK_OK;
}

static gk_status judge_duplicates(gk_judge *judge, gk_array tokens, gk_error *err)
{
    crowds all = {.n_bytes = 1};
    while (all.n_bytes / 2 < tokens.count) /* a token takes 8 bytes or more, so this is under half the header */
        all.n_bytes *= 2;
    all.bits = calloc(all.n_bytes, 1);
    gk_names seen = {0};
    const gk_status status = all.bits ? find_duplicates(judge, tokens, all, &seen, err) : gk_fail_memory(err);
    gk_names_free(&seen);
    free(all.bits);
    return status;
}

/* ---- Tokens that the model's name calls for ---- */

/* Whether a key's text, up to any NUL, holds one of the parts, which end with NULL. */
static bool holds(const gk_judge *judge, const char *key, const char *const *parts,
                  int (*compare)(const char *, const char *, size_t))
{
    gk_string text;
    if (!gk_value_string(gk_outline_value(judge->outline, key), &text))
        return false;
    text.length = strnlen(text.data, text.length);
    for (; *parts; parts++) {
        for (size_t at = 0; at + strlen(*parts) <= text.length; at++) {
            if (compare(text.data + at, *parts, strlen(*parts)) == 0)
                return true;
        }
    }
    return false;
}

static bool has_token(gk_array tokens, const char *wanted)
{
    gk_cursor cursor = {.bytes = tokens.bytes, .size = tokens.n_bytes};
    for (size_t id = 0; id < tokens.count; id++) {
        const gk_string text = next_token(&cursor);
        if (text.length == strlen(wanted) && memcmp(text.data, wanted, text.length) == 0)
            return true;
    }
    return false;
}

/* llama.cpp knows Jina's and Nomic's tokenizers first, then Phi-3's, then ModernBERT's. It does without the mask token
 * that it looks for in the others. */
static void judge_name(gk_judge *judge, gk_array tokens)
{
    static const char *const masking_pres[] = {"jina-v2-de", "jina-v2-es", "jina-v2-code", "mmbert", NULL};
    static const char *const masking_architectures[] = {"nomic-bert-moe", "jina-bert-v3", NULL};
    static const char *const names[] = {"phi3", "phi-3", NULL};
    static const char *const needed[] = {GK_PHI3_TOKENS};
    if (!holds(judge, "general.name", names, strncasecmp) || holds(judge, KEY("pre"), masking_pres, strncmp) ||
        holds(judge, GK_KEY_ARCHITECTURE, masking_architectures, strncmp))
        return;
    for (size_t i = 0; i < GK_COUNT_OF(needed); i++) {
        if (has_token(tokens, needed[i]))
            continue;
        gk_report(judge->findings, GK_RULE_MODEL_NAME, gk_judge_at_key(judge, "general.name"),
                  "it holds phi3 or phi-3, so llama.cpp needs the token '%s', which is missing ('Phi 3' is safe)",
                  needed[i]);
        return;
    }
}

/* ---- The whole ---- */

static void judge_token_type_count(gk_judge *judge, bool required)
{
    uint64_t count = 0;
    const bool found = gk_value_uint(gk_judge_key(judge, KEY("token_type_count"), GK_KIND_U32, required), &count);
    if (required && found && count == 0)
        gk_report(judge->findings, GK_RULE_BAD_HYPERPARAMETER, gk_judge_at_key(judge, KEY("token_type_count")),
                  "it is 0");
    judge->sizes_unsure |= required && count == 0;
}

gk_status gk_judge_tokenizer(gk_judge *judge, gk_error *err)
{
    const bool is_known = gk_arch_is_known(judge->hparams.arch);
    const bool has_tensors = gk_outline_tensor(judge->outline, 0) != NULL;
    const gk_value *tokenizer = gk_judge_key(judge, KEY("model"), GK_KIND_STRING, is_known);
    const gk_value *pre = gk_judge_key(judge, KEY("pre"), GK_KIND_STRING, false);
    judge_token_type_count(judge, has_tensors && (judge->hparams.arch->traits & GK_ARCH_TOKEN_TYPES));
    if (gk_tokenizer_is_none(tokenizer)) {
        gk_judge_arch_key(judge, "vocab_size", GK_KIND_U32, is_known && has_tensors);
        return GK_OK;
    }
    judge_method(judge, tokenizer, pre);
    for (size_t i = 0; i < GK_COUNT_OF(switches); i++)
        gk_judge_key(judge, switches[i], GK_KIND_BOOL, false);

    gk_array tokens;
    if (!gk_value_array(gk_judge_key(judge, KEY("tokens"), GK_KIND_STRINGS, is_known), &tokens)) {
        judge->sizes_unsure = true;
        return GK_OK;
    }
    judge_column(judge, KEY("scores"), GK_KIND_SCORES, tokens.count);
    judge_column(judge, KEY("token_type"), GK_KIND_I32S, tokens.count);
    gk_judge_key(judge, KEY("suppress_tokens"), GK_KIND_I32S, false);
    judge_special_ids(judge, tokens.count);
    judge_name(judge, tokens);
    return judge_duplicates(judge, tokens, err);
}
