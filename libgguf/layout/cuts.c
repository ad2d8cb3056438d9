#include "libgguf/layout/cuts.h"

#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"

#include <stdlib.h>
#include <string.h>

#define CACHE_PREFIX_BYTES (sizeof "cache_k_l" - 1)

/* What the cut axis runs over, which decides its segments and their units. */
typedef enum span {
    PLAIN,
    HEAD_ROWS, /* a row for each head, if it has several rows */
    HEADS,     /* a number for each query head */
    QUERIES,
    ATTENDED, /* the heads' results */
    KEYS,
    VALUES,
    FUSED_QKV,
    FFN,
    FUSED_FFN,
} span;

/* From llama.cpp's llama_meta_device_get_split_state(). Any other tensor is mirrored. */
static const struct row {
    const char *name; /* without "blk.N." */
    int axis;
    span span;
} rows[] = {
    {"attn_q.weight", 1, QUERIES},
    {"attn_q.bias", 0, QUERIES},
    {"attn_k.weight", 1, KEYS},
    {"attn_k.bias", 0, KEYS},
    {"attn_v.weight", 1, VALUES},
    {"attn_v.bias", 0, VALUES},
    {"attn_qkv.weight", 1, FUSED_QKV},
    {"attn_qkv.bias", 0, FUSED_QKV},
    {"attn_q_norm.weight", 1, HEAD_ROWS},
    {"attn_k_norm.weight", 1, HEAD_ROWS},
    {"attn_sinks.weight", 0, HEADS},
    {"attn_gate.weight", 1, PLAIN},
    {"attn_output.weight", 0, ATTENDED},

    {"ffn_up.weight", 1, FFN},
    {"ffn_up.bias", 0, FFN},
    {"ffn_gate.weight", 1, FFN},
    {"ffn_gate.bias", 0, FFN},
    {"ffn_gate_up.weight", 1, FUSED_FFN},
    {"ffn_down.weight", 0, FFN},
    {"ffn_up_exps.weight", 1, FFN},
    {"ffn_up_exps.bias", 0, FFN},
    {"ffn_gate_exps.weight", 1, FFN},
    {"ffn_gate_exps.bias", 0, FFN},
    {"ffn_gate_up_exps.weight", 1, FUSED_FFN},
    {"ffn_down_exps.weight", 0, FFN},

    {"ssm_dt.bias", 0, PLAIN},
    {"ssm_a", 0, PLAIN},
    {"ssm_alpha.weight", 1, PLAIN},
    {"ssm_beta.weight", 1, PLAIN},
    {"ssm_ba.weight", 1, PLAIN},
    {"ssm_conv1d.weight", 1, PLAIN},
    {"ssm_out.weight", 0, PLAIN},

    {"output.weight", 1, PLAIN},
    {"output.bias", 0, PLAIN},
};
static const struct row caches[] = {{"cache_k_l", 0, KEYS}, {"cache_v_l", 0, VALUES}};

static const struct row *find_row(const char *name, int64_t *layer)
{
    for (size_t i = 0; i < GK_COUNT_OF(caches); i++) {
        if (strncmp(name, caches[i].name, CACHE_PREFIX_BYTES) == 0) {
            *layer = strtoll(name + CACHE_PREFIX_BYTES, NULL, 10);
            return &caches[i];
        }
    }
    *layer = gk_layer_of(name);
    const char *in_layer = gk_name_in_layer(name);
    for (size_t i = 0; i < GK_COUNT_OF(rows); i++)
        if (strcmp(in_layer, rows[i].name) == 0)
            return &rows[i];
    return NULL;
}

/* Counts the earlier layers of the same kind. llama.cpp rotates the devices by this count, so that the larger slices do
 * not always go to one device. */
static uint32_t count_earlier_alike(const gk_hparams *hparams, const gk_layer_hparams *layer)
{
    uint32_t count = 0;
    for (const gk_layer_hparams *other = hparams->layers; other < layer; other++)
        count += other->kind == layer->kind;
    return count;
}

/* Returns the weights in one block of the guide's type. If there is no guide, it records that as the cut's fault. */
static uint64_t guide_block(gk_cut *cut)
{
    if (!cut->guide)
        cut->fault = "its layer lacks the weight that reads its result";
    return cut->guide ? gk_max(gk_type_block_weights(cut->guide->type), 1) : 1;
}

/* Returns 0 for a result past 64 bits. */
static uint64_t least_common_multiple(uint64_t a, uint64_t b)
{
    uint64_t divisor = a;
    for (uint64_t rest = b; rest;) {
        const uint64_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    uint64_t product;
    return divisor && gk_mul(a / divisor, b, &product) ? product : 0;
}

static void cut_ffn(gk_cut *cut, span what)
{
    gk_segment *first = &cut->segments[0];
    first->unit = guide_block(cut);
    if (what == FUSED_FFN) {
        cut->segments[1] = (gk_segment){.length = first->length / 2, .unit = first->unit};
        first->length -= cut->segments[1].length;
        cut->n_segments = 2;
    }
}

/* A device gets whole groups, each of one KV head and the query heads that share it, and whole blocks of the guide. */
static void cut_attention(gk_cut *cut, span what, const gk_hparams *hparams, const gk_layer_hparams *layer)
{
    const uint64_t block = guide_block(cut);
    const uint64_t group = layer->n_kv_heads ? layer->n_heads / layer->n_kv_heads : 0;
    const uint64_t group_length = group * layer->key_length;
    const uint64_t q_unit = least_common_multiple(group_length, block);
    if (group_length == 0 || q_unit == 0) {
        cut->fault = "the model's keys do not describe the heads of its layer";
        return;
    }

    gk_segment *first = &cut->segments[0];
    const uint64_t length = first->length;
    const uint64_t kv_length = (uint64_t)layer->n_kv_heads * layer->value_length;
    const uint64_t head = what == VALUES || what == ATTENDED ? layer->value_length : layer->key_length;
    *first = (gk_segment){length, what == KEYS || what == VALUES ? q_unit / group : q_unit, head};
    if (what == HEADS)
        *first = (gk_segment){length, q_unit / layer->key_length, 1};
    if (what == QUERIES && hparams->has_gated_queries)
        *first = (gk_segment){length, gk_max(least_common_multiple(2 * group_length, block), 1), 2 * head};
    if (what != FUSED_QKV)
        return;

    if (kv_length > length / 2 || length - 2 * kv_length != hparams->width || head != layer->value_length) {
        cut->fault = "its queries are not as long as the embedding, or its keys as its values";
        return;
    }
    first->length = hparams->width;
    cut->segments[1] = cut->segments[2] = (gk_segment){kv_length, q_unit / group, head};
    cut->n_segments = 3;
}

gk_cut gk_cut_of(const gk_model *model, const gk_hparams *hparams, const char *name, const uint64_t shape[GK_MAX_DIMS])
{
    int64_t index;
    const struct row *row = find_row(name, &index);
    const bool is_output = row && strncmp(row->name, "output.", strlen("output.")) == 0;
    if (!row || is_output != (index < 0) || (row->span == HEAD_ROWS && shape[1] == 1))
        return (gk_cut){.axis = GK_MIRRORED};

    const uint64_t length = shape[row->axis];
    gk_cut cut = {.axis = row->axis, .n_segments = 1, .segments = {{length, 1, 0}}, .rotation = hparams->n_layers};
    if (is_output || hparams->n_layers == 0)
        return cut;
    const gk_layer_hparams *layer = &hparams->layers[gk_min((uint64_t)index, hparams->n_layers - 1)];
    cut.rotation = count_earlier_alike(hparams, layer);

    if (row->span == FFN || row->span == FUSED_FFN) {
        cut.guide = gk_find_in_layer(model, index, "ffn_down.weight");
        cut.guide = cut.guide ? cut.guide : gk_find_in_layer(model, index, "ffn_down_exps.weight");
        cut_ffn(&cut, row->span);
    } else if (row->span != PLAIN && row->span != HEAD_ROWS && layer->kind != GK_LAYER_RECURRENT) {
        cut.guide = gk_find_in_layer(model, index, "attn_output.weight");
        cut_attention(&cut, row->span, hparams, layer);
    }
    for (size_t i = 0; i < cut.n_segments && !cut.fault; i++)
        if (length % cut.segments[i].unit != 0)
            cut.fault = "its length is no multiple of the unit that keeps heads and blocks whole";
    return cut;
}

/* The arithmetic is in float32, as llama.cpp's is. Wider arithmetic would move some cuts. */
void gk_cut_segment(const gk_cut *cut, size_t segment, const float *shares, size_t n_devices, uint64_t *lengths)
{
    const gk_segment *part = &cut->segments[segment];
    float total = 0;
    for (size_t i = 0; shares && i < n_devices; i++)
        total += shares[(i + cut->rotation) % n_devices];

    float so_far = 0;
    uint64_t start = 0;
    for (size_t i = 0; i < n_devices; i++) {
        const size_t device = (i + cut->rotation) % n_devices;
        uint64_t end = part->length / n_devices * (i + 1) + part->length % n_devices * (i + 1) / n_devices;
        if (shares && total > 0) {
            so_far += shares[device];
            const float point = (float)part->length * so_far / total;
            end = point < (float)part->length ? (uint64_t)point : part->length;
        }
        end = i + 1 < n_devices ? end - end % part->unit : part->length;
        lengths[device] = end - start;
        start = end;
    }
}

void gk_cut_lengths(const gk_cut *cut, const float *shares, size_t n_devices, uint64_t *lengths)
{
    memset(lengths, 0, n_devices * sizeof *lengths);
    for (size_t segment = 0; segment < cut->n_segments; segment++) {
        uint64_t some[GK_MAX_GPUS];
        gk_cut_segment(cut, segment, shares, n_devices, some);
        for (size_t i = 0; i < n_devices; i++)
            lengths[i] += some[i];
    }
}
