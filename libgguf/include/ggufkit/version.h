/* The release of ggufkit. */
#ifndef GGUFKIT_VERSION_H
#define GGUFKIT_VERSION_H

#include <ggufkit/base.h>

/* Of these headers */
#define GK_VERSION_MAJOR 0
#define GK_VERSION_MINOR 2
#define GK_VERSION_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif

/* Of the library that is running, as "MAJOR.MINOR.PATCH". */
GK_API const char *gk_version(void);

#ifdef __cplusplus
}
#endif

#endif
