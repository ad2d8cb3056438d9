/* Catches the things that people give as a chat template by mistake. */
#include "quant/rewrite/rewrite.h"

#include "libgguf/base/checked.h"
#include "libgguf/container/sniff.h"

#include <string.h>

#define KEY "tokenizer.chat_template"
#define SPACE " \t\r\n"

/* The names that stand for a template, from llama.cpp's src/llama-chat.cpp at build 9222. */
// clang-format off
static const char *const built_in[] = {
    "bailing", "bailing-think", "bailing2", "chatglm3", "chatglm4", "chatml", "command-r", "deepseek", "deepseek-ocr",
    "deepseek2", "deepseek3", "exaone-moe", "exaone3", "exaone4", "falcon3", "gemma", "gigachat", "glmedge", "gpt-oss",
    "granite", "granite-4.0", "granite-4.1", "grok-2", "hunyuan-dense", "hunyuan-moe", "hunyuan-vl", "kimi-k2",
    "llama2", "llama2-sys", "llama2-sys-bos", "llama2-sys-strip", "llama3", "llama4", "megrez", "minicpm", "mistral-v1",
    "mistral-v3", "mistral-v3-tekken", "mistral-v7", "mistral-v7-tekken", "monarch", "openchat", "orion",
    "pangu-embedded", "phi3", "phi4", "rwkv-world", "seed_oss", "smolvlm", "solar-open", "vicuna", "vicuna-orca",
    "yandex", "zephyr",
};
// clang-format on

/* The default template, or a named one. */
static bool is_template_key(const char *key)
{
    return strcmp(key, KEY) == 0 || strncmp(key, KEY ".", strlen(KEY ".")) == 0;
}

/* In Jinja, a brace that opens a tag has a '{', a '%' or a '#' after it. */
static bool is_json_object(const char *text)
{
    text += strspn(text, SPACE);
    return *text == '{' && text[1 + strspn(text + 1, SPACE)] == '"';
}

gk_status gk_template_check_file(const char *key, const char *text, gk_error *err)
{
    if (!is_template_key(key))
        return GK_OK;
    const char *what = gk_sniff_stand_in(text);
    if (!what && is_json_object(text))
        what = "it is JSON; take the template out of a tokenizer_config.json with 'jq -j .chat_template'";
    return what ? gk_fail(err, GK_ERR_FORMAT, "the file is not a chat template: %s", what) : GK_OK;
}

gk_status gk_template_review(gk_plan *plan, const char *key, const char *text, const char *advice, gk_error *err)
{
    if (!is_template_key(key) || strstr(text, "{{") || strstr(text, "{%"))
        return GK_OK;
    for (size_t i = 0; i < GK_COUNT_OF(built_in); i++) {
        if (strcmp(text, built_in[i]) == 0)
            return GK_OK;
    }
    return gk_warn(&plan->warnings, err,
                   "key '%s': '%.60s' has no {{ or {%%, and is not the name of a built-in template such as chatml%s",
                   key, text, advice);
}
