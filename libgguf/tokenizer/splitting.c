/* Describes how a BPE tokenizer prepares and splits text, in the notation of the table in pretokenizers.c: a line for
 * each step, which for most steps is the pattern that it splits by. */
#include "libgguf/tokenizer/splitting.h"

#include <stdlib.h>
#include <utf8proc.h>

/* Other spellings of parts of patterns, which match the same text. */
static const char *const respellings[][2] = {
    {"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])", GK_SUFFIXES},
    {"'(?:[sSdDmMtT]|[lL][lL]|[vV][eE]|[rR][eE])", GK_SUFFIXES},
    {"'(?i:[sdmt]|ll|ve|re)", GK_SUFFIXES},
    {GK_LEAD "+\\p{L}", GK_LEAD "\\p{L}"},
    {GK_SIGNS "+[\\r\\n]*", GK_SIGNS "[\\r\\n]*"},
    {"|\\s*[\\r\\n]|", "|\\s*[\\r\\n]+|"},
    {"\\p{N}{1}", "\\p{N}"},
};

static void put_text(gk_buffer *out, const char *text)
{
    gk_put_bytes(out, text, strlen(text));
}

/* Escapes line breaks and tabs, and turns \uXXXX outside ASCII into its character. */
static void put_escaped(gk_buffer *out, const char *at)
{
    while (*at) {
        const bool is_code = gk_starts_with(at, "\\u") && strspn(at + 2, "0123456789abcdefABCDEF") >= 4;
        const long code = is_code ? strtol((char[]){at[2], at[3], at[4], at[5], 0}, NULL, 16) : 0;
        size_t length = gk_starts_with(at, "\\\\") ? 2 : 1;
        uint8_t character[4];
        if (code > 0x7f) {
            gk_put_bytes(out, character, (size_t)utf8proc_encode_char((int32_t)code, character));
            length = strlen("\\u0000");
        } else if (strchr("\r\n\t", *at)) {
            put_text(out, *at == '\r' ? "\\r" : *at == '\n' ? "\\n" : "\\t");
        } else {
            gk_put_bytes(out, at, length);
        }
        at += length;
    }
}

static void put_pattern(gk_buffer *out, const char *pattern)
{
    gk_buffer escaped = {0};
    put_escaped(&escaped, pattern ? pattern : "");
    gk_put_bytes(&escaped, "", 1);
    out->status = out->status == GK_OK ? escaped.status : out->status;
    for (const char *at = (const char *)escaped.bytes; out->status == GK_OK && *at;) {
        size_t i = 0;
        while (i < GK_COUNT_OF(respellings) && !gk_skip_prefix(&at, respellings[i][0]))
            i++;
        if (i < GK_COUNT_OF(respellings))
            put_text(out, respellings[i][1]);
        else
            gk_put_bytes(out, at++, 1);
    }
    free(escaped.bytes);
}

static void put_line(gk_buffer *out, const char *prefix, const char *pattern)
{
    put_text(out, out->size ? "\n" : "");
    put_text(out, prefix);
    put_pattern(out, pattern);
}

/* Returns true for a step that has no notation. NFC is left out: llama.cpp does none, but nearly all text has it. */
static bool describe_normalizer(const json_t *step, void *context)
{
    gk_splitting *out = context;
    if (gk_step_is(step, "NFC"))
        return false;
    out->normalizer = out->normalizer ? out->normalizer : step;
    if (gk_step_is(step, "Lowercase")) {
        put_line(&out->lines, "lowercase", NULL);
        return false;
    }
    const json_t *regex = gk_step_pattern(step, "Regex");
    put_line(&out->lines, regex ? "replace matches of " : "replace ",
             json_string_value(regex ? regex : gk_step_pattern(step, "String")));
    put_text(&out->lines, " with ");
    put_pattern(&out->lines, json_string_value(json_object_get(step, "content")));
    return !gk_step_is(step, "Replace");
}

static bool describe_splitter(const json_t *step, void *context)
{
    gk_splitting *out = context;
    const json_t *behavior = json_object_get(step, "behavior");
    if (out->has_bytes)
        put_line(&out->lines, "in bytes:", NULL);
    if (gk_step_is(step, "ByteLevel")) {
        out->has_bytes = true;
        if (!json_is_false(json_object_get(step, "use_regex")))
            put_line(&out->lines, GK_GPT2, NULL);
        return json_is_true(json_object_get(step, "add_prefix_space"));
    }
    if (gk_step_is(step, "Digits")) {
        put_line(&out->lines, "\\p{N}", json_is_true(json_object_get(step, "individual_digits")) ? "" : "+");
        return false;
    }
    if (gk_step_is(step, "Punctuation")) {
        put_line(&out->lines, GK_PUNCTUATION, gk_json_is(behavior, "Contiguous") ? "+" : "");
        return !gk_json_is(behavior, "Contiguous") && !gk_json_is(behavior, "Isolated");
    }
    if (gk_step_is(step, "Whitespace") || gk_step_is(step, "WhitespaceSplit")) {
        put_line(&out->lines, "keep ", gk_step_is(step, "Whitespace") ? "\\w+|[^\\w\\s]+" : "\\S+");
        return false;
    }
    const bool is_inverted = json_is_true(json_object_get(step, "invert"));
    const bool drops = gk_json_is(behavior, "Removed") && is_inverted;
    const bool starts = gk_json_is(behavior, "MergedWithNext") && !is_inverted;
    out->drops_misses = out->drops_misses || drops;
    const char *pattern = json_string_value(gk_step_pattern(step, "Regex"));
    put_line(&out->lines, starts ? "start at " : "", pattern);
    return !gk_step_is(step, "Split") || !pattern || !(drops || starts || gk_json_is(behavior, "Isolated"));
}

gk_status gk_splitting_of_steps(const json_t *pipeline, gk_splitting *out, gk_error *err)
{
    *out = (gk_splitting){0};
    out->is_unknown = gk_step_first(json_object_get(pipeline, "normalizer"), describe_normalizer, out) ||
                      gk_step_first(json_object_get(pipeline, "pre_tokenizer"), describe_splitter, out);
    gk_put_bytes(&out->lines, "", 1);
    return gk_buffer_check(&out->lines, err);
}

gk_status gk_splitting_of_pattern(const char *pattern, gk_splitting *out, gk_error *err)
{
    *out = (gk_splitting){.has_bytes = true, .drops_misses = true};
    put_pattern(&out->lines, pattern);
    gk_put_bytes(&out->lines, "", 1);
    return gk_buffer_check(&out->lines, err);
}
