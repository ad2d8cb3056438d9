/* Preloaded into llama.cpp, this writes what ggml allocates for weights and KV caches to the file that
 * GGUFKIT_ALLOCATIONS names. llama.cpp's own log has only hundredths of a MiB. The lines are:
 *
 *   list DEVICE            a list of tensors starts
 *   buffer BYTES
 *   tensor OFFSET BYTES NAME     in the latest buffer
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* From ggml, with its pointer types left opaque */
const char *ggml_backend_buft_name(void *type);
void *ggml_backend_buffer_get_base(void *buffer);
const char *ggml_get_name(const void *tensor);
size_t ggml_nbytes(const void *tensor);

void *ggml_backend_alloc_ctx_tensors_from_buft(void *context, void *type);
void *ggml_backend_buft_alloc_buffer(void *type, size_t size);
int ggml_backend_tensor_alloc(void *buffer, void *tensor, void *address);

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static FILE *record;
static int depth; /* a tensor split calls again for each physical device */

void *ggml_backend_alloc_ctx_tensors_from_buft(void *context, void *type)
{
    const char *path = getenv("GGUFKIT_ALLOCATIONS");
    if (!record && !(path && (record = fopen(path, "w"))))
        abort();
    fprintf(record, "list %s\n", ggml_backend_buft_name(type));
    depth++;
    void *buffer = REAL(ggml_backend_alloc_ctx_tensors_from_buft)(context, type);
    depth--;
    fflush(record);
    return buffer;
}

void *ggml_backend_buft_alloc_buffer(void *type, size_t size)
{
    if (depth > 0 && size > 0)
        fprintf(record, "buffer %zu\n", size);
    return REAL(ggml_backend_buft_alloc_buffer)(type, size);
}

int ggml_backend_tensor_alloc(void *buffer, void *tensor, void *address)
{
    if (depth > 0 && ggml_nbytes(tensor) > 0)
        fprintf(record, "tensor %td %zu %s\n", (char *)address - (char *)ggml_backend_buffer_get_base(buffer),
                ggml_nbytes(tensor), ggml_get_name(tensor));
    return REAL(ggml_backend_tensor_alloc)(buffer, tensor, address);
}
