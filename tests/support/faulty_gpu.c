/* Preloaded, this stands between the libllama module and ggml. GPU_LOG names a file that gets a line for each weight
 * that is uploaded, each result that is fetched, and each buffer that is freed. GPU_FAULT is "NAME WIDTH INDEX GAIN":
 * in each result of that name and width, the value at INDEX is multiplied by GAIN. */
#define _GNU_SOURCE
#include <ggml-backend.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(dlopen(GGML_BASE, RTLD_NOW | RTLD_NOLOAD), #name))

static void note(const char *event, const char *name, const void *buffer)
{
    FILE *log = getenv("GPU_LOG") ? fopen(getenv("GPU_LOG"), "a") : NULL;
    if (!log)
        return;
    fprintf(log, "%s %s %p\n", event, name, buffer);
    fclose(log);
}

void ggml_backend_tensor_set(struct ggml_tensor *tensor, const void *data, size_t offset, size_t size)
{
    if (strstr(tensor->name, ".weight"))
        note("upload", tensor->name, tensor->buffer);
    REAL(ggml_backend_tensor_set)(tensor, data, offset, size);
}

void ggml_backend_buffer_free(ggml_backend_buffer_t buffer)
{
    note("free", "-", buffer);
    REAL(ggml_backend_buffer_free)(buffer);
}

void ggml_backend_tensor_get(const struct ggml_tensor *tensor, void *data, size_t offset, size_t size)
{
    REAL(ggml_backend_tensor_get)(tensor, data, offset, size);
    if (strncmp(tensor->name, "gk_", 3) == 0)
        note("fetch", tensor->name, NULL);
    char *fault = getenv("GPU_FAULT");
    const size_t length = strlen(tensor->name);
    if (!fault || length == 0 || strncmp(fault, tensor->name, length) != 0)
        return;
    const long width = strtol(fault + length, &fault, 10), index = strtol(fault, &fault, 10);
    if (width == tensor->ne[0] && (size_t)index < size / sizeof(float))
        ((float *)data)[index] *= strtof(fault, NULL);
}
