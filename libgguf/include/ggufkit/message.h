/* Showing the library's messages in a program's own terms.
 *
 * An error, a warning or a finding names an option by an id between backquotes, as in "use `replace` to discard it".
 * The id is the name of a field of an options struct, or that of a flag in lower case and without its prefix: `replace`
 * is GK_PLAN_REPLACE. An id that starts with gk_ is a function. An id starts a word, and is never between single
 * quotes, which hold names from a model or a user. */
#ifndef GGUFKIT_MESSAGE_H
#define GGUFKIT_MESSAGE_H

#include <ggufkit/base.h>

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Copies `message` to `out`, and replaces each id, with its backquotes, by the text that `spell` returns for it. That
 * text must last until the next call of `spell`; NULL leaves the id as it is. Like snprintf(), this writes at most
 * `out_size` bytes, ends them with a NUL, and returns the length of the whole result. Threads may call it at once. */
GK_API size_t gk_message_respell(char *out, size_t out_size, const char *message,
                                 const char *(*spell)(void *context, const char *id), void *context);

#ifdef __cplusplus
}
#endif

#endif
