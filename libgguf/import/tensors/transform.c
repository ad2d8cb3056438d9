#include "libgguf/import/tensors/transform.h"

#include "libgguf/arch/roles.h"
#include "libgguf/container/container.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

gk_transform *gk_transform_find(const gk_transforms *all, const char *name)
{
    const size_t position = gk_names_find(&all->positions, name, strlen(name));
    return position == GK_NOT_FOUND ? NULL : &all->items[position];
}

gk_status gk_transform_add(gk_transforms *all, const char *name, size_t n_parts, gk_transform **out, gk_error *err)
{
    gk_transform *longer = realloc(all->items, (all->count + 1) * sizeof *longer);
    if (!longer)
        return gk_fail_memory(err);
    all->items = longer;
    gk_transform *t = *out = &longer[all->count++];
    *t = (gk_transform){.tensor = {.name = strdup(name), .type = GK_TYPE_F32}, .n_parts = n_parts};
    if (!t->tensor.name || !(t->parts = calloc(n_parts + 1, sizeof *t->parts)))
        return gk_fail_memory(err);
    return gk_names_put(&all->positions, t->tensor.name, strlen(name), all->count - 1, err);
}

void gk_transforms_free(gk_transforms *all)
{
    for (size_t i = 0; i < all->count; i++) {
        free((char *)all->items[i].tensor.name);
        free(all->items[i].values);
        free(all->items[i].parts);
    }
    free(all->items);
    gk_names_free(&all->positions);
}

static bool has_step(const gk_transform *t, gk_step_kind least, gk_step_kind most)
{
    for (size_t i = 0; i < t->n_steps; i++) {
        if (t->steps[i].kind >= least && t->steps[i].kind <= most)
            return true;
    }
    return false;
}

/* A matrix keeps its 16 bits unless its values change. What no mix quantizes is F32, as llama.cpp needs,
 * and that includes whatever is not called a weight. */
static gk_type type_of(const gk_transform *t)
{
    const gk_type stored = t->parts[0].stored->type;
    const gk_role role = gk_role_of(t->tensor.name);
    bool keeps = t->tensor.n_dims > 1 && strstr(t->tensor.name, "weight") && role != GK_ROLE_DELICATE &&
                 role != GK_ROLE_NORM && stored != GK_TYPE_F8_E4M3 && !t->parts[0].stored->packing &&
                 !has_step(t, GK_STEP_ADD, GK_STEP_CHECK_CACHE_SCALE);
    for (size_t i = 1; i < t->n_parts; i++)
        keeps &= t->parts[i].stored->type == stored;
    return keeps || t->parts[0].stored->n_choices ? stored : GK_TYPE_F32;
}

/* Completes a step that selects, and changes `shape` from that of its result to that of its input. */
static gk_status select_from(gk_transform *t, const gk_import *job, size_t index, gk_matrices *shape, gk_error *err)
{
    const gk_transform_step *step = &t->steps[index];
    const bool is_rows = step->kind == GK_STEP_SELECT_ROWS;
    uint64_t *length = is_rows ? &shape->n_rows : &shape->row_length;
    const uint64_t n_items = (is_rows ? 1 : shape->row_length) * shape->n_rows * shape->count;
    gk_selection *s = &t->selections[index];
    *s = step->selector(job, t, step);
    if (!gk_selection_measure(s) || (s->n_selected == s->group ? n_items : *length) % s->n_selected != 0)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "its %s cannot be rearranged in groups of %" PRIu64,
                       is_rows ? "rows" : "columns", s->group);
    if (s->n_selected != s->group)
        *length = gk_mul_saturating(*length / s->n_selected, s->group);
    return GK_OK;
}

gk_status gk_transform_chain(gk_transform *t, const gk_import *job, uint64_t stored[GK_MAX_DIMS], gk_error *err)
{
    const uint64_t *made = t->tensor.shape;
    const bool is_vector = t->tensor.n_dims == 1 || strstr(t->tensor.name, ".bias");
    t->n_steps = 0;
    for (gk_transform_step *step = t->steps; step < t->steps + GK_MAX_STEPS && step->kind; step++) {
        if (step->number_of)
            step->number = step->number_of(job);
        t->is_reshaped |= step->kind == GK_STEP_RESHAPE;
        if (step->kind != GK_STEP_RESHAPE && !(step->kind == GK_STEP_SCALE && (float)step->number == 1) &&
            !(step->kind == GK_STEP_TRANSPOSE && is_vector))
            t->steps[t->n_steps++] = *step;
    }
    memset(t->steps + t->n_steps, 0, (GK_MAX_STEPS - t->n_steps) * sizeof *t->steps);
    t->tensor.type = type_of(t);

    /* The architecture gives the last shape, so the others follow from the last step back to the first. */
    const uint64_t count = gk_mul_saturating(made[2], made[3]);
    gk_matrices shape = is_vector ? (gk_matrices){1, made[0], gk_mul_saturating(made[1], count)}
                                  : (gk_matrices){made[0], made[1], count};
    for (size_t i = t->n_steps; i-- > 0;) {
        t->steps[i].shape = shape;
        if (t->steps[i].bands_of)
            t->steps[i].bands_of(job, t->bands);
        else if (t->steps[i].selector)
            GK_TRY(select_from(t, job, i, &shape, err));
        else if (t->steps[i].kind == GK_STEP_MULTIPLY_HALVES)
            shape.n_rows = gk_mul_saturating(shape.n_rows, 2);
        else if (t->steps[i].kind == GK_STEP_TRANSPOSE)
            shape = (gk_matrices){shape.n_rows, shape.row_length, shape.count};
    }
    const bool has_four = !is_vector && made[3] > 1 && t->n_parts == 1;
    shape.count = has_four ? made[2] : shape.count / (t->is_joined ? 1 : gk_max(t->n_parts, 1));
    const uint64_t lengths[GK_MAX_DIMS + 1] = {shape.row_length, shape.n_rows, shape.count, has_four ? made[3] : 1, 1};
    t->part_length = gk_count_values(lengths);
    memcpy(stored, lengths + is_vector, GK_MAX_DIMS * sizeof *stored);
    return GK_OK;
}

/* The tensors keep the order of the files, so that a file that ends in zeros gives a model that does, which the check
 * for an unfinished download finds. A tensor to which a number is added would hide those zeros, so it goes first. */
static int compare_places(const void *a, const void *b)
{
    const gk_transform *x = a;
    const gk_transform *y = b;
    const uint64_t x_offset = has_step(x, GK_STEP_ADD, GK_STEP_ADD) ? 0 : x->tensor.offset;
    const uint64_t y_offset = has_step(y, GK_STEP_ADD, GK_STEP_ADD) ? 0 : y->tensor.offset;
    if (x->tensor.shard != y->tensor.shard)
        return x->tensor.shard < y->tensor.shard ? -1 : 1;
    if (x_offset != y_offset)
        return x_offset < y_offset ? -1 : 1;
    return strcmp(x->tensor.name, y->tensor.name);
}

gk_status gk_transforms_order(gk_transforms *all, gk_error *err)
{
    gk_names_free(&all->positions);
    qsort(all->items, all->count, sizeof *all->items, compare_places);
    for (size_t i = 0; i < all->count; i++) {
        all->items[i].tensor.index = i;
        GK_TRY(gk_tensor_measure(&all->items[i].tensor, err));
    }
    return GK_OK;
}
