#include "libgguf/base/checked.h"
#include "libgguf/check/check.h"
#include "libgguf/container/container.h"
#include "libgguf/container/header.h"
#include "libgguf/container/keys.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    GGML_TENSOR_ALIGNMENT = 32, /* ggml asserts that a mapped buffer starts at a multiple of this */
};

typedef struct file_check {
    const gk_header *header;
    const char *path;
    gk_findings *findings;
} file_check;

static gk_where at(const file_check *c, const gk_tensor *tensor)
{
    return (gk_where){.file = c->path, .tensor = tensor ? tensor->name : NULL};
}

static uint64_t padded(const file_check *c, uint64_t offset)
{
    gk_round_up(offset, c->header->alignment, &offset);
    return offset;
}

static void check_alignment(const file_check *c)
{
    const gk_header *header = c->header;
    const gk_where where = {.file = c->path, .key = GK_KEY_ALIGNMENT};
    for (size_t i = 0; i < header->n_keys; i++) {
        const gk_refusal refusal = gk_key_refusal(&header->keys[i]);
        if (refusal.cause && refusal.rule == GK_RULE_ALIGNMENT) {
            gk_report(c->findings, refusal.rule, where, "it is %" PRIu32 ", and %s", header->alignment, refusal.cause);
            return;
        }
    }
    if (header->alignment >= GGML_TENSOR_ALIGNMENT)
        return;
    const uint64_t start = gk_header_data_offset(header);
    if (header->n_tensors > 0 && start % GGML_TENSOR_ALIGNMENT != 0)
        gk_report(c->findings, GK_RULE_UNMAPPABLE, where,
                  "it is %" PRIu32 ", and the data starts at byte %" PRIu64 ", which is no multiple of %d",
                  header->alignment, start, GGML_TENSOR_ALIGNMENT);
    else
        gk_report(c->findings, GK_RULE_SMALL_ALIGNMENT, where,
                  "it is %" PRIu32 ": llama.cpp can abort when it maps a tensor that is not at a multiple of %d",
                  header->alignment, GGML_TENSOR_ALIGNMENT);
}

/* Returns false if validation could not give some tensor a size. */
static bool all_are_measured(const gk_header *header)
{
    for (size_t i = 0; i < header->n_tensors; i++) {
        const uint64_t *shape = header->tensors[i].shape;
        if (header->tensors[i].n_weights == 0 && shape[0] && shape[1] && shape[2] && shape[3])
            return false;
    }
    return true;
}

static void check_order(const file_check *c)
{
    const gk_tensor *before = NULL; /* the last tensor that has data */
    uint64_t end = gk_header_data_offset(c->header);
    for (size_t i = 0; i < c->header->n_tensors; i++) {
        const gk_tensor *tensor = &c->header->tensors[i];
        if (tensor->n_bytes == 0) {
            if (tensor->offset != end)
                gk_report(c->findings, GK_RULE_OFFSET, at(c, tensor),
                          "misplaced: it has no data, but ggml still expects it at byte %" PRIu64, end);
            continue;
        }
        if (before && tensor->offset < before->offset)
            gk_report(c->findings, GK_RULE_ORDER, at(c, tensor),
                      "misplaced: the table lists it after tensor '%.200s', but its data comes first", before->name);
        before = tensor;
        end = padded(c, tensor->offset + tensor->n_bytes);
    }
}

/* `end` is where the data ends, or where the header ends if there is no data. */
static void check_end(const file_check *c, const gk_tensor *last, uint64_t end)
{
    const uint64_t size = c->header->file_size;
    const uint64_t whole = padded(c, end);
    if (size > whole)
        gk_report(c->findings, GK_RULE_TRAILING_BYTES, at(c, NULL),
                  "%" PRIu64 " trailing bytes follow the model, which ends at byte %" PRIu64, size - whole, whole);
    else if (last && size >= end && size < whole)
        gk_report(c->findings, GK_RULE_MISSING_PADDING, at(c, last),
                  "the file lacks the last %" PRIu64 " bytes of its padding", whole - size);
}

gk_status gk_check_extents(const gk_header *header, const char *path, gk_findings *findings, gk_error *err)
{
    const file_check c = {header, path, findings};
    check_alignment(&c);
    if (!all_are_measured(header))
        return GK_OK;
    check_order(&c);

    size_t count;
    gk_tensor **sorted = gk_header_sort_tensors(header, &count);
    if (!sorted)
        return gk_fail_memory(err);
    const gk_tensor *furthest = NULL;
    uint64_t end = header->size;
    for (size_t i = 0; i < count; i++) {
        const gk_tensor *tensor = sorted[i];
        if (tensor->offset > padded(&c, end))
            gk_report(findings, GK_RULE_GAP, at(&c, tensor), "misplaced: a gap of %" PRIu64 " bytes lies before it",
                      tensor->offset - padded(&c, end));
        if (tensor->offset + tensor->n_bytes > end) {
            end = tensor->offset + tensor->n_bytes;
            furthest = tensor;
        }
    }
    free(sorted);
    check_end(&c, furthest, end);
    return GK_OK;
}

gk_status gk_model_open_extents(const char *path, const gk_transport *transport, gk_findings *findings, gk_model **out,
                                gk_error *err)
{
    const gk_model_audit audit = {findings, GK_CONDITION_MISPLACED, gk_check_extents, transport};
    return gk_model_open_audited(path, &audit, out, err);
}
