#include "tests/gpu/faults.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static atomic_llong n_calls;

long long fake_setting(const char *variable, long long usual)
{
    const char *text = getenv(variable);
    return text ? strtoll(text, NULL, 10) : usual;
}

void fake_report(const char *format, ...)
{
    const char *path = getenv("FAKE_REPORT");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file)
        return;
    va_list args;
    va_start(args, format);
    vfprintf(file, format, args);
    va_end(args);
    fclose(file);
}

int fake_fault(const char *call)
{
    if (++n_calls != fake_setting("FAKE_FAIL_AT", 0))
        return 0;
    fake_report("failed %s\n", call);
    return (int)fake_setting("FAKE_FAIL_WITH", 1);
}

void fake_abort(const char *rule)
{
    fprintf(stderr, "the driver was misused: %s\n", rule);
    abort();
}

__attribute__((destructor)) static void report_calls(void)
{
    fake_report("calls %lld\n", (long long)n_calls);
}
