/* Reads a pasted command line of llama-server. The options are from llama.cpp's common/arg.cpp at commit f5e6915. */
#include "tools/cli/print.h"
#include "tools/commands/place/place.h"

#include <stdio.h>
#include <string.h>

/* The options that change no figure, or only restate a default. Each has a space before and after it. */
static const char idle_switches[] =
    " -no-kvu --no-kv-unified --cache-idle-slots --no-cache-idle-slots --context-shift --no-context-shift --perf"
    " --no-perf -e --escape --no-escape -sp --special --warmup --no-warmup --spm-infill --ignore-eos -kvo --kv-offload"
    " --repack -nr --no-repack --no-host -cb --cont-batching -nocb --no-cont-batching --mmproj-auto --no-mmproj"
    " --no-mmproj-auto --mmproj-offload --check-tensors --op-offload --reuse-port --cors-credentials"
    " --no-cors-credentials --ui-mcp-proxy --webui-mcp-proxy --no-ui-mcp-proxy --no-webui-mcp-proxy"
    " --ui-mcp-proxy-allow-private-urls --allow-unauthenticated-tools -ag --agent -no-ag --no-agent --ui --webui"
    " --no-ui --no-webui --connect --cache-prompt --no-cache-prompt --metrics --props --slots --no-slots"
    " --media-allow-private-urls --jinja --no-jinja --reasoning-preserve --no-reasoning-preserve --skip-chat-parsing"
    " --no-skip-chat-parsing --prefill-assistant --no-prefill-assistant --log-disable --log-jsonl --no-log-jsonl -v"
    " --verbose --log-verbose --offline --log-prefix --no-log-prefix --log-timestamps --no-log-timestamps --mmap"
    " --no-mmap --mlock ";
static const char idle_with_values[] =
    " -t --threads -tb --threads-batch -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb --cpu-mask-batch"
    " -Crb --cpu-range-batch --cpu-strict-batch --prio-batch --poll-batch -lcs --lookup-cache-static -lcd"
    " --lookup-cache-dynamic -n --predict --n-predict --keep -ctxcp --ctx-checkpoints --swa-checkpoints -cms"
    " --checkpoint-min-step -cram --cache-ram -r --reverse-prompt --samplers -s --seed --sampler-seq --sampling-seq"
    " --temp --temperature --top-k --top-p --min-p --top-nsigma --top-n-sigma --xtc-probability --xtc-threshold"
    " --typical --typical-p --repeat-last-n --repeat-penalty --presence-penalty --frequency-penalty --dry-multiplier"
    " --dry-base --dry-allowed-length --dry-penalty-last-n --dry-sequence-breaker --adaptive-target --adaptive-decay"
    " --dynatemp-range --dynatemp-exp --mirostat --mirostat-lr --mirostat-ent -l --logit-bias --grammar --grammar-file"
    " -j --json-schema -jf --json-schema-file --rope-scaling --rope-scale --rope-freq-base --rope-freq-scale"
    " --yarn-orig-ctx --yarn-ext-factor --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast --video-fps"
    " --video-timestamp-interval --video-ffmpeg-dir -lzm --lazy-mode --numa -fit -fitc --fit-ctx -a --alias --tags"
    " -hft --hf-token --embd-normalize --host --port --path --cors-origins --cors-methods --cors-headers --api-prefix"
    " --ui-config --webui-config --ui-config-file --webui-config-file --tools --tools-runtime --mcp-servers-config"
    " --mcp-servers-json --connect-code --api-key --api-key-file --ssl-key-file --ssl-cert-file --chat-template-kwargs"
    " -to --timeout --sse-ping-interval --threads-http --cache-reuse --slot-save-path --media-path --reasoning-format"
    " -rea --reasoning --reasoning-effort --reasoning-budget --reasoning-budget-message --chat-template"
    " --chat-template-file -sps --slot-prompt-similarity --sleep-idle-seconds --log-file --log-prompts-dir"
    " --log-colors -lv --verbosity --log-verbosity ";

static bool is_among(const char *word, const char *list)
{
    char spaced[64];
    return snprintf(spaced, sizeof spaced, " %s ", word) < (int)sizeof spaced && !strchr(word, ' ') &&
           strstr(list, spaced);
}

static bool is_server(const char *word)
{
    return is_among(strrchr(word, '/') ? strrchr(word, '/') + 1 : word, " llama-server llama-server.exe ");
}

/* llama-server spells some of our options otherwise. Its --device lists names, and its --fit has a value. */
static char *respell(char *word, const char *next)
{
    if (is_server(word))
        return "--server";
    if (is_among(word, " --embedding --rerank --reranking "))
        return "--embeddings";
    if (strcmp(word, "--device") == 0 && next && !strchr(next, '='))
        return "-dev";
    if (strcmp(word, "--fit") == 0 && next && is_among(next, " on off "))
        return "-fit";
    if (is_among(word, " -fa --flash-attn ") && (!next || !cli_is_operand(next))) /* it once had no value */
        return "-fa=on";
    return word;
}

int place_translate(const cli_command *command, int *argc, char **argv)
{
    char idle[512] = "";
    size_t idle_length = 0;
    bool has_server = false;
    int n_kept = 0;
    int i = 0;
    for (; i < *argc; i++) {
        const char *next = i + 1 < *argc ? argv[i + 1] : NULL;
        const bool is_pasted = has_server || strcmp(argv[i], "--device") != 0;
        char *word = is_pasted ? respell(argv[i], next) : argv[i];
        const cli_option *option = cli_find_option(command, word, strcspn(word, "="));
        has_server |= strcmp(word, "--server") == 0;
        if (strcmp(word, "--") == 0 && !(next && is_server(next)))
            break;
        if (option || cli_is_operand(word) || cli_is_help(word)) {
            argv[n_kept++] = word;
            if (option && option->value && !strchr(word, '=') && next)
                argv[n_kept++] = argv[++i];
        } else if (is_among(word, idle_switches) || (is_among(word, idle_with_values) && next)) {
            i += is_among(word, idle_with_values); /* the value may be a secret, and is never shown */
            if (idle_length + strlen(word) + 1 < sizeof idle)
                idle_length += (size_t)snprintf(idle + idle_length, sizeof idle - idle_length, " %s", word);
        } else if (is_among(word, " -hf -hfr --hf-repo -mu --model-url ")) {
            return cli_error("in place of %s, name the model as hf://OWNER/NAME/FILE.gguf, or by its URL", word);
        } else if (has_server && !is_among(word, " -m --model -- ")) {
            return cli_error(
                "place cannot count what '%.*s' does to llama-server's memory: leave it out, and allow for "
                "it in the devices' sizes",
                (int)strcspn(word, "="), word);
        } else if (!is_among(word, " -m --model -- ")) {
            argv[n_kept++] = word; /* the parser refuses it */
        }
    }
    while (i < *argc)
        argv[n_kept++] = argv[i++];
    *argc = n_kept;
    if (idle_length > 0)
        cli_warning("these options of llama-server change no figure here, and are not among the flags:%s", idle);
    return CLI_EXIT_OK;
}
