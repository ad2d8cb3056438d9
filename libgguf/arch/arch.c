#include "libgguf/arch/arch.h"

#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"

#include <string.h>
#include <strings.h>

/* Each of these is a file of models/, which defines the array gk_lineage_NAME. An entry of zeros ends the array. */
// clang-format off
#define LINEAGES(X) \
    X(bert) X(companions) X(deepseek) X(deepseek4) X(delta_net) X(dense) X(drafts) X(experts) X(gemma) X(glm) X(gpt) \
    X(granite) X(inkling) X(kimi) X(lfm) X(llama) X(mamba) X(phi) X(qwen) X(rwkv) X(speech) X(t5)
// clang-format on

#define DECLARE(name) extern const gk_arch gk_lineage_##name[];
#define LIST(name) gk_lineage_##name,
LINEAGES(DECLARE)
static const gk_arch *const lineages[] = {LINEAGES(LIST)};

static const gk_arch *find(gk_string name, int (*compare)(const char *, const char *, size_t))
{
    static const gk_arch unknown;
    for (size_t i = 0; i < GK_COUNT_OF(lineages); i++) {
        for (const gk_arch *arch = lineages[i]; arch->name; arch++) {
            if (strlen(arch->name) == name.length && compare(arch->name, name.data, name.length) == 0)
                return arch;
        }
    }
    return &unknown;
}

const gk_arch *gk_arch_find(const gk_value *name)
{
    gk_string text = {"", 0};
    gk_value_string(name, &text);
    return find(text, strncmp);
}

const gk_arch *gk_arch_find_in_any_case(gk_string name)
{
    return find(name, strncasecmp);
}

const gk_arch *gk_arch_of(const gk_model *model)
{
    return gk_arch_find(gk_model_find_value(model, GK_KEY_ARCHITECTURE));
}

gk_coverage gk_architecture_coverage(const char *name)
{
    const gk_arch *arch = find((gk_string){name, strlen(name)}, strncmp);
    return arch->layer ? GK_COVERAGE_TENSORS : arch->name ? GK_COVERAGE_NAME : GK_COVERAGE_NONE;
}

const char *gk_architecture_name(size_t index)
{
    for (size_t i = 0; i < GK_COUNT_OF(lineages); i++) {
        for (const gk_arch *arch = lineages[i]; arch->name; arch++) {
            if (index-- == 0)
                return arch->name;
        }
    }
    return NULL;
}
