/* This selects the strerror_r() that POSIX describes, and not glibc's own. */
#undef _GNU_SOURCE
#define _POSIX_C_SOURCE 200809L

#include "libgguf/base/error.h"

#include "libgguf/base/text.h"

#include <ggufkit/message.h>

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    UNESCAPED_SIZE = 10240, /* two paths of the greatest length, and the words around them */
    KEPT_HEAD = 300,        /* of a message that is too long; the rest of the room goes to its end, the cause */
};

static void store_shortened(gk_error *err, const char *text, size_t length)
{
    size_t from = gk_escape(err->message, KEPT_HEAD, text, length);
    size_t used = strlen(err->message);
    memcpy(err->message + used, "...", 3);
    used += 3;

    size_t room = sizeof err->message - used;
    if (length - from > room)
        from = length - room;
    while (((uint8_t)text[from] & 0xc0) == 0x80 || /* inside a character */
           gk_escape(err->message + used, room, text + from, length - from) < length - from)
        from++;
}

/* Stores a message, and after a colon its `cause`, unless that is NULL. The cause may be the message that is being
 * replaced. */
static void store(gk_error *err, gk_status status, const char *cause, const char *format, va_list args)
{
    char text[UNESCAPED_SIZE + sizeof err->message + 2];
    vsnprintf(text, UNESCAPED_SIZE, format, args);
    size_t length = strlen(text);
    if (cause)
        length += (size_t)snprintf(text + length, sizeof text - length, ": %s", cause);

    err->status = status;
    if (gk_escape(err->message, sizeof err->message, text, length) < length)
        store_shortened(err, text, length);
}

gk_status gk_vfail(gk_error *err, gk_status status, const char *format, va_list args)
{
    if (err)
        store(err, status, NULL, format, args);
    return status;
}

gk_status gk_fail(gk_error *err, gk_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    gk_vfail(err, status, format, args);
    va_end(args);
    return status;
}

gk_status gk_fail_in(gk_error *err, gk_status status, const char *place_format, ...)
{
    va_list args;
    va_start(args, place_format);
    if (err && status != GK_OK)
        store(err, status, err->message, place_format, args);
    va_end(args);
    return status;
}

gk_status gk_fail_system(gk_error *err, int code, const char *format, ...)
{
    char reason[128];
    if (strerror_r(code, reason, sizeof reason) != 0)
        snprintf(reason, sizeof reason, "system error %d", code);

    va_list args;
    va_start(args, format);
    if (err)
        store(err, GK_ERR_IO, reason, format, args);
    va_end(args);
    return GK_ERR_IO;
}

size_t gk_message_respell(char *out, size_t out_size, const char *message,
                          const char *(*spell)(void *context, const char *id), void *context)
{
    size_t length = 0;
    const char *at = message;
    do {
        const bool starts_word = at == message || at[-1] == ' ' || at[-1] == '(';
        char id[64];
        int n_marked = 0; /* the length of the id with its backquotes */
        if (starts_word && *at == '`')
            sscanf(at, "`%63[a-z0-9_]`%n", id, &n_marked);
        const char *spelling = n_marked ? spell(context, id) : NULL;
        const char *quote_end = starts_word && *at == '\'' ? strchr(at + 1, '\'') : NULL;
        const int n_taken = spelling ? n_marked : quote_end ? (int)(quote_end + 1 - at) : *at != '\0';
        const size_t room = length < out_size ? out_size - length : 0;
        length += (size_t)snprintf(room ? out + length : NULL, room, "%.*s", spelling ? INT_MAX : n_taken,
                                   spelling ? spelling : at);
        at += n_taken;
    } while (*at);
    return length;
}
