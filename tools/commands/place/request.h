/* The options that describe a placement, for each command that takes them. */
#ifndef GK_TOOLS_COMMANDS_PLACE_REQUEST_H
#define GK_TOOLS_COMMANDS_PLACE_REQUEST_H

#include "tools/cli/options.h"

#include <ggufkit/place.h>

/* llama.cpp's options: the short name, the long one, the value, the help, and whether it repeats. */
#define PLACE_SPELLINGS(X)                                                                                             \
    X("-ngl", "--n-gpu-layers", "N", "offload the last N layers, the output counting as one (default: all)", false)    \
    X("-sm", "--split-mode", "MODE", "none, layer (the default), row or tensor", false)                                \
    X("-ts", "--tensor-split", "A,B", "each GPU's share (default: its size; even under -sm tensor)", false)            \
    X("-mg", "--main-gpu", "N", "the GPU of -sm none, from 0", false)                                                  \
    X("-ncmoe", "--n-cpu-moe", "N", "keep the experts of the first N layers on the CPU", false)                        \
    X("-cmoe", "--cpu-moe", NULL, "keep all experts on the CPU", false)                                                \
    X("-ncffn", "--n-cpu-ffn", "N", "keep the dense FFN of the first N layers on the CPU", false)                      \
    X("-ot", "--override-tensor", "REGEX=DEVICE", "put matching tensors on a device; the first match wins", true)      \
    X("-c", "--ctx-size", "N", "count a context of N tokens; 0 for the model's own length", false)                     \
    X("-ctk", "--cache-type-k", "TYPE", "the type of its cached keys (default: f16)", false)                           \
    X("-ctv", "--cache-type-v", "TYPE", "the type of its values", false)                                               \
    X("-np", "--parallel", "N", "the sequences that share it (default: 1)", false)                                     \
    X("-kvu", "--kv-unified", NULL, "they share one stream of cells", false)                                           \
    X("-nkvo", "--no-kv-offload", NULL, "keep it on the CPU", false)                                                   \
    X("-b", "--batch-size", "N", "the batch (default: 2048)", false)                                                   \
    X("-ub", "--ubatch-size", "N", "the micro-batch, which sizes the compute buffers (default: 512)", false)           \
    X("-fa", "--flash-attn", "STATE", "flash attention: on, off, or auto (the default), which counts as on", false)    \
    X("-mm", "--mmproj", "FILE", "count this projector too", false)                                                    \
    X("-fitt", "--fit-target", "MIB,MIB", "the same as --margin, in MiB, for all GPUs or for each", false)             \
    X("-lm", "--load-mode", "HOW", "how llama.cpp reads the weights, which changes no size", false)
#define PLACE_AS_SHORT(name, long_name, value, help, repeats) {name, value, help, repeats},
#define PLACE_AS_LONG(name, long_name, value, help, repeats) {long_name, value, "the same as " name, repeats},

/* Rows for a command's table of options, which needs both sets. */
/* clang-format off */
#define PLACE_OWN_OPTIONS \
    {"--device", "NAME=SIZE[:KIND]", "a GPU, in llama.cpp's order, or the size of the CPU's memory", true}, \
    {"--server", NULL, "assume llama-server: its defaults, and logits for one token of each sequence", false}, \
    {"--fit", NULL, "print the llama.cpp flags that put the most on the devices", false}, \
    {"--margin", "SIZE", "what --fit leaves free on each GPU (default: an eighth, at most 1GiB)", false}, \
    {"--max-buffer", "SIZE", "the largest buffer (default: 1GiB on Vulkan, and else no limit)", false}, \
    {"--role", "NAME=CLASS[:LAYER][:OP]", "give a tensor another class, or operation", true}
#define PLACE_LLAMA_OPTIONS \
    PLACE_SPELLINGS(PLACE_AS_SHORT) \
    {"-dev", "NAME,NAME", "the GPUs to use, in this order, or none", false}, \
    {"--no-op-offload", NULL, "do not let a GPU compute with weights that are on the CPU", false}, \
    {"--no-mmproj-offload", NULL, "keep the projector on the CPU", false}, \
    {"--embeddings", NULL, "compute embeddings, and not text", false}, \
    {"--pooling", "HOW", "none, mean, cls, last or rank (default: the model's own)", false}, \
    {"--swa-full", NULL, "give sliding layers a cache of the whole context", false}, \
    PLACE_SPELLINGS(PLACE_AS_LONG) \
    {"--gpu-layers", "N", "the same as -ngl", false}
/* clang-format on */

typedef struct place_request {
    gk_place_options options;
    bool is_given;         /* at least one of these options was given */
    const char **lists;    /* what the lists of `options` point into */
    const char *projector; /* its name; the command opens it */
} place_request;

/* Prints an error and returns false, with nothing to free, if an option is wrong. */
bool place_read_request(const cli_args *args, place_request *out);
void place_free_request(place_request *request);

#endif
