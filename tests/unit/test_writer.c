/* What the writer is given, the reader gives back. */
#include "libgguf/base/bounds.h"
#include "libgguf/container/types.h"
#include "libgguf/container/value.h"
#include "tests/unit/harness.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static const gk_output_options forced = {.size = sizeof forced, .force = true};

static gk_writer *new_writer(void)
{
    gk_writer *writer;
    assert_ok(gk_writer_new(&writer, &last_error));
    return writer;
}

static gk_model *finish_and_reopen(gk_writer *writer, const char *path)
{
    gk_model *model;
    assert_ok(gk_writer_finish(writer, &last_error));
    gk_writer_free(writer);
    assert_ok(gk_model_open(path, &model, &last_error));
    return model;
}

/* ---- Random models ---- */

enum {
    MOST_KEYS = 12,
    MOST_TENSORS = 6,
};

typedef struct random_model {
    uint64_t seed;
    uint64_t arena[1 << 16];
    size_t arena_used;
    gk_list values[MOST_KEYS]; /* each has one item */
    size_t n_keys;
    const uint8_t *data[MOST_TENSORS];
    size_t n_tensors;
} random_model;

static void *random_block(random_model *m, size_t n_bytes)
{
    void *block = m->arena + m->arena_used;
    m->arena_used += n_bytes / sizeof *m->arena + 1;
    assert_true(m->arena_used <= GK_COUNT_OF(m->arena));
    random_bytes(&m->seed, block, n_bytes);
    return block;
}

static gk_list random_list(random_model *m, size_t count, int depth)
{
    gk_value_type type = (gk_value_type)random_below(&m->seed, GK_VALUE_F64 + 1);
    if (depth < 3 && random_below(&m->seed, 3) == 0)
        type = GK_VALUE_ARRAY;
    void *items = random_block(m, count * sizeof(gk_list));
    for (size_t i = 0; i < count; i++) {
        size_t length = random_below(&m->seed, 5);
        if (type == GK_VALUE_STRING)
            ((gk_string *)items)[i] = (gk_string){random_block(m, length), length};
        else if (type == GK_VALUE_ARRAY)
            ((gk_list *)items)[i] = random_list(m, length, depth + 1);
        else if (type == GK_VALUE_BOOL)
            ((bool *)items)[i] = length & 1;
    }
    return (gk_list){type, count, items};
}

static void assert_item_equal(const gk_value *value, const gk_list *list, size_t index)
{
    gk_string string;
    gk_array array;
    assert_int_equal(value->type, list->type);
    if (gk_value_string(value, &string)) {
        const gk_string *wanted = (const gk_string *)list->items + index;
        assert_int_equal(string.length, wanted->length);
        assert_memory_equal(string.data, wanted->data, string.length);
    } else if (gk_value_array(value, &array)) {
        const gk_list *wanted = (const gk_list *)list->items + index;
        assert_int_equal(array.type, wanted->type);
        assert_int_equal(array.count, wanted->count);
        size_t n_items = 0;
        for (gk_value item; gk_array_next(&array, &item); n_items++)
            assert_item_equal(&item, wanted, n_items);
        assert_int_equal(n_items, wanted->count);
    } else {
        assert_int_equal(value->n_bytes, gk_value_min_size(list->type));
        assert_memory_equal(value->bytes, (const uint8_t *)list->items + index * value->n_bytes, value->n_bytes);
    }
}

static void declare_random_model(random_model *m, gk_writer *writer)
{
    char name[32];
    m->n_keys = random_below(&m->seed, MOST_KEYS + 1);
    for (size_t i = 0; i < m->n_keys; i++) {
        snprintf(name, sizeof name, "key.%zu", i);
        m->values[i] = random_list(m, 1, 0);
        assert_ok(gk_writer_set(writer, name, m->values[i].type, m->values[i].items, &last_error));
    }
    m->n_tensors = random_below(&m->seed, MOST_TENSORS + 1);
    for (size_t i = 0; i < m->n_tensors; i++) {
        gk_type type;
        do
            type = (gk_type)random_below(&m->seed, GK_TYPE_ID_LIMIT);
        while (!gk_type_name(type));
        uint64_t shape[] = {gk_type_block_weights(type) * random_below(&m->seed, 4), 3, 1, 2};
        uint32_t n_dims = (uint32_t)gk_max(random_below(&m->seed, GK_MAX_DIMS + 1), gk_type_is_quantized(type));
        snprintf(name, sizeof name, "tensor.%zu", i);
        assert_ok(gk_writer_add_tensor(writer, name, type, n_dims, shape, &last_error));
        m->data[i] = random_block(m, gk_writer_tensor(writer, i)->n_bytes);
    }
}

/* Last tensor first, and the second part of each before the first. */
static void write_backwards(random_model *m, gk_writer *writer, const char *path)
{
    assert_ok(gk_writer_open(writer, path, &forced, &last_error));
    for (size_t i = m->n_tensors; i-- > 0;) {
        size_t size = gk_writer_tensor(writer, i)->n_bytes;
        size_t cut = random_below(&m->seed, size + 1);
        assert_ok(gk_writer_write(writer, i, cut, m->data[i] + cut, size - cut, &last_error));
        assert_ok(gk_writer_write(writer, i, 0, m->data[i], cut, &last_error));
    }
}

static void assert_model_equal(const gk_model *model, const random_model *m)
{
    for (size_t i = 0; i < m->n_keys; i++)
        assert_item_equal(&gk_model_key(model, i)->value, &m->values[i], 0);
    assert_int_equal(gk_model_tensor_count(model), m->n_tensors);
    for (size_t i = 0; i < m->n_tensors; i++) {
        uint8_t data[8192];
        const gk_tensor *tensor = gk_model_tensor(model, i);
        assert_ptr_equal(gk_model_find_tensor(model, tensor->name), tensor);
        assert_int_equal(tensor->offset % gk_model_alignment(model), 0);
        assert_ok(gk_model_read(model, tensor, 0, data, tensor->n_bytes, &last_error));
        assert_memory_equal(data, m->data[i], tensor->n_bytes);
    }
}

static void assert_copy_is_identical(const gk_model *model, random_model *m)
{
    gk_writer *writer = new_writer();
    assert_ok(gk_writer_copy_keys(writer, model, &last_error));
    for (size_t i = 0; i < m->n_tensors; i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        assert_ok(gk_writer_add_tensor(writer, tensor->name, tensor->type, tensor->n_dims, tensor->shape, &last_error));
    }
    write_backwards(m, writer, "copy.gguf");
    gk_model_close(finish_and_reopen(writer, "copy.gguf"));

    size_t size;
    uint8_t *original = read_file(gk_model_shard_path(model, 0), &size);
    assert_file_holds("copy.gguf", original, size);
    free(original);
}

static void random_models_come_back_and_copy_exactly(void **state)
{
    (void)state;
    static const uint32_t alignments[] = {1, 8, 24, 32, 64, 4096};
    static random_model m;
    for (uint64_t seed = 0; seed < 60; seed++) {
        m.seed = seed;
        m.arena_used = 0;
        uint32_t alignment = alignments[seed % GK_COUNT_OF(alignments)];
        uint64_t size;
        gk_writer *writer = new_writer();
        declare_random_model(&m, writer);
        if (alignment != 32)
            assert_ok(gk_writer_set_u32(writer, "general.alignment", alignment, &last_error));
        assert_ok(gk_writer_layout(writer, &size, &last_error));
        write_backwards(&m, writer, "model.gguf");

        gk_model *model = finish_and_reopen(writer, "model.gguf");
        assert_int_equal(gk_model_alignment(model), alignment);
        assert_int_equal(gk_model_shard_size(model, 0), size);
        assert_int_equal(size % alignment, 0);
        assert_model_equal(model, &m);
        assert_copy_is_identical(model, &m);
        gk_model_close(model);
    }
}

/* ---- Particular cases ---- */

static void a_key_changes_in_place_unless_it_was_removed(void **state)
{
    (void)state;
    gk_writer *writer = new_writer();
    for (const char *name = "a\0b\0c\0"; *name; name += 2)
        assert_ok(gk_writer_set_u32(writer, name, 1, &last_error));
    assert_ok(gk_writer_set_string(writer, "b", "changed", &last_error));
    assert_ok(gk_writer_remove(writer, "a", &last_error));
    assert_ok(gk_writer_remove(writer, "absent", &last_error));
    assert_ok(gk_writer_set_u32(writer, "a", 2, &last_error));
    assert_ok(gk_writer_open(writer, "model.gguf", NULL, &last_error));

    gk_model *model = finish_and_reopen(writer, "model.gguf");
    assert_int_equal(gk_model_key_count(model), 3);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(gk_model_key(model, i)->name[0], "bca"[i]);
    assert_int_equal(gk_model_find_value(model, "b")->type, GK_VALUE_STRING);
    gk_model_close(model);
}

static void bad_declarations_are_refused(void **state)
{
    (void)state;
    gk_error *err = &last_error;
    gk_writer *w = new_writer();
    const uint64_t shape[] = {48, 1, 1, 1, 1};
    const uint64_t vast[] = {UINT64_C(1) << 32, UINT64_C(1) << 32};
    gk_list endless = {GK_VALUE_ARRAY, 1, &endless};
    assert_ok(gk_writer_add_tensor(w, "t", GK_TYPE_F32, 1, shape, err));
    assert_fails(gk_writer_add_tensor(w, "t", GK_TYPE_F32, 1, shape, err), GK_ERR_ARGUMENT, "'t': duplicate");
    assert_fails(gk_writer_add_tensor(w, "u", GK_TYPE_F32, GK_MAX_STORED_DIMS + 1, shape, err), GK_ERR_ARGUMENT,
                 "dimensions");
    assert_fails(gk_writer_add_tensor(w, "u", GK_TYPE_Q4_0, 1, shape, err), GK_ERR_FORMAT, "no multiple");
    assert_fails(gk_writer_add_tensor(w, "u", GK_TYPE_F32, 2, vast, err), GK_ERR_FORMAT, "too large");
    assert_fails(gk_writer_add_tensor(w, "u", 137, 1, shape, err), GK_ERR_UNSUPPORTED, "type id 137");
    assert_fails(gk_writer_set_u32(w, "general.alignment", 0, err), GK_ERR_FORMAT, "general.alignment");
    assert_fails(gk_writer_set_string(w, "general.alignment", "32", err), GK_ERR_FORMAT, "u32");
    assert_fails(gk_writer_set(w, "k", (gk_value_type)13, shape, err), GK_ERR_FORMAT, "not a value type");
    assert_fails(gk_writer_set(w, "k", GK_VALUE_ARRAY, &endless, err), GK_ERR_UNSUPPORTED, "nested");
    assert_fails(gk_writer_set(w, "k", GK_VALUE_ARRAY, &(gk_list){GK_VALUE_U64, SIZE_MAX / 8 + 1, shape}, err),
                 GK_ERR_UNSUPPORTED, "limit");

    uint64_t size; /* none of that left a trace */
    assert_ok(gk_writer_layout(w, &size, err));
    assert_int_equal(size, 64 + 48 * 4);
    gk_writer_free(w);
}

static void an_incomplete_file_is_not_published(void **state)
{
    (void)state;
    gk_error *err = &last_error;
    gk_writer *w = new_writer();
    assert_ok(gk_writer_add_tensor(w, "t", GK_TYPE_I8, 1, &(uint64_t){4}, err));
    assert_fails(gk_writer_write(w, 0, 0, "abcd", 4, err), GK_ERR_ARGUMENT, "not open");
    assert_ok(gk_writer_open(w, "model.gguf", NULL, err));
    assert_fails(gk_writer_set_u32(w, "late", 1, err), GK_ERR_ARGUMENT, "out of turn");
    assert_fails(gk_writer_write(w, 1, 0, "abcd", 4, err), GK_ERR_ARGUMENT, "index");
    assert_fails(gk_writer_write(w, 0, 1, "abcd", 4, err), GK_ERR_ARGUMENT, "model.gguf: tensor 't'");
    assert_fails(gk_writer_write(w, 0, UINT64_MAX, "ab", 2, err), GK_ERR_ARGUMENT, "pass its end");
    assert_ok(gk_writer_write(w, 0, 0, "abc", 3, err));
    assert_fails(gk_writer_finish(w, err), GK_ERR_ARGUMENT, "but 3 were written");
    gk_writer_free(w);
    assert_int_equal(count_files(), 0);
}

static gk_status check_and_free(gk_writer *writer)
{
    gk_status status = gk_writer_check_loadable(writer, &last_error);
    gk_writer_free(writer);
    return status;
}

static gk_status check_key(const char *key, gk_value_type type, const void *value)
{
    gk_writer *writer = new_writer();
    assert_ok(gk_writer_set(writer, key, type, value, &last_error));
    return check_and_free(writer);
}

static gk_status check_tensor(int name_length, uint64_t row_length, uint64_t n_rows)
{
    char name[80];
    snprintf(name, sizeof name, "%0*d", name_length, 0);
    gk_writer *writer = new_writer();
    assert_ok(gk_writer_add_tensor(writer, name, GK_TYPE_F32, 2, (uint64_t[]){row_length, n_rows}, &last_error));
    return check_and_free(writer);
}

static void what_ggml_refuses_is_named(void **state)
{
    (void)state;
    assert_ok(check_key("k", GK_VALUE_ARRAY, &(gk_list){.type = GK_VALUE_STRING}));
    assert_fails(check_key("k", GK_VALUE_ARRAY, &(gk_list){.type = GK_VALUE_ARRAY}), GK_ERR_UNSUPPORTED, "nested");
    assert_fails(check_key("", GK_VALUE_U32, &(uint32_t){1}), GK_ERR_UNSUPPORTED, "empty name");
    assert_fails(check_key("general.alignment", GK_VALUE_U32, &(uint32_t){24}), GK_ERR_UNSUPPORTED, "power of two");
    assert_ok(check_tensor(63, 0, 1));
    assert_fails(check_tensor(64, 1, 1), GK_ERR_UNSUPPORTED, "63 bytes");
    assert_ok(check_tensor(1, 1, 0));
}

static void offsets_pass_4_gib(void **state)
{
    (void)state;
    const uint64_t large = UINT64_C(5) << 30;
    uint64_t size;
    gk_writer *writer = new_writer();
    assert_ok(gk_writer_add_tensor(writer, "a", GK_TYPE_I8, 1, &large, &last_error));
    assert_ok(gk_writer_add_tensor(writer, "b", GK_TYPE_I8, 0, NULL, &last_error));
    assert_ok(gk_writer_layout(writer, &size, &last_error));
    assert_int_equal(gk_writer_tensor(writer, 1)->offset, 96 + large);
    assert_int_equal(size, 96 + large + 32);
    gk_writer_free(writer);
}

enum {
    N_THREADS = 4,
    N_WORDS = 4096,
};

typedef struct share {
    gk_writer *writer;
    uint32_t first;
} share;

static void *write_share(void *argument)
{
    const share *mine = argument;
    for (uint32_t word = mine->first; word < N_WORDS; word += N_THREADS)
        gk_writer_write(mine->writer, 0, word * sizeof word, &word, sizeof word, NULL); /* finishing finds a failure */
    return NULL;
}

static void threads_share_a_tensor(void **state)
{
    (void)state;
    gk_writer *writer = new_writer();
    assert_ok(gk_writer_add_tensor(writer, "t", GK_TYPE_I32, 1, &(uint64_t){N_WORDS}, &last_error));
    assert_ok(gk_writer_open(writer, "model.gguf", NULL, &last_error));
    pthread_t threads[N_THREADS];
    share shares[N_THREADS];
    for (uint32_t i = 0; i < N_THREADS; i++) {
        shares[i] = (share){writer, i};
        assert_int_equal(pthread_create(&threads[i], NULL, write_share, &shares[i]), 0);
    }
    for (size_t i = 0; i < N_THREADS; i++)
        pthread_join(threads[i], NULL);

    uint32_t words[N_WORDS];
    gk_model *model = finish_and_reopen(writer, "model.gguf");
    assert_ok(gk_model_read(model, gk_model_tensor(model, 0), 0, words, sizeof words, &last_error));
    for (uint32_t i = 0; i < N_WORDS; i++)
        assert_int_equal(words[i], i);
    gk_model_close(model);
}

static void the_reader_takes_all_that_the_limits_allow(void **state)
{
    (void)state;
    gk_writer *writer = new_writer();
    char name[16];
    for (int i = 0; i < GK_MAX_TENSORS; i++) {
        snprintf(name, sizeof name, "%d", i);
        assert_ok(gk_writer_add_tensor(writer, name, GK_TYPE_F32, 1, &(uint64_t){0}, &last_error));
        if (i < GK_MAX_KEYS)
            assert_ok(gk_writer_set_u32(writer, name, 1, &last_error));
    }
    assert_fails(gk_writer_set_u32(writer, "more", 1, &last_error), GK_ERR_UNSUPPORTED, "limit");
    assert_fails(gk_writer_add_tensor(writer, "more", GK_TYPE_F32, 0, NULL, &last_error), GK_ERR_UNSUPPORTED, "limit");
    assert_ok(gk_writer_open(writer, "model.gguf", NULL, &last_error));

    gk_model *model = finish_and_reopen(writer, "model.gguf");
    assert_int_equal(gk_model_key_count(model), GK_MAX_KEYS);
    assert_int_equal(gk_model_find_tensor(model, name)->index, GK_MAX_TENSORS - 1);
    gk_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(random_models_come_back_and_copy_exactly),
        SCRATCH_TEST(a_key_changes_in_place_unless_it_was_removed),
        SCRATCH_TEST(bad_declarations_are_refused),
        SCRATCH_TEST(an_incomplete_file_is_not_published),
        SCRATCH_TEST(what_ggml_refuses_is_named),
        SCRATCH_TEST(offsets_pass_4_gib),
        SCRATCH_TEST(threads_share_a_tensor),
        SCRATCH_TEST(the_reader_takes_all_that_the_limits_allow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
