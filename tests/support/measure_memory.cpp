// Prints what current llama.cpp would allocate, to the byte, without allocating it. llama-fit-params prints whole MiB.
//
// Each line of the input has a program's name and llama-server's arguments, separated by tabs. Each line of the output
// has "DEVICE WEIGHTS CONTEXT COMPUTE" for every device, or nothing if llama.cpp does not start.
#include "arg.h"
#include "common.h"
#include "fit.h"
#include "log.h"
#include "mtmd.h"

#include <iostream>
#include <sys/wait.h>
#include <unistd.h>

static void measure(const std::string &line)
{
    std::vector<std::string> words = string_split<std::string>(line, '\t');
    std::vector<char *> argv;
    for (std::string &word : words)
        argv.push_back(word.data());
    common_params params;
    if (!common_params_parse((int)argv.size(), argv.data(), params, LLAMA_EXAMPLE_SERVER))
        return;

    if (!params.mmproj.path.empty()) { // only the projector is measured, and its compute buffer counts as weights
        mtmd_context_params projector = mtmd_context_params_default();
        projector.flash_attn_type = params.flash_attn_type;
        projector.use_gpu = params.mmproj_use_gpu;
        std::map<std::string, size_t> sizes; // the CPU's buffers have no device
        for (const auto &[device, size] :
             mtmd_get_memory_usage(params.mmproj.path.c_str(), projector).backend_mem_usage)
            sizes[device ? ggml_backend_dev_name(device) : "CPU"] += size;
        for (const auto &[name, size] : sizes)
            std::cout << name << ' ' << size << " 0 0 " << std::flush;
        return;
    }

    // The server is not built, so these lines stand in for what it does before it loads a model.
    const bool is_server = words[0] == "llama-server";
    if (params.n_parallel < 0) {
        params.n_parallel = is_server ? 4 : 1;
        params.kv_unified |= is_server;
    }
    if (is_server && !params.embedding)
        params.n_outputs_max = params.n_parallel;

    const llama_model_params model = common_model_params_to_llama(params);
    const llama_context_params context = common_context_params_to_llama(params);
    std::vector<ggml_backend_dev_t> gpus;
    uint32_t unused;
    const auto sizes = common_get_device_memory_data({params.model.path}, &model, &context, gpus, unused, unused,
                                                     unused, unused, GGML_LOG_LEVEL_ERROR);
    for (size_t i = 0; i < sizes.size(); i++)
        std::cout << (i < gpus.size() ? ggml_backend_dev_name(gpus[i]) : "CPU") << ' ' << sizes[i].model << ' '
                  << sizes[i].context << ' ' << sizes[i].compute << ' ' << std::flush;
}

int main()
{
    for (std::string line; std::getline(std::cin, line); std::cout << std::endl) {
        if (fork() == 0) { // llama.cpp may abort
            measure(line);
            common_log_flush(common_log_main());
            _exit(0);
        }
        wait(nullptr);
    }
}
