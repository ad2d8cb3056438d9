/* Reads a pasted command line of llama-server. The options are from llama.cpp's common/arg.cpp at commit f5e6915. */
#include "libgguf/base/sizes.h"
#include "libgguf/base/text.h"
#include "tools/cli/print.h"
#include "tools/commands/place/place.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <wordexp.h>

/* The options that change no figure, or only restate a default. */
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

/* A word without the value that follows its "=". */
static gk_string name_of(const char *word)
{
    return (gk_string){word, strcspn(word, "=")};
}

#define IS(word, list) gk_is_listed(name_of(word), list, false)

static bool is_server(const char *word)
{
    const char *name = strrchr(word, '/') ? strrchr(word, '/') + 1 : word;
    return cli_is_operand(word) && gk_is_listed(gk_text_of(name), "llama-server llama-server.exe", false);
}

/* llama-server spells some of our options otherwise. Its --device lists names, and its --fit has a value. */
static char *respell(char *word, const char *next, bool has_server)
{
    for (char *at = word; gk_starts_with(word, "--") && *at && *at != '='; at++)
        *at = (char)(*at == '_' ? '-' : *at);
    if (is_server(word))
        return "--server";
    if (strchr(word, '='))
        return word;
    if (IS(word, "--embedding"))
        return "--embeddings";
    if (has_server && IS(word, "--device") && next && !strchr(next, '='))
        return "-dev";
    if (IS(word, "--fit") && next && IS(next, "on off"))
        return "-fit";
    if (IS(word, "-fa --flash-attn") && (!next || !cli_is_operand(next))) /* it once had no value */
        return "-fa=on";
    return word;
}

typedef struct line {
    char **kept; /* has room for every word, and for one more */
    int n_kept;
    char idle[512]; /* names alone, since a value may be a secret */
    bool has_server, has_pooling, reranks;
    const char *visibility; /* a variable such as CUDA_VISIBLE_DEVICES, with its value */
    size_t n_gpus;          /* that --device gives */
} line;

static void pass_over(line *l, const char *word)
{
    const size_t length = strlen(l->idle);
    if (length + name_of(word).length + 1 < sizeof l->idle)
        snprintf(l->idle + length, sizeof l->idle - length, " %.*s", (int)name_of(word).length, word);
}

static int refuse(const char *word, const char *advice)
{
    return cli_error("place cannot count what '%.*s' does to llama-server's memory: %s", (int)name_of(word).length,
                     word, advice);
}

/* Whether a word that comes before the program sets a variable or starts it. NAME=8GiB has rather lost its --device. */
static bool is_prelude(const char *word)
{
    const size_t length = strspn(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    uint64_t size;
    if (length > 0 && word[length] == '=')
        return !(gk_parse_size(word + length + 1, &size) && strpbrk(word + length, "GgMm"));
    return gk_is_listed(gk_text_of(word), "$ env exec nice nohup sudo time", false);
}

static int take_prelude(line *l, const char *word)
{
    if (gk_starts_with(word, "LLAMA_ARG_"))
        return refuse(word, "give the option that it stands for");
    if (strstr(word, "_VISIBLE_DEVICES="))
        l->visibility = word;
    else if (strchr(word, '='))
        pass_over(l, word);
    return CLI_EXIT_OK;
}

static int check_visibility(const line *l)
{
    const char *list = strchr(l->visibility, '=') + 1;
    size_t n_visible = *list && *list != '-';
    for (const char *at = list; *at; at++)
        n_visible += *at == ',';
    if (l->n_gpus <= n_visible)
        return CLI_EXIT_OK;
    return cli_error("%s leaves llama-server %zu GPU%s, but --device gives %zu: give only those that it sees",
                     l->visibility, GK_COUNTED(n_visible), l->n_gpus);
}

/* Takes the first of `words`, which end with NULL, and sets *takes_next if the second is its value. */
static int take_word(const cli_command *command, line *l, char **words, bool *takes_next)
{
    char *word = respell(words[0], words[1], l->has_server);
    char *joined = strchr(word, '=') ? strchr(word, '=') + 1 : NULL;
    const char *value = joined ? joined : words[1];
    const cli_option *option = cli_find_option(command, word, name_of(word).length);
    l->has_server |= IS(word, "--server");
    l->has_pooling |= IS(word, "--pooling");
    l->n_gpus += IS(word, "--device") && value && strncasecmp(value, "CPU=", strlen("CPU=")) != 0;
    *takes_next = !joined && value && (option ? option->value != NULL : IS(word, idle_with_values));
    if (IS(word, "--rerank --reranking")) {
        l->reranks = true;
        l->kept[l->n_kept++] = "--embeddings";
    } else if (IS(word, "-m --model --")) {
        if (joined)
            l->kept[l->n_kept++] = joined;
    } else if (!option && (IS(word, idle_switches) || (IS(word, idle_with_values) && value))) {
        pass_over(l, word);
    } else if (IS(word, "-hf -hfr --hf-repo -mu --model-url")) {
        return cli_error("in place of %.*s, name the model as hf://OWNER/NAME/FILE.gguf, or by its URL",
                         (int)name_of(word).length, word);
    } else if (l->has_server && !option && !cli_is_operand(word) && !cli_is_help(word)) {
        return refuse(word, "leave it out, and allow for it in the devices' sizes");
    } else { /* the parser refuses what it does not know */
        l->kept[l->n_kept++] = word;
        if (*takes_next)
            l->kept[l->n_kept++] = words[1];
    }
    return CLI_EXIT_OK;
}

static bool leads_to_server(char **words)
{
    while (*words && is_prelude(*words))
        words++;
    return *words && is_server(*words);
}

static int translate(const cli_command *command, line *l, char **words)
{
    for (bool takes_next; *words && (!IS(*words, "--") || leads_to_server(words + 1)); words += 1 + takes_next) {
        takes_next = false;
        const bool is_before = is_prelude(*words) && leads_to_server(words);
        if ((is_before ? take_prelude(l, *words) : take_word(command, l, words, &takes_next)) != CLI_EXIT_OK)
            return CLI_EXIT_ERROR;
    }
    if (l->reranks && !l->has_pooling)
        l->kept[l->n_kept++] = "--pooling=rank";
    while (*words)
        l->kept[l->n_kept++] = *words++;
    if (l->visibility && check_visibility(l) != CLI_EXIT_OK)
        return CLI_EXIT_ERROR;
    if (l->idle[0])
        cli_warning("these options of llama-server change no figure here, and are not among the flags:%s", l->idle);
    return cli_parse_and_run(command, l->n_kept, l->kept);
}

static bool is_whole_line(const char *word)
{
    return cli_is_operand(word) && (strstr(word, "llama-server ") || strstr(word, "llama-server.exe ")) &&
           access(word, F_OK) != 0;
}

/* Splits the text as a shell does, but runs no command. */
static int split(char *text, wordexp_t *out)
{
    for (char *end = text; (end = strpbrk(end, "\r\n")); *end = ' ') {
        if (end > text && end[-1] == '\\')
            end[-1] = ' ';
    }
    const int fault = wordexp(text, out, WRDE_NOCMD | WRDE_UNDEF);
    if (fault == WRDE_NOSPACE)
        wordfree(out);
    if (fault == 0)
        return CLI_EXIT_OK;
    return cli_error("the command line in quotes cannot be read: %s",
                     fault == WRDE_NOSPACE  ? "out of memory"
                     : fault == WRDE_BADVAL ? "it uses a variable that is not exported"
                     : fault == WRDE_SYNTAX ? "a quote is not closed"
                                            : "it must be one command, with no pipe, redirection or $(...)");
}

int place_translate(const cli_command *command, int argc, char **argv)
{
    int quoted = 0;
    while (quoted < argc && !is_whole_line(argv[quoted]) && !is_server(argv[quoted]))
        quoted++;
    const bool has_quoted = quoted < argc && is_whole_line(argv[quoted]);
    wordexp_t inner = {0};
    if (has_quoted && split(argv[quoted], &inner) != CLI_EXIT_OK)
        return CLI_EXIT_ERROR;
    const size_t room = (size_t)argc + inner.we_wordc + 2;
    char **words = calloc(2 * room, sizeof *words), **end = words;
    for (int i = 0; words && i < argc; i++) {
        if (i != quoted || !has_quoted)
            *end++ = argv[i];
        for (size_t k = 0; i == quoted && k < inner.we_wordc; k++)
            *end++ = inner.we_wordv[k];
    }
    const int status = words ? translate(command, &(line){.kept = words + room}, words) : cli_error("out of memory");
    free(words);
    if (has_quoted)
        wordfree(&inner);
    return status;
}
