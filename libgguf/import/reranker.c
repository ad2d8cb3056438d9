/* Qwen3-Reranker is a language model that is asked whether a document answers a query. Its score compares the logits of
 * "yes" and "no", so llama.cpp needs their two rows of the output matrix, and the question. */
#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"
#include "libgguf/container/writer.h"
#include "libgguf/import/checkpoint.h"
#include "libgguf/tokenizer/tokenizer.h"

#include <stdlib.h>
#include <string.h>

#define NAME "Qwen3-Reranker"
#define TEMPLATE "tokenizer.chat_template"

/* The prompt that the model was trained on, from its authors' model card. */
#define QUESTION "Judge whether the Document meets the requirements based on the Query and the Instruct provided."
static const char prompt[] =
    "<|im_start|>system\n" QUESTION " Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that answer the query\n"
    "<Query>: {query}\n<Document>: {document}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n";

static const gk_string answers[] = {{"yes", 3}, {"no", 2}};

static bool key_holds(const gk_checkpoint *c, const char *key, const char *words)
{
    gk_string text = {"", 0};
    const gk_value *value = gk_writer_find_value(c->header, key);
    if (value)
        gk_value_string(value, &text);
    return memmem(text.data, text.length, words, strlen(words)) != NULL;
}

/* Nothing in config.json marks it. llama.cpp's converter goes by its name and its card too. */
static gk_status recognize(gk_checkpoint *c, bool *found, gk_error *err)
{
    gk_string shown = {"", 0};
    gk_value_string(gk_writer_find_value(c->header, "general.name"), &shown);
    char *name = strndup(shown.data, shown.length);
    if (!name)
        return gk_fail_memory(err);
    const char *origin = json_string_value(json_object_get(c->document, "_name_or_path"));
    *found = strcasestr(name, NAME) || (origin && strcasestr(origin, NAME)) || key_holds(c, TEMPLATE, QUESTION);
    free(name);
    if (*found || gk_import_skips(c, GK_CARD_FILE))
        return GK_OK;
    gk_buffer card;
    GK_TRY(gk_folder_bytes(&c->folder, GK_CARD_FILE, GK_OPTIONAL, &card, err));
    *found = card.bytes && strcasestr((const char *)card.bytes, "# " NAME);
    free(card.bytes);
    return GK_OK;
}

/* -1 if there is no such token. */
static int64_t find_token(const gk_checkpoint *c, const char *text)
{
    gk_array tokens = {0};
    gk_value_array(gk_writer_find_value(c->header, "tokenizer.ggml.tokens"), &tokens);
    int64_t id = 0;
    for (gk_value token; gk_array_next(&tokens, &token); id++) {
        if (gk_value_is(&token, text))
            return id;
    }
    return -1;
}

static gk_status add_head(gk_checkpoint *c, gk_error *err)
{
    const gk_transform *output = gk_transform_find(c, "output.weight");
    const gk_transform whole = *(output ? output : gk_transform_find(c, "token_embd.weight"));
    if (whole.parts[0].stored->is_rotated)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "llama.cpp cannot rerank with an output matrix that is rotated");
    gk_transform *head;
    GK_TRY(gk_transform_add(c, "cls.output.weight", &head, err));
    const char *name = head->tensor.name;
    *head = whole;
    head->tensor.name = name;
    head->tensor.shape[1] = head->n_parts = GK_COUNT_OF(answers);
    if (!(head->parts = calloc(head->n_parts, sizeof *head->parts)))
        return gk_fail_memory(err);
    for (size_t i = 0; i < head->n_parts; i++) {
        const int64_t id = find_token(c, answers[i].data);
        if (id < 0)
            return gk_fail(err, GK_ERR_FORMAT, "it is a " NAME ", but its vocabulary lacks '%s'", answers[i].data);
        if (c->pooling == GK_POOLING_RANK && id != c->answers[i])
            return gk_fail(err, GK_ERR_UNSUPPORTED, "its LogitScore module has another token in place of '%s'",
                           answers[i].data);
        head->parts[i] = (gk_part){whole.parts[0].stored, (uint64_t)id * whole.tensor.shape[0]};
    }
    return GK_OK;
}

/* Adds the prompt to the chat templates, unless the checkpoint has its own of that name. */
static gk_status add_prompt(gk_checkpoint *c, gk_error *err)
{
    if (gk_writer_find_value(c->header, TEMPLATE ".rerank"))
        return GK_OK;
    gk_array others = {0};
    const gk_value *listed = gk_writer_find_value(c->header, TEMPLATE "s");
    if (listed)
        gk_value_array(listed, &others);
    gk_string names[GK_MAX_TEMPLATES + 1];
    size_t count = 0;
    for (gk_value name; listed && gk_array_next(&others, &name);)
        gk_value_string(&name, &names[count++]);
    names[count++] = (gk_string){"rerank", strlen("rerank")};
    GK_TRY(gk_writer_set(c->header, TEMPLATE "s", GK_VALUE_ARRAY, &(gk_list){GK_VALUE_STRING, count, names}, err));
    return gk_writer_set_string(c->header, TEMPLATE ".rerank", prompt, err);
}

gk_status gk_import_reranker(gk_checkpoint *c, gk_error *err)
{
    const bool has_score = c->pooling == GK_POOLING_RANK;
    bool found = false;
    if ((c->family->traits & GK_FAMILY_HEADS) && (has_score || !c->pooling))
        GK_TRY(recognize(c, &found, err));
    if (!found && has_score) {
        gk_fail(err, GK_ERR_UNSUPPORTED,
                "its LogitScore module makes it a reranker, and of those only " NAME " can be converted");
        return gk_import_blame_extra(c, GK_MODULES_FILE, GK_ERR_UNSUPPORTED, err);
    }
    if (!found)
        return GK_OK;
    GK_TRY(gk_folder_blame(&c->folder, "", add_head(c, err), err));
    GK_TRY(gk_import_set_count(c, "pooling_type", GK_POOLING_RANK, err));
    const gk_list labels = {GK_VALUE_STRING, GK_COUNT_OF(answers), answers};
    GK_TRY(gk_import_set(c, "classifier.output_labels", GK_VALUE_ARRAY, &labels, err));
    return add_prompt(c, err);
}
