/* Copies a model, which may be sharded, into one file with a new name in its metadata.
 *
 *     cc set_name.c $(pkg-config --cflags --libs ggufkit) -o set_name
 *     ./set_name in.gguf out.gguf "My model"
 */
#include <ggufkit/gguf.h>

#include <stdio.h>

static gk_status copy_data(const gk_model *model, const gk_tensor *tensor, gk_writer *writer, gk_error *err)
{
    static char buffer[1 << 16];
    gk_status status = GK_OK;
    for (uint64_t at = 0; status == GK_OK && at < tensor->n_bytes; at += sizeof buffer) {
        size_t n = tensor->n_bytes - at < sizeof buffer ? (size_t)(tensor->n_bytes - at) : sizeof buffer;
        status = gk_model_read(model, tensor, at, buffer, n, err);
        if (status == GK_OK)
            status = gk_writer_write(writer, tensor->index, at, buffer, n, err);
    }
    return status;
}

static gk_status copy_model(const gk_model *model, gk_writer *writer, const char *path, const char *name, gk_error *err)
{
    size_t n_tensors = gk_model_tensor_count(model);
    gk_status status = gk_writer_copy_keys(writer, model, err);
    if (status == GK_OK)
        status = gk_writer_set_string(writer, "general.name", name, err);
    for (size_t i = 0; status == GK_OK && i < n_tensors; i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        const gk_shape shape = gk_tensor_shape(tensor);
        status = gk_writer_add_tensor(writer, tensor->name, tensor->type, shape.n_dims, shape.lengths, err);
    }

    gk_output_options options = {.size = sizeof options, .source = model};
    if (status == GK_OK)
        status = gk_writer_open(writer, path, &options, err);
    for (size_t i = 0; status == GK_OK && i < n_tensors; i++)
        status = copy_data(model, gk_model_tensor(model, i), writer, err);
    return status == GK_OK ? gk_writer_finish(writer, err) : status;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: set_name IN OUT NAME\n", stderr);
        return 2;
    }
    gk_error err;
    gk_model *model = NULL;
    gk_writer *writer = NULL;
    gk_status status = gk_model_open(argv[1], &model, &err);
    if (status == GK_OK)
        status = gk_writer_new(&writer, &err);
    if (status == GK_OK)
        status = copy_model(model, writer, argv[2], argv[3], &err);
    if (status != GK_OK)
        fprintf(stderr, "%s\n", err.message);
    gk_writer_free(writer);
    gk_model_close(model);
    return status == GK_OK ? 0 : 1;
}
