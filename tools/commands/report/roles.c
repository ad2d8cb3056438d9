#include "tools/commands/report/roles.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_DIGITS = 9
};

static bool read_name(const gk_tensor *tensor, report_member *member)
{
    *member = (report_member){.tensor = tensor, .pattern = malloc(strlen(tensor->name) + 1), .layer = -1};
    if (!member->pattern)
        return false;
    char *out = member->pattern;
    for (const char *word = tensor->name;; word++) {
        const size_t length = strcspn(word, ".");
        const bool is_number = length > 0 && length <= MOST_DIGITS && strspn(word, "0123456789") == length;
        if (is_number && member->layer < 0) {
            member->layer = strtol(word, NULL, 10);
            member->stack_length = (size_t)(out - member->pattern);
        }
        memcpy(out, is_number ? "*" : word, is_number ? 1 : length);
        out += is_number ? 1 : length;
        word += length;
        *out++ = *word;
        if (!*word)
            return true;
    }
}

static int order(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* Orders members by role. A name may hold a real "*", so the place of the first number must agree too. */
static int by_role(const report_member *x, const report_member *y)
{
    const int by_pattern = strcmp(x->pattern, y->pattern);
    return by_pattern ? by_pattern : order(x->stack_length + (x->layer >= 0), y->stack_length + (y->layer >= 0));
}

static int by_role_and_layer(const void *a, const void *b)
{
    const report_member *x = a;
    const report_member *y = b;
    if (by_role(x, y))
        return by_role(x, y);
    return x->layer == y->layer ? order(x->tensor->index, y->tensor->index) : order(x->layer, y->layer);
}

static int by_place_in_file(const void *a, const void *b)
{
    return order(((const report_role *)a)->first->tensor->index, ((const report_role *)b)->first->tensor->index);
}

bool report_find_roles(const gk_model *model, report_roles *out)
{
    const size_t n_tensors = gk_model_tensor_count(model);
    out->members = calloc(n_tensors + 1, sizeof *out->members);
    out->roles = calloc(n_tensors + 1, sizeof *out->roles);
    if (!out->members || !out->roles)
        return false;
    for (; out->n_members < n_tensors; out->n_members++)
        if (!read_name(gk_model_tensor(model, out->n_members), &out->members[out->n_members]))
            return false;
    qsort(out->members, n_tensors, sizeof *out->members, by_role_and_layer);

    for (const report_member *member = out->members; member < out->members + n_tensors; member++) {
        if (member == out->members || by_role(member - 1, member))
            out->roles[out->n_roles++].first = member;
        report_role *role = &out->roles[out->n_roles - 1];
        const inspect_total part = inspect_total_of(member->tensor);
        inspect_add(&role->total, &part);
        role->has_matrices |= member->tensor->n_weights > member->tensor->shape[0];
        role->end = member + 1;
    }
    qsort(out->roles, out->n_roles, sizeof *out->roles, by_place_in_file);
    return true;
}

void report_free_roles(report_roles *roles)
{
    for (size_t i = 0; i < roles->n_members; i++)
        free(roles->members[i].pattern);
    free(roles->members);
    free(roles->roles);
}
