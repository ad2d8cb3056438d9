/* Checks that the chat templates parse, and that the vocabulary keeps their markers whole. */
#include "libgguf/check/model.h"
#include "libgguf/template/syntax.h"

#define TEMPLATE "tokenizer.chat_template"
#define TOOL_TEMPLATE TEMPLATE ".tool_use"

enum {
    LONGEST_MARKER = 64,
};

/* llama.cpp makes these tokens special as it loads them, whatever type the file gives them. */
// clang-format off
static const char *const always_special[] = {
    "</s>", "<EOT>", "<end_of_turn>", "<end_of_utterance>", "<eos>", "<turn|>", "<|call|>", "<|calls|>", "<|channel|>",
    "<|constrain|>", "<|end_of_text|>", "<|endoftext|>", "<|end|>", "<|eom_id|>", "<|eot_id|>", "<|eot|>", "<|flush|>",
    "<|ifm|im_end|>", "<|im_end|>", "<|message|>", "<|return|>", "<|start|>", "<|tool_response>",
    "<\uff5cend\u2581of\u2581sentence\uff5c>", "[EOS]", "[EOT]",
};
// clang-format on

/* Returns the next key from *position that holds a template, or NULL, and moves *position past it. */
static const gk_key *next_template(const gk_outline *outline, size_t *position)
{
    const gk_key *key;
    while ((key = gk_outline_key(outline, (*position)++))) {
        if (key->value.bytes && (gk_key_is(key, TEMPLATE) || strncmp(key->name, TEMPLATE ".", sizeof TEMPLATE) == 0))
            break;
    }
    return key;
}

void gk_check_templates(gk_model_check *check)
{
    /* llama.cpp stops if its main template does not parse. It ignores any other template that does not. */
    const gk_value *plain = gk_outline_value(check->outline, TEMPLATE);
    const char *main_key = !plain || gk_value_is(plain, "") || gk_value_is(plain, "chatml") ? TOOL_TEMPLATE : TEMPLATE;
    const gk_key *key;
    for (size_t position = 0; (key = next_template(check->outline, &position));) {
        gk_string source;
        gk_error fault;
        if (gk_value_string(gk_check_key(check, key->name, GK_KIND_STRING, false), &source) &&
            gk_template_check(source, &fault) != GK_OK)
            GK_REPORT_KEY(check, gk_key_is(key, main_key) ? GK_RULE_CHAT_TEMPLATE : GK_RULE_NAMED_TEMPLATE, key->name,
                          "the template does not parse: %s", fault.message);
    }
}

/* Collects each short text in angle or square brackets, such as <|im_start|> and [INST]. */
static gk_status collect_markers(gk_string source, gk_names *markers, gk_error *err)
{
    const char *angle = NULL, *square = NULL;
    for (const char *c = source.data; c < source.data + source.length; c++) {
        const char **start = *c == '<' || *c == '>' ? &angle : &square;
        if (*c == '<' || *c == '[') {
            *start = c;
        } else if ((*c == '>' || *c == ']') && *start) {
            if (c - *start < LONGEST_MARKER)
                GK_TRY(gk_names_put(markers, *start, (size_t)(c - *start) + 1, 0, err));
            *start = NULL;
        }
    }
    return GK_OK;
}

/* A token such as "[]", which joins two other tokens, is not reported, since the tokenizer reaches it by merging. */
static void report_split_markers(gk_model_check *check, const gk_vocabulary *v, const gk_names *markers)
{
    gk_cursor cursor = gk_cursor_of(v->tokens);
    for (size_t id = 0; markers->count > 0 && id < v->tokens.count; id++) {
        const gk_string text = gk_next_token(&cursor);
        if (text.length > 0 && (text.data[0] == '<' || text.data[0] == '[') && !gk_vocabulary_is_special(v, id) &&
            gk_names_find(markers, text.data, text.length) != GK_NOT_FOUND && !gk_vocabulary_can_join(v, text))
            GK_REPORT_KEY(check, GK_RULE_CHAT_MARKER, GK_TOKENIZER_KEY("token_type"),
                          "the chat template uses token %zu, '%.*s', but its type is not control or user-defined, so "
                          "llama.cpp cuts it into pieces",
                          id, GK_SHOWN(text));
    }
}

gk_status gk_check_markers(gk_model_check *check, const gk_vocabulary *vocabulary, gk_error *err)
{
    gk_names markers = {0};
    gk_status status = GK_OK;
    const gk_key *key;
    for (size_t position = 0; status == GK_OK && (key = next_template(check->outline, &position));) {
        gk_string source;
        if (gk_value_string(&key->value, &source))
            status = collect_markers(source, &markers, err);
    }
    for (size_t i = 0; status == GK_OK && markers.count > 0 && i < GK_COUNT_OF(always_special); i++)
        status = gk_names_put(&markers, always_special[i], strlen(always_special[i]), GK_NOT_FOUND, err);
    if (status == GK_OK)
        report_split_markers(check, vocabulary, &markers);
    gk_names_free(&markers);
    return status;
}
