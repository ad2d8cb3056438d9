/* What `convert` takes over from `quantize`: every option, and the run. */
#ifndef GK_TOOLS_COMMANDS_QUANTIZE_QUANTIZE_H
#define GK_TOOLS_COMMANDS_QUANTIZE_QUANTIZE_H

#include "tools/commands/quantize/job.h"

/* clang-format off */
#define CLI_SHARD_OPTIONS(start) \
    {start "max-size", "SIZE", "write shards of at most this size, header included", false}, \
    {start "max-tensors", "N", "write shards of at most N tensors", false}, \
    {"--metadata-shard", NULL, "put no tensor in the first shard, so that editing keys is quick", false}

#define CLI_QUANTIZE_OPTIONS \
    CLI_JOB_OPTIONS, \
    CLI_SHARD_OPTIONS("--split-"), \
    {"--lora", "FILE[:SCALE]", "merge this adapter, a GGUF or a folder of PEFT's, into the weights", true}, \
    {"--base", "SOURCE", "the checkpoint that a PEFT adapter was trained on, in place of the one it names", false}, \
    {"--target-size", "SIZE", "in place of TYPE, choose the best types that fit this size", false}, \
    {"--target-bpw", "X", "the same, in bits per weight", false}, \
    {"--calibration", "TEXT", "round with error feedback, from a text, 'auto' or a file of 'calibrate --covariance'", false}, \
    {"--chunks", "N", "with --calibration, use at most N chunks of the text", false}, \
    {"--context", "N", "with --calibration, the tokens in a chunk (default: 512)", false}, \
    {"--parse-special", NULL, "with --calibration, take chat markers for special tokens", false}, \
    {"--memory", "SIZE", "with --calibration, hold at most this much covariance at a time", false}, \
    {"--part", "K/N", "do share K of N; the last to finish publishes OUT", false}, \
    {"--recipe", "FILE", "take types from a file of REGEX=TYPE lines, or from another GGUF", true}, \
    {"--save-recipe", "FILE", "with --dry-run, write the tensors' types as a recipe", false}, \
    {"--threads", "N", "worker threads (default: one for each usable CPU)", false}, \
    {"--backend", "NAME", "where to compute: auto (the default), cpu, cuda or vulkan", false}, \
    {"--device", "LIST", "the GPUs to use: numbers or names from 'ggufkit backends', or all", false}, \
    {"--max-buffer", "SIZE", "keep a GPU's buffers under this size", false}, \
    {"--json", NULL, "print the result as JSON", false}, \
    {"--force", NULL, "replace OUT if it exists, or a stopped run's work", false}
/* clang-format on */

/* Reads the first two of CLI_SHARD_OPTIONS, or prints an error and returns false. */
bool cli_shard_limits(const cli_args *args, const char *size_option, const char *count_option, uint64_t *max_bytes,
                      uint64_t *max_tensors);

/* Reads --part, likewise. */
bool cli_read_part(const cli_args *args, uint32_t *number, uint32_t *count);

bool cli_has_target(const cli_args *args);

/* Prints the types, for the end of a command's help. */
void cli_print_mixes(void);

/* Runs a command whose operands are IN OUT [TYPE], and returns the exit status. */
int cli_quantize_run(const cli_args *args, cli_input_opener *open_input);

#endif
