#include "tests/fuzz/bundle.h"

#include "libgguf/base/checked.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MARK "\n@@@ "

enum {
    MOST_FILLER = 8 << 20,
    FILLER = 0x3c, /* gives a small positive number in every float type */
};

static uint64_t size_of(const bundle_file *file)
{
    return file->n_prefixed + file->n_bytes + file->n_filler;
}

static gk_status open_file(void *context, const char *name, gk_transport_file *out, gk_error *err)
{
    bundle *files = context;
    for (bundle_file *file = files->files; file < files->files + files->count; file++) {
        if (strcmp(file->url, name) == 0) {
            *out = (gk_transport_file){.handle = file, .size = size_of(file)};
            return GK_OK;
        }
    }
    out->is_missing = true;
    snprintf(err->message, sizeof err->message, "no such file");
    return GK_ERR_IO;
}

/* Copies what the buffer, which starts at `offset`, shares with the bytes that start at `start`. */
static void overlay(uint8_t *buffer, uint64_t offset, size_t n_wanted, const void *bytes, uint64_t start, size_t n)
{
    const uint64_t from = gk_max(offset, start);
    const uint64_t to = gk_min(offset + n_wanted, start + n);
    if (from < to)
        memcpy(buffer + (from - offset), (const uint8_t *)bytes + (from - start), to - from);
}

static gk_status read_file(void *handle, uint64_t offset, void *buffer, size_t n_bytes, bool is_bulk, gk_error *err)
{
    (void)is_bulk, (void)err;
    const bundle_file *file = handle;
    if (!gk_range_fits(offset, n_bytes, size_of(file)))
        abort(); /* the library promises a transport that it will not ask */
    memset(buffer, FILLER, n_bytes);
    overlay(buffer, offset, n_bytes, &file->n_bytes, 0, file->n_prefixed);
    overlay(buffer, offset, n_bytes, file->bytes, file->n_prefixed, file->n_bytes);
    return GK_OK;
}

static void close_file(void *handle)
{
    (void)handle;
}

/* Takes "NAME FILLER\n", and returns what follows. */
static const uint8_t *take_heading(bundle_file *file, const uint8_t *at, const uint8_t *end)
{
    char line[64] = "";
    for (size_t i = 0; at < end && i + 1 < sizeof line && *at != '\n'; i++)
        line[i] = (char)*at++;
    const size_t length = strcspn(line, " ");
    snprintf(file->url, sizeof file->url, BUNDLE_FOLDER "/%.*s", (int)length, line);
    file->n_filler = strtoul(line + length, NULL, 10) % MOST_FILLER;
    return at + (at < end);
}

void bundle_open(bundle *files, const uint8_t *data, size_t size)
{
    *files = (bundle){.transport = {sizeof(gk_transport), files, open_file, read_file, close_file, NULL, NULL}};
    const uint8_t *const end = data + size;
    do {
        bundle_file *file = &files->files[files->count++];
        if ((size_t)(end - data) >= strlen(MARK) && memcmp(data, MARK, strlen(MARK)) == 0)
            data = take_heading(file, data + strlen(MARK), end);
        else
            snprintf(file->url, sizeof file->url, BUNDLE_FOLDER "/file");
        const uint8_t *next = memmem(data, (size_t)(end - data), MARK, strlen(MARK));
        file->bytes = data;
        data = next ? next : end;
        file->n_bytes = (uint64_t)(data - file->bytes);
        if (file->n_bytes > 0 && file->bytes[0] == '{' && strstr(file->url, ".safetensors") &&
            !strstr(file->url, ".json"))
            file->n_prefixed = sizeof file->n_bytes;
    } while (data < end && files->count < GK_COUNT_OF(files->files));
}

const char *bundle_path(const uint8_t *data, size_t size)
{
    static int fd = -1;
    static char path[32];
    if (fd < 0) {
        fd = memfd_create("input", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    }
    if (pwrite(fd, data, size, 0) != (ssize_t)size || ftruncate(fd, (off_t)size) != 0)
        abort();
    return path;
}
