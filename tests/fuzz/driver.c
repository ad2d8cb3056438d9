/* Stands in for libFuzzer in an ordinary build: it runs each seed, and then mutations of them that depend only on the
 * arguments.
 *
 *   fuzz RUNS DICTIONARY LAST SEED...
 *
 * DICTIONARY has a word on each line. Each input is written to the file LAST before it is tried. The output is a line
 * for each seed that was not taken as sound, and then the number of mutations that were. */
#include "libgguf/base/checked.h"
#include "tests/fuzz/targets.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_BYTES = 1 << 18
};

typedef struct input {
    size_t size;
    uint8_t bytes[MOST_BYTES];
} input;

static size_t below(size_t limit)
{
    static uint64_t state;
    state = state * 6364136223846793005U + 1442695040888963407U; /* Knuth's */
    return limit ? (size_t)(state >> 33) % limit : 0;
}

static void load(const char *path, input *out)
{
    FILE *file = fopen(path, "rb");
    REQUIRE(file);
    out->size = fread(out->bytes, 1, MOST_BYTES, file);
    REQUIRE(feof(file));
    fclose(file);
}

/* Puts `n_new` bytes in place of up to `n_old`. */
static void replace(input *in, size_t at, size_t n_old, const void *bytes, size_t n_new)
{
    n_old = gk_min(n_old, in->size - at);
    if (in->size - n_old + n_new > MOST_BYTES)
        return;
    memmove(in->bytes + at + n_new, in->bytes + at + n_old, in->size - at - n_old);
    memcpy(in->bytes + at, bytes, n_new);
    in->size += n_new - n_old;
}

static void put_word(input *in, size_t at, const input *words)
{
    size_t start = below(words->size);
    while (start > 0 && words->bytes[start - 1] != '\n')
        start--;
    size_t n = 0;
    while (start + n < words->size && words->bytes[start + n] != '\n')
        n++;
    replace(in, at, below(2) * n, words->bytes + start, n);
}

static void mutate(input *in, const input *words)
{
    static const uint64_t edges[] = {0, 1, 2, 0x7f, 0xff, 0xffff, INT32_MAX, UINT32_MAX, INT64_MAX, UINT64_MAX};
    const size_t at = below(in->size);
    const size_t from = below(in->size);
    const size_t width = (size_t)1 << below(4);
    const size_t n_copied = gk_min(below(64), in->size - from);
    uint8_t copied[64];
    memcpy(copied, in->bytes + from, n_copied);
    switch (below(6)) {
    case 0:
        in->bytes[at] ^= 1 << below(8);
        break;
    case 1:
        replace(in, at, width, &edges[below(GK_COUNT_OF(edges))], width);
        break;
    case 2:
        replace(in, at, below(8) ? width : in->size, "", 0);
        break;
    case 3:
        replace(in, at, below(2) * n_copied, copied, n_copied);
        break;
    case 4: /* another digit keeps a text sound */
        for (size_t i = at; i < in->size; i++) {
            if (in->bytes[i] >= '0' && in->bytes[i] <= '9') {
                in->bytes[i] = (uint8_t)('0' + below(10));
                break;
            }
        }
        break;
    default:
        put_word(in, at, words);
    }
}

/* From a copy of the exact size, so that a sanitizer sees a read past its end. */
static bool try(const input *in, int last)
{
    REQUIRE(pwrite(last, in->bytes, in->size, 0) == (ssize_t)in->size && ftruncate(last, (off_t)in->size) == 0);
    uint8_t *copy = malloc(in->size + !in->size);
    REQUIRE(copy);
    const bool is_sound = chosen_target()(memcpy(copy, in->bytes, in->size), in->size);
    free(copy);
    return is_sound;
}

int main(int argc, char **argv)
{
    static input words;
    static input in;
    REQUIRE(argc > 4);
    load(argv[2], &words);
    const int last = open(argv[3], O_WRONLY | O_CREAT, 0600);
    for (int i = 4; i < argc; i++) {
        load(argv[i], &in);
        if (!try(&in, last))
            puts(argv[i]);
    }
    size_t n_sound = 0;
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        load(argv[4 + below((size_t)argc - 4)], &in);
        do
            mutate(&in, &words);
        while (below(2));
        n_sound += try(&in, last);
    }
    printf("%zu\n", n_sound);
    return 0;
}
