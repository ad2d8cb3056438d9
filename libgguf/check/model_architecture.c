/* Checks general.architecture, and tells a misspelt name from one that is newer than this release. */
#include "libgguf/base/text.h"
#include "libgguf/check/model.h"

#include <ctype.h>
#include <stdio.h>

#define REPORT(check, rule, ...) GK_REPORT_KEY(check, rule, GK_KEY_ARCHITECTURE, __VA_ARGS__)

enum {
    NAME_BYTES = 32,   /* more than any known name has */
    SHORT_LETTERS = 4, /* a name of no more is misspelt with one slip, and a longer one with up to two */
};

/* Keeps a name's letters, in lower case, and its digits if they are wanted. */
static gk_string strip(gk_string name, bool keeps_digits, char out[NAME_BYTES])
{
    size_t length = 0;
    for (size_t i = 0; i < name.length && length < NAME_BYTES; i++) {
        const unsigned char c = (unsigned char)name.data[i];
        if (isalpha(c) || (keeps_digits && isdigit(c)))
            out[length++] = (char)tolower(c);
    }
    return (gk_string){out, length};
}

#define STRIPPED(name, keeps_digits) strip(name, keeps_digits, (char[NAME_BYTES]){0})

/* Of names that are as near, one that starts alike wins, and then one of about the same length. */
static const char *find_nearest(gk_string name, size_t *distance)
{
    const gk_string ours = STRIPPED(name, true);
    const char *nearest = NULL, *known;
    size_t best = SIZE_MAX;
    for (size_t i = 0; (known = gk_architecture_name(i)); i++) {
        const gk_string theirs = STRIPPED(gk_text_of(known), true);
        const size_t slips = gk_edit_distance(ours, theirs);
        const size_t rank = 4 * slips + (ours.data[0] != theirs.data[0] ? 2 : 0) + (ours.length != theirs.length);
        if (rank < best) {
            best = rank;
            nearest = known;
            *distance = slips;
        }
    }
    return nearest;
}

/* Returns a known architecture whose keys the model has in place of its own, or NULL. */
static const char *find_owner_of_keys(const gk_outline *outline)
{
    const char *known;
    for (size_t i = 0; !gk_outline_arch_value(outline, "block_count") && (known = gk_architecture_name(i)); i++) {
        char key[GK_ARCH_KEY_BYTES];
        snprintf(key, sizeof key, "%s.block_count", known);
        if (gk_outline_value(outline, key))
            return known;
    }
    return NULL;
}

/* A name that differs from a known one only in its numbers is taken for a later model of that lineage. */
static void check_unknown(gk_model_check *check, gk_string name, bool has_tokens)
{
    size_t distance = 0;
    const char *nearest = find_nearest(name, &distance), *owner = find_owner_of_keys(check->outline);
    const bool is_near = distance <= (name.length > SHORT_LETTERS ? 2 : 1) &&
                         !gk_same_text(STRIPPED(name, false), STRIPPED(gk_text_of(nearest), false));
    const gk_arch *in_any_case = gk_arch_find_in_any_case(name);
    if (in_any_case->layer && (!owner || strcmp(owner, nearest) == 0))
        REPORT(check, GK_RULE_BAD_HYPERPARAMETER, "llama.cpp knows it only as '%s'", nearest);
    else if (!has_tokens && !in_any_case->layer)
        REPORT(check, GK_RULE_UNKNOWN_ARCHITECTURE,
               "the tensors of '%.*s' are not known, so only the general rules apply", GK_SHOWN(name));
    else if (owner)
        REPORT(check, GK_RULE_MISSPELT_ARCHITECTURE, "llama.cpp has no '%.*s', and the model's keys are those of '%s'",
               GK_SHOWN(name), owner);
    else if (distance == 0 || is_near)
        REPORT(check, GK_RULE_MISSPELT_ARCHITECTURE, "llama.cpp has no '%.*s'; the nearest that it has is '%s'",
               GK_SHOWN(name), nearest);
    else
        REPORT(check, GK_RULE_UNKNOWN_ARCHITECTURE,
               "the tensors of '%.*s' are not known, so only the general rules apply; the nearest known name is '%s'",
               GK_SHOWN(name), nearest);
}

/* Other programs store tensors in GGUF with no keys, so only a file with a vocabulary must name an architecture. */
void gk_check_architecture(gk_model_check *check, bool has_tokens)
{
    gk_string name;
    if (!gk_value_string(gk_check_key(check, GK_KEY_ARCHITECTURE, GK_KIND_STRING, has_tokens), &name)) {
        if (!has_tokens && !gk_outline_value(check->outline, GK_KEY_ARCHITECTURE))
            REPORT(check, GK_RULE_UNKNOWN_ARCHITECTURE,
                   "it is missing, so this is no model for llama.cpp, and only the general rules apply");
    } else if (!check->hparams.arch->name) {
        check_unknown(check, name, has_tokens);
    } else if (!check->hparams.arch->layer && has_tokens) {
        REPORT(check, GK_RULE_BAD_HYPERPARAMETER, "llama.cpp knows the name '%.*s', and cannot load such a model",
               GK_SHOWN(name));
    } else if (!check->hparams.arch->layer) {
        REPORT(check, GK_RULE_UNKNOWN_ARCHITECTURE,
               "the tensors of '%.*s' are not known, so only the general rules apply", GK_SHOWN(name));
    }
}
