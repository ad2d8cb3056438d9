/* Runs models in libllama, on the CPU, with the settings that llama.cpp's own tools default to. */
#include "backends/llama/module.h"

#include "backends/llama/products.h"

#include <llama.h>

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_MEMORY "out of memory"
#define NOT_CAUSAL "it is an encoder or a diffusion model, which does not predict the next token"

enum {
    DECODE_ABORTED = 2, /* from llama_process() and llama_decode() */
    DECODE_BAD_BATCH = -1,
};

struct gk_running {
    gk_products products;
    struct llama_model *model;
    struct llama_context *context;
#if GK_LLAMA_HAS_BATCH_EXT
    struct llama_batch_ext *batch;
#else
    struct llama_batch batch;
#endif
};

/* ---- Batches. Current llama.cpp deprecates the only calls for them that build 9222 has. ---- */

#if GK_LLAMA_HAS_BATCH_EXT

static bool make_batch(gk_running *running, size_t most_tokens)
{
    (void)most_tokens; /* the context knows it */
    running->batch = llama_batch_ext_init(running->context);
    return running->batch != NULL;
}

static void free_batch(gk_running *running)
{
    if (running->batch)
        llama_batch_ext_free(running->batch);
}

static int32_t decode(gk_running *running, const int32_t *tokens, size_t n_tokens, size_t position, size_t n_outputs)
{
    struct llama_batch_ext *batch = running->batch;
    llama_batch_ext_clear(batch);
    for (size_t i = 0; i < n_tokens; i++) {
        const int32_t index = llama_batch_ext_add_token(batch, 0, tokens[i]);
        if (index < 0 || !llama_batch_ext_set_pos(batch, index, &(llama_pos){(llama_pos)(position + i)}) ||
            !llama_batch_ext_set_output_logits(batch, index, i + n_outputs >= n_tokens))
            return DECODE_BAD_BATCH;
    }
    return llama_process(running->context, LLAMA_PROCESS_TYPE_DECODE, batch);
}

#else

static bool make_batch(gk_running *running, size_t most_tokens)
{
    running->batch = llama_batch_init((int32_t)most_tokens, 0, 1);
    return running->batch.token && running->batch.logits;
}

static void free_batch(gk_running *running)
{
    llama_batch_free(running->batch);
}

static int32_t decode(gk_running *running, const int32_t *tokens, size_t n_tokens, size_t position, size_t n_outputs)
{
    struct llama_batch *batch = &running->batch;
    batch->n_tokens = (int32_t)n_tokens;
    for (size_t i = 0; i < n_tokens; i++) {
        batch->token[i] = tokens[i];
        batch->pos[i] = (llama_pos)(position + i);
        batch->n_seq_id[i] = 1;
        batch->seq_id[i][0] = 0;
        batch->logits[i] = (int8_t)(i + n_outputs >= n_tokens);
    }
    return llama_decode(running->context, *batch);
}

#endif

/* ---- libllama's log. Only the first error of each call is kept. ---- */

static _Thread_local char first_error[512];

static void keep_first_error(enum ggml_log_level level, const char *text, void *context)
{
    (void)context;
    if (level != GGML_LOG_LEVEL_ERROR || *first_error)
        return;
    text += strspn(text, "\n ");
    snprintf(first_error, sizeof first_error, "libllama says: %.*s", (int)strcspn(text, "\n"), text);
}

static const char *cause_or(const char *fallback)
{
    return *first_error ? first_error : fallback;
}

/* ---- Starting ---- */

static bool has_cpu(void)
{
    return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU) != NULL;
}

/* Some builds of ggml keep their backends in separate files. By default ggml would look for them in the working folder.
 */
static void load_backends(void)
{
    static const char *const places[] = {"", "/ggml", "/../bin"};
    Dl_info library;
    const char *slash = dladdr(ggml_version(), &library) ? strrchr(library.dli_fname, '/') : NULL;
    for (size_t i = 0; slash && !has_cpu() && i < sizeof places / sizeof *places; i++) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s%s", (int)(slash - library.dli_fname), library.dli_fname, places[i]);
        ggml_backend_load_all_from_path(folder);
    }
}

static const char *start(void)
{
    llama_log_set(keep_first_error, NULL);
    load_backends();
    llama_backend_init();
    return has_cpu() ? NULL : cause_or("libllama has no backend for the CPU");
}

/* ---- A model ---- */

static bool goes_on_loading(float fraction, void *context)
{
    (void)fraction;
    const gk_runner_hooks *hooks = context;
    return hooks->goes_on(hooks->context);
}

static bool should_abort(void *context)
{
    const gk_products *products = context;
    return !products->hooks.goes_on(products->hooks.context) || products->has_ended;
}

static const char *open_model(const char *path, const gk_runner_hooks *hooks, gk_running **out, gk_model_facts *facts)
{
    gk_running *running = *out = calloc(1, sizeof *running);
    if (!running)
        return NO_MEMORY;
    running->products.hooks = *hooks;

    static ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params params = llama_model_default_params();
    params.devices = no_devices;
    params.n_gpu_layers = 0;
    params.progress_callback = goes_on_loading;
    params.progress_callback_user_data = &running->products.hooks;
    *first_error = '\0';
    const struct llama_model *model = running->model = llama_model_load_from_file(path, params);
    if (!model)
        return cause_or("libllama cannot load it");
    if (llama_model_has_encoder(model) || !llama_model_has_decoder(model) || llama_model_is_diffusion(model))
        return NOT_CAUSAL;
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE)
        return "it has no tokenizer";
    const bool adds_bos = llama_vocab_get_add_bos(vocab);
    if ((adds_bos && llama_vocab_bos(vocab) < 0) || (llama_vocab_get_add_eos(vocab) && llama_vocab_eos(vocab) < 0))
        return "its tokenizer adds a first or last token, and does not say which";

    *facts = (gk_model_facts){.trained_context = (uint32_t)llama_model_n_ctx_train(model),
                              .n_vocabulary = (size_t)llama_vocab_n_tokens(vocab),
                              .first_token = adds_bos ? llama_vocab_bos(vocab) : -1};
    return NULL;
}

static void close_model(gk_running *running)
{
    if (!running)
        return;
    free_batch(running);
    llama_free(running->context);
    llama_model_free(running->model);
    gk_products_free(&running->products);
    free(running);
}

static const char *tokenize(gk_running *running, const char *text, size_t length, bool parse_special, int32_t **tokens,
                            size_t *n_tokens)
{
    const struct llama_vocab *vocab = llama_model_get_vocab(running->model);
    *tokens = NULL;
    int32_t count = -(int32_t)length - 2; /* a guess; each try that fails gives the room needed, negated */
    while (count < 0 && count != INT32_MIN) {
        free(*tokens);
        if (!(*tokens = malloc((size_t)-count * sizeof **tokens)))
            return NO_MEMORY;
        count = llama_tokenize(vocab, text, (int32_t)length, *tokens, -count, true, parse_special);
    }
    *n_tokens = (size_t)count;
    return count < 0 ? "the text has too many tokens" : NULL;
}

static const char *prepare(gk_running *running, size_t chunk_tokens, size_t batch_tokens, size_t threads)
{
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = (uint32_t)chunk_tokens;
    params.n_batch = params.n_ubatch = (uint32_t)batch_tokens;
    params.n_threads = params.n_threads_batch = (int32_t)threads;
    params.cb_eval = running->products.hooks.interest ? gk_products_visit : NULL;
    params.abort_callback = should_abort;
    params.cb_eval_user_data = params.abort_callback_data = &running->products;
    *first_error = '\0';
    running->context = llama_init_from_model(running->model, params);
    if (!running->context)
        return cause_or("libllama cannot make a context for it");
    if (!llama_get_memory(running->context))
        return NOT_CAUSAL;
    return make_batch(running, batch_tokens) ? NULL : NO_MEMORY;
}

static const char *run(gk_running *running, const int32_t *tokens, size_t n_tokens, size_t position, size_t n_outputs,
                       const float **logits)
{
    if (position == 0)
        llama_memory_clear(llama_get_memory(running->context), true);
    *first_error = '\0';
    running->products.has_ended = false;
    const int32_t code = decode(running, tokens, n_tokens, position, n_outputs);
    if (running->products.lacks_memory)
        return NO_MEMORY;
    if (code != 0 && !(code == DECODE_ABORTED && running->products.has_ended))
        return cause_or("libllama cannot run a batch");
    if (logits && !(*logits = llama_get_logits(running->context)))
        return NOT_CAUSAL;
    return NULL;
}

const gk_runner gk_llama_runner = {
    .version = GK_RUNNER_VERSION,
    .start = start,
    .open = open_model,
    .close = close_model,
    .tokenize = tokenize,
    .prepare = prepare,
    .run = run,
};
