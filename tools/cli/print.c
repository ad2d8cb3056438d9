#include "tools/cli/print.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/text.h"
#include "tools/cli/commands.h"

#include <ggufkit/message.h>

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Every other id is its flag's name, with underscores for dashes. */
static const char *const spellings[][2] = {
    {"adapters", "--lora"},
    {"calibration_text", "--calibration"},
    {"chunk_tokens", "--context"},
    {"devices", "--device"},
    {"evaluation", "--eval"},
    {"gk_calibrate", "'calibrate --covariance'"},
    {"gk_check_weights", "'ggufkit check --deep'"},
    {"gk_mix_name", "'ggufkit quantize --help'"},
    {"gk_rule_get", "'ggufkit check --list-rules'"},
    {"gk_runner_load", "the libllama module"},
    {"key_overrides", "--override-kv"},
    {"leave_output", "--leave-output-tensor"},
    {"max_shard_bytes", "--split-max-size"},
    {"name", "--as"},
    {"projector", "--mmproj"},
    {"replace", "--force"},
    {"roles", "--role"},
    {"settings", "--set-config"},
    {"skipped_files", "--skip-file"},
    {"skipped_tensors", "--skip-tensor"},
    {"target_bits_per_weight", "--target-bpw"},
    {"target_bytes", "--target-size"},
    {"tensor_types", "--tensor-type"},
};

char *const *cli_arguments;
gk_error cli_first_error = {.status = GK_ERR_ARGUMENT};

static const char *flag_of(void *context, const char *id)
{
    (void)context;
    char marked[80];
    snprintf(marked, sizeof marked, "`%s`", id);
    for (char *const *argument = cli_arguments; argument && *argument; argument++)
        if (strstr(*argument, marked))
            return NULL;
    for (size_t i = 0; i < GK_COUNT_OF(spellings); i++)
        if (strcmp(id, spellings[i][0]) == 0)
            return spellings[i][1];

    char flag[80];
    snprintf(flag, sizeof flag, "--%s", id);
    for (char *underscore; (underscore = strchr(flag, '_'));)
        *underscore = '-';
    const cli_option *option = NULL;
    for (size_t i = 0; !option && cli_command_at(i); i++)
        option = cli_find_option(cli_command_at(i), flag, strlen(flag));
    return option ? option->name : NULL;
}

gk_error cli_spell(const char *message)
{
    gk_error spelt;
    char text[2 * sizeof spelt.message];
    gk_message_respell(text, sizeof text, message, flag_of, NULL);
    gk_fail(&spelt, GK_OK, "%s", text);
    return spelt;
}

static void print_line(const char *label, const char *colour, gk_error *kept, const char *format, va_list args)
{
    char with_ids[8192];
    char message[sizeof with_ids];
    vsnprintf(with_ids, sizeof with_ids, format, args);
    gk_message_respell(message, sizeof message, with_ids, flag_of, NULL);
    if (cli_has_colour(stderr))
        fprintf(stderr, "ggufkit: \033[1;%sm%s:\033[0m ", colour, label);
    else
        fprintf(stderr, "ggufkit: %s: ", label);
    cli_print_escaped(stderr, message, strlen(message));
    fputc('\n', stderr);
    if (kept && !*kept->message)
        gk_fail(kept, kept->status, "%s", message);
}

int cli_error(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line("error", "31", &cli_first_error, format, args);
    va_end(args);
    return CLI_EXIT_ERROR;
}

void cli_warning(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line("warning", "33", NULL, format, args);
    va_end(args);
}

int cli_fail(const gk_error *err)
{
    cli_first_error.status = *cli_first_error.message ? cli_first_error.status : err->status;
    const bool needs_hint = err->status == GK_ERR_EXISTS && !strstr(err->message, "`replace`");
    return cli_error("%s%s", err->message, needs_hint ? "; use --force to replace it" : "");
}

size_t cli_print_escaped(FILE *stream, const char *text, size_t length)
{
    size_t n_characters = 0;
    for (size_t at = 0; at < length;) {
        char piece[512];
        at += gk_escape(piece, sizeof piece, text + at, length - at);
        for (const char *byte = piece; *byte; byte++)
            n_characters += ((uint8_t)*byte & 0xc0) != 0x80;
        if (stream)
            fputs(piece, stream);
    }
    return n_characters;
}

void cli_print_padded(FILE *stream, const char *text, size_t width)
{
    for (size_t used = cli_print_escaped(stream, text, strlen(text)); used < width; used++)
        fputc(' ', stream);
}

bool cli_is_terminal(FILE *stream)
{
    const char *kind = getenv("TERM");
    return isatty(fileno(stream)) && !(kind && strcmp(kind, "dumb") == 0);
}

bool cli_has_colour(FILE *stream)
{
    const char *no_colour = getenv("NO_COLOR");
    return cli_is_terminal(stream) && !(no_colour && *no_colour);
}

cli_text cli_size(uint64_t n_bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)n_bytes;
    size_t unit = 0;
    for (; amount >= 1023.995 && unit + 1 < GK_COUNT_OF(units); unit++) /* never "1024.00 KiB" */
        amount /= 1024;
    cli_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit ? 2 : 0, amount, units[unit]);
    return out;
}

cli_text cli_grouped(uint64_t count)
{
    char digits[24];
    int n_digits = snprintf(digits, sizeof digits, "%" PRIu64, count);
    cli_text out = {{0}};
    char *next = out.text;
    for (int i = 0; i < n_digits; i++) {
        if (i > 0 && (n_digits - i) % 3 == 0)
            *next++ = ',';
        *next++ = digits[i];
    }
    return out;
}
