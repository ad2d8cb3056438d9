/* The list of architectures, and how the layers of hybrid models are walked. */
#include "libgguf/arch/models/parts.h"
#include "tests/unit/harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void each_architecture_is_listed_once(void **state)
{
    (void)state;
    size_t count = 0;
    for (const char *name; (name = gk_architecture_name(count)); count++) {
        for (size_t i = 0; i < count; i++)
            assert_string_not_equal(gk_architecture_name(i), name);
        const gk_arch *arch = gk_arch_find_in_any_case((gk_string){name, strlen(name)});
        assert_string_equal(arch->name, name);
        assert_true(!arch->keys == !arch->layer && !arch->model == !arch->layer);
    }
    assert_int_equal(count, 180);
    assert_int_equal(gk_architecture_coverage("llama"), GK_COVERAGE_TENSORS);
    assert_int_equal(gk_architecture_coverage("jamba"), GK_COVERAGE_TENSORS);
    assert_int_equal(gk_architecture_coverage("gptj"), GK_COVERAGE_NAME);
    assert_int_equal(gk_architecture_coverage("Llama"), GK_COVERAGE_NONE);
    assert_int_equal(gk_architecture_coverage(""), GK_COVERAGE_NONE);
}

/* Reads a model of four layers, of which the last may be for multi-token prediction. The caller frees the writer. */
static gk_writer *read_model(const char *architecture, bool predicts, gk_hparams *hparams)
{
    const struct {
        const char *suffix;
        uint32_t value;
    } keys[] = {
        {"block_count", 4},          {"embedding_length", 64},       {"attention.head_count", 4},
        {"feed_forward_length", 96}, {"full_attention_interval", 2}, {"nextn_predict_layers", predicts},
    };
    gk_writer *writer;
    assert_ok(gk_writer_new(&writer, &last_error));
    assert_ok(gk_writer_set_string(writer, GK_KEY_ARCHITECTURE, architecture, &last_error));
    for (size_t i = 0; i < GK_COUNT_OF(keys); i++) {
        char key[GK_ARCH_KEY_BYTES];
        snprintf(key, sizeof key, "%s.%s", architecture, keys[i].suffix);
        assert_ok(gk_writer_set_u32(writer, key, keys[i].value, &last_error));
    }
    gk_hparams_of(&(gk_outline){.keys = writer}, hparams);
    return writer;
}

static void layers_have_kinds(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        /* A letter for each layer's kind, and for its cache: none, context or window. */
        {"llama", "AAAA", "cccc"}, {"gemma2", "WAWA", "wcwc"}, {"qwen3next", "RARS", "ncnn"},
        {"mamba", "RRRR", "nnnn"}, {"glm4", "AAAS", "cccn"},   {"exaone-moe", "WWWS", "wwwn"},
    };
    for (size_t i = 0; i < GK_COUNT_OF(cases); i++) {
        gk_hparams hparams;
        gk_writer_free(read_model(cases[i][0], cases[i][1][3] == 'S', &hparams));
        for (uint32_t layer = 0; layer < 4; layer++) {
            assert_int_equal("AWRS"[hparams.layers[layer].kind], cases[i][1][layer]);
            assert_int_equal("ncw"[hparams.layers[layer].cache], cases[i][2][layer]);
        }
    }
}

static gk_status list_required(void *text, const gk_wanted *wanted)
{
    const uint64_t *shape = wanted->shape;
    if (!wanted->optional)
        sprintf(strchr(text, '\0'), "%s %" PRIu64 "x%" PRIu64 "x%" PRIu64 "x%" PRIu64 ";", wanted->name, shape[0],
                shape[1], shape[2], shape[3]);
    return GK_OK;
}

static void a_hybrid_is_walked_by_each_layers_kind_and_sizes(void **state)
{
    (void)state;
    gk_arch hybrid = {
        "hybrid",
        .traits = GK_ARCH_LAYER_SIZES,
        .model = ROWS(NORM("n")),
        .layer = ROWS(IF(is_recurrent, WEIGHT("r", {HEAD, HEADS, WIDTH, FFN})), UNLESS(is_recurrent, BIAS("a", {FFN}))),
    };
    gk_hparams hparams;
    gk_writer *writer = read_model("qwen3next", true, &hparams);
    const gk_outline outline = {.keys = writer, .tensors = &(gk_tensor){0}};
    hparams.arch = &hybrid;
    hparams.n_layers = 2;
    hparams.n_mtp_layers = 0;
    hparams.layers[1].ffn_length = 128;

    char own[256] = "", first[256] = "";
    assert_ok(gk_arch_walk(&outline, &hparams, list_required, own));
    assert_string_equal(own, "n.weight 64x1x1x1;blk.0.r.weight 16x4x64x96;blk.1.a.bias 128x1x1x1;");
    hybrid.traits = 0;
    assert_ok(gk_arch_walk(&outline, &hparams, list_required, first));
    assert_string_equal(first, "n.weight 64x1x1x1;blk.0.r.weight 16x4x64x96;blk.1.a.bias 96x1x1x1;");
    gk_writer_free(writer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_architecture_is_listed_once),
        cmocka_unit_test(layers_have_kinds),
        cmocka_unit_test(a_hybrid_is_walked_by_each_layers_kind_and_sizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
