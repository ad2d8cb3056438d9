/* Text in a shell's command line. */
#ifndef GK_LIBGGUF_BASE_SHELL_H
#define GK_LIBGGUF_BASE_SHELL_H

#include <stdio.h>

/* Prints text as one word, in quotes if it needs them. */
void gk_print_shell_word(FILE *stream, const char *text);

#endif
