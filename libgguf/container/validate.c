#include "libgguf/container/header.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/container/container.h"
#include "libgguf/container/keys.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct validator {
    gk_header *header;
    gk_problem_handler *handler;
    void *context;
    gk_error cause;
} validator;

static gk_status report_key(validator *v, gk_rule_id id, const gk_key *key, const char *cause)
{
    return v->handler(v->context, &(gk_problem){.id = id, .key = key, .cause = cause});
}

static gk_status report_tensor(validator *v, gk_rule_id id, const gk_tensor *tensor, const char *cause)
{
    return v->handler(v->context, &(gk_problem){.id = id, .tensor = tensor, .cause = cause});
}

/* Formats a cause, which lasts until the next one. */
#define CAUSE(v, ...) (gk_fail(&(v)->cause, GK_ERR_FORMAT, __VA_ARGS__), (v)->cause.message)

static gk_status check_keys(validator *v)
{
    gk_header *header = v->header;
    header->alignment = GK_DEFAULT_ALIGNMENT;
    for (size_t i = 0; i < header->n_keys; i++) {
        const gk_key *key = &header->keys[i];
        if (gk_names_find(&header->key_index, key->name, key->name_length) != i)
            GK_TRY(report_key(v, GK_RULE_DUPLICATE_KEY, key, "duplicate: the key appears more than once"));
        else if (gk_key_is(key, GK_KEY_ALIGNMENT) &&
                 gk_alignment_of(&key->value, &header->alignment, &v->cause) != GK_OK)
            GK_TRY(report_key(v, GK_RULE_ALIGNMENT, key, v->cause.message));
    }
    return GK_OK;
}

static gk_status check_tensor_names(validator *v, gk_names *seen, gk_error *err)
{
    for (size_t i = 0; i < v->header->n_tensors; i++) {
        const gk_tensor *tensor = &v->header->tensors[i];
        size_t length = strlen(tensor->name);
        if (gk_names_find(seen, tensor->name, length) != GK_NOT_FOUND)
            GK_TRY(report_tensor(v, GK_RULE_DUPLICATE_TENSOR, tensor, "duplicate: the name appears more than once"));
        GK_TRY(gk_names_put(seen, tensor->name, length, i, err));
    }
    return GK_OK;
}

uint64_t gk_header_data_offset(const gk_header *header)
{
    uint64_t offset;
    gk_round_up(header->size, header->alignment, &offset);
    return offset;
}

/* Afterwards no tensor's offset plus its size can wrap. */
static gk_status locate_tensors(validator *v)
{
    gk_header *header = v->header;
    const uint64_t data_start = gk_header_data_offset(header);
    for (size_t i = 0; i < header->n_tensors; i++) {
        gk_tensor *tensor = &header->tensors[i];
        uint64_t stored = tensor->offset;
        tensor->offset = data_start + gk_min(stored, INT64_MAX - data_start);
        if (gk_tensor_measure(tensor, &v->cause) != GK_OK)
            GK_TRY(report_tensor(v, gk_tensor_has_whole_blocks(tensor) ? GK_RULE_SHAPE : GK_RULE_ROW_LENGTH, tensor,
                                 v->cause.message));
        if (tensor->offset - data_start != stored)
            GK_TRY(report_tensor(v, GK_RULE_OFFSET, tensor, "misplaced: its offset is too large for any file"));
        else if (stored % header->alignment != 0)
            GK_TRY(
                report_tensor(v, GK_RULE_OFFSET, tensor,
                              CAUSE(v, "misplaced: its offset, %" PRIu64 ", is no multiple of the alignment, %" PRIu32,
                                    stored, header->alignment)));
    }
    return GK_OK;
}

static int compare_places(const void *a, const void *b)
{
    const gk_tensor *x = *(gk_tensor *const *)a;
    const gk_tensor *y = *(gk_tensor *const *)b;
    if (x->offset != y->offset)
        return x->offset < y->offset ? -1 : 1;
    return (x->index > y->index) - (x->index < y->index);
}

gk_tensor **gk_header_sort_tensors(const gk_header *header, size_t *count)
{
    *count = 0;
    gk_tensor **sorted = calloc(header->n_tensors + 1, sizeof(gk_tensor *));
    if (!sorted)
        return NULL;
    for (size_t i = 0; i < header->n_tensors; i++)
        if (header->tensors[i].n_weights)
            sorted[(*count)++] = &header->tensors[i];
    qsort(sorted, *count, sizeof(gk_tensor *), compare_places);
    return sorted;
}

static gk_status check_extents(validator *v, gk_tensor **sorted, size_t count)
{
    uint64_t file_size = v->header->file_size;
    uint64_t end = 0;
    const gk_tensor *furthest = NULL; /* the one that reaches `end` */
    const gk_tensor *first_cut = NULL;
    for (size_t i = 0; i < count; i++) {
        gk_tensor *tensor = sorted[i];
        if (!gk_type_name(tensor->type)) { /* it has all the room that there is, and needs some */
            uint64_t next = i + 1 < count ? sorted[i + 1]->offset : file_size;
            tensor->n_bytes = next > tensor->offset ? next - tensor->offset : 1;
        }
        if (furthest && tensor->offset < end)
            GK_TRY(report_tensor(v, GK_RULE_OVERLAP, tensor,
                                 CAUSE(v, "misplaced: its data overlaps that of tensor '%.200s'", furthest->name)));
        if (tensor->offset + tensor->n_bytes > end) {
            end = tensor->offset + tensor->n_bytes;
            furthest = tensor;
        }
        if (!first_cut && end > file_size)
            first_cut = tensor;
    }
    if (!first_cut)
        return GK_OK;
    return report_tensor(v, GK_RULE_TRUNCATED, first_cut,
                         CAUSE(v, "truncated: the file has %" PRIu64 " of its %" PRIu64 " bytes", file_size, end));
}

static gk_status check_layout(validator *v, gk_error *err)
{
    size_t count;
    gk_tensor **sorted = gk_header_sort_tensors(v->header, &count);
    const gk_status status = sorted ? check_extents(v, sorted, count) : gk_fail_memory(err);
    free(sorted);
    return status;
}

gk_status gk_header_validate(gk_header *header, gk_problem_handler *handler, void *context, gk_error *err)
{
    validator v = {.header = header, .handler = handler, .context = context};
    GK_TRY(check_keys(&v));

    gk_names seen = {0};
    gk_status status = check_tensor_names(&v, &seen, err);
    gk_names_free(&seen);
    GK_TRY(status);

    GK_TRY(locate_tensors(&v));
    return check_layout(&v, err);
}
