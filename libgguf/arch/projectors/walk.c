/* Goes through an encoder's rows, and works out each tensor's name and shape. */
#include "libgguf/arch/projectors/projector.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct walk {
    gk_encoder *encoder;
    gk_encoder_visitor *visit;
    void *context;
    size_t n_tensors;
    size_t n_found, n_missing;
} walk;

/* The prefix of the names in a group, and that of the same group in a neighbouring layer. */
typedef struct scope {
    const char *prefix, *neighbour;
} scope;

/* ---- Shapes ---- */

static bool is_letter(char c)
{
    return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z');
}

uint64_t gk_encoder_length(const gk_encoder *encoder, const char *formula)
{
    uint64_t sum = 0, product = 1;
    for (const char *at = formula;;) {
        if (!*at || *at == ' ' || *at == '+') {
            sum += gk_min(product, UINT64_MAX / 4); /* a formula has at most three terms */
            product = 1;
            if (*at++ != '+')
                return sum;
            continue;
        }
        char *end = (char *)at + 1;
        const uint64_t factor = *at == '*'       ? GK_ANY_LENGTH
                                : is_letter(*at) ? encoder->letters.of[*at - 'A']
                                                 : strtoull(at, &end, 10);
        if (factor == GK_ANY_LENGTH)
            return GK_ANY_LENGTH;
        if (!gk_mul(product, factor, &product))
            product = UINT64_MAX / 4;
        at = end;
    }
}

uint64_t gk_encoder_output(const gk_encoder *encoder)
{
    return gk_encoder_length(encoder, encoder->type->output ? encoder->type->output : "O");
}

static void find_shape(gk_encoder *encoder, const char *formula, gk_encoder_wanted *wanted)
{
    const gk_tensor *tensor = wanted->tensor;
    wanted->has_shape = tensor != NULL;
    for (size_t i = 0; i < GK_MAX_DIMS; i++) {
        uint64_t length = !formula ? GK_ANY_LENGTH : *formula ? gk_encoder_length(encoder, formula) : 1;
        const size_t n_bytes = formula ? strcspn(formula, " ") : 0;
        if (tensor && length == GK_ANY_LENGTH && n_bytes == 1 && is_letter(*formula))
            length = encoder->letters.of[*formula - 'A'] = tensor->shape[i];
        if (tensor && i == 1 && wanted->flags & GK_ROW_GRID) {
            const uint64_t side = (uint64_t)sqrt((double)tensor->shape[i]);
            length = side * side;
        }
        wanted->shape[i] = length;
        wanted->has_shape = wanted->has_shape && (length == GK_ANY_LENGTH || length == tensor->shape[i]);
        if (formula)
            formula += n_bytes + (formula[n_bytes] == ' ');
    }
}

/* ---- Names ---- */

const gk_tensor *gk_encoder_tensor(const gk_encoder *encoder, const char *prefix, const char *name)
{
    char whole[2 * GK_PROJECTOR_NAME_BYTES];
    snprintf(whole, sizeof whole, "%s%s", prefix, name);
    return gk_outline_find_tensor(encoder->outline, whole);
}

/* Writes `prefix`, and then the name that `pattern` gives for one choice of its words. Returns false past the last. */
static bool spell(const gk_encoder *encoder, const char *prefix, const char *pattern, size_t choice, uint64_t number,
                  char name[GK_PROJECTOR_NAME_BYTES])
{
    static const char *const prefixes[GK_MODALITY_COUNT] = {"v", "a", "a.gen.code"};
    char *end = stpcpy(name, prefix); /* the tables' names are far shorter than the room, with any numbers */
    for (; *pattern; pattern++) {
        if (*pattern == '$') {
            end = stpcpy(end, prefixes[encoder->modality]);
        } else if (*pattern == '#') {
            end += snprintf(end, sizeof "4294967295", "%" PRIu32, (uint32_t)number);
        } else if (*pattern == '{') {
            const char *word = pattern + 1;
            size_t n_words = 1;
            for (; *pattern != '}'; pattern++)
                n_words += *pattern == ',';
            for (size_t i = choice % n_words; i > 0; i--)
                word += strcspn(word, ",") + 1;
            end = mempcpy(end, word, strcspn(word, ",}"));
            choice /= n_words;
        } else {
            *end++ = *pattern;
        }
    }
    *end = '\0';
    return choice == 0;
}

/* ---- Rows ---- */

static gk_status visit_tensor(walk *w, const gk_projector_row *row, const char *name, const gk_tensor *tensor)
{
    const bool is_vector = row->shape && !strchr(row->shape, ' ');
    gk_encoder_wanted wanted = {.name = name, .tensor = tensor, .flags = row->flags | (is_vector ? GK_ROW_F32 : 0)};
    find_shape(w->encoder, row->shape, &wanted);
    ++*(tensor ? &w->n_found : &w->n_missing);
    return w->visit ? w->visit(w->context, &wanted) : GK_OK;
}

static gk_status visit_name(walk *w, const gk_projector_row *row, scope at, const char *name)
{
    const gk_outline *outline = w->encoder->outline;
    const size_t length = strcspn(name, "*");
    const gk_tensor *tensor;
    if (name[length]) {
        for (size_t i = 0; (tensor = gk_outline_tensor(outline, i)); i++)
            GK_TRY(strncmp(tensor->name, name, length) == 0 ? visit_tensor(w, row, tensor->name, tensor) : GK_OK);
        return GK_OK;
    }
    tensor = gk_outline_find_tensor(outline, name);
    const bool is_needed = row->flags & GK_ROW_ALIKE
                               ? gk_encoder_tensor(w->encoder, at.neighbour, name + strlen(at.prefix)) != NULL
                               : !(row->flags & GK_ROW_OPTIONAL);
    return tensor || is_needed ? visit_tensor(w, row, name, tensor) : GK_OK;
}

static gk_status visit_rows(walk *w, const gk_projector_row *row, scope at);

static bool applies(const walk *w, const gk_projector_row *row, const char *prefix)
{
    if (row->probe)
        return (gk_encoder_tensor(w->encoder, prefix, row->probe) != NULL) != row->negated;
    return !row->when || row->when(w->encoder, prefix) != row->negated;
}

/* A letter that a layer's tensors bind has its value only in that layer. */
static gk_status visit_layers(walk *w, const gk_projector_row *row, scope at, size_t choice)
{
    gk_letters *letters = &w->encoder->letters;
    const uint64_t count = row->count ? gk_encoder_length(w->encoder, row->count) : w->n_tensors;
    for (uint64_t i = 0; count != GK_ANY_LENGTH && i < gk_min(count, w->n_tensors + 1); i++) {
        char prefix[GK_PROJECTOR_NAME_BYTES], neighbour[GK_PROJECTOR_NAME_BYTES];
        spell(w->encoder, at.prefix, row->name, choice, row->first + i, prefix);
        spell(w->encoder, at.prefix, row->name, choice, row->first + (i == 0 && count > 1), neighbour);
        if (!applies(w, row, prefix))
            break;
        const walk before = *w;
        const gk_letters outer = *letters;
        GK_TRY(visit_rows(w, row->group, (scope){prefix, neighbour}));
        memcpy(&letters->of['a' - 'A'], &outer.of['a' - 'A'], ('z' - 'a' + 1) * sizeof *outer.of);
        if (w->n_found == before.n_found && w->n_missing > before.n_missing) /* one empty layer says enough */
            break;
    }
    return GK_OK;
}

static gk_status visit_rows(walk *w, const gk_projector_row *row, scope at)
{
    for (; row->name; row++) {
        uint64_t *tally = row->tally ? &w->encoder->letters.of[row->tally - 'A'] : NULL;
        if (tally && *tally == GK_ANY_LENGTH)
            *tally = 0;
        char name[GK_PROJECTOR_NAME_BYTES];
        for (size_t choice = 0; spell(w->encoder, at.prefix, row->name, choice, 0, name); choice++) {
            if (!row->group) {
                GK_TRY(visit_name(w, row, at, name));
            } else if (strchr(row->name, '#')) {
                GK_TRY(visit_layers(w, row, at, choice));
            } else if (applies(w, row, name)) {
                GK_TRY(visit_rows(w, row->group, (scope){name, *row->name ? name : at.neighbour}));
                if (tally)
                    ++*tally;
            }
        }
    }
    return GK_OK;
}

/* The loader takes these from a file of any type, whether or not the type's graph uses them. */
static const gk_projector_row loaded_anyway[] = {
    {.name = "$.{pre_ln,post_ln}.{weight,bias}", .flags = GK_ROW_OPTIONAL},
    {.name = "$.{position_embd,embedding_norm}.weight", .flags = GK_ROW_OPTIONAL},
    {.name = "v.{class_embd,patch_embd.weight.1,patch_embd.bias,norm_embd.weight,norm_embd.bias}",
     .flags = GK_ROW_OPTIONAL},
    {0},
};

gk_status gk_encoder_walk(gk_encoder *encoder, gk_encoder_visitor *visit, void *context)
{
    walk w = {.encoder = encoder, .visit = visit, .context = context};
    while (gk_outline_tensor(encoder->outline, w.n_tensors))
        w.n_tensors++;
    GK_TRY(visit_rows(&w, encoder->type->rows, (scope){"", ""}));
    return visit_rows(&w, loaded_anyway, (scope){"", ""});
}
