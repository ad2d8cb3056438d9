/* How byte-level BPE splits text. llama.cpp has the patterns built in, and a GGUF only names them. */
#include "libgguf/tokenizer/job.h"

#include <stdlib.h>

#define ADVICE "; if one of llama.cpp's does the same, name it with `pre_tokenizer`"

/* The patterns, as the models' own tokenizer.json files spell them. */
#define GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define DIGIT "\\p{N}"
#define SUFFIXES "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SIGNS " ?[^\\s\\p{L}\\p{N}]+"
#define BLANKS "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CL100K(digits) SUFFIXES "|" LEAD "\\p{L}+|" digits "|" SIGNS "[\\r\\n]*|" BLANKS
#define CASED(suffix, digits)                                                                                          \
    LEAD UPPER "*" LOWER "+" suffix "|" LEAD UPPER "+" LOWER "*" suffix "|" digits "|" SIGNS "[\\r\\n/]*|" BLANKS

typedef struct method {
    const char *name;     /* tokenizer.ggml.pre */
    bool ignores_merges;  /* for a word that is a token itself */
    const char *patterns; /* each splits what the last one left; one a line */
} method;

/* What a name stands for is from src/llama-vocab.cpp in llama.cpp. */
static const method methods[] = {
    {"gpt-2", false, GPT2},
    {"smollm", false, DIGIT "\n" GPT2},
    {"llama-bpe", true, CL100K("\\p{N}{1,3}")},
    {"dbrx", false, CL100K("\\p{N}{1,3}")}, /* Phi-4's too */
    {"qwen2", false, CL100K(DIGIT)},
    {"qwen35", false, SUFFIXES "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" BLANKS},
    {"tekken", true, CASED("", DIGIT)},
    {"gpt-4o", false, CASED(SUFFIXES "?", "\\p{N}{1,3}")}, /* Phi-4-mini's too */
    {"seed-coder", false, SUFFIXES "|" LEAD "\\p{L}+|\\p{N}{1}| ?[^\\s\\p{L}\\p{N}\\r\\n]+|" BLANKS},
    {"deepseek-coder", false, "[\\r\\n]\n\\s?\\p{L}+\n\\s?\\p{P}+\n[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+\n" DIGIT},
    {"deepseek-v3", false,
     "\\p{N}{1,3}\n[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+\n"
     "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
     " ?[\\p{P}\\p{S}]+[\\r\\n]*|" BLANKS},
};

/* vocab.json comes with no pattern: transformers takes it from the tokenizer's class, or else from the model's. */
static const struct {
    const char *class_name;
    const char *method;
} classes[] = {
    {"GPT2Tokenizer", "gpt-2"},
    {"Qwen2Tokenizer", "qwen2"},
};

/* Ends the pattern with a newline, and so escapes those within it, as only some files do. */
static void put_pattern(gk_buffer *patterns, gk_string pattern)
{
    for (size_t i = 0; i < pattern.length; i++) {
        if (pattern.data[i] == '\r' || pattern.data[i] == '\n')
            gk_put_bytes(patterns, pattern.data[i] == '\r' ? "\\r" : "\\n", 2);
        else
            gk_put_bytes(patterns, pattern.data + i, 1);
    }
    gk_put_bytes(patterns, "\n", 1);
}

typedef struct description {
    gk_buffer patterns;
    bool has_bytes;    /* the text has become byte-level, so no pattern of llama.cpp's can follow */
    bool drops_misses; /* what a pattern does not match is lost */
} description;

/* Adds a step's pattern to the description, or returns true for a step that is not one. */
static bool cannot_describe(const json_t *step, void *context)
{
    description *so_far = context;
    if (so_far->has_bytes)
        return true;
    if (gk_step_is(step, "ByteLevel")) {
        so_far->has_bytes = true;
        if (!json_is_false(json_object_get(step, "use_regex")))
            put_pattern(&so_far->patterns, gk_text_of(GPT2));
        return json_is_true(json_object_get(step, "add_prefix_space"));
    }
    if (gk_step_is(step, "Digits")) {
        put_pattern(&so_far->patterns, gk_text_of(DIGIT));
        return !json_is_true(json_object_get(step, "individual_digits"));
    }
    const json_t *behavior = json_object_get(step, "behavior");
    const bool drops = gk_json_is(behavior, "Removed") && json_is_true(json_object_get(step, "invert"));
    so_far->drops_misses = so_far->drops_misses || drops;
    put_pattern(&so_far->patterns, gk_json_text(gk_step_pattern(step, "Regex")));
    return !gk_step_is(step, "Split") || !(drops || gk_json_is(behavior, "Isolated"));
}

/* Among the methods that split alike, this prefers the one that also treats merges alike. */
static const method *find_method(const description *wanted, bool ignores_merges)
{
    if (!wanted->has_bytes || wanted->patterns.size == 0)
        return NULL;
    const gk_string patterns = {(const char *)wanted->patterns.bytes, wanted->patterns.size - 1};
    const method *found = NULL;
    for (const method *row = methods; row < methods + GK_COUNT_OF(methods); row++) {
        const bool matches_everything = !strchr(row->patterns, '\n'); /* as each that stands alone does */
        if (gk_same_text(patterns, gk_text_of(row->patterns)) && (matches_everything || !wanted->drops_misses) &&
            (!found || row->ignores_merges == ignores_merges))
            found = row;
    }
    return found;
}

/* llama.cpp does no NFC either, but nearly all text has that form already. */
static bool changes_text(const json_t *step, void *context)
{
    (void)context;
    return !gk_step_is(step, "NFC");
}

static gk_status name_by_steps(const gk_tokenizer_job *job, const char **name)
{
    const json_t *normalizer = gk_step_first(json_object_get(job->pipeline, "normalizer"), changes_text, NULL);
    if (normalizer)
        return gk_step_refuse(job, "normalizer", normalizer,
                              "; to convert without it, name the pre-tokenizer with `pre_tokenizer`");

    const json_t *steps = json_object_get(job->pipeline, "pre_tokenizer");
    const bool ignores = json_is_true(json_object_get(json_object_get(job->pipeline, "model"), "ignore_merges"));
    description wanted = {0};
    const bool is_described = !gk_step_first(steps, cannot_describe, &wanted);
    const gk_status status = gk_buffer_check(&wanted.patterns, job->err);
    const method *found = is_described && status == GK_OK ? find_method(&wanted, ignores) : NULL;
    free(wanted.patterns.bytes);
    GK_TRY(status);
    if (!found)
        return gk_step_refuse(job, "pre-tokenizer", steps, ADVICE);
    *name = found->name;
    if (found->ignores_merges == ignores)
        return GK_OK;
    return gk_folder_warn(job->folder, GK_TOKENIZER_JSON,
                          "ignore_merges is %s, but not in llama.cpp's '%s': a word that is a token, and that its "
                          "merges do not reach, gets other ids",
                          ignores ? "true" : "false", found->name);
}

static gk_status name_by_class(const gk_tokenizer_job *job, const char **name)
{
    const char *class_name = json_string_value(json_object_get(job->settings, "tokenizer_class"));
    if (!class_name && !(class_name = job->request->default_class))
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, job->vocab_file,
                                 "unknown pre-tokenizer, since no file names the tokenizer's class" ADVICE);
    for (size_t i = 0; i < GK_COUNT_OF(classes); i++) {
        if (strncmp(class_name, classes[i].class_name, strlen(classes[i].class_name)) == 0) {
            *name = classes[i].method;
            return GK_OK;
        }
    }
    return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, job->vocab_file,
                             "unknown pre-tokenizer, of the tokenizer class '%s'" ADVICE, class_name);
}

gk_status gk_tokenizer_write_splitting(const gk_tokenizer_job *job)
{
    const char *name = job->request->pre_tokenizer;
    if (!name)
        GK_TRY(job->pipeline ? name_by_steps(job, &name) : name_by_class(job, &name));
    if (!job->pipeline && json_is_true(json_object_get(job->settings, "add_prefix_space")))
        gk_folder_warn(job->folder, GK_TOKENIZER_CONFIG, "llama.cpp has no add_prefix_space for byte-level BPE");
    GK_TRY(gk_writer_set_string(job->writer, "tokenizer.ggml.model", "gpt2", job->err));
    return gk_writer_set_string(job->writer, "tokenizer.ggml.pre", name, job->err);
}
