/* Runs models in libllama, with the settings that llama.cpp's own tools default to. */
#include "backends/llama/module.h"

#include "backends/llama/parts.h"

#include <llama.h>

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define NO_MEMORY "out of memory"
#define NOT_CAUSAL "it is an encoder or a diffusion model, which does not predict the next token"

enum {
    DECODE_BAD_BATCH = -1,
};

struct gk_running {
    gk_stepper stepper;
    gk_llama_gpu gpu;
    gk_graph *graphs; /* one for each batch of a chunk */
    size_t chunk_tokens, batch_tokens, n_batches, threads;
    char *asked;
    struct llama_model *model;
    struct llama_context *context;
    gk_running *writer; /* it has a context of its own on the same model; or NULL */
    bool side_by_side;  /* each token of a batch belongs to another text */
    bool encodes;       /* batches go to the encoder */

    gk_running *predictor; /* likewise, for the layer that predicts a further token; or NULL */
    float *states;         /* in a predictor: for each token of a batch, the model's state at the token before */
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
        const int32_t index = llama_batch_ext_add_token(batch, running->side_by_side ? (llama_seq_id)i : 0, tokens[i]);
        const llama_pos place = (llama_pos)(position + (running->side_by_side ? 0 : i));
        if (index < 0 || !llama_batch_ext_set_pos(batch, index, &place) ||
            !llama_batch_ext_set_output_logits(batch, index, i + n_outputs >= n_tokens))
            return DECODE_BAD_BATCH;
#if GK_LLAMA_HAS_PREDICTION
        const size_t width = (size_t)llama_model_n_embd_out(running->model);
        if (running->states &&
            !llama_batch_ext_set_embd_state(batch, index, (struct llama_embd){running->states + i * width, 1, width}))
            return DECODE_BAD_BATCH;
#endif
    }
    return llama_process(running->context, running->encodes ? LLAMA_PROCESS_TYPE_ENCODE : LLAMA_PROCESS_TYPE_DECODE,
                         batch);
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
        batch->pos[i] = (llama_pos)(position + (running->side_by_side ? 0 : i));
        batch->n_seq_id[i] = 1;
        batch->seq_id[i][0] = running->side_by_side ? (llama_seq_id)i : 0;
        batch->logits[i] = (int8_t)(i + n_outputs >= n_tokens);
    }
    return (running->encodes ? llama_encode : llama_decode)(running->context, *batch);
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
    const gk_runner_hooks *hooks = context;
    return !hooks->goes_on(hooks->context);
}

static struct llama_model_params on_the_cpu(void)
{
    static ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params params = llama_model_default_params();
    params.devices = no_devices;
    params.n_gpu_layers = 0;
    return params;
}

static const char *open_model(const char *path, const gk_runner_hooks *hooks, gk_running **out, gk_model_facts *facts)
{
    gk_running *running = *out = calloc(1, sizeof *running);
    if (!running)
        return NO_MEMORY;
    running->stepper.products.hooks = *hooks;

    struct llama_model_params params = on_the_cpu();
    params.progress_callback = goes_on_loading;
    params.progress_callback_user_data = &running->stepper.products.hooks;
    params.use_extra_bufts = !hooks->wants; /* repacking would copy every weight into memory */
#if GK_LLAMA_HAS_PREDICTION
    params.load_mtp = hooks->wants != NULL;
    running->model = params.load_mtp ? llama_model_load_from_file(path, params) : NULL;
    running->stepper.gives_state = running->model && llama_model_n_layer_nextn(running->model) == 1;
    params.load_mtp = false; /* the rest of a model may load, though its prediction layer does not */
#endif
    *first_error = '\0';
    if (!running->model)
        running->model = llama_model_load_from_file(path, params);
    const struct llama_model *model = running->model;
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

/* Frees all but the model, which contexts may share. */
static void close_context(gk_running *running)
{
    if (!running)
        return;
    free_batch(running);
    llama_free(running->context);
    gk_stepper_free(&running->stepper);
    for (size_t i = 0; running->graphs && i < running->n_batches; i++)
        free(running->graphs[i].nodes);
    free(running->graphs);
    free(running->asked);
    free(running->states);
    free(running);
}

static void close_model(gk_running *running)
{
    if (!running)
        return;
    struct llama_model *model = running->model;
    gk_llama_gpu_close(&running->gpu);
    close_context(running->writer);
    close_context(running->predictor);
    close_context(running);
    llama_model_free(model);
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
    params.n_seq_max = running->side_by_side ? GK_WRITERS : 1;
    params.n_ctx = (uint32_t)chunk_tokens * params.n_seq_max;
    params.n_batch = params.n_ubatch = (uint32_t)batch_tokens;
    params.n_threads = params.n_threads_batch = (int32_t)threads;
    params.cb_eval = running->stepper.products.hooks.wants ? gk_stepper_visit : NULL;
    params.cb_eval_user_data = &running->stepper;
    params.abort_callback = should_abort;
    params.abort_callback_data = &running->stepper.products.hooks;
#if GK_LLAMA_HAS_PREDICTION
    params.ctx_type = running->states ? LLAMA_CONTEXT_TYPE_MTP : params.ctx_type;
#endif
    running->chunk_tokens = chunk_tokens;
    running->batch_tokens = batch_tokens;
    running->threads = threads;
    running->n_batches = (chunk_tokens + batch_tokens - 1) / batch_tokens;
    *first_error = '\0';
    running->context = llama_init_from_model(running->model, params);
    if (!running->context)
        return cause_or("libllama cannot make a context for it");
    if (!llama_get_memory(running->context))
        return NOT_CAUSAL;
    return make_batch(running, batch_tokens) ? NULL : NO_MEMORY;
}

static const char *run_batch(gk_running *running, const int32_t *tokens, size_t n_tokens, size_t position,
                             size_t n_outputs)
{
    if (position == (running->states ? 1 : 0))
        llama_memory_clear(llama_get_memory(running->context), true);
    *first_error = '\0';
    return decode(running, tokens, n_tokens, position, n_outputs) ? cause_or("libllama cannot run a batch") : NULL;
}

static const char *run(gk_running *running, const int32_t *tokens, size_t n_tokens, size_t position, size_t n_outputs,
                       const float **logits)
{
    const char *cause = run_batch(running, tokens, n_tokens, position, n_outputs);
    return cause || !logits || (*logits = llama_get_logits(running->context)) ? cause : NOT_CAUSAL;
}

/* ---- Some layers at a time ---- */

/* Copying the logits of every token would cost more than a small layer does, so only the parts that need to get all the
 * tokens as outputs. */
static const char *step(gk_running *running, gk_parts_task task, const int32_t *tokens, size_t n_tokens,
                        size_t position, gk_parts *parts)
{
    gk_graph *graph = &running->graphs[position / running->batch_tokens];
    const bool outputs_all = task == GK_PARTS_SURVEY || (parts && parts->end > graph->first_output);
    graph->is_first = graph == running->graphs;
    gk_stepper_begin(&running->stepper, task, graph, parts);
    const char *cause = run_batch(running, tokens, n_tokens, position, outputs_all ? n_tokens : 1);
    const char *fault = gk_stepper_end(&running->stepper);
    return cause ? cause : fault;
}

#if GK_LLAMA_HAS_PREDICTION

/* libllama aborts if it is asked for a prediction layer that the file lacks. */
static void ask_for_state(gk_running *running)
{
    const gk_runner_hooks *hooks = &running->stepper.products.hooks;
    char name[GGML_MAX_NAME];
    snprintf(name, sizeof name, "blk.%d.nextn.eh_proj.weight", (int)llama_model_n_layer(running->model));
    running->stepper.gives_state &= hooks->wants(hooks->context, name);
    if (running->stepper.gives_state)
        llama_set_embeddings_nextn(running->context, true, false);
}

static bool prepare_predictor(const gk_running *running)
{
    return !prepare(running->predictor, running->chunk_tokens, running->batch_tokens, running->threads);
}

static void end_child(const char *message)
{
    (void)message;
    _exit(EXIT_FAILURE);
}

/* libllama aborts on a sound model whose prediction layer has a form that it does not expect, so a child tries first.
 */
static bool can_prepare_predictor(const gk_running *running)
{
    int ends[2];
    if (pipe(ends) != 0)
        return false;
    const pid_t child = fork();
    if (child == 0) {
        ggml_set_abort_callback(end_child);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        _exit(prepare_predictor(running) && write(ends[1], "", 1) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    close(ends[1]);
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) {
    }
    char byte; /* a program that ignores SIGCHLD gets no exit status */
    const bool can = read(ends[0], &byte, 1) == 1;
    close(ends[0]);
    return can;
}

/* Many architectures store such a layer, and have no graph for it. They get no predictor. */
static const char *open_predictor(gk_running *running)
{
    if (!running->graphs->state || running->graphs->last_part == 0)
        return NULL;
    gk_running *predictor = running->predictor = calloc(1, sizeof *predictor);
    if (!predictor)
        return NO_MEMORY;
    predictor->model = running->model;
    predictor->stepper = (gk_stepper){.products = {.hooks = running->stepper.products.hooks, .only_layers = true},
                                      .only_part = running->graphs->last_part,
                                      .gpu = running->stepper.gpu};
    predictor->states =
        calloc(running->batch_tokens + 1, (size_t)llama_model_n_embd_out(running->model) * sizeof(float));
    predictor->graphs = calloc(running->n_batches, sizeof *predictor->graphs);
    if (!predictor->states || !predictor->graphs)
        return NO_MEMORY;
    if (can_prepare_predictor(running))
        return prepare_predictor(running) ? NULL : cause_or(NO_MEMORY);
    close_context(predictor);
    running->predictor = NULL;
    return NULL;
}

/* Follows a batch of the model's last part. A chunk's first token has no state before it, and so is left out. */
static const char *predict(gk_running *running, gk_parts_task task, const int32_t *tokens, size_t n_tokens,
                           size_t position)
{
    gk_running *predictor = running->predictor;
    if (!predictor)
        return NULL;
    const size_t width = (size_t)llama_model_n_embd_out(running->model), skipped = position == 0;
    const float *states = llama_get_embeddings_nextn(running->context);
    if (!states)
        return cause_or("libllama gives no state for its prediction layer");
    if (task == GK_PARTS_RUN)
        memcpy(predictor->states + (1 - skipped) * width, states, n_tokens * width * sizeof *states);
    gk_parts whole = {.end = UINT32_MAX};
    const char *cause = step(predictor, task, tokens + skipped, n_tokens - skipped, position + skipped, &whole);
    memmove(predictor->states, predictor->states + (n_tokens - skipped) * width, width * sizeof *states);
    return cause;
}

#else

#define ask_for_state(running) ((void)0)
#define open_predictor(running) NULL
#define predict(running, task, tokens, n_tokens, position) NULL

#endif

static size_t count_tokens(const gk_running *running, size_t position)
{
    const size_t left = running->chunk_tokens - position;
    return left < running->batch_tokens ? left : running->batch_tokens;
}

static const char *survey(gk_running *running, const int32_t *tokens)
{
    if (!(running->graphs = calloc(running->n_batches, sizeof *running->graphs)))
        return NO_MEMORY;
    ask_for_state(running);
    const char *cause = NULL;
    for (size_t i = 0; i < 2 * running->n_batches && !cause; i++) {
        const size_t position = i % running->n_batches * running->batch_tokens;
        cause = step(running, i < running->n_batches ? GK_PARTS_SURVEY : GK_PARTS_COMPARE, tokens + position,
                     count_tokens(running, position), position, NULL);
    }
    cause = cause ? cause : open_predictor(running);
    for (size_t position = 0; position < running->chunk_tokens && !cause; position += running->batch_tokens)
        cause = predict(running, GK_PARTS_SURVEY, tokens + position, count_tokens(running, position), position);
    return cause;
}

static const char *run_parts(gk_running *running, const int32_t *tokens, size_t n_tokens, size_t position,
                             gk_parts *parts)
{
    const char *cause = step(running, GK_PARTS_RUN, tokens, n_tokens, position, parts);
    if (cause || parts->end <= running->graphs->last_part)
        return cause;
    return predict(running, GK_PARTS_RUN, tokens, n_tokens, position);
}

/* ---- A GPU ---- */

static const char *use_gpu(gk_running *running, const gk_gpu_request *request, gk_device_use *use)
{
    const char *cause = gk_llama_gpu_open(&running->gpu, request, use);
    if (cause)
        gk_llama_gpu_close(&running->gpu);
    else
        running->stepper.gpu = &running->gpu;
    return cause;
}

static void drop_weights(gk_running *running)
{
    gk_llama_gpu_drop_weights(&running->gpu);
}

static gk_gpu_sums *start_sums(gk_running *running, size_t length)
{
    return gk_gpu_sums_start(&running->gpu, length);
}

/* ---- Writing ---- */

static const char *ask(gk_running *running, const char *question, const char **text)
{
    const char *template = llama_model_chat_template(running->model, NULL);
    const struct llama_chat_message message = {"user", question};
    const int32_t length = template ? llama_chat_apply_template(template, &message, 1, true, NULL, 0) : 0;
    const size_t room = (length > 0 ? (size_t)length : strlen(question)) + sizeof "\n\n";
    free(running->asked);
    if (!(*text = running->asked = calloc(room, 1)))
        return NO_MEMORY;
    if (length > 0)
        llama_chat_apply_template(template, &message, 1, true, running->asked, length);
    else
        snprintf(running->asked, room, "%s\n\n", question);
    return NULL;
}

static bool ends_turn(const gk_running *running, int32_t token)
{
    return llama_vocab_is_eog(llama_model_get_vocab(running->model), token);
}

static const char *write_tokens(gk_running *running, const int32_t *tokens, size_t count, size_t position,
                                const float **logits)
{
    if (count == 0) {
        close_context(running->writer);
        running->writer = NULL;
        return NULL;
    }
    if (!running->writer) {
        if (!(running->writer = calloc(1, sizeof *running->writer)))
            return NO_MEMORY;
        *running->writer = (gk_running){
            .stepper.products.hooks = running->stepper.products.hooks, .model = running->model, .side_by_side = true};
        running->writer->stepper.products.hooks.wants = NULL;
        const char *cause = prepare(running->writer, running->chunk_tokens, GK_WRITERS, running->threads);
        if (cause)
            return cause;
    }
    return run(running->writer, tokens, count, position, count, logits);
}

/* ---- A trial, of any kind of model ---- */

#define TRIAL_TEXT "Hello, world.\n"

enum {
    TRIAL_CONTEXT = 256, /* the least that libllama makes */
    TRIAL_TOKENS = 8,
};

/* A model forbids a token with a logit of minus infinity, which is a fault only if it forbids them all. */
static const char *count_faults(gk_running *running, gk_trial *trial)
{
    const struct llama_model *model = running->model;
    const enum llama_pooling_type pooling = llama_pooling_type(running->context);
    const float *results = !trial->embeds                       ? llama_get_logits_ith(running->context, -1)
                           : pooling == LLAMA_POOLING_TYPE_NONE ? llama_get_embeddings_ith(running->context, -1)
                                                                : llama_get_embeddings_seq(running->context, 0);
    if (!results)
        return cause_or("libllama gives no result");
    trial->n_results = !trial->embeds                       ? (size_t)llama_vocab_n_tokens(llama_model_get_vocab(model))
                       : pooling == LLAMA_POOLING_TYPE_RANK ? llama_model_n_cls_out(model)
                                                            : (size_t)llama_model_n_embd_out(model);
    size_t n_finite = 0;
    for (size_t i = 0; i < trial->n_results; i++) {
        n_finite += isfinite(results[i]) != 0;
        trial->faulty += !isfinite(results[i]) && (trial->embeds || !(results[i] < 0));
    }
    if (n_finite == 0)
        trial->faulty = trial->n_results;
    return NULL;
}

/* A prompt and a single token take different paths through libllama, so a model with a cache gets both. */
static const char *try_tokens(gk_running *running, int32_t *tokens, size_t n_tokens, gk_trial *trial)
{
    const bool has_decoder = llama_model_has_decoder(running->model);
    running->encodes = llama_model_has_encoder(running->model);
    if (running->encodes && has_decoder) {
        if (decode(running, tokens, n_tokens, 0, n_tokens) != 0)
            return cause_or("libllama cannot run its encoder");
        const int32_t start = llama_model_decoder_start_token(running->model);
        tokens[0] = start < 0 ? tokens[0] : start;
        running->encodes = false;
    }
    const bool goes_on = !trial->embeds && llama_get_memory(running->context);
    if (decode(running, tokens, n_tokens, 0, n_tokens) != 0 ||
        (goes_on && decode(running, &tokens[n_tokens - 1], 1, n_tokens, 1) != 0))
        return cause_or("libllama cannot run a batch");
    return count_faults(running, trial);
}

static const char *try_model(const char *path, gk_trial *trial)
{
    static gk_running running;
    struct llama_model_params loading = on_the_cpu();
    loading.use_extra_bufts = false; /* so that the weights stay mapped, and need not fit in memory */
    *first_error = '\0';
    const struct llama_model *model = running.model = llama_model_load_from_file(path, loading);
    if (!model || trial->only_loads)
        return model ? NULL : cause_or("libllama gives no cause");

    trial->stage = GK_TRIAL_PREPARING;
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = TRIAL_CONTEXT;
    params.n_batch = params.n_ubatch = 2 * TRIAL_TOKENS;
    params.n_threads = params.n_threads_batch = 1; /* OpenMP's threads do not survive a fork() */
    *first_error = '\0';
    if (!(running.context = llama_init_from_model(running.model, params)) || !make_batch(&running, TRIAL_TOKENS))
        return cause_or(NO_MEMORY);
    trial->embeds =
        !llama_model_is_diffusion(model) && (!llama_model_has_decoder(model) || !llama_get_memory(running.context) ||
                                             llama_pooling_type(running.context) != LLAMA_POOLING_TYPE_NONE);
    llama_set_embeddings(running.context, trial->embeds);

    trial->stage = GK_TRIAL_TOKENIZING;
    int32_t *tokens = NULL, first_ids[] = {0, 0};
    size_t n_tokens = 0;
    const bool has_tokenizer = llama_vocab_type(llama_model_get_vocab(model)) != LLAMA_VOCAB_TYPE_NONE;
    const char *cause =
        has_tokenizer ? tokenize(&running, TRIAL_TEXT, strlen(TRIAL_TEXT), false, &tokens, &n_tokens) : NULL;
    if (!cause) {
        trial->stage = GK_TRIAL_RUNNING;
        cause = n_tokens ? try_tokens(&running, tokens, n_tokens < TRIAL_TOKENS ? n_tokens : TRIAL_TOKENS, trial)
                         : try_tokens(&running, first_ids, sizeof first_ids / sizeof *first_ids, trial);
    }
    free(tokens);
    return cause;
}

const gk_runner gk_llama_runner = {
    .version = GK_RUNNER_VERSION,
    .start = start,
    .open = open_model,
    .close = close_model,
    .tokenize = tokenize,
    .prepare = prepare,
    .run = run,
    .survey = survey,
    .run_parts = run_parts,
    .use_gpu = use_gpu,
    .drop_weights = drop_weights,
    .start_sums = start_sums,
    .add_sums = gk_gpu_sums_add,
    .end_sums = gk_gpu_sums_end,
    .ask = ask,
    .ends_turn = ends_turn,
    .write = write_tokens,
    .try_model = try_model,
};
