/* How much memory there is. */
#include "quant/measure/gather.h"

#include "libgguf/base/checked.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint64_t read_limit(const char *root, const char *group, const char *name)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s/%s", root, group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return UINT64_MAX;
    char text[32];
    const uint64_t limit = fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
    fclose(file);
    return limit ? limit : UINT64_MAX; /* "max" */
}

/* The limits of a group's ancestors bind it too. */
static uint64_t least_limit(const char *root, char *group, const char *name)
{
    uint64_t least = read_limit(root, group, name);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        least = gk_min(least, read_limit(root, group, name));
    }
    return least;
}

uint64_t gk_usable_memory(void)
{
    const long n_pages = sysconf(_SC_PHYS_PAGES);
    uint64_t bytes = n_pages > 0 ? (uint64_t)n_pages * (uint64_t)sysconf(_SC_PAGESIZE) : UINT64_MAX;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return bytes;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
        line[strcspn(line, "\n")] = '\0';
        char *older = strstr(line, ":memory:");
        if (older)
            bytes = gk_min(bytes,
                           least_limit("/sys/fs/cgroup/memory", strchr(older + 1, ':') + 1, "memory.limit_in_bytes"));
        else if (strncmp(line, "0::", 3) == 0)
            bytes = gk_min(bytes, least_limit("/sys/fs/cgroup", line + 3, "memory.max"));
    }
    fclose(groups);
    return bytes;
}
