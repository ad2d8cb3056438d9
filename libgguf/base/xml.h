/* Text in an XML document. */
#ifndef GK_LIBGGUF_BASE_XML_H
#define GK_LIBGGUF_BASE_XML_H

#include <stdio.h>

/* Prints text with XML's escapes. XML cannot hold most control characters, U+FFFE or U+FFFF, so those are escaped as
 * they are for a terminal. */
void gk_print_xml(FILE *stream, const char *text);

#endif
