/* Starts a checkpoint with its own copy of the caller's options. */
#include "libgguf/import/checkpoint/checkpoint.h"

#include "libgguf/base/options.h"

#include <stdlib.h>

/* Points *text, unless it is NULL, to a copy that lasts as long as the checkpoint. */
static bool copy_string(gk_checkpoint *c, const char **text)
{
    if (!*text)
        return true;
    json_t *copy = json_string_nocheck(*text);
    *text = json_string_value(copy);
    return json_array_append_new(c->strings, copy) == 0;
}

/* Points *list to a copy of it and its strings, which is empty for NULL. *copy gets the same, to be freed. */
static bool copy_list(gk_checkpoint *c, const char *const **list, const char ***copy)
{
    size_t count = 0;
    while (*list && (*list)[count])
        count++;
    bool is_copied = (*copy = calloc(count + 1, sizeof **copy)) != NULL;
    for (size_t i = 0; is_copied && i < count; i++) {
        (*copy)[i] = (*list)[i];
        is_copied = copy_string(c, &(*copy)[i]);
    }
    *list = *copy;
    return is_copied;
}

gk_status gk_checkpoint_start(const char *source, const gk_checkpoint_options *options, gk_checkpoint **out,
                              gk_error *err)
{
    gk_checkpoint *c = *out = calloc(1, sizeof *c);
    if (!c)
        return gk_fail_memory(err);
    gk_checkpoint_options *own = &c->options;
    GK_TRY(gk_copy_options(own, sizeof *own, options, err));
    own->size = sizeof *own; /* gk_checkpoint_model() passes them on */
    if (!(c->settings = json_object()) || !(c->strings = json_array()) || !copy_string(c, &source) ||
        !copy_string(c, &own->architecture) || !copy_string(c, &own->pre_tokenizer) || !copy_string(c, &own->types) ||
        !copy_string(c, &own->base) || !copy_list(c, &own->settings, &c->lists[0]) ||
        !copy_list(c, &own->skipped_tensors, &c->lists[1]) || !copy_list(c, &own->skipped_files, &c->lists[2]))
        return gk_fail_memory(err);
    c->folder = (gk_folder){.path = source, .transport = own->transport, .warn = own->warn, .context = own->context};
    GK_TRY(gk_checkpoint_check_source(source, err));
    return gk_checkpoint_check_skipped_files(c, err);
}
