/* Makes a target's lora_a and lora_b from its pairs. It follows each row and each column of the target back through the
 * family's steps, to a row of B or a column of A. */
#include "libgguf/import/adapter/adapter.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PASS_VALUES = 1 << 16, /* of a stored A or B, read at a time */
    PASS_ITEMS = 1024,
};

static bool is_embedding(const gk_lora_target *target)
{
    return gk_ends_with(target->transform->tensor.name, GK_EMBEDDING_TENSOR);
}

/* The rows and the columns of the base's stored matrix, or of one expert of it. */
static uint64_t stored_rows(const gk_lora_target *target, const gk_lora_pair *pair)
{
    return target->is_flipped ? pair->a->shape[0] : pair->b->shape[1];
}

static uint64_t stored_columns(const gk_lora_target *target, const gk_lora_pair *pair)
{
    return target->is_flipped ? pair->b->shape[1] : pair->a->shape[0];
}

/* ---- Planning ---- */

static gk_status fail_misfit(const gk_lora_target *target, const gk_lora_pair *pair, gk_error *err)
{
    const gk_matrices *shape = &target->shape;
    return gk_fail(err, GK_ERR_FORMAT,
                   "it is for a matrix of [%" PRIu64 ", %" PRIu64 "], which does not fit the base's '%s', of [%" PRIu64
                   ", %" PRIu64 "]: %s",
                   stored_rows(target, pair), stored_columns(target, pair), target->transform->tensor.name,
                   shape->n_rows, shape->row_length,
                   pair->is_embedding ? "if the vocabulary was resized, " GK_PEFT_ADVICE
                                      : "the adapter is of another model");
}

/* Says how the steps change the values, and refuses those that would mix the rows of a product with its columns. */
static gk_status review_steps(gk_lora_target *target, bool *is_transposed, gk_error *err)
{
    const gk_transform *t = target->transform;
    bool is_linear = true;
    for (size_t i = 0; i < t->n_steps; i++) {
        const gk_transform_step *step = &t->steps[i];
        *is_transposed ^= step->kind == GK_STEP_TRANSPOSE;
        target->scale *= step->kind == GK_STEP_SCALE ? (float)step->number : 1;
        is_linear &=
            step->kind <= GK_STEP_SCALE_ROWS && t->tensor.n_dims > 1 &&
            (step->kind != GK_STEP_SELECT_COLUMNS || step->shape.row_length % t->selections[i].n_selected == 0);
    }
    if (is_linear && t->tensor.n_dims < 4 && gk_ends_with(t->tensor.name, ".weight"))
        return GK_OK;
    return gk_fail(err, GK_ERR_UNSUPPORTED, "llama.cpp's '%s' cannot have an adapter; " GK_PEFT_ADVICE, t->tensor.name);
}

/* A matrix without a pair has the rows that the others leave, so such matrices must be neighbours. */
static gk_status place_joined(gk_lora_target *target, uint64_t n_rows, bool *fits, gk_error *err)
{
    const size_t n_slots = target->transform->n_parts;
    uint64_t n_adapted = 0;
    size_t n_gaps = 0;
    for (size_t i = 0; i < n_slots; i++) {
        n_adapted += target->slots[i].pair ? stored_rows(target, target->slots[i].pair) : 0;
        n_gaps += !target->slots[i].pair && (i == 0 || target->slots[i - 1].pair);
    }
    if (n_gaps > 1)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "too few of the matrices in llama.cpp's '%s' have a pair; " GK_PEFT_ADVICE,
                       target->transform->tensor.name);
    *fits &= n_gaps ? n_adapted < n_rows : n_adapted == n_rows;
    uint64_t gap = n_rows - n_adapted;
    for (uint64_t i = 0, row = 0; i < n_slots; i++) {
        gk_lora_slot *slot = &target->slots[i];
        slot->first_row = row;
        slot->first_rank = target->rank;
        row += slot->pair ? stored_rows(target, slot->pair) : gap;
        gap = slot->pair ? gap : 0;
        target->rank += slot->pair ? slot->pair->rank : 0;
    }
    return GK_OK;
}

/* Whether A goes with the rows of a stack of experts depends on the model's class and on PEFT's version. The shape
 * shows it, and square stacks, which come last, follow the others. Before 0.19 it always did. */
static gk_status orient_stack(gk_adapter *adapter, gk_lora_target *target, const gk_lora_pair *pair, uint64_t n_columns,
                              gk_error *err)
{
    if (!gk_is_square(pair)) {
        adapter->knows_stacks = true;
        adapter->has_flipped_stacks = pair->b->shape[1] == n_columns;
    }
    const char *version = json_string_value(gk_config_get(&adapter->settings, "peft_version"));
    const bool is_old = !version || (gk_skip_prefix(&version, "0.") && strtoul(version, NULL, 10) < 19);
    if (adapter->knows_stacks)
        target->is_flipped = adapter->has_flipped_stacks;
    else if (is_old && !target->is_flipped)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "an old PEFT made it, and may have transposed the experts; " GK_PEFT_ADVICE);
    return GK_OK;
}

static gk_status place_pairs(const gk_import *job, gk_lora_target *target, const gk_lora_pair *any, gk_error *err)
{
    gk_transform *t = target->transform;
    const uint64_t *made = t->tensor.shape;
    uint64_t stored[GK_MAX_DIMS];
    bool is_transposed = false;
    GK_TRY(gk_transform_chain(t, job, stored, err));
    GK_TRY(review_steps(target, &is_transposed, err));
    /* A step that transposes each head is llama.cpp's choice. Any other undoes how the checkpoint is stored. */
    const uint64_t n_stored = (t->is_joined ? 1 : t->n_parts) * any->n_experts;
    target->is_flipped = any->is_embedding || (is_transposed && made[2] == n_stored);
    if (any->n_experts > 1)
        GK_TRY(orient_stack(job->adapter, target, any, stored[0], err));

    const uint64_t n_rows = stored[1] * stored[2];
    bool fits = any->is_embedding == is_embedding(target) && (n_stored == 1 || n_stored == made[2]);
    if (t->is_joined)
        GK_TRY(place_joined(target, n_rows, &fits, err));
    for (size_t i = 0; i < t->n_parts; i++) {
        const gk_lora_pair *pair = target->slots[i].pair;
        if (pair && (!fits || stored_columns(target, pair) != stored[0] || pair->n_experts != any->n_experts ||
                     (!t->is_joined && stored_rows(target, pair) * pair->n_experts != n_rows)))
            return fail_misfit(target, pair, err);
        if (t->is_joined)
            continue;
        target->slots[i].first_row = i * n_rows;
        target->rank = gk_max(target->rank, pair ? pair->rank : 0);
    }
    if (job->adapter->alpha != 0) /* llama.cpp takes an alpha of 0 for a scale of 1 */
        target->scale *= (double)target->rank / job->adapter->alpha;
    return GK_OK;
}

gk_status gk_lora_target_start(const gk_import *job, gk_lora_target *target, gk_error *err)
{
    gk_transform *t = target->transform;
    const gk_stored *any = gk_transform_any_stored(t);
    target->shape = (gk_matrices){t->tensor.shape[0], t->tensor.shape[1], t->tensor.shape[2]};
    target->scale = 1;
    if (!(target->slots = calloc(t->n_parts, sizeof *target->slots)))
        return gk_fail_memory(err);
    for (size_t i = 0; i < t->n_parts; i++) {
        target->slots[i].pair = (const gk_lora_pair *)t->parts[i].stored;
        t->parts[i].stored = t->parts[i].stored ? t->parts[i].stored : any; /* the steps may look at any part */
    }
    const gk_lora_pair *pair = (const gk_lora_pair *)any;
    return gk_store_blame(&job->store, pair->a, place_pairs(job, target, pair, err), err);
}

/* ---- Reading ---- */

/* Follows a row or a column of one of the target's matrices back through the steps. Returns its number among the stored
 * columns, or among all the stored rows, as *is_row then says; or else GK_ZEROS. It multiplies *scale as a step does
 * that row. */
static uint64_t trace(const gk_lora_target *target, uint64_t matrix, uint64_t item, bool *is_row, float *scale)
{
    const gk_transform *t = target->transform;
    uint64_t n_rows = target->shape.n_rows;
    bool is_zero = false;
    for (size_t i = t->n_steps; i-- > 0;) {
        const gk_transform_step *step = &t->steps[i];
        const gk_selection *s = &t->selections[i];
        uint64_t n_items;
        if (step->kind == GK_STEP_TRANSPOSE) {
            *is_row = !*is_row;
            n_rows = step->shape.row_length;
        } else if (step->kind == GK_STEP_SCALE_ROWS && *is_row) {
            const gk_band *band = t->bands;
            for (uint64_t rest = item; band < t->bands + GK_MAX_BANDS - 1 && rest >= band->n_rows; band++)
                rest -= band->n_rows;
            *scale *= band->factor;
        } else if (step->kind == GK_STEP_SELECT_COLUMNS && !*is_row && !is_zero) {
            item = gk_selection_origin(s, item, &n_items);
            is_zero = item == GK_ZEROS;
        } else if (step->kind == GK_STEP_SELECT_ROWS && *is_row && !is_zero) {
            const uint64_t origin = gk_selection_origin(s, matrix * n_rows + item, &n_items);
            n_rows = s->n_selected == s->group ? n_rows : n_rows / s->n_selected * s->group;
            is_zero = origin == GK_ZEROS;
            matrix = origin / n_rows;
            item = origin % n_rows;
        }
    }
    return is_zero ? GK_ZEROS : *is_row ? matrix * n_rows + item : item;
}

/* Part of one matrix of a factor: some of the target's rows or columns, which are its items, for some of the rank. */
typedef struct piece {
    uint64_t matrix;
    uint64_t first_item, n_items, first_rank, n_ranks;
    gk_unaligned_float *out;
    size_t item_stride, rank_stride;
} piece;

/* Copies what a pair has for up to PASS_ITEMS items. `origins` gives each one's place in A or B, or GK_ZEROS. */
static gk_status gather(const gk_store *store, const gk_lora_slot *slot, bool is_b, const uint64_t *origins,
                        const float *scales, piece p, gk_error *err)
{
    const gk_lora_pair *pair = slot->pair;
    const gk_stored *from = is_b ? pair->b : pair->a;
    const uint64_t expert = p.matrix % pair->n_experts;
    const uint64_t first_rank = gk_max(p.first_rank, slot->first_rank);
    const uint64_t end_rank = gk_min(p.first_rank + p.n_ranks, slot->first_rank + pair->rank);
    uint64_t low = GK_ZEROS;
    uint64_t end = 0;
    for (size_t i = 0; i < p.n_items; i++) {
        low = gk_min(low, origins[i]);
        end = origins[i] == GK_ZEROS ? end : gk_max(end, origins[i] + 1);
    }
    if (end == 0 || first_rank >= end_rank)
        return GK_OK;
    const size_t stride = is_b ? from->shape[0] : 1;
    float *values = malloc((end - low) * stride * sizeof *values);
    gk_status status = values ? GK_OK : gk_fail_memory(err);
    for (uint64_t rank = first_rank; values && status == GK_OK && rank < end_rank; rank++) {
        const uint64_t own = rank - slot->first_rank;
        const uint64_t start = is_b ? low * stride : (expert * pair->rank + own) * from->shape[0] + low;
        if (!is_b || rank == first_rank)
            status = from->codec->read(store, from, start, (end - low) * stride, GK_TYPE_F32, (char *)values, err);
        const float *line = values + (is_b ? own * pair->n_experts + expert : 0);
        gk_unaligned_float *out = p.out + (rank - p.first_rank) * p.rank_stride;
        for (size_t i = 0; status == GK_OK && i < p.n_items; i++) {
            if (origins[i] != GK_ZEROS)
                out[i * p.item_stride] = line[(origins[i] - low) * stride] * scales[i];
        }
    }
    free(values);
    return status;
}

static gk_status read_slot(const gk_store *store, const gk_lora_factor *factor, const gk_lora_slot *slot, piece whole,
                           gk_error *err)
{
    const gk_lora_target *target = factor->target;
    const gk_lora_pair *pair = slot->pair;
    const uint64_t first_row = slot->first_row + whole.matrix % pair->n_experts * stored_rows(target, pair);
    const size_t most = gk_min(PASS_ITEMS, gk_max(PASS_VALUES / pair->b->shape[0], 1));
    for (size_t done = 0; done < whole.n_items; done += most) {
        piece p = whole;
        p.n_items = gk_min(most, whole.n_items - done);
        p.out += done * p.item_stride;
        uint64_t origins[PASS_ITEMS];
        float scales[PASS_ITEMS];
        bool is_row = false;
        for (size_t i = 0; i < p.n_items; i++) {
            is_row = factor->is_for_rows;
            scales[i] = 1;
            origins[i] = trace(target, p.matrix, p.first_item + done + i, &is_row, &scales[i]);
            scales[i] *= is_row != target->is_flipped ? (float)(pair->scale * target->scale) : 1;
            if (is_row) /* those before the first wrap round */
                origins[i] = origins[i] - first_row < stored_rows(target, pair) ? origins[i] - first_row : GK_ZEROS;
        }
        GK_TRY(gather(store, slot, is_row != target->is_flipped, origins, scales, p, err));
    }
    return GK_OK;
}

static gk_status read_factor(const gk_store *store, const gk_stored *stored, uint64_t first, size_t n, gk_type type,
                             char *out, gk_error *err)
{
    (void)type;
    const gk_lora_factor *factor = (const gk_lora_factor *)stored;
    const gk_transform *t = factor->target->transform;
    const uint64_t length = stored->shape[0];
    const bool has_item_rows = factor->is_for_rows || is_embedding(factor->target);
    memset(out, 0, n * sizeof(float));
    for (size_t done = 0, count; done < n; done += count) {
        const uint64_t column = (first + done) % length;
        const uint64_t row = (first + done) / length % stored->shape[1];
        const uint64_t n_columns = gk_min(n - done, length - column);
        const uint64_t n_rows = n_columns < length ? 1 : gk_min((n - done) / length, stored->shape[1] - row);
        const uint64_t matrix = (first + done) / length / stored->shape[1];
        gk_unaligned_float *to = (gk_unaligned_float *)out + done;
        const piece p = has_item_rows ? (piece){matrix, row, n_rows, column, n_columns, to, length, 1}
                                      : (piece){matrix, column, n_columns, row, n_rows, to, 1, length};
        const size_t start = t->is_joined ? 0 : matrix % t->n_parts;
        for (size_t i = start; i < (t->is_joined ? t->n_parts : start + 1); i++) {
            if (factor->target->slots[i].pair)
                GK_TRY(read_slot(store, factor, &factor->target->slots[i], p, err));
        }
        count = n_rows * n_columns;
    }
    return GK_OK;
}

/* llama.cpp looks a token's row up in the embedding's lora_a, and multiplies by its lora_b. */
gk_status gk_lora_target_add(gk_import *job, const gk_lora_target *target, gk_lora_factor factors[2], gk_error *err)
{
    static const gk_codec codec = {.read = read_factor};
    const gk_lora_pair *pair = (const gk_lora_pair *)target->transform->parts[0].stored;
    for (size_t is_b = 0; is_b < 2; is_b++) {
        gk_lora_factor *factor = &factors[is_b];
        const bool is_for_rows = is_b != is_embedding(target);
        const uint64_t n_items = is_for_rows ? target->shape.n_rows : target->shape.row_length;
        const bool has_item_rows = is_b || is_for_rows;
        *factor = (gk_lora_factor){.stored = *(is_b ? pair->b : pair->a), .target = target, .is_for_rows = is_for_rows};
        factor->stored.codec = &codec;
        factor->stored.type = GK_TYPE_F32;
        factor->stored.shape[!has_item_rows] = target->rank;
        factor->stored.shape[has_item_rows] = n_items;
        factor->stored.shape[2] = target->shape.count;

        char name[96];
        snprintf(name, sizeof name, "%s.lora_%c", target->transform->tensor.name, is_b ? 'b' : 'a');
        gk_transform *t;
        GK_TRY(gk_transform_add(&job->transforms, name, 1, &t, err));
        t->parts[0].stored = &factor->stored;
        t->part_length = gk_count_values(factor->stored.shape);
        t->tensor.n_dims = target->shape.count > 1 ? 3 : 2;
        t->tensor.offset = factor->stored.offset;
        memcpy(t->tensor.shape, factor->stored.shape, sizeof t->tensor.shape);
    }
    return GK_OK;
}
