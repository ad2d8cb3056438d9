#include "tools/cli/json_stream.h"

#include "tools/cli/print.h"

/* The state of stdout's one document. */
static bool is_incomplete, has_entries;

void cli_json_begin(void)
{
    printf("{\n  \"schema\": %d", CLI_JSON_SCHEMA);
}

void cli_json_put(const char *before, json_t *value)
{
    fputs(before, stdout);
    is_incomplete |= !cli_json_print(value);
}

void cli_json_open(const char *name, char bracket)
{
    printf(",\n  \"%s\": %c", name, bracket);
    has_entries = false;
}

void cli_json_entry(void)
{
    fputs(has_entries ? ",\n    " : "\n    ", stdout);
    has_entries = true;
}

void cli_json_close(char bracket)
{
    printf("%s%c", has_entries ? "\n  " : "", bracket);
}

int cli_json_end(int status)
{
    if (is_incomplete)
        return cli_error("out of memory");
    puts("\n}");
    return status;
}
