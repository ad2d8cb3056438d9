/* How BPE splits text. llama.cpp has the patterns built in, and a GGUF only names them. */
#include "libgguf/tokenizer/splitting.h"

#include <stdlib.h>

#define ADVICE "; if one of llama.cpp's does the same, name it with `pre_tokenizer`"

// clang-format off
#define THEN "\n"
#define DIGIT "\\p{N}"
#define TRIPLES "\\p{N}{1,3}"
#define BLANKS "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define REST GK_SIGNS "[\\r\\n]*|" BLANKS
#define CL100K(digits) GK_SUFFIXES "|" GK_LEAD "\\p{L}+|" digits "|" REST
#define QWEN35 GK_SUFFIXES "|" GK_LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" BLANKS
#define UPPER(but) "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}" but "]"
#define LOWER(but) "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}" but "]"
#define WORDS(but, suffix) \
    GK_LEAD UPPER(but) "*" LOWER(but) "+" suffix "|" GK_LEAD UPPER(but) "+" LOWER(but) "*" suffix "|"
#define CASED(suffix, digits) WORDS("", suffix) digits "|" GK_SIGNS "[\\r\\n/]*|" BLANKS
#define O200K CASED(GK_SUFFIXES "?", TRIPLES)
#define TEKKEN CASED("", DIGIT)
#define KIMI "[\\p{Han}]+|" WORDS("&&[^\\p{Han}]", GK_SUFFIXES "?") TRIPLES "|" REST
#define KANA "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
#define ASIAN "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
#define SYMBOLS " ?[\\p{P}\\p{S}]+"
#define V3_WORDS "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
#define V3 TRIPLES THEN KANA THEN V3_WORDS SYMBOLS "[\\r\\n]*|" BLANKS
#define BLOOM " ?[^(\\s|[.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c])]+"
#define AYA "\\d{1,3}(?=(?:\\d{3})*\\b)" THEN O200K
#define RUN(n) "\\s{" #n "}(?!\\S)|"
#define CASED_LETTERS \
    "A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376" \
    "\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-" \
    "\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a" \
    "\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4" \
    "\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc" \
    "\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f" \
    "\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b" \
    "\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a" \
    "\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2" \
    "\U000118a0-\U000118df\U0001e900-\U0001e943"

enum {
    WHOLE_WORDS = 1, /* a word that is a token gets that token, whatever the merges do: "ignore_merges" */
    PLAIN = 2,       /* the vocabulary is of characters, and not of bytes */
    LOOSE = 4,       /* llama.cpp splits even ASCII text in other places than these steps do */
};

typedef struct method {
    const char *name;  /* tokenizer.ggml.pre */
    const char *steps; /* in the notation of splitting.c */
    unsigned traits;
    const char *const *owners; /* the model types whose own name this is, where several have these steps */
} method;

/* What a name stands for is from src/llama-vocab.cpp in llama.cpp. The names that are left out have the rules of one
 * here. Among rows with the same steps, those without owners come first. */
static const method methods[] = {
    {"gpt-2", .steps = GK_GPT2},
    {"exaone4", .steps = GK_GPT2, 0, GK_KEYS("exaone4*")},
    {"jais", .steps = GK_GPT2, 0, GK_KEYS("jais")},
    {"mellum", .steps = GK_GPT2, 0, GK_KEYS("mellum")},
    {"modern-bert", .steps = GK_GPT2, 0, GK_KEYS("modernbert")},
    {"mpt", .steps = GK_GPT2, 0, GK_KEYS("mpt")},
    {"olmo", .steps = GK_GPT2, 0, GK_KEYS("olmo", "olmoe", "gpt_neox")},
    {"phi-2", .steps = GK_GPT2, 0, GK_KEYS("phi")},
    {"roberta-bpe", .steps = GK_GPT2, 0, GK_KEYS("roberta")},

    {"smollm", .steps = DIGIT THEN GK_GPT2},
    {"command-r", .steps = DIGIT THEN GK_GPT2, 0, GK_KEYS("cohere*")},
    {"exaone", .steps = DIGIT THEN GK_GPT2, 0, GK_KEYS("exaone")},
    {"mellum2", .steps = DIGIT THEN GK_GPT2, 0, GK_KEYS("mellum")},
    {"refact", .steps = DIGIT THEN GK_GPT2, 0, GK_KEYS("granite*")},
    {"starcoder", .steps = DIGIT THEN GK_GPT2, 0, GK_KEYS("starcoder2", "gpt_bigcode")},

    {"llama-bpe", .steps = CL100K(TRIPLES), WHOLE_WORDS},
    {"dbrx", .steps = CL100K(TRIPLES)},
    {"glm4", .steps = CL100K(TRIPLES), WHOLE_WORDS, GK_KEYS("glm*")},
    {"chatglm-bpe", .steps = CL100K(TRIPLES), 0, GK_KEYS("chatglm")},
    {"lfm2", .steps = CL100K(TRIPLES), WHOLE_WORDS, GK_KEYS("lfm*")},

    {"qwen2", .steps = CL100K(DIGIT)},
    {"bailingmoe", .steps = CL100K(DIGIT), 0, GK_KEYS("bailing*")},
    {"hunyuan", .steps = CL100K(DIGIT), 0, GK_KEYS("hunyuan*")},
    {"solar-open", .steps = CL100K(DIGIT), 0, GK_KEYS("solar_open")},
    {"stablelm2", .steps = CL100K(DIGIT), 0, GK_KEYS("stablelm")},

    {"qwen35", .steps = QWEN35},
    {"minicpm5", .steps = TRIPLES THEN CL100K(DIGIT "+"), WHOLE_WORDS},
    {"laguna", .steps = "start at (?:\\r?\\n)+(?!\\r?\\n)" THEN CL100K(DIGIT), LOOSE},
    {"ufakzeka", .steps = GK_LEAD "\\p{L}+|\\p{N}|" REST},
    {"seed-coder", .steps = GK_SUFFIXES "|" GK_LEAD "\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}\\r\\n]+|" BLANKS},
    {"k2-horizon", .steps = GK_SUFFIXES "|" GK_LEAD "(?:\\p{L}|\\p{M}|\u200c|\u200d)+|" TRIPLES "|" REST},
    {"exaone-moe", .steps = GK_SUFFIXES "|" GK_LEAD "(?:\\p{L}\\p{M}*(?: \\p{L}\\p{M}*)*)+|\\p{N}|"
                            GK_SIGNS "[\\r\\n/]?|" BLANKS},
    {"jais-2", .steps = GK_SUFFIXES "|" GK_LEAD "\\p{L}+|" TRIPLES "|" GK_SIGNS "[\\r\\n]*|\\s*[\\r\\n]+|"
               RUN(512) RUN(256) RUN(128) RUN(64) RUN(32) RUN(16) RUN(8) RUN(4) "\\s{1,2}(?!\\S)|\\s{1}"},

    {"gpt-4o", .steps = O200K},
    {"llama4", .steps = O200K, 0, GK_KEYS("llama4*")},
    {"minimax-m2", .steps = O200K, 0, GK_KEYS("minimax*")},
    {"inkling2", .steps = O200K, WHOLE_WORDS, GK_KEYS("inkling*")},
    {"granite-embed-multi-97m", .steps = O200K, WHOLE_WORDS, GK_KEYS("modernbert")},
    {"tiny_aya", .steps = AYA, LOOSE},
    {"cohere2moe", .steps = AYA, LOOSE, GK_KEYS("cohere2_moe")},
    {"kimi-k2", .steps = KIMI, LOOSE},
    {"youtu", .steps = "\\p{Hangul}+|[\uff01\u2026\u201c\u201d\u2018\u2019\u2014\uff1a\uff1b\uff0c"
              "\u3001-\u303f\ufe30-\ufe4f]+|[\u3105-\u312f]+|" KANA THEN CASED(GK_SUFFIXES "?", DIGIT),
     WHOLE_WORDS | LOOSE},
    {"flint", .steps = TRIPLES THEN KANA THEN WORDS("", GK_SUFFIXES "?") SYMBOLS "[\\r\\n]*|" BLANKS, LOOSE},

    {"tekken", .steps = TEKKEN, WHOLE_WORDS},
    {"tekken-num3", .steps = CASED("", TRIPLES "(?=(?:\\p{N}{3})*(?!\\p{N}))|\\p{N}{1,2}"), WHOLE_WORDS},
    {"nemotron-3.5-embed", .steps = "replace [\u200c with [" THEN "replace <\u200c with <" THEN TEKKEN, WHOLE_WORDS},

    {"deepseek-v3", .steps = V3},
    {"hunyuan-dense", .steps = V3, 0, GK_KEYS("hunyuan*")},
    {"hy_v4", .steps = V3, 0, GK_KEYS("hy_v4")},
    {"spark2_5", .steps = TRIPLES THEN KANA THEN V3_WORDS SYMBOLS "|[\\r\\n]|\\s+(?!\\S)|\\s+" THEN DIGIT},
    {"deepseek-coder", .steps = "[\\r\\n]" THEN "\\s?\\p{L}+" THEN "\\s?\\p{P}+" THEN ASIAN THEN DIGIT},
    {"deepseek-llm", .steps = "[\\r\\n]" THEN "\\s?[" CASED_LETTERS "]+" THEN
                     "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+" THEN "\\s+$" THEN
                     ASIAN THEN DIGIT, LOOSE},
    {"afmoe", .steps = DIGIT "+" THEN "\\p{Nd}{1,510}(?=(?>\\p{Nd}{510})*(?:\\P{Nd}|$))|\\G\\p{Nd}{510}" THEN
              "\\A\\p{Nd}{1,2}(?=\\p{Nd}{3}+\\z)" THEN "\\A\\p{Nd}{3}|\\G\\p{Nd}{3}" THEN
              "(?:[\u4e00-\u9fff\u3040-\u309f\u30a0-\u30ff\u3400-\u4dbf\uf900-\ufaff\uff65-\uff9f\u2f00-\u2fdf]+|"
              "[\u0e00-\u0e7f]+|[\u0e80-\u0eff]+|[\u1780-\u17ff]+|[\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff]+|"
              "[\uac00-\ud7af\u1100-\u11ff]+)" THEN V3_WORDS SYMBOLS "[\\r\\n]*|" BLANKS, LOOSE},

    {"default", .steps = "[\\p{P}\\$\\+<=>\\^~\\|]+" THEN GK_GPT2 THEN DIGIT "+" THEN "[0-9][0-9][0-9]"},
    {"falcon", .steps = GK_PUNCTUATION "+" THEN GK_GPT2 THEN "in bytes:" THEN DIGIT "+" THEN
               "in bytes:" THEN "[0-9][0-9][0-9]", LOOSE},
    {"falcon3", .steps = GK_PUNCTUATION "+" THEN GK_GPT2 THEN "in bytes:" THEN DIGIT, WHOLE_WORDS | LOOSE},
    {"falcon-h1", .steps = GK_PUNCTUATION "+" THEN TEKKEN THEN "in bytes:" THEN "[0-9]", WHOLE_WORDS | LOOSE},
    {"bloom", .steps = BLOOM},
    {"viking", .steps = BLOOM THEN DIGIT},
    {"superbpe", .steps = DIGIT "+" THEN "(?=(\\d{3})+(?!\\d))"},
    {"zonos3", .steps = TRIPLES "| ?[^\\s\\p{L}\\p{N}]{2,}[\\r\\n/]*| +(?!\\S)"},
    {"chameleon", .steps = "<sentinel:[0-9]+>" THEN "(IMGIMG)((A|B|C|D|E|F|G|H|I){1,4})Z" THEN
                  "([\\t\\n]|    |  )" THEN DIGIT THEN GK_PUNCTUATION THEN GK_GPT2},

    {"soprano", .steps = "lowercase" THEN "replace matches of \\s+ with  " THEN DIGIT THEN "\\s+|\\w+|[^\\w\\s]+",
     PLAIN},
    {"whitespace", .steps = "keep \\S+", PLAIN},
    {"whitespace", .steps = "lowercase" THEN "keep \\S+", PLAIN},
    {"whitespace", .steps = "keep \\w+|[^\\w\\s]+", PLAIN | LOOSE},
    {"whitespace", .steps = "lowercase" THEN "keep \\w+|[^\\w\\s]+", PLAIN | LOOSE},
};

/* vocab.json and tiktoken's files come with no pattern: it lies in the code of the tokenizer's class. */
static const struct {
    const char *class_name;
    const char *pattern;
} classes[] = {
    {"GPT2Tokenizer", GK_GPT2},
    {"RobertaTokenizer", GK_GPT2},
    {"Qwen2Tokenizer", CL100K(DIGIT)},
    {"Qwen3_5Tokenizer", QWEN35},
    {"tokenization_chatglm.ChatGLM4Tokenizer", CL100K(TRIPLES)},
    {"tokenization_kimi.TikTokenTokenizer", KIMI},
    {"tokenization_moonshot.TikTokenTokenizer", KIMI},
};
// clang-format on

/* The first method with these steps that has the wanted one of `traits`, or the model type's own if there is one. */
static const method *find_method(const gk_tokenizer_job *job, const gk_splitting *wanted, unsigned traits,
                                 unsigned wanted_traits)
{
    const char *steps = gk_splitting_text(wanted);
    const bool matches_everything = !strchr(steps, '\n') && gk_ends_with(steps, "|\\s+");
    if (wanted->is_unknown || (wanted->drops_misses && !matches_everything))
        return NULL;
    const method *found = NULL;
    for (const method *row = methods; row < methods + GK_COUNT_OF(methods); row++) {
        if (strcmp(steps, row->steps) != 0 || (row->traits & traits) != wanted_traits ||
            wanted->has_bytes == ((row->traits & PLAIN) != 0))
            continue;
        if (row->owners && gk_key_is_among(job->request->model_type, row->owners))
            return row;
        found = found ? found : row;
    }
    return found;
}

/* Whether words are looked up whole matters only if the merges do not reach every token. If they do, the best known
 * name serves as well as any. */
static gk_status settle_whole_words(const gk_tokenizer_job *job, const gk_splitting *wanted, const method **found)
{
    const bool is_wanted =
        job->is_ranked || json_is_true(json_object_get(json_object_get(job->pipeline, "model"), "ignore_merges"));
    const method *alike = find_method(job, wanted, WHOLE_WORDS, is_wanted ? WHOLE_WORDS : 0);
    if (alike == *found)
        return GK_OK;
    const gk_token *unreached = NULL;
    const bool is_as_common = alike && !alike->owners && !(*found)->owners;
    if (!is_as_common)
        GK_TRY(gk_vocab_find_unreached(&job->vocab, &unreached, job->err));
    if (alike && (is_as_common || unreached))
        *found = alike;
    else if (unreached)
        gk_folder_warn(job->folder, job->vocab_file,
                       "ignore_merges is %s, but not in llama.cpp's '%s': a word that is a token, and that its merges "
                       "do not reach, such as '%.*s', gets other ids",
                       is_wanted ? "true" : "false", (*found)->name, GK_TOKEN_SHOWN(unreached->text));
    return GK_OK;
}

/* Several of Mistral's checkpoints have Tekken's vocabulary, but a tokenizer.json with Llama 3's pattern. */
static bool has_tekkens_vocabulary(const gk_vocab *vocab)
{
    return gk_vocab_find(vocab, gk_text_of("[INST]")) == 3 && gk_vocab_find(vocab, gk_text_of("<SPECIAL_999>")) == 999;
}

static gk_status describe(const gk_tokenizer_job *job, gk_splitting *out)
{
    if (job->tekken) {
        const json_t *pattern = json_object_get(json_object_get(job->tekken, "config"), "pattern");
        return gk_splitting_of_pattern(json_string_value(pattern), out, job->err);
    }
    if (job->pipeline) {
        GK_TRY(gk_splitting_of_steps(job->pipeline, out, job->err));
        if (strcmp(gk_splitting_text(out), CL100K(TRIPLES)) != 0 || !has_tekkens_vocabulary(&job->vocab))
            return GK_OK;
        gk_folder_warn(job->folder, GK_TOKENIZER_JSON,
                       "its pattern is not used, since Mistral trained this vocabulary with that of tekken.json");
        free(out->lines.bytes);
        return gk_splitting_of_pattern(TEKKEN, out, job->err);
    }
    const char *class_name = gk_tokenizer_class(job);
    if (!class_name)
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, job->vocab_file,
                                 "unknown pre-tokenizer, since no file names the tokenizer's class" ADVICE);
    for (size_t i = 0; i < GK_COUNT_OF(classes); i++)
        if (gk_starts_with(class_name, classes[i].class_name))
            return gk_splitting_of_pattern(classes[i].pattern, out, job->err);
    return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, job->vocab_file,
                             "unknown pre-tokenizer, of the tokenizer class '%s'" ADVICE, class_name);
}

static gk_status refuse(const gk_tokenizer_job *job, const gk_splitting *wanted)
{
    if (wanted->normalizer)
        return gk_step_refuse(job, "normalizer", wanted->normalizer,
                              "; to convert without it, name the pre-tokenizer with `pre_tokenizer`");
    if (job->pipeline)
        return gk_step_refuse(job, "pre-tokenizer", json_object_get(job->pipeline, "pre_tokenizer"), ADVICE);
    return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, job->vocab_file,
                             "unknown pre-tokenizer, with the pattern %s" ADVICE, gk_splitting_text(wanted));
}

static gk_status recognize(const gk_tokenizer_job *job, gk_splitting *wanted, const char **name)
{
    GK_TRY(describe(job, wanted));
    const method *found = find_method(job, wanted, 0, 0);
    if (!found)
        return refuse(job, wanted);
    GK_TRY(settle_whole_words(job, wanted, &found));
    if (found->traits & LOOSE)
        gk_folder_warn(job->folder, job->vocab_file,
                       "llama.cpp's '%s' only approximates this pre-tokenizer, so some text may get other ids",
                       found->name);
    *name = found->name;
    return GK_OK;
}

gk_status gk_tokenizer_find_plain(gk_tokenizer_job *job)
{
    gk_splitting wanted;
    const gk_status status = gk_splitting_of_steps(job->pipeline, &wanted, job->err);
    const char *chosen = job->request->pre_tokenizer;
    if (chosen ? gk_key_is_among(chosen, GK_KEYS("soprano", "whitespace"))
               : status == GK_OK && find_method(job, &wanted, PLAIN, PLAIN))
        job->kind = GK_VOCAB_PLAIN;
    free(wanted.lines.bytes);
    return status;
}

gk_status gk_tokenizer_write_splitting(gk_tokenizer_job *job)
{
    const char *chosen = job->request->pre_tokenizer;
    const char *name = chosen ? chosen : "";
    gk_splitting wanted = {0};
    const gk_status status = chosen ? GK_OK : recognize(job, &wanted, &name);
    free(wanted.lines.bytes);
    GK_TRY(status);
    if (!job->pipeline && json_is_true(json_object_get(job->settings, "add_prefix_space")))
        gk_folder_warn(job->folder, GK_TOKENIZER_CONFIG, "llama.cpp has no add_prefix_space for byte-level BPE");
    GK_TRY(gk_tokenizer_write_names(job, strcmp(name, "whitespace") == 0 ? name : "gpt2", name));
    if (job->kind == GK_VOCAB_PLAIN && gk_step_find(json_object_get(job->pipeline, "normalizer"), "Lowercase"))
        return gk_tokenizer_write_switch(job, "tokenizer.ggml.normalizer.lowercase", true);
    return GK_OK;
}
