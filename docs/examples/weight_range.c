/* Prints each tensor's name, its type, and its least and greatest weight.
 *
 *     cc weight_range.c $(pkg-config --cflags --libs ggufkit) -o weight_range
 *     ./weight_range model.gguf
 */
#include <ggufkit/quantize.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static gk_status print_range(const gk_model *model, const gk_tensor *tensor, gk_error *err)
{
    if (tensor->n_bytes == 0)
        return GK_OK;
    const uint64_t length = tensor->shape[0];
    float *row = calloc(length, sizeof *row);
    if (!row) {
        *err = (gk_error){GK_ERR_MEMORY, "out of memory"};
        return err->status;
    }
    uint64_t n_rows = 1;
    for (uint32_t i = 1; i < tensor->n_dims; i++)
        n_rows *= tensor->shape[i];

    float least = INFINITY;
    float greatest = -INFINITY;
    gk_status status = GK_OK;
    for (uint64_t r = 0; status == GK_OK && r < n_rows; r++) {
        status = gk_decode_rows(model, tensor, r, 1, row, err);
        for (uint64_t i = 0; i < length; i++) {
            least = row[i] < least ? row[i] : least;
            greatest = row[i] > greatest ? row[i] : greatest;
        }
    }
    if (status == GK_OK)
        printf("%s %s %.9g %.9g\n", tensor->name, gk_type_name(tensor->type), least, greatest);
    free(row);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: weight_range MODEL\n", stderr);
        return 2;
    }
    gk_error err;
    gk_model *model = NULL;
    gk_status status = gk_model_open(argv[1], &model, &err);
    for (size_t i = 0; status == GK_OK && i < gk_model_tensor_count(model); i++)
        status = print_range(model, gk_model_tensor(model, i), &err);
    if (status != GK_OK)
        fprintf(stderr, "%s\n", err.message);
    gk_model_close(model);
    return status == GK_OK ? 0 : 1;
}
