/* Checks the tokenizer's keys. The facts are llama.cpp's, from src/llama-vocab.cpp at commit f5e6915. */
#include "libgguf/check/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define KEY GK_TOKENIZER_KEY

typedef struct tokenizer {
    const char *name;
    gk_spelling spelling;
    bool is_bpe;       /* it needs merges */
    bool reads_pre;    /* it reads tokenizer.ggml.pre, which may change the spelling */
    bool builds_pairs; /* it reaches an ordinary token only by joining two shorter ones */
} tokenizer;

static const tokenizer tokenizers[] = {
    {"bert", .spelling = GK_SPELLING_MARKED},
    {"gemma4", GK_SPELLING_MARKED, .is_bpe = true, .builds_pairs = true},
    {"gpt2", GK_SPELLING_BYTES, .is_bpe = true, .reads_pre = true, .builds_pairs = true},
    {"hybriddna", GK_SPELLING_BYTES, .is_bpe = true, .reads_pre = true, .builds_pairs = true},
    {"llama", GK_SPELLING_MARKED_WITH_BYTES, .builds_pairs = true},
    {"plamo2", .spelling = GK_SPELLING_OTHER},
    {"plamo3", .spelling = GK_SPELLING_OTHER},
    {"rwkv", .spelling = GK_SPELLING_OTHER},
    {"t5", .spelling = GK_SPELLING_MARKED},
    {"test", .spelling = GK_SPELLING_OTHER},
    {"whitespace", GK_SPELLING_OTHER, .is_bpe = true, .reads_pre = true},
};

/* The pre-tokenizers that do not spell text byte by byte. */
static const char *const marking_pres[] = {"domyn-small", "gemma4", "granite-embed-multi-311m", "mmbert", "sarvam-moe"};
static const char *const plain_pres[] = {"soprano", "whitespace"};

// clang-format off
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
    KEY("clean_spaces"),
    KEY("dna_auto_tags"),
    KEY("normalizer.nfc"),
    KEY("normalizer.lowercase"),
    KEY("normalizer.strip_accents"),
};

/* The map starts with the size of its trie. The trie follows, and then the replacement texts. */
static void check_character_map(gk_model_check *check)
{
    gk_array map;
    if (!gk_value_array(gk_check_key(check, KEY("precompiled_charsmap"), GK_KIND_BYTES, false), &map))
        return;
    gk_cursor cursor = {.bytes = map.bytes, .size = map.n_bytes};
    const uint64_t trie_end = sizeof(uint32_t) + (uint64_t)gk_cursor_u32(&cursor);
    if (map.count <= trie_end)
        GK_REPORT_KEY(check, GK_RULE_ARRAY_LENGTH, KEY("precompiled_charsmap"),
                      "its length is %zu, but it needs more than %" PRIu64 " bytes", map.count, trie_end);
}

static gk_spelling check_pre_tokenizer(gk_model_check *check, const gk_value *pre, gk_spelling usual)
{
    gk_string name;
    if (!gk_outline_value(check->outline, KEY("pre")) || gk_value_is(pre, "")) {
        GK_REPORT_KEY(check, GK_RULE_MISSING_PRE_TOKENIZER, KEY("pre"),
                      "it is missing, so llama.cpp may split text wrongly");
    } else if (gk_value_string(pre, &name) && !gk_value_is_one_of(pre, pre_tokenizers, GK_COUNT_OF(pre_tokenizers))) {
        GK_REPORT_KEY(check, GK_RULE_UNKNOWN_TOKENIZER, KEY("pre"), "llama.cpp has no pre-tokenizer '%.*s'",
                      GK_SHOWN(name));
        return GK_SPELLING_OTHER;
    }
    if (gk_value_is_one_of(pre, marking_pres, GK_COUNT_OF(marking_pres)))
        return GK_SPELLING_MARKED;
    return gk_value_is_one_of(pre, plain_pres, GK_COUNT_OF(plain_pres)) ? GK_SPELLING_OTHER : usual;
}

/* Returns the tokenizer that `model` and `pre` name, or zeros if there is none. Either value may be NULL. */
static tokenizer check_method(gk_model_check *check, const gk_value *model, const gk_value *pre)
{
    tokenizer method = {0};
    for (size_t i = 0; i < GK_COUNT_OF(tokenizers); i++) {
        if (gk_value_is(model, tokenizers[i].name))
            method = tokenizers[i];
    }
    gk_string name;
    if (!method.name && gk_value_string(model, &name))
        GK_REPORT_KEY(check, GK_RULE_UNKNOWN_TOKENIZER, KEY("model"), "llama.cpp has no tokenizer '%.*s'",
                      GK_SHOWN(name));
    if (gk_value_is(model, "t5"))
        check_character_map(check);
    gk_check_choice(check, KEY("metaspace.prepend_scheme"), method.is_bpe ? "never, first" : "never, first, always",
                    false);
    if (method.reads_pre)
        method.spelling = check_pre_tokenizer(check, pre, method.spelling);
    return method;
}

/* Checks and returns an array that has an item for each token. llama.cpp only needs it to be long enough. */
static gk_array check_per_token(gk_model_check *check, const char *key, gk_key_kind kind, size_t n_tokens)
{
    gk_array array = {0};
    if (gk_value_array(gk_check_key(check, key, kind, false), &array) && array.count != n_tokens)
        GK_REPORT_KEY(check, array.count < n_tokens ? GK_RULE_ARRAY_LENGTH : GK_RULE_TOKENIZER_ARRAY, key,
                      "its length is %zu, but there are %zu tokens", array.count, n_tokens);
    return array;
}

static void check_special_ids(gk_model_check *check, size_t n_tokens)
{
    for (size_t i = 0; i < GK_COUNT_OF(special_ids); i++) {
        uint64_t id;
        if (!gk_value_uint(gk_check_key(check, special_ids[i], GK_KIND_U32, false), &id) || id < n_tokens)
            continue;
        /* Converters have written -1 for a token that the model does not have. */
        if (id != UINT32_MAX || strcmp(special_ids[i], KEY("eos_token_id")) == 0)
            GK_REPORT_KEY(check, GK_RULE_SPECIAL_TOKEN, special_ids[i],
                          "it is %" PRIu64 ", but there are only %zu tokens", id, n_tokens);
    }
}

/* Whether a key's text, up to any NUL, contains one of the parts. The list of parts ends with NULL. */
static bool key_contains(const gk_model_check *check, const char *key, const char *const *parts,
                         int (*compare)(const char *, const char *, size_t))
{
    gk_string text;
    if (!gk_value_string(gk_outline_value(check->outline, key), &text))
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

/* llama.cpp needs certain tokens if a model's name suggests Phi-3, unless it has already recognised the tokenizer as
 * Jina's or Nomic's. It looks for a mask token in those and in ModernBERT's, but runs without one. */
static void check_name(gk_model_check *check, const gk_vocabulary *vocabulary)
{
    static const char *const masking_pres[] = {"jina-v2-de", "jina-v2-es", "jina-v2-code", "mmbert", NULL};
    static const char *const names[] = {"phi3", "phi-3", NULL};
    static const char *const needed[] = {GK_PHI3_TOKENS};
    if (!key_contains(check, "general.name", names, strncasecmp) ||
        key_contains(check, KEY("pre"), masking_pres, strncmp) || (check->hparams.arch->traits & GK_ARCH_MASK_TOKEN))
        return;
    for (size_t i = 0; i < GK_COUNT_OF(needed); i++) {
        if (gk_vocabulary_has(vocabulary, (gk_string){needed[i], strlen(needed[i])}))
            continue;
        GK_REPORT_KEY(check, GK_RULE_MODEL_NAME, "general.name",
                      "it holds phi3 or phi-3, so llama.cpp needs the token '%s', which is missing ('Phi 3' is safe)",
                      needed[i]);
        return;
    }
}

static void check_token_type_count(gk_model_check *check, bool required)
{
    uint64_t count = 0;
    const bool found = gk_value_uint(gk_check_key(check, KEY("token_type_count"), GK_KIND_U32, required), &count);
    if (required && found && count == 0)
        GK_REPORT_KEY(check, GK_RULE_BAD_HYPERPARAMETER, KEY("token_type_count"), "it is 0");
    check->shapes_unknown |= required && count == 0;
}

gk_status gk_check_tokenizer(gk_model_check *check, gk_error *err)
{
    const bool is_known = check->hparams.arch->layer != NULL;
    const bool has_tensors = gk_outline_tensor(check->outline, 0) != NULL;
    const gk_value *model = gk_check_key(check, KEY("model"), GK_KIND_STRING, is_known);
    const gk_value *pre = gk_check_key(check, KEY("pre"), GK_KIND_STRING, false);
    gk_check_templates(check);
    check_token_type_count(check, has_tensors && check->hparams.has_token_types);
    if (gk_tokenizer_is_none(model)) {
        gk_check_arch_key(check, "vocab_size", GK_KIND_U32, is_known && has_tensors);
        return GK_OK;
    }
    const tokenizer method = check_method(check, model, pre);
    const bool needs_merges = method.is_bpe && !(method.reads_pre && gk_value_is(pre, "kimi-k2"));
    const gk_value *merges = method.is_bpe ? gk_check_key(check, KEY("merges"), GK_KIND_STRINGS, needs_merges) : NULL;
    for (size_t i = 0; i < GK_COUNT_OF(switches); i++)
        gk_check_key(check, switches[i], GK_KIND_BOOL, false);

    gk_array tokens;
    if (!gk_value_array(gk_check_key(check, KEY("tokens"), GK_KIND_STRINGS, is_known), &tokens)) {
        check->shapes_unknown = true;
        return GK_OK;
    }
    check_per_token(check, KEY("scores"), GK_KIND_SCORES, tokens.count);
    const gk_array types = check_per_token(check, KEY("token_type"), GK_KIND_I32S, tokens.count);
    gk_check_key(check, KEY("suppress_tokens"), GK_KIND_I32S, false);
    check_special_ids(check, tokens.count);

    gk_vocabulary vocabulary = {.tokens = tokens, .types = types};
    GK_TRY(gk_vocabulary_index(&vocabulary, err));
    check_name(check, &vocabulary);
    gk_check_vocabulary(check, &vocabulary, method.spelling, needs_merges ? merges : NULL);
    const gk_status status = method.builds_pairs ? gk_check_markers(check, &vocabulary, err) : GK_OK;
    free(vocabulary.slots);
    return status;
}
