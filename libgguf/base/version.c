#include <ggufkit/version.h>

const char *gk_version(void)
{
    return GGUFKIT_VERSION;
}
