#include "libgguf/tokenizer/job.h"

#include <stdlib.h>

bool gk_step_is(const json_t *step, const char *type)
{
    return gk_json_is(json_object_get(step, "type"), type);
}

/* The recursion is bounded, since the parser has limited the depth of the JSON. */
const json_t *gk_step_first(const json_t *step, gk_step_test *test, void *context) // NOLINT(misc-no-recursion)
{
    static const char *const lists[] = {"normalizers", "pretokenizers", "processors", "decoders"};
    if (!gk_step_is(step, "Sequence"))
        return step && !json_is_null(step) && test(step, context) ? step : NULL;
    for (size_t i = 0; i < GK_COUNT_OF(lists); i++) {
        const json_t *list = json_object_get(step, lists[i]);
        for (size_t k = 0; k < json_array_size(list); k++) {
            const json_t *found = gk_step_first(json_array_get(list, k), test, context);
            if (found)
                return found;
        }
    }
    return NULL;
}

static bool is_of_type(const json_t *step, void *type)
{
    return gk_step_is(step, type);
}

const json_t *gk_step_find(const json_t *step, const char *type)
{
    return gk_step_first(step, is_of_type, (void *)type);
}

bool gk_step_adds_space(const json_t *step)
{
    return !gk_json_is(json_object_get(step, "prepend_scheme"), "never") &&
           !json_is_false(json_object_get(step, "add_prefix_space"));
}

const json_t *gk_step_pattern(const json_t *step, const char *kind)
{
    return json_object_get(json_object_get(step, "pattern"), kind);
}

gk_status gk_step_refuse(const gk_tokenizer_job *job, const char *what, const json_t *step, const char *advice)
{
    char *shown = json_dumps(step, JSON_COMPACT | JSON_ENCODE_ANY);
    const gk_status status = GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, GK_TOKENIZER_JSON, "unknown %s %s%s", what,
                                               shown ? shown : "null", advice);
    free(shown);
    return status;
}
