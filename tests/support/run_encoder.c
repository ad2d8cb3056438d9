/* run_encoder MODEL TEXT [ID...]: prints the text's tokens on one line, and then what current libllama makes of them, a
 * row on each line. That is a vector for each token, or the pooled vector, or a classifier's scores. A model with a
 * decoder is given its starting token and the ids, and prints its logits after each. */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_TOKENS = 512
};

static void process(struct llama_context *context, enum llama_process_type type, const llama_token *tokens, int count)
{
    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    for (llama_pos i = 0; i < count; i++) {
        llama_batch_ext_add_token(batch, 0, tokens[i]);
        llama_batch_ext_set_pos(batch, i, &i);
        llama_batch_ext_set_output_logits(batch, i, true);
    }
    if (llama_process(context, type, batch) != 0)
        exit(EXIT_FAILURE);
    llama_batch_ext_free(batch);
}

static void print_row(const float *values, int count)
{
    for (int i = 0; i < count; i++)
        printf("%.9g%c", values[i], i + 1 < count ? ' ' : '\n');
}

static void decode(struct llama_context *context, char **ids, int count)
{
    const struct llama_model *model = llama_get_model(context);
    llama_token tokens[MOST_TOKENS] = {llama_model_decoder_start_token(model)};
    for (int i = 0; i < count; i++)
        tokens[i + 1] = (llama_token)strtol(ids[i], NULL, 10);
    process(context, LLAMA_PROCESS_TYPE_DECODE, tokens, count + 1);
    for (int i = 0; i <= count; i++)
        print_row(llama_get_logits_ith(context, i), llama_vocab_n_tokens(llama_model_get_vocab(model)));
}

int main(int argc, char **argv)
{
    llama_backend_init();
    struct llama_model *model =
        argc > 2 && argc < MOST_TOKENS ? llama_model_load_from_file(argv[1], llama_model_default_params()) : NULL;
    if (!model)
        return EXIT_FAILURE;
    const bool has_decoder = llama_model_has_encoder(model) && llama_model_has_decoder(model);
    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = options.n_batch = options.n_ubatch = MOST_TOKENS;
    options.n_threads = options.n_threads_batch = 1;
    options.type_k = options.type_v = GGML_TYPE_F32;
    options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    options.embeddings = !has_decoder;
    struct llama_context *context = llama_init_from_model(model, options);
    llama_token tokens[MOST_TOKENS];
    const int count =
        llama_tokenize(llama_model_get_vocab(model), argv[2], (int)strlen(argv[2]), tokens, MOST_TOKENS, true, true);
    if (!context || count <= 0)
        return EXIT_FAILURE;
    for (int i = 0; i < count; i++)
        printf("%d%c", tokens[i], i + 1 < count ? ' ' : '\n');

    process(context, llama_model_has_encoder(model) ? LLAMA_PROCESS_TYPE_ENCODE : LLAMA_PROCESS_TYPE_DECODE, tokens,
            count);
    const enum llama_pooling_type pooling = llama_pooling_type(context);
    const int length =
        pooling == LLAMA_POOLING_TYPE_RANK ? (int)llama_model_n_cls_out(model) : llama_model_n_embd_out(model);
    if (has_decoder)
        decode(context, argv + 3, argc - 3);
    else if (pooling != LLAMA_POOLING_TYPE_NONE)
        print_row(llama_get_embeddings_seq(context, 0), length);
    for (int i = 0; !has_decoder && pooling == LLAMA_POOLING_TYPE_NONE && i < count; i++)
        print_row(llama_get_embeddings_ith(context, i), length);
    llama_free(context);
    llama_model_free(model);
    return EXIT_SUCCESS;
}
