/* Qwen3, with and without experts, and Qwen3-Reranker. */
#include "libgguf/container/writer.h"
#include "libgguf/import/import.h"
#include "libgguf/tokenizer/tokenizer.h"

#include <string.h>

/* Qwen3-Reranker is a language model that is asked whether a document answers a query. Its score compares the logits of
 * "yes" and "no", so llama.cpp needs their two rows of the output matrix, and the question. */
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

/* Nothing in config.json marks the reranker. llama.cpp's converter also goes by its name and its model card. */
static gk_status recognize(gk_import *job, bool *found, gk_error *err)
{
    gk_string template = {"", 0};
    const gk_value *value = gk_writer_find_value(job->writer, TEMPLATE);
    if (value)
        gk_value_string(value, &template);
    const char *origin = json_string_value(json_object_get(job->checkpoint->document, "_name_or_path"));
    *found = strcasestr(job->name, NAME) || (origin && strcasestr(origin, NAME)) ||
             memmem(template.data, template.length, QUESTION, strlen(QUESTION));
    if (*found || gk_checkpoint_skips(job->checkpoint, GK_CARD_FILE))
        return GK_OK;
    gk_string card;
    GK_TRY(gk_folder_bytes(job->folder, GK_CARD_FILE, GK_OPTIONAL, &card, err));
    *found = card.data && strcasestr(card.data, "# " NAME);
    return GK_OK;
}

static gk_status add_head(gk_import *job, gk_error *err)
{
    gk_transforms *all = &job->transforms;
    const gk_transform *output = gk_transform_find(all, GK_OUTPUT_TENSOR);
    const gk_transform whole = *(output ? output : gk_transform_find(all, GK_EMBEDDING_TENSOR));
    if (whole.parts[0].stored->is_rotated)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "llama.cpp cannot rerank with an output matrix that is rotated");
    gk_transform *head;
    GK_TRY(gk_transform_add(all, "cls.output.weight", GK_COUNT_OF(answers), &head, err));
    const char *name = head->tensor.name;
    head->tensor = whole.tensor;
    head->tensor.name = name;
    head->tensor.shape[1] = head->n_parts;
    head->part_length = whole.tensor.shape[0];
    for (size_t i = 0; i < head->n_parts; i++) {
        const int64_t id = gk_metadata_token(job, answers[i].data);
        if (id < 0)
            return gk_fail(err, GK_ERR_FORMAT, "it is a " NAME ", but its vocabulary lacks '%s'", answers[i].data);
        if (job->pooling == GK_POOLING_RANK && id != job->answers[i])
            return gk_fail(err, GK_ERR_UNSUPPORTED, "its LogitScore module has another token in place of '%s'",
                           answers[i].data);
        head->parts[i] = (gk_transform_part){whole.parts[0].stored, (uint64_t)id * whole.tensor.shape[0]};
    }
    return GK_OK;
}

/* Adds the prompt to the chat templates, unless the checkpoint has its own of that name. */
static gk_status add_prompt(gk_import *job, gk_error *err)
{
    if (gk_writer_find_value(job->writer, TEMPLATE ".rerank"))
        return GK_OK;
    gk_array others = {0};
    const gk_value *listed = gk_writer_find_value(job->writer, TEMPLATE "s");
    if (listed)
        gk_value_array(listed, &others);
    gk_string names[GK_MAX_TEMPLATES + 1];
    size_t count = 0;
    for (gk_value name; listed && gk_array_next(&others, &name);)
        gk_value_string(&name, &names[count++]);
    names[count++] = gk_text_of("rerank");
    GK_TRY(gk_writer_set(job->writer, TEMPLATE "s", GK_VALUE_ARRAY, &(gk_list){GK_VALUE_STRING, count, names}, err));
    return gk_writer_set_string(job->writer, TEMPLATE ".rerank", prompt, err);
}

static gk_status finish_reranker(gk_import *job, gk_error *err)
{
    bool found = false;
    if (job->pooling == GK_POOLING_RANK || job->pooling == GK_POOLING_NONE)
        GK_TRY(recognize(job, &found, err));
    if (!found)
        return GK_OK;
    GK_TRY(gk_folder_blame(job->folder, "", add_head(job, err), err));
    GK_TRY(gk_metadata_set_count(job, "pooling_type", GK_POOLING_RANK, err));
    const gk_list labels = {GK_VALUE_STRING, GK_COUNT_OF(answers), answers};
    GK_TRY(gk_metadata_set(job, "classifier.output_labels", GK_VALUE_ARRAY, &labels, err));
    return add_prompt(job, err);
}

/* The Dense module of an embedding model. */
static const gk_tensor_map dense[] = {{.from = "linear", .to = "dense_2"}, {0}};
static const gk_key_map expert_length[] = {{.from = "moe_intermediate_size", .to = "expert_feed_forward_length"}, {0}};

// clang-format off
#define QWEN3 .window_is_opt_in = true, .tokenizer_class = "Qwen2Tokenizer"

const gk_family gk_qwen3_families[] = {
    {.info = {"qwen3", "Qwen3ForCausalLM", "qwen3"}, QWEN3, .other_classes = GK_KEYS("Qwen3Model"),
     .defaults = GK_JSON("max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "head_dim": 128),
     .fixed = GK_SILU GK_JSON(, "use_qk_norm": true),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors, dense), .finish = finish_reranker},
    {.info = {"qwen3_moe", "Qwen3MoeForCausalLM", "qwen3moe"}, QWEN3,
     .defaults = GK_JSON("max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "num_experts_per_tok": 8,
                         "norm_topk_prob": false),
     .fixed = GK_SILU GK_JSON(, "decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": true,
                              "use_qk_norm": true),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_expert_keys, expert_length),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors, gk_expert_tensors)},
    {0},
};
// clang-format on
