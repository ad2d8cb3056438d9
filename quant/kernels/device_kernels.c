/* The code that runs the encoders on a GPU, as kernels.c does on a CPU. Each thread takes one block.
 *
 * No C compiler builds it for the product: backends/gpu/lower turns each kernel_NAME() into code for nvcc and glslc. */
#include "quant/kernels/device_kernels.h"

#include "quant/kernels/formats/all.h"
#include "quant/kernels/search/importance.h"

/* Each backend's prelude defines these. */
extern const uint32_t device_parameters[];
extern const uint32_t device_source[];
extern const float device_importance[];
extern uint32_t device_target[];
uint32_t device_thread(void);
void device_raise_peak(uint32_t bits);                               /* an atomic maximum */
void device_store_bits(uint32_t word, uint32_t mask, uint32_t bits); /* sets the masked bits of a target word */

static uint32_t parameter(int which)
{
    return device_parameters[which];
}

static float widened(uint32_t half)
{
    return parameter(GK_PARAMETER_SOURCE_TYPE) == GK_TYPE_F16 ? lane_from_half(half) : lane_from_bits(half << 16);
}

static float source_weight(uint32_t index)
{
    if (parameter(GK_PARAMETER_SOURCE_TYPE) == GK_TYPE_F32)
        return lane_from_bits(device_source[index]);
    return widened(device_source[index / 2] >> 16 * (index % 2) & 0xffffU);
}

/* Reads the eight weights from 8 * `eight`. Their words lie together and are aligned, so they take one or two loads. */
static void read_eight(uint32_t eight, float *weights)
{
    if (parameter(GK_PARAMETER_SOURCE_TYPE) == GK_TYPE_F32) {
        LANE_UNROLL
        for (uint32_t i = 0; i < 8; i++)
            weights[i] = lane_from_bits(device_source[8 * eight + i]);
    } else {
        uint32_t words[4];
        LANE_UNROLL
        for (uint32_t i = 0; i < 4; i++)
            words[i] = device_source[4 * eight + i];
        LANE_UNROLL
        for (uint32_t i = 0; i < 8; i++)
            weights[i] = widened(words[i / 2] >> 16 * (i % 2) & 0xffffU);
    }
}

/* Blocks follow one another with no padding, so a block may share its first and last words with its neighbours. */
static void store_block(uint32_t block, const uint32_t *words, uint32_t n_bytes)
{
    const uint32_t first = block * n_bytes;
    const uint32_t n_words = (n_bytes + 3) / 4;
    const uint32_t skip = n_bytes % 4 == 0 ? 0 : first % 4; /* the first word's bytes that are not ours */
    uint32_t carry = 0;
    for (uint32_t i = 0; 4 * i < skip + n_bytes; i++) {
        const uint32_t word = i < n_words ? words[i] : 0;
        const uint32_t n_left = skip + n_bytes - 4 * i;
        const uint32_t mask = (i == 0 ? ~0U << 8 * skip : ~0U) & (n_left < 4 ? ~(~0U << 8 * (n_left % 4)) : ~0U);
        if (mask == ~0U)
            device_target[first / 4 + i] = word << 8 * skip | carry;
        else
            device_store_bits(first / 4 + i, mask, (word << 8 * skip | carry) & mask);
        carry = word >> 1 >> (31 - 8 * skip);
    }
}

/* Neighbouring threads take the same columns of neighbouring rows, as a CPU's lanes do, so one load gives them all
 * their importance. */
static void encode_block(block_encoder *encode, uint32_t n_weights, uint32_t n_bytes, float limit)
{
    if (device_thread() * n_weights >= parameter(GK_PARAMETER_N_WEIGHTS))
        return;
    const uint32_t n_rows = parameter(GK_PARAMETER_N_WEIGHTS) / parameter(GK_PARAMETER_ROW_LENGTH);
    const uint32_t in_row = device_thread() / n_rows;
    const uint32_t block = device_thread() % n_rows * (parameter(GK_PARAMETER_ROW_LENGTH) / n_weights) + in_row;
    lane_block b;
    uint32_t peak = 0;
    for (uint32_t first = 0; first < n_weights; first += 8) {
        float x[8];
        read_eight(block * (n_weights / 8) + first / 8, x);
        LANE_UNROLL
        for (uint32_t i = 0; i < 8; i++) {
            peak = lane_max_word(peak, lane_bits(x[i]) & 0x7fffffffU);
            b.x[first + i] = lane_clamp(x[i], -limit, limit);
        }
    }
    device_raise_peak(peak);

    float importance[MAX_BLOCK_WEIGHTS];
    const bool weighted = parameter(GK_PARAMETER_IS_WEIGHTED);
    if (weighted)
        condition_importance(importance, device_importance + in_row * n_weights, n_weights);
    b.importance = weighted ? importance : NULL;
    b.effort = efforts[parameter(GK_PARAMETER_EFFORT)];
    for (uint32_t i = 0; i < (n_bytes + 3) / 4; i++)
        b.words[i] = 0;
    encode(&b);
    store_block(block, b.words, n_bytes);
}

static void encode_floats(gk_type type)
{
    const uint32_t first = device_thread() * GK_FLOATS_A_THREAD;
    const uint32_t end = parameter(GK_PARAMETER_N_WEIGHTS);
    const uint32_t size = type == GK_TYPE_F32 ? 4 : type == GK_TYPE_F8_E4M3 ? 1 : 2;
    if (first >= end)
        return;
    uint32_t peak = 0;
    uint32_t words[GK_FLOATS_A_THREAD] = {0};
    LANE_UNROLL
    for (uint32_t i = 0; i < GK_FLOATS_A_THREAD; i++) {
        const float x = first + i < end ? source_weight(first + i) : 0.0f;
        const uint32_t code = type == GK_TYPE_F32    ? lane_bits(x)
                              : type == GK_TYPE_F16  ? lane_to_half(x)
                              : type == GK_TYPE_BF16 ? to_bf16(x)
                                                     : to_e4m3(x);
        words[i * size / 4] |= code << 8 * (i * size % 4);
        peak = lane_max_word(peak, lane_bits(x) & 0x7fffffffU);
    }
    device_raise_peak(peak);
    store_block(device_thread(), words, GK_FLOATS_A_THREAD * size);
}

#define DEFINE_BLOCK_KERNEL(TYPE, name, n_weights)                                                                     \
    void kernel_##name(void)                                                                                           \
    {                                                                                                                  \
        encode_block(encode_##name, n_weights, TYPE##_BYTES, name##_format.info.limit);                                \
    }
GK_BLOCK_FORMATS(DEFINE_BLOCK_KERNEL)

#define DEFINE_FLOAT_KERNEL(TYPE, name, n_weights)                                                                     \
    void kernel_##name(void)                                                                                           \
    {                                                                                                                  \
        encode_floats(GK_TYPE_##TYPE);                                                                                 \
    }
GK_FLOAT_FORMATS(DEFINE_FLOAT_KERNEL)
