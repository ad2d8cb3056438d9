/* A transport of the caller's, and gzip files read at any offset. */
#include "tests/unit/harness.h"

#include "libgguf/base/error.h"
#include "libgguf/base/parallel.h"
#include "libgguf/io/gzip.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    PAGE_BYTES = 4096,
    LARGE_BYTES = 70 << 20, /* past the 64 points, a MiB apart, that one of many shards may have */
    MOST_READ = 600 << 10,
};

/* Serves one file, as "mem://there". */
typedef struct memory {
    uint8_t *bytes;
    size_t size;
    const char *version;
    uint64_t n_read;
    int n_open;
    bool is_cancelled;
} memory;

static gk_status open_memory(void *context, const char *name, gk_transport_file *file, gk_error *err)
{
    memory *m = context;
    file->is_missing = strcmp(name, "mem://there") != 0;
    if (file->is_missing) {
        strcpy(err->message, "not\nhere");
        return GK_ERR_IO;
    }
    *file = (gk_transport_file){.handle = m, .size = m->size, .version = m->version};
    m->n_open++;
    return GK_OK;
}

static gk_status read_memory(void *handle, uint64_t offset, void *buffer, size_t n_bytes, bool is_bulk, gk_error *err)
{
    memory *m = handle;
    (void)is_bulk, (void)err;
    memcpy(buffer, m->bytes + offset, n_bytes);
    m->n_read += n_bytes; /* a gzip file has one reader at a time */
    return GK_OK;
}

static void close_memory(void *handle)
{
    ((memory *)handle)->n_open--;
}

static bool is_cancelled(void *context)
{
    return ((memory *)context)->is_cancelled;
}

static gk_transport transport_of(memory *m)
{
    return (gk_transport){sizeof(gk_transport), m, open_memory, read_memory, close_memory, is_cancelled, NULL};
}

static void a_model_opens_through_a_transport(void **state)
{
    (void)state;
    uint8_t empty_model[24] = "GGUF\3";
    memory m = {.bytes = empty_model, .size = sizeof empty_model};
    const gk_transport transport = transport_of(&m);
    gk_model *model;
    assert_ok(gk_model_open_with("mem://there", &transport, &model, &last_error));
    assert_int_equal(gk_model_version(model), 3);
    gk_model_close(model);

    m.size = 9;
    assert_fails(gk_model_open_with("mem://there", &transport, &model, &last_error), GK_ERR_FORMAT, "truncated");
    assert_int_equal(m.n_open, 0);
    assert_fails(gk_model_open_with("mem://a:b@c/d?e", &transport, &model, &last_error), GK_ERR_IO, "mem://c/d: not\\");
    assert_fails(gk_model_open("mem://there", &model, &last_error), GK_ERR_UNSUPPORTED, "no transport");
    assert_fails(gk_model_open("./mem://there", &model, &last_error), GK_ERR_IO, "cannot open");
}

static void a_source_tells_what_it_is(void **state)
{
    (void)state;
    memory m = {.version = "1"};
    const gk_transport transport = transport_of(&m);
    gk_source source;
    const char *const names[] = {"mem://absent", "absent", "."};
    for (size_t i = 0; i < GK_COUNT_OF(names); i++) {
        assert_int_not_equal(gk_source_open(&source, names[i], &transport, NULL), GK_OK);
        assert_int_equal(source.is_missing, i < 2);
    }
    assert_ok(gk_source_open(&source, "mem://there", &transport, &last_error));
    assert_false(gk_source_is_plain(&source));
    assert_int_equal(gk_source_descriptor(&source), -1);
    gk_source_close(&source);

    write_file("packed", "\x1f\x8b\x08\0", 4);
    assert_ok(gk_source_open(&source, "packed", &transport, &last_error));
    assert_true(gk_source_is_plain(&source) && gk_source_descriptor(&source) >= 0);
    assert_ok(gk_gzip_unpack(&source, &last_error));
    assert_false(gk_source_is_plain(&source) || gk_source_descriptor(&source) >= 0);
    gk_source_close(&source);
}

/* Each page repeats a number of its own. */
static uint8_t byte_at(uint64_t offset)
{
    return (uint8_t)((offset / PAGE_BYTES + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 8 * (offset % 8));
}

static gk_status read_somewhere(void *context, uint64_t task, size_t thread, gk_error *err)
{
    (void)thread;
    uint64_t seed = task;
    const size_t n_bytes = 1 + random_below(&seed, MOST_READ);
    const uint64_t offset = task == 0 ? LARGE_BYTES - n_bytes : random_below(&seed, LARGE_BYTES - n_bytes);
    uint8_t *bytes = malloc(n_bytes);
    gk_status status = bytes ? gk_source_read(context, offset, bytes, n_bytes, err) : gk_fail_memory(err);
    for (size_t i = 0; status == GK_OK && i < n_bytes; i++)
        if (bytes[i] != byte_at(offset + i))
            status = gk_fail(err, GK_ERR_FORMAT, "read %d gave a wrong byte", (int)task);
    free(bytes);
    return status;
}

static void threads_read_a_gzip_file_anywhere(void **state)
{
    (void)state;
    gzFile file = gzopen("large.gz", "wb1");
    uint8_t page[PAGE_BYTES];
    for (uint64_t at = 0; at < LARGE_BYTES; at += sizeof page) {
        for (size_t i = 0; i < sizeof page; i++)
            page[i] = byte_at(at + i);
        assert_int_equal(gzwrite(file, page, sizeof page), sizeof page);
    }
    assert_int_equal(gzclose(file), Z_OK);
    memory m = {.is_cancelled = true};
    m.bytes = read_file("large.gz", &m.size);
    const gk_transport transport = transport_of(&m);

    gk_source source;
    assert_ok(gk_source_open(&source, "mem://there", &transport, &last_error));
    assert_ok(gk_gzip_unpack(&source, &last_error));
    gk_gzip_share(&source, 100);
    assert_ok(gk_gzip_measure(&source, LARGE_BYTES, 0, &last_error));
    assert_int_equal(m.n_read, 8); /* the magic and the length */
    assert_fails(gk_gzip_verify(&source, &last_error), GK_ERR_CANCELLED, "cancelled");
    m.is_cancelled = false;
    assert_ok(gk_run_tasks(100, 4, read_somewhere, &source, &last_error));
    assert_fails(gk_source_read(&source, LARGE_BYTES - 1, page, 2, &last_error), GK_ERR_IO, "truncated");
    gk_source_close(&source);
    free(m.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_model_opens_through_a_transport),
        SCRATCH_TEST(a_source_tells_what_it_is),
        SCRATCH_TEST(threads_read_a_gzip_file_anywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
