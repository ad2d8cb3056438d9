/* The facts are from llama.cpp's llama_meta_device_get_split_state(). */
#include "libgguf/layout/cuts.h"

#include "libgguf/arch/arch.h"
#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/text.h"

#include <stdlib.h>
#include <string.h>

#define NO_HEADS "the model's keys do not describe the heads of its layer"

enum {
    FAST_UNIT = 128, /* llama.cpp rounds units up to this, for its faster kernels */
};

/* What the cut axis runs over, which decides its segments and their units. */
typedef enum span {
    PLAIN,
    HEAD_ROWS, /* a row for each head, if it has several rows */
    FFN,
    FFN_UP, /* it may hold the gate too */
    FUSED_FFN,

    /* From here on, a device gets whole heads. */
    HEADS, /* a number for each query head */
    QUERIES,
    GATES,
    ATTENDED, /* the heads' results */
    KEYS,
    VALUES,
    FUSED_QKV,
    GROUPS,      /* of heads, each with its own output projection */
    GROUP_RANKS, /* those projections' results */
    HEAD_PAIRS,  /* two numbers for each head of a recurrent layer */
    WINDOWS,     /* the convolution's state */
    STATES,
} span;

/* Which models a row is for. */
enum {
    USUAL = 1 << 0,
    GROUPED = 1 << 1, /* those whose heads have output projections in groups, as in DeepSeek V4 */
    LATENT = 1 << 2,  /* GK_ARCH_SPLITS_LATENT */
    ALL = USUAL | GROUPED | LATENT,
};

#define HEAD_READERS "attn_output.weight", "ssm_out.weight"
#define FFN_READERS "ffn_down.weight", "ffn_down_exps.weight"

/* The first row that matches wins, and any other tensor is mirrored. */
static const struct row {
    const char *name; /* without "blk.N.", or a cache's without its layer */
    unsigned models;
    int axis;
    span span;
    const char *guides[2]; /* the first that the layer has is the guide */
} rows[] = {
    {"attn_sinks.weight", GROUPED, 0, HEADS, {"attn_output_a.weight"}},
    {"attn_q_b.weight", GROUPED, 1, QUERIES, {"attn_output_a.weight"}},
    {"attn_output_a.weight", GROUPED, 2, GROUPS, {"attn_output_a.weight"}},
    {"attn_output_b.weight", GROUPED, 0, GROUP_RANKS, {"attn_output_b.weight"}},

    {"attn_q_b.weight", LATENT, 1, QUERIES, {HEAD_READERS}},
    {"attn_k_b.weight", LATENT, 2, HEADS, {HEAD_READERS}},
    {"attn_v_b.weight", LATENT, 2, HEADS, {HEAD_READERS}},
    {"ssm_f_b.weight", LATENT, 1, GATES, {HEAD_READERS}},
    {"ssm_g_b.weight", LATENT, 1, GATES, {HEAD_READERS}},
    {"ssm_conv1d_q.weight", LATENT, 2, QUERIES, {HEAD_READERS}},
    {"ssm_conv1d_k.weight", LATENT, 2, KEYS, {HEAD_READERS}},
    {"ssm_conv1d_v.weight", LATENT, 2, VALUES, {HEAD_READERS}},
    {"attn_q.bias", LATENT, 0, PLAIN, {HEAD_READERS}},
    {"attn_k.bias", LATENT, 0, PLAIN, {HEAD_READERS}},
    {"attn_v.bias", LATENT, 0, PLAIN, {HEAD_READERS}},
    {"ssm_dt.bias", LATENT, 0, GATES, {HEAD_READERS}},

    {"ffn_up_shexp.weight", GROUPED | LATENT, 1, FFN, {"ffn_down_shexp.weight"}},
    {"ffn_gate_shexp.weight", GROUPED | LATENT, 1, FFN, {"ffn_down_shexp.weight"}},
    {"ffn_down_shexp.weight", GROUPED | LATENT, 0, FFN, {"ffn_down_shexp.weight"}},

    {"attn_q.weight", ALL, 1, QUERIES, {HEAD_READERS}},
    {"attn_q.bias", ALL, 0, QUERIES, {HEAD_READERS}},
    {"attn_k.weight", ALL, 1, KEYS, {HEAD_READERS}},
    {"attn_k.bias", ALL, 0, KEYS, {HEAD_READERS}},
    {"attn_v.weight", ALL, 1, VALUES, {HEAD_READERS}},
    {"attn_v.bias", ALL, 0, VALUES, {HEAD_READERS}},
    {"attn_v_exps.weight", ALL, 1, VALUES, {HEAD_READERS}},
    {"attn_qkv.weight", ALL, 1, FUSED_QKV, {HEAD_READERS}},
    {"attn_qkv.bias", ALL, 0, FUSED_QKV, {HEAD_READERS}},
    {"attn_qkv_gate.weight", ALL, 1, FUSED_QKV, {HEAD_READERS}},
    {"attn_q_norm.weight", ALL, 1, HEAD_ROWS, {HEAD_READERS}},
    {"attn_k_norm.weight", ALL, 1, HEAD_ROWS, {HEAD_READERS}},
    {"attn_sinks.weight", ALL, 0, HEADS, {HEAD_READERS}},
    {"attn_gate.weight", ALL, 1, GATES, {HEAD_READERS}},
    {"attn_gate.bias", ALL, 0, HEADS, {HEAD_READERS}},
    {"attn_output.weight", ALL, 0, ATTENDED, {HEAD_READERS}},
    {"cache_k_l", USUAL, 0, KEYS, {HEAD_READERS}},
    {"cache_v_l", USUAL, 0, VALUES, {HEAD_READERS}},

    {"ssm_dt.bias", ALL, 0, HEADS, {HEAD_READERS}},
    {"ssm_a", ALL, 0, HEADS, {HEAD_READERS}},
    {"ssm_alpha.weight", ALL, 1, HEADS, {HEAD_READERS}},
    {"ssm_beta.weight", ALL, 1, HEADS, {HEAD_READERS}},
    {"ssm_beta_alpha.weight", ALL, 1, HEADS, {HEAD_READERS}},
    {"ssm_ba.weight", ALL, 1, HEAD_PAIRS, {HEAD_READERS}},
    {"ssm_conv1d.weight", ALL, 1, FUSED_QKV, {"ssm_out.weight"}},
    {"ssm_out.weight", ALL, 0, ATTENDED, {"ssm_out.weight"}},
    {"cache_r_l", ALL, 0, WINDOWS, {HEAD_READERS}},
    {"cache_s_l", ALL, 0, STATES, {HEAD_READERS}},

    {"ffn_up.weight", ALL, 1, FFN_UP, {FFN_READERS}},
    {"ffn_up.bias", ALL, 0, FFN_UP, {FFN_READERS}},
    {"ffn_gate.weight", ALL, 1, FFN, {FFN_READERS}},
    {"ffn_gate.bias", ALL, 0, FFN, {FFN_READERS}},
    {"ffn_down.weight", ALL, 0, FFN, {FFN_READERS}},
    {"ffn_up_exps.weight", ALL, 1, FFN_UP, {FFN_READERS}},
    {"ffn_up_exps.bias", ALL, 0, FFN_UP, {FFN_READERS}},
    {"ffn_gate_exps.weight", ALL, 1, FFN, {FFN_READERS}},
    {"ffn_gate_exps.bias", ALL, 0, FFN, {FFN_READERS}},
    {"ffn_gate_up_exps.weight", ALL, 1, FUSED_FFN, {FFN_READERS}},
    {"ffn_down_exps.weight", ALL, 0, FFN, {FFN_READERS}},

    {"output.weight", USUAL | LATENT, 1, PLAIN, {NULL}},
    {"output.bias", ALL, 0, PLAIN, {NULL}},
};

/* A tensor that is being cut. */
typedef struct subject {
    const gk_model *model;
    const gk_hparams *hparams;
    int64_t index; /* of its layer */
    const gk_layer_hparams *layer;
    span span;
    uint64_t length;
    uint64_t block; /* the weights in one block of the guide's type */
    size_t n_devices;
} subject;

static const struct row *find_row(const char *name, unsigned models, int64_t *layer)
{
    const bool is_cache = gk_starts_with(name, "cache_");
    const size_t n_letters = is_cache ? strcspn(name, "0123456789") : SIZE_MAX;
    *layer = is_cache ? strtoll(name + n_letters, NULL, 10) : gk_layer_of(name);
    name = gk_name_in_layer(name);
    for (size_t i = 0; i < GK_COUNT_OF(rows); i++)
        if ((rows[i].models & models) && strncmp(name, rows[i].name, n_letters) == 0)
            return (rows[i].guides[0] != NULL) == (*layer >= 0) ? &rows[i] : NULL;
    return NULL;
}

/* llama.cpp rotates the devices by the count of earlier layers of the same kind, so that the larger slices do not
 * always go to one device. Attention that reuses an earlier layer's cache follows that layer. */
static uint32_t rotation_of(const gk_hparams *hparams, const gk_layer_hparams *layer, bool is_attention)
{
    if (is_attention && layer->cache == GK_CACHE_NONE && layer->kind != GK_LAYER_RECURRENT && layer->n_kv_heads) {
        const gk_layer_hparams *end = layer;
        while (end > hparams->layers && end[-1].cache == GK_CACHE_NONE)
            end--;
        if (end - hparams->layers >= 2)
            layer = end - (layer->kind == GK_LAYER_SLIDING ? 2 : 1);
    }
    uint32_t count = 0;
    for (const gk_layer_hparams *other = hparams->layers; other < layer; other++)
        count += other->kind == layer->kind;
    return count;
}

static uint64_t key(const subject *s, const char *suffix)
{
    return gk_hparam_or(&(gk_outline){.model = s->model}, suffix, 0);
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

/* Makes the whole axis one segment, of `n_parts` equal parts. */
static void set_parts(gk_cut *cut, const subject *s, uint64_t n_parts, uint64_t unit, uint64_t head)
{
    if (unit == 0 || n_parts == 0 || n_parts > UINT32_MAX || s->length % n_parts != 0) {
        cut->fault = NO_HEADS;
        return;
    }
    cut->segments[0] = (gk_segment){s->length, unit, head};
    cut->n_parts[0] = (uint32_t)n_parts;
}

/* Makes three segments, of which the first has what the other two leave. */
static void set_three(gk_cut *cut, const subject *s, gk_segment first, gk_segment second, gk_segment third)
{
    const uint64_t most = s->length;
    if (!first.unit || !second.unit || !third.unit || second.length > most || third.length > most - second.length ||
        first.length != most - second.length - third.length) {
        cut->fault = "it is not as long as the heads of Q, K and V together";
        return;
    }
    memcpy(cut->segments, (gk_segment[]){first, second, third}, 3 * sizeof first);
    cut->n_segments = 3;
}

/* llama.cpp takes any up projection of twice feed_forward_length for one that holds the gate too. */
static void cut_ffn(gk_cut *cut, const subject *s)
{
    const uint64_t half = s->span == FUSED_FFN ? s->layer->expert_ffn_length : s->layer->ffn_length;
    const uint64_t unit = least_common_multiple(s->block, FAST_UNIT);
    cut->segments[0].unit = unit;
    if (s->span != FFN && s->length == 2 * half) {
        cut->segments[0] = cut->segments[1] = (gk_segment){half, unit, 0};
        cut->n_segments = 2;
    } else if (s->span == FUSED_FFN) {
        cut->fault = "its length is not twice expert_feed_forward_length";
    }
}

/* A device gets whole groups, each of one KV head and the query heads that share it, and whole blocks of the guide. */
static void cut_attention(gk_cut *cut, const subject *s)
{
    const uint64_t n_heads = s->layer->n_heads, n_kv_heads = s->layer->n_kv_heads;
    const uint64_t k = s->layer->key_length, v = s->layer->value_length, q = s->hparams->has_gated_queries ? 2 * k : k;
    const uint64_t group = n_kv_heads ? n_heads / n_kv_heads : 0;
    if (group * k == 0 || group * k > UINT32_MAX) {
        cut->fault = NO_HEADS;
        return;
    }
    uint64_t block = s->block;
    while (block < FAST_UNIT && block * s->n_devices < group * k)
        block *= 2;
    const uint64_t heads = least_common_multiple(group * k, block) / k; /* in a unit */
    const gk_segment queries = {n_heads * q, least_common_multiple(group * q, block), q};
    const gk_segment keys = {n_kv_heads * k, heads / group * k, k}, values = {n_kv_heads * v, heads / group * v, v};
    if (s->span == FUSED_QKV)
        set_three(cut, s, queries, keys, values);
    else if (s->span == HEADS || (s->span == GATES && s->length == n_heads))
        set_parts(cut, s, 1, heads, 1);
    else if (s->span == GATES || s->span == ATTENDED)
        set_parts(cut, s, 1, heads * (s->span == GATES ? k : v), v);
    else if (s->span == QUERIES)
        set_parts(cut, s, 1, queries.unit, q);
    else
        set_parts(cut, s, 1, s->span == KEYS ? keys.unit : values.unit, s->span == KEYS ? k : v);
}

/* A device gets whole groups of heads. A file may hold the groups' first projections as one matrix. */
static void cut_grouped_attention(gk_cut *cut, subject *s, const uint64_t shape[GK_MAX_DIMS])
{
    const uint64_t n_groups = key(s, "attention.output_group_count"), rank = key(s, "attention.output_lora_rank");
    const uint64_t heads = n_groups ? s->layer->n_heads / n_groups : 0, head = s->layer->key_length;
    if (s->span == GROUPS && shape[2] != n_groups) {
        cut->axis = 1;
        cut->segments[0].length = s->length = shape[1];
    }
    if (s->span == GROUPS || s->span == GROUP_RANKS)
        set_parts(cut, s, 1, cut->axis == 2 ? 1 : rank, 0);
    else
        set_parts(cut, s, 1, s->span == HEADS ? heads : heads * head, s->span == HEADS ? 1 : head);
    if (s->span == GROUP_RANKS && rank % s->block != 0)
        cut->fault = "its blocks do not divide output_lora_rank";
}

/* A device gets an even number of heads. */
static void cut_latent_attention(gk_cut *cut, const subject *s)
{
    const uint64_t k = key(s, "attention.key_length_mla"), v = key(s, "attention.value_length_mla");
    const uint64_t heads = v ? least_common_multiple(least_common_multiple(v, s->block) / v, 2) : 0;
    const uint64_t head = s->span == HEADS ? 1 : s->span == QUERIES ? k : v;
    set_parts(cut, s, 1, heads * head, head);
}

/* Linear attention may have several value heads for each key head. In Qwen3-Next those lie together. Later models lay
 * them out in rounds, with one for each key head in a round, so that each round is a part of its own. */
static void cut_recurrent(gk_cut *cut, const subject *s, bool is_latent)
{
    const uint64_t head = key(s, is_latent ? "kda.head_dim" : "ssm.state_size");
    const uint64_t n_keys = is_latent ? s->layer->n_heads : key(s, "ssm.group_count");
    const uint64_t window = key(s, "ssm.conv_kernel") - 1;
    const uint64_t each = s->span == HEADS        ? 1
                          : s->span == HEAD_PAIRS ? 2
                          : s->span == WINDOWS    ? head * window
                          : s->span == STATES     ? head * head
                                                  : head;
    uint64_t round, unit;
    if (!head || !gk_mul(n_keys, each, &round) || !round ||
        !gk_mul(least_common_multiple(least_common_multiple(s->block, FAST_UNIT), head) / head, each, &unit)) {
        cut->fault = NO_HEADS;
    } else if (!gk_find_in_layer(s->model, s->index, "ssm_ba.weight")) {
        set_parts(cut, s, s->length / round, unit, each);
    } else if (s->span == FUSED_QKV || s->span == WINDOWS) {
        const gk_segment keys = {round, unit, each};
        set_three(cut, s, keys, keys, (gk_segment){key(s, "ssm.time_step_rank") * each, unit, each});
    } else {
        set_parts(cut, s, 1, unit, each);
    }
}

gk_cut gk_cut_of(const gk_model *model, const gk_hparams *hparams, const char *name, const uint64_t shape[GK_MAX_DIMS],
                 size_t n_devices)
{
    const unsigned models = hparams->arch->traits & GK_ARCH_MIRRORED                    ? 0
                            : hparams->arch->traits & GK_ARCH_SPLITS_LATENT             ? LATENT
                            : gk_model_find_tensor(model, "blk.0.attn_output_a.weight") ? GROUPED
                                                                                        : USUAL;
    subject s = {model, hparams, .n_devices = n_devices};
    const struct row *row = find_row(name, models, &s.index);
    if (row && row->span == HEAD_ROWS && shape[1] == 1 && s.index < hparams->n_layers &&
        hparams->layers[s.index].key_length && shape[0] > hparams->layers[s.index].key_length)
        return (gk_cut){0, 1, {{shape[0], 1, 0}}, .fault = "it normalizes all the heads together"};
    if (!row || (row->span == HEAD_ROWS && shape[1] == 1) ||
        (row->span >= WINDOWS && gk_find_in_layer(model, s.index, "shortconv.conv.weight")))
        return (gk_cut){.axis = GK_MIRRORED};

    s.span = row->span;
    s.length = shape[row->axis];
    gk_cut cut = {row->axis, 1, {{s.length, 1, 0}}, .rotation = hparams->n_layers - hparams->n_mtp_layers};
    if (s.index < 0 && !gk_model_find_tensor(model, "output.weight"))
        cut.fault = "the model has no output matrix of its own";
    if (s.index < 0 || hparams->n_layers == 0)
        return cut;
    s.layer = &hparams->layers[gk_min((uint64_t)s.index, hparams->n_layers - 1)];
    cut.rotation = rotation_of(hparams, s.layer, gk_starts_with(row->name, "attn_"));
    for (size_t i = 0; i < GK_COUNT_OF(row->guides) && row->guides[i] && !cut.guide; i++)
        cut.guide = gk_find_in_layer(model, s.index, row->guides[i]);
    s.block = cut.guide ? gk_max(gk_type_block_weights(cut.guide->type), 1) : 1;

    if (s.span >= FFN && s.span <= FUSED_FFN)
        cut_ffn(&cut, &s);
    else if (s.span >= HEADS && s.layer->kind == GK_LAYER_RECURRENT)
        cut_recurrent(&cut, &s, models == LATENT);
    else if (s.span >= HEADS && models == GROUPED)
        cut_grouped_attention(&cut, &s, shape);
    else if (s.span >= HEADS)
        (models == LATENT ? cut_latent_attention : cut_attention)(&cut, &s);
    if (!cut.guide)
        cut.fault = "its layer lacks the weight that reads its result";
    return cut;
}

/* The arithmetic is in float32, as llama.cpp's is. Wider arithmetic would move some cuts. */
void gk_cut_segment(const gk_cut *cut, size_t segment, const float *shares, size_t n_devices, uint64_t *lengths)
{
    const uint64_t n_parts = gk_max(cut->n_parts[segment], 1);
    const gk_segment *part = &(gk_segment){cut->segments[segment].length / n_parts, cut->segments[segment].unit, 0};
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
        lengths[device] = (end - start) * n_parts;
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
