/* These functions fill in a gk_error. Messages read "FILE: tensor 'NAME': cause", with no capital and no full stop. */
#ifndef GK_LIBGGUF_BASE_ERROR_H
#define GK_LIBGGUF_BASE_ERROR_H

#include <ggufkit/base.h>

#include <stdarg.h>

#if defined(__GNUC__)
#define GK_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#else
#define GK_PRINTF(format_at, first_at)
#endif

/* Sets the message, and returns `status`. Control characters and bytes that are not UTF-8 are escaped,
 * so a name from a file may go in as it is. A message that is too long loses its middle. */
gk_status gk_fail(gk_error *err, gk_status status, const char *format, ...) GK_PRINTF(3, 4);
gk_status gk_vfail(gk_error *err, gk_status status, const char *format, va_list args) GK_PRINTF(3, 0);

/* Returns `status`. Unless that is GK_OK, it first puts "PLACE: " before the cause that `err` already holds. */
gk_status gk_fail_in(gk_error *err, gk_status status, const char *place_format, ...) GK_PRINTF(3, 4);

/* Fails with GK_ERR_IO, and ends the message with ": " and the system's words for the errno `code`. */
gk_status gk_fail_system(gk_error *err, int code, const char *format, ...) GK_PRINTF(3, 4);

static inline gk_status gk_fail_memory(gk_error *err)
{
    gk_fail(err, GK_ERR_MEMORY, "out of memory");
    return GK_ERR_MEMORY;
}

/* Returns the status of a call that fails. For functions that have nothing to clean up. */
#define GK_TRY(call)                                                                                                   \
    do {                                                                                                               \
        gk_status gk_try_status = (call);                                                                              \
        if (gk_try_status != GK_OK)                                                                                    \
            return gk_try_status;                                                                                      \
    } while (0)

#endif
