#include "quant/plan/warnings.h"

#include <stdarg.h>
#include <string.h>

static gk_status report(bool only_warn, gk_warnings *warnings, gk_error *err, const char *format, va_list args)
{
    if (!only_warn)
        return gk_vfail(err, GK_ERR_ARGUMENT, format, args);
    gk_error escaped;
    gk_vfail(&escaped, GK_ERR_ARGUMENT, format, args);
    return gk_string_list_take(warnings, strdup(escaped.message), err);
}

gk_status gk_warn(gk_warnings *warnings, gk_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const gk_status status = report(true, warnings, err, format, args);
    va_end(args);
    return status;
}

gk_status gk_warn_or_fail(bool lenient, gk_warnings *warnings, gk_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const gk_status status = report(lenient, warnings, err, format, args);
    va_end(args);
    return status;
}
