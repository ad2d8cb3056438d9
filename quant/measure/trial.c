/* Has libllama load a model and run a few tokens. That happens in a child process, since libllama aborts on many
 * faults. */
#include "libgguf/arch/arch.h"
#include "libgguf/rules/findings.h"
#include "quant/measure/runnable.h"
#include "quant/measure/runner.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

enum {
    LINE_BYTES = 400,
};

static const char *const doing[] = {
    [GK_TRIAL_LOADING] = "loading it",
    [GK_TRIAL_PREPARING] = "making a context",
    [GK_TRIAL_TOKENIZING] = "tokenizing a text",
    [GK_TRIAL_RUNNING] = "running a few tokens",
};

/* The two processes share this. */
typedef struct outcome {
    gk_trial trial;
    bool has_ended;
    char cause[LINE_BYTES]; /* empty unless libllama refused */
} outcome;

static _Noreturn void run_child(const gk_runner *runner, const char *path, int output, outcome *out)
{
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setenv("GGML_NO_BACKTRACE", "1", 1); /* or ggml starts a debugger when it aborts */
    static const int faults[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        signal(faults[i], SIG_DFL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    const char *cause = runner->try_model(path, &out->trial);
    snprintf(out->cause, sizeof out->cause, "%s", cause ? cause : "");
    out->has_ended = true;
    _exit(0);
}

/* Reads to the end, and keeps the last line that is not empty. That is where an abort gives its cause. */
static void read_last_line(int input, char line[LINE_BYTES])
{
    char bytes[256];
    size_t length = 0;
    for (ssize_t count; (count = read(input, bytes, sizeof bytes)) > 0 || (count < 0 && errno == EINTR);) {
        for (ssize_t i = 0; i < count; i++) {
            if (bytes[i] == '\n') {
                length = 0;
            } else if (length + 1 < LINE_BYTES && (length > 0 || bytes[i] != ' ')) {
                line[length++] = bytes[i];
                line[length] = '\0';
            }
        }
    }
}

/* ggml starts the line with the path that its source had when it was built. */
static const char *without_folder(const char *line)
{
    const char *start = line;
    for (const char *c = line; *line == '/' && *c && *c != ':'; c++)
        start = *c == '/' ? c + 1 : start;
    return start;
}

static gk_status judge(const gk_model *model, const outcome *out, int ending, const char *line, gk_findings *findings,
                       gk_error *err)
{
    const gk_where where = gk_at_key(model, NULL);
    const char *stage = doing[out->trial.stage];
    const int fault = WIFSIGNALED(ending) ? WTERMSIG(ending) : 0;
    if (!out->has_ended && (fault == SIGKILL || fault == SIGTERM))
        return gk_fail(err, GK_ERR_IO, "%s: the process was killed while %s, perhaps for lack of memory", where.file,
                       stage);
    if (!out->has_ended)
        gk_report(findings, GK_RULE_LOAD_CRASH, where, "libllama crashed while %s: %s", stage,
                  fault && (fault != SIGABRT || !*line) ? strsignal(fault) : without_folder(line));
    else if (*out->cause)
        gk_report(findings, GK_RULE_LOAD_REFUSED, where, "%s failed: %s", stage, out->cause);
    else if (out->trial.faulty)
        gk_report(findings, GK_RULE_LOAD_NAN, where, "%zu of the %zu %s that libllama gives are NaN or infinite",
                  out->trial.faulty, out->trial.n_results, out->trial.embeds ? "numbers of the embedding" : "logits");
    else if (out->trial.only_loads)
        gk_report(findings, GK_RULE_NOT_RUN, where, "it loads, and as a draft model it runs only beside its target");
    return gk_findings_check(findings, err);
}

static gk_status try_apart(const gk_runner *runner, const gk_model *model, const char *path, outcome *out,
                           gk_findings *findings, gk_error *err)
{
    int ends[2];
    if (pipe(ends) != 0)
        return gk_fail_system(err, errno, "%s: cannot make a pipe", gk_model_shard_path(model, 0));
    const pid_t child = fork();
    if (child == 0)
        run_child(runner, path, ends[1], out);
    const int code = errno;
    close(ends[1]);
    char line[LINE_BYTES] = "";
    read_last_line(ends[0], line);
    close(ends[0]);
    if (child < 0)
        return gk_fail_system(err, code, "%s: cannot start a process to load it", gk_model_shard_path(model, 0));
    int ending = 0; /* it stays 0 if the program ignores SIGCHLD */
    while (waitpid(child, &ending, 0) < 0 && errno == EINTR)
        continue;
    return judge(model, out, ending, line, findings, err);
}

gk_status gk_check_loading(const gk_runner *runner, const gk_model *model, gk_findings *findings, gk_error *err)
{
    const gk_arch *companion = gk_companion_of(&(gk_outline){.model = model});
    if (companion || gk_model_tensor_count(model) == 0) {
        gk_report(findings, GK_RULE_NOT_RUN, gk_at_key(model, NULL), "libllama was not given it, as it %s%s",
                  companion ? "is " : "has no tensors", companion ? companion->companion : "");
        return gk_findings_check(findings, err);
    }
    const char *path;
    GK_TRY(gk_runnable_path(model, &path, err));
    outcome *out = mmap(NULL, sizeof *out, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (out == MAP_FAILED)
        return gk_fail_memory(err);
    out->trial.only_loads = gk_arch_of(model)->traits & GK_ARCH_DRAFT;
    const gk_status status = try_apart(runner, model, path, out, findings, err);
    munmap(out, sizeof *out);
    return status;
}
