#include "libgguf/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_LINKS = 40 /* in a chain, as on Linux */
};

char *gk_path_with(const char *path, const char *suffix)
{
    const size_t size = strlen(path) + strlen(suffix) + 1;
    char *joined = malloc(size);
    if (joined)
        snprintf(joined, size, "%s%s", path, suffix);
    return joined;
}

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *gk_path_folder(const char *path)
{
    const size_t length = (size_t)(base_name(path) - path);
    return length ? strndup(path, length) : strdup("./");
}

char *gk_path_follow(const char *path)
{
    char *current = strdup(path);
    for (int i = 0; current && i < MAX_LINKS; i++) {
        char target[PATH_MAX];
        const ssize_t length = readlink(current, target, sizeof target - 1);
        if (length <= 0)
            break;
        target[length] = '\0';
        current[target[0] == '/' ? 0 : base_name(current) - current] = '\0';
        char *next = gk_path_with(current, target);
        free(current);
        current = next;
    }
    return current;
}

static bool is_one_file(const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool gk_paths_collide(const char *a, const char *b)
{
    if (is_one_file(a, b))
        return true;
    if (strcmp(base_name(a), base_name(b)) != 0)
        return false;
    char *folder_a = gk_path_folder(a);
    char *folder_b = gk_path_folder(b);
    const bool collide = !folder_a || !folder_b || is_one_file(folder_a, folder_b); /* in doubt, they do */
    free(folder_a);
    free(folder_b);
    return collide;
}

int gk_sync_file(int fd)
{
    while (fsync(fd) != 0) {
        if (errno != EINTR)
            return errno == EINVAL ? 0 : errno; /* some file systems cannot sync */
    }
#ifdef F_FULLFSYNC
    fcntl(fd, F_FULLFSYNC); /* on macOS, fsync() leaves the data in the drive's cache */
#endif
    return 0;
}
