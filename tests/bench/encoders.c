/* Times each encoder against libggml's on one thread, and prints a JSON line for each type.
 * The least of the rounds counts, which leaves out the seconds that libggml takes to build its tables.
 * With --device it only names the instruction set. */
#include "libgguf/base/clock.h"
#include "quant/kernels/backend.h"
#include "quant/kernels/formats.h"
#include "tests/kernels/libggml.h"
#include "tests/kernels/samples.h"

#include <ggufkit/backend.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A tile of the size that the pipeline uses. Both sides read the same floats and importance. */
enum {
    ROWS = 64,
    COLUMNS = 4096,
    COUNT = ROWS * COLUMNS,
    ROUNDS = 15
};

static float weights[COUNT], importance[COLUMNS];
static _Alignas(64) uint8_t ours[4 * COUNT], theirs[4 * COUNT];

int main(int argc, char **argv)
{
    libggml ggml;
    gk_backend *backend = NULL;
    gk_error err;
    if (!libggml_load(&ggml))
        return EXIT_FAILURE;
    if (gk_backend_open("cpu", &backend, &err) != GK_OK) {
        (void)fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    if (argc > 1 && strcmp(argv[1], "--device") == 0) {
        puts(backend->device);
        gk_backend_close(backend);
        return EXIT_SUCCESS;
    }
    uint64_t seed = 1;
    fill_weights(&seed, weights, COUNT);
    fill_importance(&seed, importance, COLUMNS);

    gk_type types[64];
    for (size_t t = 0, n_types = encodable_types(types); t < n_types; t++) {
        if (gk_type_block_weights(types[t]) == 1 || types[t] > LIBGGML_LAST_TYPE)
            continue;
        const gk_tile tile = {GK_TYPE_F32, types[t], weights, ours, ROWS, COLUMNS, importance, GK_EFFORT_DEFAULT, NULL};
        double our_time = INFINITY;
        double their_time = INFINITY;
        for (int round = 0; round < ROUNDS; round++) { /* in turns, so that a slow spell hits both */
            float peak = 0.0f;
            const double start = gk_now();
            backend->encode(backend, &tile, &peak, NULL);
            const double middle = gk_now();
            ggml.encode((int)types[t], weights, theirs, 0, ROWS, COLUMNS, importance);
            their_time = fmin(their_time, gk_now() - middle);
            our_time = fmin(our_time, middle - start);
        }
        const double error = squared_error(types[t], ours, weights, ROWS, COLUMNS, importance) /
                             squared_error(types[t], theirs, weights, ROWS, COLUMNS, importance);
        printf("{\"type\": \"%s\", \"device\": \"%s\", \"ours\": %.0f, \"peer\": %.0f, \"error\": %.4f}\n",
               gk_type_name(types[t]), backend->device, COUNT / our_time, COUNT / their_time, error);
    }
    gk_backend_close(backend);
    return EXIT_SUCCESS;
}
