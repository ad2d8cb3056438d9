/* Qwen4-Exp, or Qwen3.8-Flash-Next. To Qwen3.5 it adds hyper-connections in place of the norms, sparse attention, and
 * in one layer the embeddings of hashed n-grams. */
#include "libgguf/import/families/qwen_next.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NGRAM_LAYERS "ple_layer_ids"
#define NGRAMS "*.ple.ple_embedding."

enum {
    MAX_NGRAM = 8, /* llama.cpp's limits */
    MAX_NGRAM_HEADS = 64,
};

/* ---- The n-grams ---- */

/* Returns the next tensor after `last`, which may be NULL, whose name matches. */
static gk_stored *next_stored(const gk_import *job, const char *pattern, gk_stored *last)
{
    for (gk_stored *it = last ? last + 1 : job->store.tensors; it < job->store.tensors + job->store.n_tensors; it++) {
        if (!it->is_skipped && gk_key_is_among(it->name, GK_KEYS(pattern)))
            return it;
    }
    return NULL;
}

/* The constants of the hash are tensors in the checkpoint, and keys in GGUF. Each is from `least` to `most`. */
static gk_status copy_constants(gk_import *job, const char *pattern, const char *suffix, size_t count, uint64_t least,
                                uint64_t most, gk_error *err)
{
    uint64_t values[MAX_NGRAM_HEADS];
    gk_stored *stored = next_stored(job, pattern, NULL);
    bool is_sound = stored && strcmp(stored->dtype, "I64") == 0 && stored->n_bytes == count * sizeof *values;
    if (is_sound)
        GK_TRY(gk_source_read(&job->store.files[stored->file], stored->offset, values, stored->n_bytes, err));
    for (size_t i = 0; is_sound && i < count; i++)
        is_sound = values[i] >= least && values[i] <= most;
    if (!is_sound)
        return gk_fail(err, GK_ERR_FORMAT, "'" NGRAM_LAYERS "' needs a tensor '%s' of %zu I64 values, all in range",
                       pattern, count);
    stored->is_scales = true;
    return gk_metadata_set(job, suffix, GK_VALUE_ARRAY, &(gk_list){GK_VALUE_U64, count, values}, err);
}

/* The table is stored whole, or in numbered pieces. */
static gk_status join_table(gk_import *job, uint64_t row_length, gk_error *err)
{
    static const char pattern[] = NGRAMS "ngram_embedding*.weight";
    size_t count = 0;
    for (gk_stored *it = NULL; (it = next_stored(job, pattern, it));)
        count++;
    if (count == 0)
        return gk_fail(err, GK_ERR_FORMAT, "'" NGRAM_LAYERS "' needs the tensors '%s'", pattern);
    gk_transform *t;
    GK_TRY(gk_transform_add(&job->transforms, "per_layer_token_embd.weight", count, &t, err));
    t->is_joined = true;
    memcpy(t->tensor.shape, (uint64_t[]){row_length, 0, 1, 1}, sizeof t->tensor.shape);
    for (gk_stored *it = NULL; (it = next_stored(job, pattern, it));) {
        const char *number = strstr(it->name, ".shard_");
        const unsigned long index = number ? strtoul(number + strlen(".shard_"), NULL, 10) : 0;
        if (index >= count || t->parts[index].stored || !it->codec)
            return gk_fail(err, GK_ERR_FORMAT, "'%.200s' is not one of %zu pieces of floats, numbered from 0", it->name,
                           count);
        t->parts[index].stored = it;
        t->tensor.shape[1] += it->shape[1];
        it->is_scales = true;
    }
    return GK_OK;
}

/* An n-gram never reaches back past the first of the tokens that end a text. */
static gk_status write_end_token(gk_import *job, gk_error *err)
{
    const json_t *ids = gk_config_get(job->config, "eos_token_id");
    const json_t *id = json_is_array(ids) ? json_array_get(ids, 0) : ids;
    if (!json_is_integer(id) || (uint64_t)json_integer_value(id) > INT32_MAX)
        return gk_config_refuse("eos_token_id", ids, ", and the n-grams need a token there", err);
    return gk_metadata_set_count(job, "ple.eos_token_id", (uint32_t)json_integer_value(id), err);
}

static gk_status write_ngrams(gk_import *job, const gk_layers *layers, gk_error *err)
{
    static const gk_key_map keys[] = {
        {.from = "ngram_size", .to = "ple.ngram_size"},
        {.from = "heads_per_ngram", .to = "ple.heads_per_ngram"},
        {.from = "ple_conv_kernel_size", .to = "ple.conv_kernel"},
        {.from = "image_token_id", .to = "ple.image_token_id", .kind = GK_COPY_COUNT_OR_ZERO, .is_optional = true},
    };
    const json_t *list = gk_config_get(job->config, NGRAM_LAYERS);
    if (!list || (json_is_array(list) && json_array_size(list) == 0))
        return GK_OK;
    const uint64_t layer = (uint64_t)json_integer_value(json_array_get(list, 0)) - 1;
    if (json_array_size(list) != 1 || layer >= layers->count || layers->kinds[layer] != GK_RECURS)
        return gk_config_refuse(NGRAM_LAYERS, list, ", and must name one recurrent layer, counting from 1", err);
    GK_TRY(gk_metadata_set(job, "ple.layers", GK_VALUE_ARRAY, &(gk_list){GK_VALUE_I32, 1, &(int32_t){(int32_t)layer}},
                           err));
    for (size_t i = 0; i < GK_COUNT_OF(keys); i++)
        GK_TRY(gk_metadata_copy(job, &keys[i], err));
    GK_TRY(write_end_token(job, err));

    const uint32_t size = gk_metadata_count(job, "ple.ngram_size");
    const uint64_t n_heads = (uint64_t)(size - 1) * gk_metadata_count(job, "ple.heads_per_ngram");
    const uint32_t width = job->hparams.width;
    if (size > MAX_NGRAM || n_heads == 0 || n_heads > MAX_NGRAM_HEADS || width % n_heads != 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "'ngram_size' must be from 2 to %d, and give at most %d heads, which divide hidden_size",
                       MAX_NGRAM, MAX_NGRAM_HEADS);
    GK_TRY(gk_metadata_set_count(job, "embedding_length_per_layer_input", (uint32_t)(width / n_heads), err));
    GK_TRY(copy_constants(job, NGRAMS "layer_multipliers", "ple.layer_multipliers", size, 0, UINT64_MAX, err));
    GK_TRY(copy_constants(job, NGRAMS "ngram_heads_offsets", "ple.head_offsets", n_heads, 0, INT32_MAX, err));
    GK_TRY(copy_constants(job, NGRAMS "ngram_heads_vocab_sizes", "ple.head_vocab_sizes", n_heads, 1, INT32_MAX, err));
    return join_table(job, width / n_heads, err);
}

/* ---- The rest ---- */

static gk_status write_keys(gk_import *job, gk_error *err)
{
    const json_t *gate = gk_config_get_or_null(job->config, "output_gate_type");
    if (!gk_json_is(gate, "sigmoid"))
        return gk_config_refuse("output_gate_type", gate, ", but llama.cpp's qwen4exp always takes the sigmoid", err);
    return gk_qwen_write_net(job, err);
}

static gk_status write_stored_keys(gk_import *job, gk_error *err)
{
    if (gk_metadata_count(job, "rope.dimension_count") > gk_metadata_count(job, "attention.indexer.key_length"))
        return gk_config_refuse("indexer_head_dim", gk_config_get(job->config, "indexer_head_dim"),
                                ", and must hold the part of a head that rope turns", err);
    gk_layers layers;
    uint32_t ratio;
    GK_TRY(gk_qwen_write_layers(job, &layers, err));
    GK_TRY(gk_config_count(job->config, "indexer_compress_ratio", GK_REQUIRED_NUMBER, &ratio, err));
    if (ratio == 1 || gk_metadata_count(job, "attention.indexer.top_k") % ratio != 0)
        return gk_config_refuse("indexer_compress_ratio", gk_config_get(job->config, "indexer_compress_ratio"),
                                ", and must be above 1 and divide indexer_budget", err);
    GK_TRY(gk_layers_write(job, &layers, GK_ATTENDS, "attention.compress_ratios", ratio, err));
    return write_ngrams(job, &layers, err);
}

/* One projection gives the indexer's heads of queries, and then its one head of keys. */
static gk_selection select_indexer(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    const uint64_t keys = gk_metadata_count(job, "attention.indexer.key_length");
    const uint64_t queries = keys * gk_metadata_count(job, "attention.indexer.head_count");
    const uint64_t first = strstr(t->tensor.name, "k_proj") ? queries : 0;
    return (gk_selection){.group = queries + keys, .runs = {{.first = first, .length = step->shape.n_rows}}};
}

/* Puts two joined matrices side by side. */
static gk_selection select_beside(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)job, (void)t;
    const uint64_t half = step->shape.row_length / 2;
    const uint64_t n_rows = step->shape.n_rows;
    return (gk_selection){.group = 2 * half * n_rows, .runs = {{0, half, {{2, half * n_rows}, {n_rows, half}}}}};
}

// clang-format off
#define LAYER "layers.{layer}."
#define NORM GK_STEPS(GK_ADD(1))
#define BESIDE GK_STEPS(GK_RESHAPE, GK_SELECT_COLUMNS(select_beside))
#define MIXER(stored, stem)                                       \
    {.from = stored ".hc_norm", .to = stem "_norm", NORM},        \
    {.from = stored ".input_mix_weight_down", .to = stem "_down"}, \
    {.from = stored ".input_mix_weight_up", .to = stem "_up"},    \
    {.from = stored ".block_inject_weight", .to = stem "_inject"}
#define JOINED(stored, stem)                                                              \
    {.from = stored ".input_mix_weight_down", .to = stem "_down_inject", .n_parts = 2},   \
    {.from = stored ".block_inject_weight", .to = stem "_down_inject", .part = 1, .n_parts = 2}

static const gk_tensor_map tensors[] = {
    MIXER("hyper_connection_mixer", "output_hc"),
    MIXER(LAYER "attn_hyper_connection", "hc_attn"),
    MIXER(LAYER "mlp_hyper_connection", "hc_ffn"),
    MIXER(LAYER "mtp.hyper_connection_mixer", "nextn.hc_head"),
    {.from = LAYER "mtp.fc_embedding", .to = "nextn.eh_proj", BESIDE, .n_parts = 2},
    {.from = LAYER "mtp.fc_hidden", .to = "nextn.eh_proj", BESIDE, .part = 1, .n_parts = 2},
    {.from = LAYER "self_attn.indexer.index_qk_proj", .to = "indexer.q_proj", GK_STEPS(GK_SELECT_ROWS(select_indexer))},
    {.from = LAYER "self_attn.indexer.index_qk_proj", .to = "indexer.k_proj", GK_STEPS(GK_SELECT_ROWS(select_indexer))},
    {.from = LAYER "self_attn.indexer.q_layernorm", .to = "indexer.q_norm", NORM},
    {.from = LAYER "self_attn.indexer.k_layernorm", .to = "indexer.k_norm", NORM},
    {.from = LAYER "ple.key_proj", .to = "ple_key"},
    {.from = LAYER "ple.value_proj", .to = "ple_value"},
    {.from = LAYER "ple.norm_key", .to = "ple_norm_key", NORM},
    {.from = LAYER "ple.norm_query", .to = "ple_norm_query", NORM},
    {.from = LAYER "ple.norm_conv", .to = "ple_norm_conv", NORM},
    {.from = LAYER "ple.conv1d", .to = "ple_conv1d"},
    {0},
};
static const gk_tensor_map joined[] = {
    JOINED(LAYER "attn_hyper_connection", "hc_attn"),
    JOINED(LAYER "mlp_hyper_connection", "hc_ffn"),
    {0},
};

static const gk_key_map keys[] = {
    {.from = "hc_count", .to = "hyper_connection.count"},
    {.from = "hc_lowrank", .to = "hyper_connection.low_rank"},
    {.from = "indexer_n_heads", .to = "attention.indexer.head_count"},
    {.from = "indexer_head_dim", .to = "attention.indexer.key_length"},
    {.from = "indexer_budget", .to = "attention.indexer.top_k"},
    {0},
};

#define APART tensors, gk_qwen_tiled_net, gk_qwen_norms, gk_decoder_tensors, gk_expert_tensors
#define QWEN4_EXP GK_QWEN_NET,                                                                                      \
    .info = {"qwen4_exp", "Qwen4ExpForConditionalGeneration", "qwen4exp"},                                          \
    .other_classes = GK_KEYS("Qwen4ExpForCausalLM", "qwen4_exp_text"),                                              \
    .defaults = GK_QWEN_DEFAULTS GK_QWEN_SECTIONS GK_JSON(, "num_key_value_heads": 2, "num_experts_per_tok": 10,    \
        "hc_count": 4, "hc_lowrank": 320, "ngram_size": 3, "heads_per_ngram": 8, "ple_conv_kernel_size": 4),        \
    .fixed = GK_QWEN_FIXED GK_JSON(, "indexer_kv_heads": 1),                                                        \
    .ignored_keys = GK_KEYS("mamba_ssm_dtype", "mtp", "mtp_num_hidden_layers", "seed", "number_of_conv_states",     \
                            "ngram_size", "heads_per_ngram", "*ngram_vocab_size_*", "split_ngram_parts",            \
                            "ple_embed_dim", "ple_conv_kernel_size"),                                               \
    .keys = GK_KEY_TABLES(gk_size_keys, gk_qwen_net_keys, gk_expert_keys, gk_qwen_expert_keys, keys),               \
    .write_keys = write_keys, .write_stored_keys = write_stored_keys

static const gk_family unjoined = {QWEN4_EXP, .tensors = GK_TENSOR_TABLES(APART)};
// clang-format on

const gk_family gk_qwen4_exp_families[] = {
    {QWEN4_EXP, .tensors = GK_TENSOR_TABLES(joined, gk_qwen_joined_net, APART), .unjoined = &unjoined},
    {0},
};
