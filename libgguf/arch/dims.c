#include "libgguf/arch/arch.h"
#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"

static uint64_t times(uint64_t a, uint64_t b)
{
    uint64_t product;
    return gk_mul(a, b, &product) ? product : UINT64_MAX;
}

static uint64_t plus(uint64_t a, uint64_t b)
{
    uint64_t sum;
    return gk_add(a, b, &sum) ? sum : UINT64_MAX;
}

static uint64_t over(uint64_t a, uint64_t b)
{
    return b ? a / b : 0;
}

static uint64_t either(uint64_t first, uint64_t second)
{
    return first ? first : second;
}

static uint64_t count_labels(const gk_outline *outline)
{
    gk_array labels;
    return gk_value_array(gk_outline_arch_value(outline, "classifier.output_labels"), &labels) ? either(labels.count, 1)
                                                                                               : 1;
}

/* For an output that may cover only the first tokens. */
static uint64_t count_output_rows(const gk_outline *outline, const gk_hparams *hparams)
{
    const gk_tensor *output = gk_outline_find_tensor(outline, "output.weight");
    return either(output ? gk_min(output->shape[1], hparams->n_tokens) : 0, hparams->n_tokens);
}

bool gk_is_lite(const gk_outline *outline, const gk_hparams *hparams)
{
    const uint32_t n_tokens = gk_hparam_or(outline, "vocab_size", hparams->n_tokens);
    return hparams->n_layers == 26 || hparams->n_layers == 27 || (hparams->n_layers == 48 && n_tokens == 128256);
}

void gk_dims_of(const gk_outline *outline, const gk_hparams *hparams, uint64_t lengths[GK_DIM_COUNT])
{
    lengths[GK_DIM_NONE] = 1;
#define D(name) lengths[GK_DIM_##name]
#define KEY(suffix) ((uint64_t)gk_hparam_or(outline, suffix, 0))
#define DIM(name, formula, meaning) D(name) = (formula);
#include "libgguf/arch/dims.h"
#undef DIM
}

const char *gk_dim_meaning(gk_dim dim)
{
    static const char *const meanings[GK_DIM_COUNT] = {
        "1",
#define DIM(name, formula, meaning) meaning,
#include "libgguf/arch/dims.h" // NOLINT(readability-duplicate-include)
#undef DIM
    };
    return meanings[dim];
}
