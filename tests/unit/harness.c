#include "tests/unit/harness.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

gk_error last_error;

static char scratch[4096];

static size_t visit_files(int (*action)(const char *path))
{
    size_t count = 0;
    DIR *folder = opendir(".");
    if (!folder)
        abort();
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            count++;
            assert_true(!action || action(entry->d_name) == 0);
        }
    }
    closedir(folder);
    return count;
}

size_t count_files(void)
{
    return visit_files(NULL);
}

int enter_scratch(void **state)
{
    (void)state;
    const char *parent = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/ggufkit-test-XXXXXX", parent ? parent : "/tmp");
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

int leave_scratch(void **state)
{
    (void)state;
    if (chdir(scratch) != 0)
        return -1;
    visit_files(remove);
    return chdir("/") == 0 ? rmdir(scratch) : -1;
}

void check_status(gk_status got, gk_status wanted, const char *words, const char *file, int line)
{
    if (got == wanted && (got == GK_OK || (last_error.status == got && strstr(last_error.message, words))))
        return;
    print_error("wanted status %d and '%s'; got %d: %s\n", wanted, words, got, got ? last_error.message : "");
    _fail(file, line);
}

void write_file(const char *path, const void *bytes, size_t n_bytes)
{
    remove(path); /* ext4 flushes a file that is rewritten in place, which is slow */
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, n_bytes, file), n_bytes);
    assert_int_equal(fclose(file), 0);
}

uint8_t *read_file(const char *path, size_t *n_bytes)
{
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    *n_bytes = (size_t)info.st_size;
    uint8_t *bytes = malloc(*n_bytes + 1);
    FILE *file = fopen(path, "rb");
    assert_true(bytes && file);
    assert_int_equal(fread(bytes, 1, *n_bytes, file), *n_bytes);
    fclose(file);
    return bytes;
}

void assert_file_holds(const char *path, const void *bytes, size_t n_bytes)
{
    size_t size;
    uint8_t *found = read_file(path, &size);
    assert_int_equal(size, n_bytes);
    assert_memory_equal(found, bytes, n_bytes);
    free(found);
}

/* Knuth's MMIX generator, of which only the high bits are good. */
uint64_t random_below(uint64_t *seed, uint64_t limit)
{
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*seed >> 32) % limit;
}

void random_bytes(uint64_t *seed, void *bytes, size_t n_bytes)
{
    for (size_t i = 0; i < n_bytes; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)random_below(seed, 256);
}
