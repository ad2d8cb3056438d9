// Asks libllama about models. Each line of input is a verb, a space and a path, and is served in a child process, since
// libllama aborts on many faults. An answer is lines of output, ended by an empty one:
//
//   "stage NAME"    the child has started to load, to make a context or to compute, or is done
//   "key NAME"      the loader looked for a key
//   "asks NAME"     the loader looked for a tensor
//   "made NAME ..." it made a tensor, of this type and shape
//   "cut NAME ..."  a tensor's axis under a tensor split, and each device's length along it
//   "view NAME ..." the graph has a view of a weight's output, with this shape, these strides and this offset
//   "reads NAME"    the graph reads a tensor of the model
//   "logit NUMBER"  one of the last token's logits
//   "says TEXT"     an error
//
// "load" only loads a model, and "run" also makes a context and runs some tokens. "make" ignores the file's tensors,
// and has the loader make every tensor that the keys allow. "views:N" and "logits:N" run N tokens. "cut:3,1" cuts the
// tensors in those shares, and "split:3,1" gives the logits under that tensor split, with the CPU as every device.
#include <gguf.h>
#include <llama.h>

#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <iostream>
#include <string>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

// From llama.cpp's src/llama-model.h, which is slow to compile.
struct split_request {
    size_t n_devices;
    const llama_model *model;
};
ggml_backend_meta_split_state llama_meta_device_get_split_state(const ggml_tensor *tensor, void *request);
const std::vector<std::pair<std::string, ggml_tensor *>> &llama_internal_get_tensor_map(const llama_model *model);

static int n_tokens = 3;
static const int N_LOGITS = 64;
static const int MOST_SECONDS = 20; // of processor time

static void say(const char *kind, const char *text)
{
    text += strspn(text, "\n ");
    printf("%s %.*s\n", kind, (int)strcspn(text, "\n"), text);
}

// libllama calls this in place of ggml's own.
int64_t gguf_find_key(const gguf_context *context, const char *key)
{
    static const auto find = (decltype(&gguf_find_key))dlsym(RTLD_NEXT, "gguf_find_key");
    say("key", key);
    return find(context, key);
}

static void on_log(ggml_log_level level, const char *text, void *)
{
    static const char asks[] = "create_tensor: loading tensor ";
    if (strncmp(text, asks, strlen(asks)) == 0)
        say("asks", text + strlen(asks));
    else if (level == GGML_LOG_LEVEL_ERROR)
        say("says", text);
}

static void on_abort(const char *text)
{
    const char *folder = strstr(text, "/src/");
    say("says", folder ? folder + 1 : text);
    fflush(stdout);
    _exit(1);
}

static void on_tensor(ggml_tensor *t, void *)
{
    printf("made %s %d %ld %ld %ld %ld\n", t->name, t->type, t->ne[0], t->ne[1], t->ne[2], t->ne[3]);
}

// ggml's GLU operation reads the two halves of a fused gate in place, so those count as views.
static bool on_node(ggml_tensor *node, bool asks, void *)
{
    for (const ggml_tensor *source : node->src)
        if (asks && source && source->op == GGML_OP_NONE)
            say("reads", source->name);
    const bool halves = node->op == GGML_OP_GLU && !node->src[1];
    if (!asks || (node->op != GGML_OP_VIEW && !halves))
        return !asks;
    const ggml_tensor *from = node->src[0];
    while (from && from->op != GGML_OP_MUL_MAT && from->op != GGML_OP_MUL_MAT_ID)
        from = from->src[0];
    const size_t size = ggml_element_size(node), *nb = halves ? node->src[0]->nb : node->nb;
    for (int half = 0; from && half <= halves; half++)
        printf("view %s %ld %ld %ld %ld %zu %zu %zu %zu %zu\n", from->src[0]->name, node->ne[3], node->ne[2], node->ne[1],
               node->ne[0], nb[3] / size, nb[2] / size, nb[1] / size, nb[0] / size,
               halves ? half * node->ne[0] : node->view_offs / size);
    return false;
}

static bool cut(const llama_model *model, size_t n_devices)
{
    split_request request = {n_devices, model};
    for (const auto &[name, tensor] : llama_internal_get_tensor_map(model)) {
        const ggml_backend_meta_split_state state = llama_meta_device_get_split_state(tensor, &request);
        if (state.axis >= GGML_MAX_DIMS)
            continue;
        printf("cut %s %d", name.c_str(), state.axis);
        for (size_t device = 0; device < n_devices; device++) {
            int64_t length = 0;
            for (size_t i = 0; i < state.n_segments; i++)
                length += state.ne[i * n_devices + device] * state.nr[i];
            printf(" %ld", length);
        }
        puts("");
    }
    return true;
}

static void start(const char *stage)
{
    say("stage", stage);
    fflush(stdout);
}

static bool process(llama_context *context, llama_process_type type)
{
    llama_batch_ext *batch = llama_batch_ext_init(context);
    for (llama_pos i = 0; i < n_tokens; i++) {
        const llama_pos position[4] = {i, i, i, 0};
        const int32_t index = llama_batch_ext_add_token(batch, 0, i + 1);
        if (index < 0 || !llama_batch_ext_set_pos(batch, index, position) ||
            !llama_batch_ext_set_output_logits(batch, index, true))
            return false;
    }
    return llama_process(context, type, batch) == 0;
}

static bool run(llama_model *model, const std::string &verb)
{
    start("context");
    llama_context_params params = llama_context_default_params();
    params.n_ctx = 256;
    params.n_batch = params.n_ubatch = 16;
    params.n_threads = params.n_threads_batch = 1;
    params.cb_eval = verb == "views" ? on_node : nullptr;
    llama_context *context = llama_init_from_model(model, params);
    if (!context)
        return false;
    start("compute");
    const bool embeds = !llama_get_memory(context) || !llama_model_has_decoder(model);
    llama_set_embeddings(context, embeds);
    if ((llama_model_has_encoder(model) && !process(context, LLAMA_PROCESS_TYPE_ENCODE)) ||
        (llama_model_has_decoder(model) && !process(context, LLAMA_PROCESS_TYPE_DECODE)))
        return false;
    for (int i = 0; (verb == "logits" || verb == "split") && i < N_LOGITS; i++)
        printf("logit %g\n", (embeds ? llama_get_embeddings_ith : llama_get_logits_ith)(context, -1)[i]);
    return true;
}

static bool serve(std::string verb, const char *path)
{
    std::vector<float> shares;
    for (size_t at = verb.find(':'); at != verb.npos; at = verb.find(',', at + 1))
        shares.push_back(std::stof(verb.substr(at + 1)));
    std::vector<ggml_backend_dev_t> devices(shares.size(), ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
    const size_t n_devices = devices.size();
    devices.push_back(nullptr);
    shares.resize(llama_max_devices());
    verb = verb.substr(0, verb.find(':'));
    if (verb == "views" || verb == "logits")
        n_tokens = (int)shares[0];

    start("load");
    llama_model_params params = llama_model_default_params();
    params.use_extra_bufts = false; // repacking weights takes time, and changes no verdict
    params.progress_callback = [](float, void *) { return true; };
    if (verb == "make") {
        gguf_context *keys = gguf_init_from_file(path, {true, nullptr});
        return keys && llama_model_init_from_user(keys, on_tensor, nullptr, params);
    }
    if (verb == "cut" || verb == "split")
        params.tensor_split = shares.data();
    if (verb == "split") {
        params.devices = devices.data();
        params.split_mode = LLAMA_SPLIT_MODE_TENSOR;
    }
    llama_model *model = llama_model_load_from_file(path, params);
    return model && (verb == "load" || (verb == "cut" ? cut(model, n_devices) : run(model, verb)));
}

int main()
{
    const rlimit no_core = {0, 0}, seconds = {MOST_SECONDS, MOST_SECONDS};
    setrlimit(RLIMIT_CORE, &no_core);
    llama_log_set(on_log, nullptr);
    ggml_set_abort_callback(on_abort);
    llama_backend_init();
    for (std::string verb, path; std::getline(std::cin, verb, ' ') && std::getline(std::cin, path);) {
        const pid_t child = fork();
        if (child == 0) {
            setrlimit(RLIMIT_CPU, &seconds);
            try {
                if (serve(verb, path.c_str()))
                    start("done");
            } catch (const std::exception &error) {
                say("says", error.what());
            }
            fflush(stdout);
            _exit(0);
        }
        int status;
        if (child < 0 || waitpid(child, &status, 0) != child)
            return 1;
        if (WIFSIGNALED(status))
            say("says", strsignal(WTERMSIG(status)));
        puts("");
        fflush(stdout);
    }
}
