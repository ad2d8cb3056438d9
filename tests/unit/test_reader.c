/* The reader on sound, cut and mutated files. test_inspect.py gives it files from another writer. */
#include "libgguf/container/header.h"
#include "libgguf/container/keys.h"
#include "libgguf/container/types.h"
#include "tests/unit/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TENSOR_BYTES = 288, /* of each in the sample; a multiple of the alignment, so the file ends with data */
};

static void fill_and_finish(gk_writer *writer, const char *path, int byte)
{
    uint8_t data[TENSOR_BYTES];
    memset(data, byte, sizeof data);
    assert_ok(gk_writer_open(writer, path, &(gk_output_options){.size = sizeof(gk_output_options), .force = true},
                             &last_error));
    for (size_t i = 0; gk_writer_tensor(writer, i); i++)
        assert_ok(gk_writer_write(writer, i, 0, data, sizeof data, &last_error));
    assert_ok(gk_writer_finish(writer, &last_error));
    gk_writer_free(writer);
}

static void write_sample(const char *path)
{
    gk_error *err = &last_error;
    gk_writer *w;
    const gk_list rows[] = {
        {GK_VALUE_STRING, 2, (gk_string[]){{"one", 3}, {"", 0}}},
        {GK_VALUE_I16, 2, (int16_t[]){7, -7}},
    };
    assert_ok(gk_writer_new(&w, err));
    assert_ok(gk_writer_set_string(w, "general.architecture", "toy", err));
    assert_ok(gk_writer_set_u32(w, "general.alignment", 32, err));
    assert_ok(gk_writer_set(w, "toy.heads", GK_VALUE_ARRAY, &rows[1], err));
    assert_ok(gk_writer_set(w, "nested", GK_VALUE_ARRAY, &(gk_list){GK_VALUE_ARRAY, 2, rows}, err));
    assert_ok(gk_writer_set(w, "least", GK_VALUE_I8, &(int8_t){INT8_MIN}, err));
    assert_ok(gk_writer_set(w, "most", GK_VALUE_U64, &(uint64_t){UINT64_MAX}, err));
    assert_ok(gk_writer_set(w, "half", GK_VALUE_F32, &(float){0.5F}, err));
    assert_ok(gk_writer_add_tensor(w, "first", GK_TYPE_F32, 2, (uint64_t[]){8, 9}, err));
    assert_ok(gk_writer_add_tensor(w, "second", GK_TYPE_Q4_K, 3, (uint64_t[]){256, 1, 2}, err));
    fill_and_finish(w, path, 1);
}

static gk_model *open_sample(void)
{
    gk_model *model;
    write_sample("sample.gguf");
    assert_ok(gk_model_open("sample.gguf", &model, &last_error));
    return model;
}

static void values_convert_only_where_they_fit(void **state)
{
    (void)state;
    gk_model *model = open_sample();
    uint64_t natural = 5;
    int64_t integer = 5;
    double real = 5;
    assert_false(gk_value_uint(gk_model_find_value(model, "least"), &natural));
    assert_false(gk_value_uint(gk_model_find_value(model, "half"), &natural));
    assert_false(gk_value_uint(gk_model_find_value(model, "absent"), &natural));
    assert_false(gk_value_int(gk_model_find_value(model, "most"), &integer));
    assert_false(gk_value_float(gk_model_find_value(model, "most"), &real));
    assert_true(natural == 5 && integer == 5 && real == 5);

    assert_true(gk_value_uint(gk_model_find_value(model, "most"), &natural) && natural == UINT64_MAX);
    assert_true(gk_value_int(gk_model_find_value(model, "least"), &integer) && integer == INT8_MIN);
    assert_true(gk_value_float(gk_model_find_value(model, "half"), &real) && real == 0.5);
    assert_int_equal(gk_value_uint_or(gk_model_arch_value(model, "heads"), 0), 7);
    assert_int_equal(gk_value_uint_or(gk_model_arch_value(model, "absent"), 3), 3);
    assert_true(gk_value_is(gk_model_find_value(model, GK_KEY_ARCHITECTURE), "toy"));
    assert_false(gk_value_is(gk_model_find_value(model, GK_KEY_ARCHITECTURE), "to"));
    gk_model_close(model);
}

static void type_names_take_any_case(void **state)
{
    (void)state;
    gk_type type;
    assert_true(gk_type_from_name("iQ4_xs", &type) && type == GK_TYPE_IQ4_XS);
    assert_false(gk_type_from_name("Q4", &type) || gk_type_from_name("Q4_K_M", &type) || gk_type_from_name("", &type));
    assert_null(gk_type_name(4)); /* removed from ggml */
    assert_null(gk_type_name(UINT32_MAX));
}

static void reads_stay_within_their_tensor(void **state)
{
    (void)state;
    uint8_t data[2];
    gk_model *model = open_sample();
    const gk_tensor *first = gk_model_tensor(model, 0);
    gk_tensor copy = *first;
    assert_ok(gk_model_read(model, first, TENSOR_BYTES - 2, data, 2, &last_error));
    assert_fails(gk_model_read(model, first, TENSOR_BYTES - 1, data, 2, &last_error), GK_ERR_ARGUMENT, "'first'");
    assert_fails(gk_model_read(model, first, UINT64_MAX, data, 2, &last_error), GK_ERR_ARGUMENT, "pass its end");
    assert_fails(gk_model_read(model, &copy, 0, data, 2, &last_error), GK_ERR_ARGUMENT, "not this model's");
    assert_fails(gk_model_read(model, NULL, 0, data, 2, &last_error), GK_ERR_ARGUMENT, "not this model's");
    gk_model_close(model);
}

static void a_file_that_shrinks_is_an_error(void **state)
{
    (void)state;
    uint8_t data[TENSOR_BYTES];
    gk_model *model = open_sample();
    const gk_tensor *second = gk_model_tensor(model, 1);
    assert_int_equal(truncate("sample.gguf", (off_t)second->offset + 1), 0);
    assert_fails(gk_model_read(model, second, 0, data, sizeof data, &last_error), GK_ERR_IO,
                 "sample.gguf: tensor 'second': the file was truncated");
    gk_model_close(model);
}

static void a_cut_at_any_byte_is_called_truncation(void **state)
{
    (void)state;
    size_t size;
    write_sample("cut.gguf");
    free(read_file("cut.gguf", &size));
    for (size_t lost = 1; lost <= size; lost++) {
        const char *words = lost == size               ? "empty"
                            : lost <= TENSOR_BYTES     ? "cut.gguf: tensor 'second': truncated"
                            : lost <= 2 * TENSOR_BYTES ? "cut.gguf: tensor 'first': truncated"
                                                       : "truncated";
        gk_model *model;
        assert_int_equal(truncate("cut.gguf", (off_t)(size - lost)), 0);
        assert_fails(gk_model_open("cut.gguf", &model, &last_error), GK_ERR_FORMAT, words);
        assert_null(model);
    }
}

static void walk(const gk_value *value)
{
    gk_array array;
    gk_string string;
    if (gk_value_string(value, &string))
        assert_int_equal(string.length + 8, value->n_bytes);
    if (!gk_value_array(value, &array))
        return;
    for (gk_value item; gk_array_next(&array, &item);)
        walk(&item);
    assert_true(array.count == 0 && array.n_bytes == 0);
}

/* Whatever opens must be usable from end to end. */
static void assert_consistent(const gk_model *model)
{
    for (size_t i = 0; i < gk_model_key_count(model); i++)
        walk(&gk_model_key(model, i)->value);
    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        uint8_t data[2048];
        const gk_tensor *tensor = gk_model_tensor(model, i);
        assert_true(tensor->n_bytes <= gk_model_shard_size(model, 0));
        gk_status status = gk_model_read(model, tensor, 0, data, tensor->n_bytes, &last_error);
        assert_fails(status, gk_type_name(tensor->type) ? GK_OK : GK_ERR_UNSUPPORTED, "unknown type id");
    }
}

static void a_mutated_header_is_refused_or_consistent(void **state)
{
    (void)state;
    static const uint64_t edges[] = {0, 1, 8, 9, 255, INT32_MAX, UINT32_MAX, UINT64_C(1) << 61, INT64_MAX, UINT64_MAX};
    size_t size;
    write_sample("sample.gguf");
    uint8_t *original = read_file("sample.gguf", &size);
    uint64_t seed = 1;
    int n_opened = 0;
    const int n_rounds = 20000;
    for (int round = 0; round < n_rounds; round++) {
        uint8_t bytes[2048];
        memcpy(bytes, original, size);
        for (uint64_t n = 1 + random_below(&seed, 3); n > 0; n--) {
            uint8_t *at = bytes + random_below(&seed, size - 2 * TENSOR_BYTES);
            if (random_below(&seed, 2))
                *at ^= (uint8_t)(1U << random_below(&seed, 8));
            else
                memcpy(at, &edges[random_below(&seed, GK_COUNT_OF(edges))], 1U << random_below(&seed, 4));
        }
        write_file("mutant.gguf", bytes, size);

        gk_model *model;
        gk_status status = gk_model_open("mutant.gguf", &model, &last_error);
        if (status == GK_OK)
            assert_consistent(model);
        else
            assert_fails(status, status == GK_ERR_UNSUPPORTED ? status : GK_ERR_FORMAT, "mutant.gguf: ");
        n_opened += status == GK_OK;
        gk_model_close(model);
    }
    assert_in_range(n_opened, n_rounds / 20, n_rounds - n_rounds / 20); /* both outcomes were tried */
    free(original);
}

static gk_status list_rule(void *rules, const gk_problem *problem)
{
    size_t used = strlen(rules);
    snprintf((char *)rules + used, 100 - used, "%s ", gk_rule_get(problem->id)->id);
    return GK_OK;
}

static void validation_can_go_on_past_a_problem(void **state)
{
    (void)state;
    gk_source source;
    gk_header header;
    write_sample("sample.gguf");
    assert_ok(gk_source_open(&source, "sample.gguf", NULL, &last_error));
    assert_ok(gk_header_read(&header, &source, &last_error));
    header.keys[3] = header.keys[2];
    header.tensors[1].name = header.tensors[0].name;
    header.tensors[1].offset -= 1;
    header.file_size -= 2;

    char rules[100] = "";
    assert_ok(gk_header_validate(&header, list_rule, rules, &last_error));
    assert_string_equal(rules, "duplicate-key duplicate-tensor offset overlap truncated ");
    gk_header_free(&header);
    gk_source_close(&source);
}

static void write_shard(uint16_t number, uint16_t count)
{
    char name[64];
    gk_writer *writer;
    assert_ok(gk_writer_new(&writer, &last_error));
    assert_ok(gk_writer_set(writer, GK_KEY_SPLIT_NO, GK_VALUE_U16, &number, &last_error));
    assert_ok(gk_writer_set(writer, GK_KEY_SPLIT_COUNT, GK_VALUE_U16, &count, &last_error));
    assert_ok(gk_writer_set(writer, GK_KEY_SPLIT_TENSORS, GK_VALUE_I32, &(int32_t){count}, &last_error));
    snprintf(name, sizeof name, "m-%05d-of-%05d.gguf", number + 1, count);
    assert_ok(gk_writer_add_tensor(writer, name, GK_TYPE_I8, 1, &(uint64_t){TENSOR_BYTES}, &last_error));
    fill_and_finish(writer, name, number);
}

static void every_shard_is_read_and_guarded(void **state)
{
    (void)state;
    const uint16_t count = 20; /* more than stay open */
    for (uint16_t number = 0; number < count; number++)
        write_shard(number, count);
    gk_model *model;
    gk_writer *writer;
    assert_ok(gk_model_open("m-00019-of-00020.gguf", &model, &last_error));
    assert_ok(gk_writer_new(&writer, &last_error));
    gk_output_options options = {.size = sizeof options, .force = true, .source = model};

    uint8_t byte;
    for (size_t i = 0; i < count; i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        assert_string_equal(gk_model_shard_path(model, tensor->shard), tensor->name);
        assert_ok(gk_model_read(model, tensor, 0, &byte, 1, &last_error));
        assert_int_equal(byte, i);
        assert_fails(gk_writer_open(writer, tensor->name, &options, &last_error), GK_ERR_ARGUMENT, "same file");
    }
    write_shard(count - 1, count);
    assert_fails(gk_model_read(model, gk_model_tensor(model, count - 1), 0, &byte, 1, &last_error), GK_ERR_IO,
                 "replaced");
    gk_writer_free(writer);
    gk_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(values_convert_only_where_they_fit),     SCRATCH_TEST(type_names_take_any_case),
        SCRATCH_TEST(reads_stay_within_their_tensor),         SCRATCH_TEST(a_file_that_shrinks_is_an_error),
        SCRATCH_TEST(a_cut_at_any_byte_is_called_truncation), SCRATCH_TEST(a_mutated_header_is_refused_or_consistent),
        SCRATCH_TEST(validation_can_go_on_past_a_problem),    SCRATCH_TEST(every_shard_is_read_and_guarded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
